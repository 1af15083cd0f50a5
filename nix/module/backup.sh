# shellcheck shell=bash
# Copies the database, and then deletes the oldest copies. Usage: STATE-DIR DIRECTORY KEEP
set -euo pipefail
umask 077
export LC_ALL=C
state_dir=$1 directory=$2 keep=$3

# A copy that was killed leaves its pieces here, and the next one clears them.
partial=$directory/.cli-bridge-partial
rm -rf "$partial"
mkdir -p "$partial"
trap 'rm -rf "$partial"' EXIT

cli-bridge backup --config /dev/null --env-file /dev/null --state-dir "$state_dir" "$partial/bridge.sqlite"

# Listed before the new one arrives, so that it stays even if the clock has gone back.
shopt -s nullglob
older=("$directory"/bridge-????????T??????Z.sqlite)
new=$directory/bridge-$(date --utc +%Y%m%dT%H%M%SZ).sqlite
mv "$partial/bridge.sqlite" "$new"
sync "$directory"

for ((index = 0; index <= ${#older[@]} - keep; index++)); do
  [[ ${older[index]} == "$new" ]] || rm "${older[index]}"
done
