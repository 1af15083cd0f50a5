# shellcheck shell=bash
# Copies the database, and then deletes the oldest copies. Usage: STATE-DIR DIRECTORY KEEP
set -euo pipefail
umask 077
export LC_ALL=C
state_dir=$1 directory=$2 keep=$3

# A backup that is killed leaves partial files here, and the next backup removes them.
partial=$directory/.cli-bridge-partial
rm -rf "$partial"
mkdir -p "$partial"
trap 'rm -rf "$partial"' EXIT

cli-bridge backup --config /dev/null --env-file /dev/null --state-dir "$state_dir" "$partial/bridge.sqlite"

# The old copies are listed before the new one is added, so that it is kept even if the clock has gone back.
shopt -s nullglob
older=("$directory"/bridge-????????T??????Z.sqlite)
new=$directory/bridge-$(date --utc +%Y%m%dT%H%M%SZ).sqlite
mv "$partial/bridge.sqlite" "$new"
sync "$directory"

for ((index = 0; index <= ${#older[@]} - keep; index++)); do
  [[ ${older[index]} == "$new" ]] || rm "${older[index]}"
done
