#!/usr/bin/env bash
# Stands in for dockerTools: prints an image for `docker load`, of the programs that BIN links to and their libraries.
# Usage: stream_image.sh NAME:TAG BIN CONFIG-JSON EXTRA-COMMANDS
set -euo pipefail
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
umask 022
mkdir -p root/bin
for link in "$2"/*; do
  cp -P "$link" root/bin/
  for file in "$(readlink "$link")" $(ldd "$link" 2>/dev/null | grep -o '/[^ ]*' || true); do
    [[ -e root$file ]] || install -D "$file" "root$file"
  done
done
(cd root && eval "$4")

tar -C root -cf layer.tar .
layer=sha256:$(openssl dgst -sha256 -r layer.tar | cut -d ' ' -f 1)
case $(uname -m) in aarch64) architecture=arm64 ;; *) architecture=amd64 ;; esac
printf '{"architecture":"%s","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["%s"]}}' \
  "$architecture" "$3" "$layer" >config.json
printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$1" >manifest.json
tar -cf - manifest.json config.json layer.tar
