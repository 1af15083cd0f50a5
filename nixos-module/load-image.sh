# shellcheck shell=bash
# Loads the image that STREAM prints, as NAME:current and as the pools' default. Usage: ENGINE NAME TAG STREAM
set -euo pipefail
engine=$1 name=$2 tag=$3 stream=$4
default=cli-bridge-cli-runtime:latest

"$engine" image inspect "$name:$tag" &>/dev/null || "$stream" | "$engine" load

# The default image's tags are read before any is moved. If this script loaded that image, it also has a tag of NAME.
if tags=$("$engine" image inspect --format '{{.RepoTags}}' "$default" 2>/dev/null) && [[ $tags != *"$name:"* ]]; then
  echo "$default is an image of your own, so the pools keep it; remove it to use $name:current"
else
  "$engine" tag "$name:$tag" "$default"
fi
"$engine" tag "$name:$tag" "$name:current"

# Removes older images. The engine refuses to remove one that is in use, so that is left for the next run.
for image in $("$engine" images --format '{{.Repository}}:{{.Tag}}'); do
  case ${image##*/} in
    "$name:$tag" | "$name:current") ;;
    "$name:"*) "$engine" rmi "$image" || true ;;
  esac
done
