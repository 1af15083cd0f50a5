# shellcheck shell=bash disable=SC1090,SC2154
# Runs a command with the variables of a login shell. parts.nix sets login_files and own_variables above this.
# They are read here and not copied into the unit, so that a proxy's password stays in the files that have it.
command=("$@")
own_path=$PATH

# Users set these for API clients, perhaps of this bridge. With them, a CLI would call the bridge back, or bill a key.
unwanted=(ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL OPENAI_API_KEY OPENAI_BASE_URL)
# These refer to a user's login session, which is outside the sandbox.
unwanted+=(SSH_AUTH_SOCK TERM TMPDIR TMUX_TMPDIR)

own=$(declare -p "${own_variables[@]}" "${unwanted[@]}" "${!BRIDGE_@}" 2>/dev/null)
unset __HM_SESS_VARS_SOURCED
for file in "${login_files[@]}"; do
  if [[ -r $file ]]; then source "$file"; fi
done
login_path=$PATH
unset "${unwanted[@]}" "${!BRIDGE_@}"
eval "$own"
export PATH=$own_path:$login_path

# Loopback must bypass a proxy, since the CLIs reach the bridge and local models there. Both spellings of the variable
# are set, because programs differ in which one they read.
if [[ $http_proxy$https_proxy$all_proxy$HTTP_PROXY$HTTPS_PROXY$ALL_PROXY ]]; then
  direct=${no_proxy:-$NO_PROXY}
  for host in localhost 127.0.0.1 ::1; do
    [[ $direct == '*' || ,$direct, == *,$host,* ]] || direct+=${direct:+,}$host
  done
  export no_proxy=$direct NO_PROXY=$direct
fi

exec "${command[@]}"
