#!/usr/bin/env bash
# Stands in for switch-to-configuration, or with --user for sd-switch: acts on the active units that differ.
# Usage: switch.sh --system|--user LINK NEW. LINK leads to the current generation, if there is one.
set -euo pipefail
shopt -s nullglob
scope=$1 old=$2 new=$3

# text GENERATION UNIT
text() {
  local file=$1/units/${2/@*./@.}
  [[ ! -e $file ]] || cat "$file" "$file".d/*.conf
}

# method UNIT TEXT
method() {
  case $scope:$1:$2 in
    --system:*.socket:* | --system:*X-RestartIfChanged=false* | --user:*X-SwitchMethod=keep-old*) echo keep ;;
    --system:*.timer:* | --system:*X-StopIfChanged=false* | --user:*X-SwitchMethod=restart*) echo restart ;;
    *) echo stop-start ;;
  esac
}

stop=() restart=() start=()
for unit in $(systemctl "$scope" list-units --state=active,activating --plain --no-legend 'cli-bridge*' | cut -d ' ' -f 1); do
  before=$(text "$old" "$unit") after=$(text "$new" "$unit")
  if [[ $before == "$after" ]]; then
    continue
  elif [[ -z $after ]]; then
    stop+=("$unit")
  else
    case $(method "$unit" "$after") in
      restart) restart+=("$unit") ;;
      stop-start) stop+=("$unit") start+=("$unit") ;;
    esac
  fi
done
# The targets themselves would also start whatever this machine has in /usr.
for link in "$new"/units/*.target.wants/*; do start+=("${link##*/}"); done

((${#stop[@]} == 0)) || systemctl "$scope" stop "${stop[@]}"
bash -e "$new/activate" "$new"
ln -sfn "$new" "$old"
systemctl "$scope" daemon-reload
((${#restart[@]} == 0)) || systemctl "$scope" restart "${restart[@]}"
systemctl "$scope" start "${start[@]}"
