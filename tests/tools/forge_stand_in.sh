#!/bin/sh
# Stands in for Forge, with the habits that its source shows. The prompt's last line is shell code, whose
# output is the answer. A conversation is a directory in $HOME/out/forge.
[ "$1" = --version ] && echo "forge 0.0.0" && exit
# It reads its input to the end first, whatever the subcommand.
prompt=$(cat)
# And it exits with 0 after an error.
fail() { echo "● [12:00:00] ERROR: $1" >&2 && exit 0; }

if [ "$1" = conversation ]; then
  dir=$HOME/out/forge/$3
  [ -d "$dir" ] || fail "Conversation '$3' not found"
  case $2 in
    stats) printf 'conversation  assistant_messages  %s\ntoken  prompt_tokens  9\n' "$(wc -l <"$dir/answers")" ;;
    show) cat "$dir/last" && echo ;;
  esac
  exit
fi

dir=$HOME/out/forge/$2
mkdir -p "$dir"
touch "$dir/answers"
echo "A banner, and all else that is meant for people"
echo "● [12:00:00] Initialize $2"
exec 3>&1
execute() { echo "● [12:00:00] Execute [/bin/sh] $*" >&3 && "$@"; }
printf '%s\n' "$prompt" >>"$dir/prompts"
code=$(printf '%s\n' "$prompt" | tail -n 1)
answer=$(eval "${code#'[user] '}")
[ -n "$answer" ] || exit 0
printf '%s' "$answer" >"$dir/last"
echo >>"$dir/answers"
