#!/bin/sh
# Stands in for Amp, which cannot run without an account. The prompt's last word names a file of
# tests/fixtures/amp to print. Each turn's arguments, prompt and MCP servers are logged in $HOME/out/turns.
case $1 in
  --version | --help | usage) echo 0.0.1790142911 && exit ;;
  threads) [ -e "$HOME/out/thread" ] || { echo "Error: Thread not found" >&2 && exit 1; } ;;
esac
prompt=$(cat)
touch "$HOME/out/thread"
printf '%s | %s\n' "$*" "$(echo "$prompt" | tr '\n' ' ')" >>"$HOME/out/turns"
while [ $# -gt 0 ]; do
  [ "$1" = --mcp-config ] && cp "$2" "$HOME/out/mcp.json"
  shift
done
cat "$(dirname "$0")/../fixtures/amp/${prompt##* }.jsonl"
