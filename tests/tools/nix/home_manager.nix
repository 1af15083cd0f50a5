# Stands in for Home Manager, for the account `me`: the options that the module and the docs use, and their files.
{ config, lib, pkgs, ... }:

let
  inherit (lib) types;
  option = type: default: lib.mkOption { inherit type default; };
  value = types.oneOf [ types.bool types.int types.str ];
  units = option (types.attrsOf (types.attrsOf (types.attrsOf (types.either value (types.listOf value))))) { };
  home = "/home/me";

  unitFiles = suffix: lib.concatMapAttrs (name: unit:
    let
      links = map (target: "${target}.wants/") (unit.Install.WantedBy or [ ]);
    in
    lib.genAttrs (map (directory: "systemd/user/${directory}${name}.${suffix}") ([ "" ] ++ links))
      (_: { text = lib.generators.toINI { listsAsDuplicateKeys = true; } unit; }));

  place = name: file: ''
    mkdir -p $(dirname $out/config/${name})
    ${if file.text == null then "ln -s ${file.source}" else "printf %s ${lib.escapeShellArg file.text} >"} $out/config/${name}
  '';
in
{
  options = {
    standIn = lib.mkOption { type = types.lazyAttrsOf types.raw; };
    home = {
      activation = option (types.attrsOf types.raw) { };
      homeDirectory = option types.str home;
      packages = option (types.listOf types.package) [ ];
      profileDirectory = option types.str "${home}/.nix-profile";
      sessionVariables = option (types.attrsOf types.str) { };
      sessionVariablesPackage = option types.package (pkgs.writeTextDir "etc/profile.d/hm-session-vars.sh"
        (lib.concatLines (lib.mapAttrsToList (name: text: ''export ${name}="${text}"'') config.home.sessionVariables)));
    };
    systemd.user = { services = units; timers = units; };
    xdg = {
      configHome = option types.str "${home}/.config";
      dataHome = option types.str "${home}/.local/share";
      stateHome = option types.str "${home}/.local/state";
      configFile = option
        (types.attrsOf (types.submodule {
          options = { source = lib.mkOption { type = types.path; }; text = option (types.nullOr types.str) null; };
        }))
        { };
    };
  };

  config = {
    xdg.configFile = unitFiles "service" config.systemd.user.services // unitFiles "timer" config.systemd.user.timers;

    standIn.summary = { inherit (config.services.cli-bridge) settings; };
    standIn.built = pkgs.runCommand "home" { } ''
      ${lib.concatStrings (lib.mapAttrsToList place config.xdg.configFile)}
      ln -s config/systemd/user $out/units
      ln -s ${pkgs.writeText "activate" ''
        run() { "$@"; }
        warnEcho() { echo "$@"; }
        ${lib.concatMapStrings (entry: entry.data) (lib.attrValues config.home.activation)}
        mkdir -p ~/.config
        rm -rf ~/.config/systemd/user
        cp -r --symbolic-link --force --no-preserve=mode "$1"/config/. ~/.config/
      ''} $out/activate
    '';
  };
}
