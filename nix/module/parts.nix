# Helpers with which the NixOS module and the Home Manager module build their units.
{ config, lib, pkgs }:

let
  cfg = config.services.cli-bridge;
  clis = import ./clis.nix { inherit config lib pkgs; };
in
rec {
  inherit (clis) isPooled;

  exe = lib.getExe cfg.package;
  withoutNulls = lib.filterAttrs (_: value: value != null);
  require = assertion: message: { inherit assertion; message = "services.cli-bridge: ${message}"; };

  # In a unit or a tmpfiles rule, `%` starts a specifier.
  literal = text: lib.replaceStrings [ "%" ] [ "%%" ] (toString text);
  quote = text: builtins.toJSON (literal text);
  # "-" lets a unit start when the directory is missing.
  optionalPath = path: quote "-${toString path}";

  harnesses = lib.filterAttrs (_: harness: harness.enable) cfg.harnesses;
  pooled = lib.filterAttrs (_: isPooled) harnesses;
  localPools = lib.filterAttrs (_: harness: harness.pool.host == null || lib.hasPrefix "unix://" harness.pool.host) pooled;
  poolRoots = pools: lib.remove null (lib.mapAttrsToList (_: harness: harness.pool.workspaceRoot) pools);

  agentPackages = lib.remove null (lib.mapAttrsToList (_: harness: if isPooled harness then null else harness.package) harnesses)
    ++ cfg.extraPackages;
  basePackages = with pkgs; [ bashInteractive bubblewrap coreutils git openssh ]
    ++ lib.optionals cfg.cad.enable [ openscad xvfb-run ];

  exposed = lib.filter (address: !lib.any (start: lib.hasPrefix start address) [ "/" "127." "[::1]:" ]) cfg.listen;

  # The files of secrets, by credential name. `toString` keeps Nix from copying a file to the store.
  daemonSecrets = lib.mapAttrs (_: toString)
    (withoutNulls ({ bearer = cfg.bearerFile; env = cfg.environmentFile; } // cfg.providerKeyFiles // keyFiles));
  keyFiles = lib.mapAttrs' (name: key: lib.nameValuePair "key-${name}" key.keyFile) cfg.keys;
  harnessSecrets = lib.mapAttrs' (name: harness: lib.nameValuePair "harness-${name}" (toString harness.environmentFile))
    (lib.filterAttrs (_: harness: harness.environmentFile != null) harnesses);
  credentials = secrets: {
    LoadCredential = lib.mapAttrsToList (name: file: "${name}:${file}") secrets;
    # With this fallback the daemon reports which file is missing. Without it, systemd would retry forever.
    SetCredential = lib.mapAttrsToList (name: _: "${name}:cli-bridge:missing") secrets;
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

  # The daemon's command. `loginFiles` are sourced first, and cannot change the variables that `ownVariables` names.
  serve = { settingsPath, loginFiles, ownVariables }:
    let
      withLogin = pkgs.writeShellScript "cli-bridge-with-login" ''
        ${lib.toShellVars { login_files = map toString loginFiles; own_variables = ownVariables; }}
        ${builtins.readFile ./with-login.sh}
      '';
    in
    {
      ExecStart = [
        ""
        ("${withLogin} ${exe} serve --config ${quote settingsPath}" + lib.optionalString (daemonSecrets ? env) " --env-file %d/env")
      ];
      SyslogIdentifier = "cli-bridge";
    };

  backupService = { home, stateDir }:
    let
      script = pkgs.writeShellScript "cli-bridge-backup" ''
        PATH=${lib.makeBinPath [ cfg.package pkgs.coreutils ]}
        ${builtins.readFile ./backup.sh}
      '';
      state = toString (cfg.settings.state_dir or stateDir);
      expanded = if lib.hasPrefix "~/" state then home + lib.removePrefix "~" state else state;
    in
    {
      Type = "oneshot";
      ExecStart = "${script} ${quote expanded} ${quote cfg.backup.directory} ${toString cfg.backup.keep}";
      TimeoutStartSec = "1h";
      # The backup uses only the state directory's socket, which needs no bearer. A port might belong to another bridge.
      RestrictAddressFamilies = "AF_UNIX";
      NoNewPrivileges = true;
    };
  backupTimer = { OnCalendar = cfg.backup.startAt; Persistent = true; };
}
