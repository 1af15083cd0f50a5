# The options that only a system service has.
{ lib, ... }:

let
  inherit (lib) mkEnableOption mkOption types;
in
{
  options.services.cli-bridge = {
    user = mkOption {
      type = types.str;
      default = "cli-bridge";
      example = "me";
      description = ''
        The account that agents run as (`User=`). They can write to its home, and use the logins and the git and
        ssh configuration there. The default account is created for you.
      '';
    };

    openFirewall = mkEnableOption "the firewall's opening for the ports in `listen` that are not on loopback";

    socket = {
      path = mkOption {
        type = types.path;
        default = "/run/cli-bridge/terminal.sock";
        description = "Where the terminal protocol is served.";
      };
      group = mkOption {
        type = types.nullOr types.str;
        default = null;
        description = "A group that may open that socket and call the HTTP API, and so run commands as `user`.";
      };
    };
  };
}
