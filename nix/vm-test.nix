# A turn of each protocol goes on through a restart of the daemon.
{
  name = "cli-bridge";

  nodes.machine = { pkgs, ... }: {
    imports = [ ../nixos-module ];
    services.cli-bridge.enable = true;
    environment.systemPackages = [ pkgs.curl pkgs.socat ];
  };

  testScript = ''
    import json
    import shlex

    API = "http://127.0.0.1:3344/v1"
    GATE = "/var/lib/cli-bridge/home/gate"


    def say(command: dict[str, object]) -> str:
        line = shlex.quote(json.dumps(command))
        return f"echo {line} | socat - UNIX-CONNECT:/run/cli-bridge/terminal.sock"


    machine.wait_for_unit("cli-bridge.service")

    machine.succeed(say({"cmd": "create", "session": "s", "cli": "sh"}) + " | grep '\"ready\"'")
    held = f"until [ -e {GATE} ]; do sleep 0.2; printf .; done; echo; echo survived-$((6 * 7))"
    machine.succeed("(" + say({"cmd": "send", "session": "s", "content": held}) + ") >/dev/null 2>&1 &")
    machine.wait_until_succeeds(say({"cmd": "list"}) + " | grep '\"state\":\"responding\"'")

    words = " ".join(str(number) for number in range(200))
    chat = shlex.quote(json.dumps({"model": "echo/slow", "messages": [{"role": "user", "content": words}]}))
    headers = "-H 'Content-Type: application/json' -H 'X-Run-Id: r'"
    machine.succeed(f"curl {API}/chat/completions {headers} -d {chat} >/dev/null 2>&1 &")
    machine.wait_until_succeeds(f"curl --fail {API}/runs/r")

    machine.succeed("systemctl restart cli-bridge.service", f"touch {GATE}")

    result = json.loads(machine.succeed(f"curl --fail '{API}/runs/r/result?wait_ms=30000'"))
    assert result["choices"][0]["message"]["content"] == words, result
    machine.wait_until_succeeds(say({"cmd": "replay", "after": 0}) + " | grep '\"complete\".*survived-42'")
  '';
}
