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
  # Under a person's account, files are not made group-writable, because all users share the group `users`.
  agentSandbox = sandbox // lib.optionalAttrs (cfg.user != defaultUser) { UMask = "0022"; };

  # A marker is an empty service that changes whenever `values` do. A NixOS switch restarts no socket, worker or tmux by
  # itself, but it does stop a changed service, along with every unit that is PartOf that service.
  #
  # Those units are ordered After the marker, so stopping the marker waits for them. Some are sockets, so the marker
  # must start early. It is written as text, since NixOS would add store paths that change with every upgrade.
  #
  # Any edit of the unit's text ends all turns at the next upgrade.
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
  # A switch only looks at active units, so each unit also starts its markers.
  partOf = markers: { partOf = markers; after = markers; wants = markers; };
  ofAccount = partOf [ "cli-bridge-account.service" ];
  ofAddresses = partOf [ "cli-bridge-account.service" "cli-bridge-addresses.service" ];

  publicSocket = listenStreams: ofAddresses // {
    wantedBy = [ "sockets.target" ];
    # The empty string clears the packaged unit's addresses.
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

    # OpenSCAD draws its picture with OpenGL, and needs a font for text.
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
        # A restart keeps the daemon's sockets open, unlike a stop and a start.
        stopIfChanged = false;
        serviceConfig = sandbox // serve // parts.credentials (parts.daemonSecrets // parts.harnessSecrets) // {
          # The daemon checks a pool's `cwd`, so it must see the pools' workspace roots, even under /tmp.
          BindPaths = map optionalPath (lib.unique (cfg.workspaces ++ parts.poolRoots parts.pooled));
        };
      };
      "cli-bridge-worker@" = {
        # `wants` is not needed, because the worker socket has already started the marker.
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
