# The Home Manager module: the package's units, with drop-ins that make them one user's.
{ config, lib, pkgs, ... }:

let
  cfg = config.services.cli-bridge;
  parts = import ./module/parts.nix { inherit config lib pkgs; };
  inherit (parts) optionalPath require;
  home = config.home.homeDirectory;

  # sd-switch would reopen a changed socket while the daemon runs, which systemd refuses. So the sockets are marked
  # keep-old, and sd-switch restarts this marker unit instead. The sockets and the daemon are PartOf the marker.
  marker = "cli-bridge-addresses.service";
  ofAddresses = { PartOf = marker; After = marker; Wants = marker; };
  keepOld.X-SwitchMethod = "keep-old";

  # Inside the daemon's user namespace, all other accounts have the same uid. A netlink socket of this family, which
  # systemd opens outside the namespace, reports the real ones.
  netlink = "inet-diag";

  socket = unit: addresses: {
    Unit = unit // keepOld;
    # An empty value clears the packaged unit's setting.
    Socket = { SocketUser = ""; ListenStream = lib.optionals (addresses != [ ]) ([ "" ] ++ addresses); };
  };
  agents = service: {
    Unit = keepOld;
    # Files are not made group-writable, because all users may share a person's primary group.
    Service = { BindPaths = map optionalPath cfg.workspaces; UMask = "0022"; } // service;
  };

  profiles = [ config.home.profileDirectory "${home}/.local" "/nix/var/nix/profiles/default" "/run/current-system/sw" "/usr/local" "/usr" "" ];
  environment = cfg.environment // { PATH = lib.makeBinPath (parts.agentPackages ++ parts.basePackages ++ profiles); };
  serve = parts.serve {
    settingsPath = "${config.xdg.configHome}/cli-bridge/config.toml";
    loginFiles = [ "/etc/set-environment" "${config.home.sessionVariablesPackage}/etc/profile.d/hm-session-vars.sh" ];
    ownVariables = lib.attrNames environment;
  };
  directories = lib.unique (cfg.workspaces ++ parts.poolRoots parts.localPools);

  dropIns = {
    "cli-bridge.socket" = socket ofAddresses cfg.listen;
    "cli-bridge-terminal.socket" = socket ofAddresses (lib.optional (cfg.socket.path != null) (toString cfg.socket.path));
    "cli-bridge-worker.socket" = socket { } [ ];
    "cli-bridge-worker@.service" = agents (parts.withoutNulls { MemoryMax = cfg.workerMemoryMax; });
    "cli-bridge-tmux.service" = agents { };
    "cli-bridge.service" = {
      Unit = ofAddresses // {
        # sops-nix and agenix write the secrets, on machines that use them.
        After = [ marker "sops-nix.service" "agenix.service" ];
        # Starting the daemon restarts the backup timer, as is needed after `systemctl --user stop 'cli-bridge*'`.
        Wants = [ marker ] ++ lib.optional cfg.backup.enable "cli-bridge-backup.timer";
        X-Restart-Triggers = "${parts.settingsFile}";
        # A restart keeps the daemon's sockets open, unlike a stop and a start.
        X-SwitchMethod = "restart";
      };
      Service = serve // parts.credentials parts.daemonSecrets // {
        Environment = lib.mapAttrsToList (name: value: parts.quote "${name}=${value}") environment;
        BindPaths = map optionalPath directories;
        # In the home directory, the daemon would read ~/.env as its settings.
        WorkingDirectory = "/";
      };
    };
  };

  packaged = unit: { source = "${cfg.package}/lib/systemd/system/${unit}"; };
  unitFiles = unit: dropIn: {
    "systemd/user/${unit}" = packaged unit;
    "systemd/user/${unit}.d/50-home-manager.conf".text = lib.generators.toINI { listsAsDuplicateKeys = true; } dropIn;
  } // lib.optionalAttrs (lib.hasSuffix ".service" unit) {
    "systemd/user/${unit}.d/10-user.conf".text = builtins.readFile ../systemd/user-service.conf;
  };

  poolAssertions = name: harness: [
    (require (harness.package == null) ''
      harnesses.${name}.package is not in its pool's image. Unset it, and name a program there with settings.harnesses.${name}.command.
    '')
    (require (harness.executor != "podman" || harness.pool.host != null) ''
      Podman cannot run a container from inside the sandbox. Set harnesses.${name}.pool.host to its socket, such as "unix:///run/user/1000/podman/podman.sock".
    '')
  ];
in
{
  imports = [ ./module ];

  options.services.cli-bridge.socket.path = lib.mkOption {
    type = lib.types.nullOr lib.types.path;
    default = null;
    description = "Where the terminal protocol is served, if not at `$XDG_RUNTIME_DIR/cli-bridge/terminal.sock`.";
  };

  config = lib.mkIf cfg.enable {
    assertions = [ (require pkgs.stdenv.hostPlatform.isLinux "it needs Linux and systemd.") ]
      ++ lib.concatLists (lib.mapAttrsToList poolAssertions parts.pooled);

    services.cli-bridge = {
      backup.directory = lib.mkDefault "${config.xdg.dataHome}/cli-bridge/backups";
      settings = {
        # Set explicitly, so that the daemon and a shell use the same directory whatever their environments are.
        state_dir = lib.mkDefault "${config.xdg.stateHome}/cli-bridge";
        harnesses = lib.mapAttrs
          (_: harness: { env_files = lib.optional (harness.environmentFile != null) (toString harness.environmentFile); })
          parts.harnesses;
      };
    };

    home.packages = [ cfg.package ];

    home.activation.cliBridgeWorkspaces = lib.hm.dag.entryBetween [ "reloadSystemd" ] [ "writeBoundary" ] (lib.concatMapStrings
      (directory: ''
        run mkdir -p -m 0700 ${lib.escapeShellArg (toString directory)} || warnEcho "cli-bridge: create that workspace as root"
      '')
      directories);

    xdg.configFile = lib.concatMapAttrs unitFiles dropIns // {
      # This file must sort after the one with the empty `ListenStream=`, which clears every kind of socket.
      "systemd/user/cli-bridge.socket.d/60-callers.conf".text = lib.generators.toINI { } { Socket.ListenNetlink = netlink; };
      "cli-bridge/config.toml".source = parts.settingsFile;
      "systemd/user/default.target.wants/cli-bridge.service" = packaged "cli-bridge.service";
      "systemd/user/sockets.target.wants/cli-bridge.socket" = packaged "cli-bridge.socket";
      "systemd/user/sockets.target.wants/cli-bridge-terminal.socket" = packaged "cli-bridge-terminal.socket";
    };

    systemd.user.services.cli-bridge-addresses = {
      Unit = {
        Description = "cli-bridge: opens its sockets again when they change";
        Wants = [ "cli-bridge.service" ];
        # The sockets are ordered after this unit, so it must start early.
        DefaultDependencies = false;
        X-Restart-Triggers = [ (builtins.hashString "sha256" (builtins.toJSON [ cfg.listen (toString cfg.socket.path) netlink ])) ];
      };
      Service = { Type = "oneshot"; RemainAfterExit = true; ExecStart = "/bin/sh -c :"; };
    };

    systemd.user.services.cli-bridge-backup = lib.mkIf cfg.backup.enable {
      Unit = keepOld // {
        Description = "cli-bridge: copies its database";
        Wants = [ "cli-bridge.service" ];
        After = [ "cli-bridge.service" ];
      };
      Service = parts.backupService { inherit home; stateDir = cfg.settings.state_dir; };
    };
    systemd.user.timers.cli-bridge-backup = lib.mkIf cfg.backup.enable {
      Timer = parts.backupTimer;
      Install.WantedBy = [ "timers.target" ];
    };
  };
}
