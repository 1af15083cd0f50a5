# shellcheck shell=bash
# Stands in for the functions that nixpkgs gives to a package's build.

# wrapProgram FILE --suffix PATH : DIRS
wrapProgram() {
  local wrapped=${1%/*}/.${1##*/}-wrapped
  mv "$1" "$wrapped"
  # shellcheck disable=SC2016
  printf '#!/bin/bash\nPATH=$PATH:%s exec -a "$0" %s "$@"\n' "$5" "$wrapped" >"$1"
  chmod +x "$1"
}

# substituteInPlace FILE... --replace-fail OLD NEW
substituteInPlace() {
  local old=${*: -2:1} new=${*: -1} file text
  for file in "${@:1:$#-3}"; do
    text=$(<"$file")
    [[ $text == *"$old"* ]]
    echo "${text//"$old"/"$new"}" >"$file"
  done
}

installManPage() { [[ -s $1 ]]; }

installShellCompletion() { :; }
