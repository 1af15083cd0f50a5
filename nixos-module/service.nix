# The units come from the package. This adds only what differs from one machine to the next.
{ config, lib, pkgs, ... }:

let
  cfg = config.services.cli-bridge;
  parts = import ../nix/module/parts.nix { inherit config lib pkgs; };
  inherit (parts) optionalPath;
  defaultUser = "cli-bridge";
  home = config.users.users.${cfg.user}.home or "/var/empty";

  sandbox = {
    User = cfg.user;
    ReadWritePaths = [ (optionalPath home) ];
    BindPaths = map optionalPath cfg.workspaces;
  };
  # A person's primary group is `users`, which is everyone's.
  agentSandbox = sandbox // lib.optionalAttrs (cfg.user != defaultUser) { UMask = "0022"; };

  # A switch restarts no socket, worker or tmux. It does stop a service that has changed, and with it whatever
  # is PartOf that. Written as text, since NixOS would add store paths that change with every upgrade.
  # Its parts come After it, so that stopping it waits for them; sockets are among them, so it starts early.
  # Any edit of this text ends all turns at the next upgrade.
  marker = description: values: {
    wantedBy = [ "multi-user.target" ];
    text = ''
      [Unit]
      Description=${description}
      Wants=cli-bridge.service
      DefaultDependencies=no
      X-Restart-Triggers=${builtins.hashString "sha256" (builtins.toJSON values)}

      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=/bin/sh -c :
    '';
  };
  # A switch looks only at active units, so a part starts its markers.
  partOf = markers: { partOf = markers; after = markers; wants = markers; };
  ofAccount = partOf [ "cli-bridge-account.service" ];
  ofAddresses = partOf [ "cli-bridge-account.service" "cli-bridge-addresses.service" ];

  publicSocket = listenStreams: ofAddresses // {
    wantedBy = [ "sockets.target" ];
    # The empty one drops the unit's own.
    listenStreams = [ "" ] ++ listenStreams;
    socketConfig = { SocketUser = cfg.user; } // lib.optionalAttrs (cfg.socket.group != null) {
      SocketGroup = cfg.socket.group;
      SocketMode = "0660";
    };
  };

  serve = parts.serve {
    settingsPath = "/etc/cli-bridge/config.toml";
    loginFiles = [ config.system.build.setEnvironment ];
    ownVariables = lib.attrNames config.systemd.services.cli-bridge.environment;
  };
in
{
  config = lib.mkIf cfg.enable {
    assertions = [
      (parts.require (config.users.users ? ${cfg.user}) ''
        the account ${cfg.user} is not declared, so its home is unknown. Add it to users.users.
      '')
    ];

    services.cli-bridge.settings.http.allowed_users = lib.mkDefault [ "@wheel" ];
    services.cli-bridge.settings.harnesses = lib.mapAttrs
      (name: harness: {
        env_files = lib.optional (harness.environmentFile != null) "/run/credentials/cli-bridge.service/harness-${name}";
      })
      parts.harnesses;

    environment.etc."cli-bridge/config.toml".source = parts.settingsFile;
    environment.systemPackages = [ cfg.package ];

    users = lib.mkIf (cfg.user == defaultUser) {
      groups.${defaultUser} = { };
      users.${defaultUser} = {
        isSystemUser = true;
        group = defaultUser;
        home = "/var/lib/cli-bridge/home";
        # For the agents' commands, and for `sudo -iu cli-bridge claude auth login`.
        useDefaultShell = true;
        packages = parts.agentPackages;
      };
    };

    # For the picture, which is drawn with OpenGL, and its text.
    hardware = lib.mkIf cfg.cad.enable { graphics.enable = lib.mkDefault true; };
    fonts = lib.mkIf cfg.cad.enable { packages = [ pkgs.liberation_ttf ]; };

    networking.firewall.allowedTCPPorts = lib.mkIf cfg.openFirewall
      (map (address: lib.toInt (lib.last (lib.splitString ":" address))) parts.exposed);

    systemd.packages = [ cfg.package ];

    systemd.sockets = {
      cli-bridge = publicSocket cfg.listen;
      cli-bridge-terminal = publicSocket [ (toString cfg.socket.path) ];
      cli-bridge-worker = ofAccount // { socketConfig.SocketUser = cfg.user; };
    };

    systemd.units = {
      "cli-bridge-account.service" = marker "cli-bridge: restarts everything when its account changes" cfg.user;
      "cli-bridge-addresses.service" = marker "cli-bridge: opens its sockets again when they change"
        [ cfg.listen (toString cfg.socket.path) cfg.socket.group ];
    };

    systemd.services = {
      cli-bridge = ofAddresses // {
        wantedBy = [ "multi-user.target" ];
        # Agents inherit the daemon's environment.
        environment = lib.mapAttrs (_: parts.literal) cfg.environment;
        path = parts.agentPackages ++ parts.basePackages
          ++ [ "/etc/profiles/per-user/${cfg.user}" "${home}/.nix-profile" "${home}/.local" "/run/current-system/sw" ];
        restartTriggers = [ parts.settingsFile ];
        # Restarted in one step, so that its sockets stay open.
        stopIfChanged = false;
        serviceConfig = sandbox // serve // parts.credentials (parts.daemonSecrets // parts.harnessSecrets) // {
          # It checks a pool's `cwd`, so it must see a root in /tmp too.
          BindPaths = map optionalPath (lib.unique (cfg.workspaces ++ parts.poolRoots parts.pooled));
        };
      };
      "cli-bridge-worker@" = {
        # Its socket has started the marker.
        inherit (ofAccount) partOf after;
        restartIfChanged = false;
        serviceConfig = agentSandbox // parts.withoutNulls { MemoryMax = cfg.workerMemoryMax; };
      };
      cli-bridge-tmux = ofAccount // {
        restartIfChanged = false;
        serviceConfig = agentSandbox;
      };
    };
  };
}
