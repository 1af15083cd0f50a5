# Tests that a turn on each protocol survives a switch to another build of the package, with other settings.
{
  name = "cli-bridge";

  nodes.machine = { pkgs, ... }:
    let
      package = pkgs.callPackage ./package.nix { };
      # A copy of the package under another store path. It looks like an upgrade, and nothing is compiled twice.
      upgrade = pkgs.runCommand "cli-bridge-upgrade" { inherit (package) meta; } ''
        cp -r ${package} $out
        chmod -R u+w $out
        sed -i "s|${package}|$out|g" $out/lib/systemd/system/*.service
      '';
    in
    {
      imports = [ ../nixos-module ];
      services.cli-bridge = { enable = true; backup.enable = true; };
      environment.systemPackages = [ pkgs.curl pkgs.socat ];
      environment.variables.FROM_LOGIN = "survived";

      system.switch.enable = true;
      specialisation.upgraded.configuration.services.cli-bridge = {
        package = upgrade;
        settings.admission.max_active = 3;
      };
    };

  testScript = ''
    import json
    import shlex

    API = "http://127.0.0.1:3344/v1"
    GATE = "/var/lib/cli-bridge/home/gate"


    def say(command: dict[str, object]) -> str:
        line = shlex.quote(json.dumps(command))
        return f"echo {line} | socat - UNIX-CONNECT:/run/cli-bridge/terminal.sock"


    def invocation(unit: str) -> str:
        return machine.succeed(f"systemctl show --value -p InvocationID {unit}")


    machine.wait_for_unit("cli-bridge.service")
    machine.wait_for_unit("multi-user.target")

    machine.succeed(say({"cmd": "create", "session": "s", "cli": "sh"}) + " | grep '\"ready\"'")
    held = f"until [ -e {GATE} ]; do sleep 0.2; printf .; done; echo; echo $FROM_LOGIN-$((6 * 7))"
    machine.succeed("(" + say({"cmd": "send", "session": "s", "content": held}) + ") >/dev/null 2>&1 &")
    machine.wait_until_succeeds(say({"cmd": "list"}) + " | grep '\"state\":\"responding\"'")

    # Two minutes of words, so that the turn outlasts a switch on a slow machine.
    words = " ".join(str(number) for number in range(1200))
    chat = shlex.quote(json.dumps({"model": "echo/slow", "messages": [{"role": "user", "content": words}]}))
    headers = "-H 'Content-Type: application/json' -H 'X-Run-Id: r'"
    machine.succeed(f"curl {API}/chat/completions {headers} -d {chat} >/dev/null 2>&1 &")
    is_running = f"curl --fail {API}/runs/r | grep '\"status\":\"running\"'"
    machine.wait_until_succeeds(is_running)

    daemon, socket = invocation("cli-bridge.service"), invocation("cli-bridge.socket")
    machine.succeed("/run/current-system/specialisation/upgraded/bin/switch-to-configuration test")
    assert invocation("cli-bridge.service") != daemon, "the daemon was not restarted"
    assert invocation("cli-bridge.socket") == socket, "the socket was closed"
    machine.succeed("systemctl show -p ExecStart cli-bridge.service | grep cli-bridge-upgrade")
    machine.succeed(is_running, f"touch {GATE}")

    machine.wait_until_fails(is_running)
    result = json.loads(machine.succeed(f"curl --fail '{API}/runs/r/result?wait_ms=30000'"))
    assert result["choices"][0]["message"]["content"] == words, result
    machine.wait_until_succeeds(say({"cmd": "replay", "after": 0}) + " | grep '\"complete\".*survived-42'")

    machine.succeed("systemctl start cli-bridge-backup.service", "test -s /var/backup/cli-bridge/bridge-*.sqlite")
  '';
}
