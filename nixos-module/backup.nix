# The backup timer. It runs as root, so that agents can neither read nor delete the copies.
{ config, lib, pkgs, ... }:

let
  cfg = config.services.cli-bridge;
  parts = import ../nix/module/parts.nix { inherit config lib pkgs; };
  home = config.users.users.${cfg.user}.home or "/var/empty";
in
{
  config = lib.mkIf cfg.enable {
    services.cli-bridge.backup.directory = lib.mkDefault "/var/backup/cli-bridge";

    systemd = lib.mkIf cfg.backup.enable {
      timers.cli-bridge-backup = {
        # The daemon wants the timer too, so that the timer starts again after `systemctl stop 'cli-bridge*'`.
        wantedBy = [ "timers.target" "cli-bridge.service" ];
        timerConfig = parts.backupTimer;
      };

      services.cli-bridge-backup = {
        description = "cli-bridge: copies its database";
        wants = [ "cli-bridge.service" ];
        after = [ "cli-bridge.service" ];
        restartIfChanged = false;
        unitConfig.RequiresMountsFor = parts.quote cfg.backup.directory;
        serviceConfig = parts.backupService { inherit home; stateDir = "/var/lib/cli-bridge"; } // {
          # Needed to enter the state directory.
          CapabilityBoundingSet = "CAP_DAC_OVERRIDE";
          ProtectSystem = "strict";
          ProtectHome = "read-only";
          ReadWritePaths = [ (parts.quote cfg.backup.directory) ];
          PrivateDevices = true;
          SystemCallArchitectures = "native";
          SystemCallFilter = "@system-service";
        };
      };
    };
  };
}
