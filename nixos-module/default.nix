# The units come from the package. This adds only what differs from one machine to the next.
{ config, lib, pkgs, ... }:

let
  cfg = config.services.cli-bridge;
  exe = lib.getExe cfg.package;
  defaultUser = "cli-bridge";
  home = config.users.users.${cfg.user}.home or "/var/empty";

  withoutNulls = lib.filterAttrs (_: value: value != null);
  harnesses = lib.filterAttrs (_: harness: harness.enable) cfg.harnesses;
  harnessPackages = lib.remove null (lib.mapAttrsToList (_: harness: harness.package) harnesses);
  agentPackages = harnessPackages ++ cfg.extraPackages;

  # The same choice as the daemon's.
  engineOf = harness:
    if lib.elem harness.executor [ null "host" ] then null
    else if harness.executor == "docker" && (config.virtualisation.docker.enable || !config.virtualisation.podman.enable) then "docker"
    else "podman";
  pooled = lib.filter (harness: engineOf harness != null) (lib.attrValues harnesses);
  clients = map (engine: config.virtualisation.${engine}.package) (lib.unique (map engineOf pooled));
  localEngines = lib.unique (map engineOf (lib.filter (harness: harness.pool.host == null) pooled));
  # Podman cannot run a container from inside the sandbox, so its service does.
  podmanSocket = "unix:///run/podman/podman.sock";
  engineAccess = lib.optionalAttrs (localEngines != [ ]) { SupplementaryGroups = localEngines; };
  poolRoots = lib.remove null (map (harness: harness.pool.workspaceRoot) pooled);

  # By credential name. `toString` keeps a path from being copied to the store.
  secrets = lib.mapAttrs (_: toString) (withoutNulls (
    { bearer = cfg.bearerFile; env = cfg.environmentFile; }
    // cfg.providerKeyFiles
    // lib.mapAttrs' (name: harness: lib.nameValuePair "harness-${name}" harness.environmentFile) harnesses
  ));

  harnessSettings = name: harness: withoutNulls {
    inherit (harness) kind permissions spares executor;
    # Left out when true, so that claude-tui follows claude.
    enabled = if harness.enable then null else false;
    command = lib.mapNullable (package: [ (lib.getExe package) ] ++ harness.args) harness.package;
    env = harness.environment;
    env_files = lib.optional (secrets ? "harness-${name}") "/run/credentials/cli-bridge.service/harness-${name}";
    pool =
      let
        table = withoutNulls {
          inherit (harness.pool) size image login network user memory cpus;
          host = if harness.pool.host == null && engineOf harness == "podman" then podmanSocket else harness.pool.host;
          workspace_root = lib.mapNullable toString harness.pool.workspaceRoot;
          host_config_dir = lib.mapNullable toString harness.pool.hostConfigDir;
        };
      in
      if table == { } then null else table;
  };

  settingsFile =
    let
      rendered = (pkgs.formats.toml { }).generate "cli-bridge.toml" cfg.settings;
      canRun = pkgs.stdenv.buildPlatform.canExecute pkgs.stdenv.hostPlatform;
    in
    pkgs.runCommand "cli-bridge-checked.toml" { } ''
      ${lib.optionalString canRun "${exe} check-config --file-only --config ${rendered}"}
      cp ${rendered} $out
    '';

  # "-" lets a unit start when the directory is missing.
  optionalPath = path: builtins.toJSON "-${lib.replaceStrings [ "%" ] [ "%%" ] (toString path)}";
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
  ofAccount = [ "cli-bridge-account.service" ];
  ofAddresses = ofAccount ++ [ "cli-bridge-addresses.service" ];

  publicSocket = listenStreams: {
    wantedBy = [ "sockets.target" ];
    partOf = ofAddresses;
    after = ofAddresses;
    # The empty one drops the unit's own.
    listenStreams = [ "" ] ++ listenStreams;
    socketConfig = { SocketUser = cfg.user; } // lib.optionalAttrs (cfg.socket.group != null) {
      SocketGroup = cfg.socket.group;
      SocketMode = "0660";
    };
  };

  isLocal = address: lib.any (start: lib.hasPrefix start address) [ "/" "127." "[::1]:" ];
  exposed = lib.filter (address: !isLocal address) cfg.listen;
  hasBearer = cfg.bearerFile != null;
  require = assertion: message: { inherit assertion; message = "services.cli-bridge: ${message}"; };

  secretsIn = environment: lib.filter (name: builtins.match ".*(_KEY|_TOKEN|SECRET|PASSWORD)" name != null) (lib.attrNames environment);
  harnessAssertions = name: harness: [
    (require (engineOf harness == null || harness.pool.host != null || config.virtualisation.${engineOf harness}.enable) ''
      harnesses.${name} has a pool of containers and nothing to run them. Set virtualisation.${toString (engineOf harness)}.enable, or its pool.host.
    '')
    (require (engineOf harness == null || harness.package == null) ''
      harnesses.${name}.package is not in its pool's image. Unset it, and name a program there with settings.harnesses.${name}.command.
    '')
    (require (secretsIn harness.environment == [ ]) ''
      ${toString (secretsIn harness.environment)} would be in the Nix store, which every user can read. Use harnesses.${name}.environmentFile.
    '')
    (require (harness.args == [ ] || harness.package != null) ''
      harnesses.${name}.args has no program to go to. Set harnesses.${name}.package.
    '')
  ];
in
{
  imports = [ ./options.nix ];

  config = lib.mkIf cfg.enable {
    assertions = [
      (require (exposed == [ ] || hasBearer) ''
        whoever reaches ${toString exposed} could run commands as ${cfg.user}. Set bearerFile, or listen on 127.0.0.1.
      '')
      (require (!(cfg.settings.http or { }) ? bearer) ''
        settings.http.bearer would be in the Nix store, which every user can read. Use bearerFile.
      '')
      (require (builtins.intersectAttrs { host = null; port = null; } (cfg.settings.http or { }) == { }) ''
        settings.http.host and settings.http.port have no effect under systemd. Use listen.
      '')
      (require (config.users.users ? ${cfg.user}) ''
        the account ${cfg.user} is not declared, so its home is unknown. Add it to users.users.
      '')
    ]
    ++ lib.mapAttrsToList
      (name: file: require (!lib.hasPrefix builtins.storeDir file) ''
        the secret "${name}" is in the Nix store, which every user can read. Name a file outside it with a string, such as "/run/secrets/${name}".
      '')
      secrets
    ++ lib.concatLists (lib.mapAttrsToList harnessAssertions harnesses);

    warnings = lib.optional (!hasBearer && !lib.all (lib.hasPrefix "/") cfg.listen) ''
      services.cli-bridge has no bearerFile, so every user of this machine can run commands as ${cfg.user}.
    '';

    services.cli-bridge.settings = {
      workspaces = map toString cfg.workspaces;
      cad.enabled = cfg.cad.enable;
      harnesses = lib.mapAttrs harnessSettings cfg.harnesses;
    };

    environment.etc."cli-bridge/config.toml".source = settingsFile;
    environment.systemPackages = [ cfg.package ];

    users = lib.mkIf (cfg.user == defaultUser) {
      groups.${defaultUser} = { };
      users.${defaultUser} = {
        isSystemUser = true;
        group = defaultUser;
        home = "/var/lib/cli-bridge/home";
        # For the agents' commands, and for `sudo -iu cli-bridge claude auth login`.
        useDefaultShell = true;
        packages = agentPackages;
      };
    };

    # For the picture, which is drawn with OpenGL, and its text.
    hardware = lib.mkIf cfg.cad.enable { graphics.enable = lib.mkDefault true; };
    fonts = lib.mkIf cfg.cad.enable { packages = [ pkgs.liberation_ttf ]; };

    networking.firewall.allowedTCPPorts = lib.mkIf cfg.openFirewall
      (map (address: lib.toInt (lib.last (lib.splitString ":" address))) exposed);

    systemd.packages = [ cfg.package ];

    systemd.sockets = {
      cli-bridge = publicSocket cfg.listen;
      cli-bridge-terminal = publicSocket [ (toString cfg.socket.path) ];
      cli-bridge-worker = { partOf = ofAccount; after = ofAccount; socketConfig.SocketUser = cfg.user; };
    };

    systemd.units = {
      "cli-bridge-account.service" = marker "cli-bridge: restarts everything when its account changes" cfg.user;
      "cli-bridge-addresses.service" = marker "cli-bridge: opens its sockets again when they change"
        [ cfg.listen (toString cfg.socket.path) cfg.socket.group ];
    };

    systemd.services = {
      cli-bridge = {
        wantedBy = [ "multi-user.target" ];
        partOf = ofAddresses;
        wants = map (engine: "${engine}.socket") localEngines;
        after = ofAddresses ++ map (engine: "${engine}.socket") localEngines;
        # Agents inherit the daemon's environment. Without this, a login shell would replace their PATH.
        environment.__NIXOS_SET_ENVIRONMENT_DONE = "1";
        path = agentPackages ++ clients ++ (with pkgs; [ bashInteractive coreutils git openssh ])
          ++ lib.optionals cfg.cad.enable (with pkgs; [ bubblewrap openscad xvfb-run ])
          ++ [ "/etc/profiles/per-user/${cfg.user}" "${home}/.nix-profile" "${home}/.local" "/run/current-system/sw" ];
        restartTriggers = [ settingsFile ];
        # Restarted in one step, so that its sockets stay open.
        stopIfChanged = false;
        serviceConfig = sandbox // engineAccess // {
          # It checks a pool's `cwd`, so it must see a root in /tmp too.
          BindPaths = map optionalPath (lib.unique (cfg.workspaces ++ poolRoots));
          ExecStart = [
            ""
            ("${exe} serve --config /etc/cli-bridge/config.toml" + lib.optionalString (secrets ? env) " --env-file %d/env")
          ];
          LoadCredential = lib.mapAttrsToList (name: file: "${name}:${file}") secrets;
          # The daemon then says which file is gone; systemd would only retry without end.
          SetCredential = lib.mapAttrsToList (name: _: "${name}:cli-bridge:missing") secrets;
        };
      };
      "cli-bridge-worker@" = {
        partOf = ofAccount;
        after = ofAccount;
        restartIfChanged = false;
        serviceConfig = agentSandbox // engineAccess // withoutNulls { MemoryMax = cfg.workerMemoryMax; };
      };
      cli-bridge-tmux = {
        partOf = ofAccount;
        after = ofAccount;
        restartIfChanged = false;
        serviceConfig = agentSandbox;
      };
    };
  };
}
