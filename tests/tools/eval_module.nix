# Evaluates the NixOS module with nixpkgs' lib alone. NixOS's own options and the packages are stand-ins.
{ libPath, package, machine }:

let
  lib = import libPath;
  inherit (lib) mkOption types;

  toToml = value:
    if lib.isAttrs value then "{ ${lib.concatStringsSep ", " (entries value)} }"
    else if lib.isList value then "[${lib.concatMapStringsSep ", " toToml value}]"
    else builtins.toJSON value;
  entries = lib.mapAttrsToList (key: value: "${builtins.toJSON key} = ${toToml value}");
  tomlValue = with types; oneOf [ bool int float str (attrsOf tomlValue) (listOf tomlValue) ];

  standIn = outPath: mainProgram: { type = "derivation"; name = mainProgram; inherit outPath; meta = { inherit mainProgram; }; };
  packageNames = [ "bashInteractive" "coreutils" "git" "openssh" "claude-code" "codex" "gemini-cli" "opencode" ]
    ++ [ "bubblewrap" "liberation_ttf" "openscad" "xvfb-run" ];
  pkgs = lib.genAttrs packageNames (name: standIn "/pkgs/${name}" name) // {
    callPackage = _: _: standIn package "cli-bridge";
    stdenv = { buildPlatform.canExecute = _: true; hostPlatform = { }; };
    formats.toml = _: {
      type = tomlValue;
      generate = name: settings: builtins.toFile name (lib.concatLines (entries settings));
    };
    runCommand = _: _: script: script;
  };

  anything = default: mkOption { type = types.anything; inherit default; };
  nixos.options = lib.genAttrs [ "environment" "fonts" "hardware" "networking" "systemd" "users" ] (_: anything { }) // {
    assertions = mkOption { type = types.listOf types.raw; };
    warnings = mkOption { type = types.listOf types.str; };
    virtualisation = lib.genAttrs [ "docker" "podman" ] (name: { enable = anything false; package = anything "/pkgs/${name}"; });
  };

  inherit (lib.evalModules { modules = [ nixos ../../nixos-module (import machine) ]; specialArgs = { inherit pkgs; }; }) config;
  unit = definition: lib.generators.toKeyValue { listsAsDuplicateKeys = true; } definition.serviceConfig;
in
{
  inherit (config) networking systemd users warnings;
  failures = map (check: check.message) (lib.filter (check: !check.assertion) config.assertions);
  buildScript = config.environment.etc."cli-bridge/config.toml".source;
  toml = lib.concatLines (entries config.services.cli-bridge.settings);
  dropIns = lib.mapAttrs (_: unit) config.systemd.services;
}
