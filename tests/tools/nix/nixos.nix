# Stands in for NixOS: the options that the module and the docs use, and the /etc that they make.
{ config, lib, pkgs, ... }:

let
  inherit (lib) types;
  option = type: default: lib.mkOption { inherit type default; };
  strings = option (types.listOf types.str) [ ];
  packages = option (types.listOf types.package) [ ];
  named = module: option (types.attrsOf (types.submodule module)) { };
  variables = option (types.attrsOf types.str) { };
  settings = option (types.attrsOf (types.either (types.listOf types.str) (types.oneOf [ types.bool types.int types.str ]))) { };

  common = lib.genAttrs [ "after" "partOf" "wantedBy" "wants" ] (_: strings) // {
    description = option types.str "";
    restartTriggers = packages;
    unitConfig = settings;
  };

  section = name: values: "[${name}]\n" + lib.generators.toKeyValue { listsAsDuplicateKeys = true; } values;
  render = suffix: body: lib.mapAttrs' (name: unit: lib.nameValuePair "${name}.${suffix}" {
    inherit (unit) wantedBy;
    text = section "Unit"
      (unit.unitConfig // lib.filterAttrs (_: value: value != "") {
        After = toString unit.after;
        Description = unit.description;
        PartOf = toString unit.partOf;
        Wants = toString unit.wants;
        X-Restart-Triggers = toString unit.restartTriggers;
      }) + body unit;
  });
  serviceBody = unit: section "Service" ({
    Environment = lib.mapAttrsToList (name: value: builtins.toJSON "${name}=${value}") unit.environment;
    X-RestartIfChanged = lib.optional (!unit.restartIfChanged) false;
    X-StopIfChanged = lib.optional (!unit.stopIfChanged) false;
  } // unit.serviceConfig);

  # A unit that a package has becomes a drop-in. The packages' [Install] sections count for nothing.
  placeUnit = name: unit: ''
    if [ -e ${name} ]; then mkdir ${name}.d; file=${name}.d/overrides.conf; else file=${name}; fi
    printf %s ${lib.escapeShellArg unit.text} >$file
    for wanter in ${toString unit.wantedBy}; do mkdir -p $wanter.wants; ln -s ../${name} $wanter.wants/; done
  '';
  account = name: user: "u ${name} - - ${user.home} /bin/bash\n";
in
{
  options = {
    standIn = lib.mkOption { type = types.lazyAttrsOf types.raw; };
    system.build.setEnvironment = lib.mkOption { type = types.package; };
    environment = {
      etc = named { options.source = lib.mkOption { type = types.path; }; };
      systemPackages = packages;
      inherit variables;
    };
    fonts = { inherit packages; };
    hardware.graphics.enable = option types.bool false;
    networking.firewall.allowedTCPPorts = option (types.listOf types.port) [ ];
    networking.proxy = lib.genAttrs [ "default" "noProxy" ] (_: option (types.nullOr types.str) null);
    nix.nixPath = strings;
    users.groups = named { };
    users.users = named ({ name, ... }: {
      options = {
        inherit packages;
        group = option types.str name;
        home = option types.path "/var/empty";
        isSystemUser = option types.bool false;
        useDefaultShell = option types.bool false;
      };
    });
    virtualisation = lib.genAttrs [ "docker" "podman" ] (name: { enable = option types.bool false; package = option types.package pkgs.${name}; });

    services.caddy = { enable = option types.bool false; virtualHosts = named { options.extraConfig = option types.lines ""; }; };
    sops.secrets = named ({ name, ... }: { options = { path = option types.str "/run/secrets/${name}"; restartUnits = strings; }; });

    systemd = {
      inherit packages;
      tmpfiles = { inherit packages; };
      units = named { options = { wantedBy = strings; text = lib.mkOption { type = types.str; }; }; };
      sockets = named { options = common // { listenStreams = strings; socketConfig = settings; }; };
      timers = named { options = common // { timerConfig = settings; }; };
      services = named ({ config, ... }: {
        options = common // {
          environment = variables;
          path = option (types.listOf (types.either types.package types.str)) [ ];
          restartIfChanged = option types.bool true;
          stopIfChanged = option types.bool true;
          serviceConfig = settings;
        };
        config.path = lib.mkAfter (with pkgs; [ coreutils findutils gnugrep gnused ]);
        config.environment.PATH = lib.makeBinPath config.path;
      });
    };
  };

  config = {
    users.users.me.home = "/home/me";
    environment.systemPackages = [ pkgs.nix ];

    environment.variables = with config.networking; lib.filterAttrs (_: value: value != null) {
      NIX_PATH = lib.concatStringsSep ":" config.nix.nixPath;
      PATH = "/run/wrappers/bin:$HOME/.local/state/nix/profile/bin:/run/current-system/sw/bin";
      TERM = "$TERM";
      http_proxy = proxy.default;
      https_proxy = proxy.default;
      no_proxy = if proxy.noProxy == null && proxy.default != null then "127.0.0.1,localhost" else proxy.noProxy;
    };
    system.build.setEnvironment = pkgs.writeText "set-environment" (lib.concatLines
      (lib.mapAttrsToList (name: value: ''export ${name}="${value}"'') ({ __NIXOS_SET_ENVIRONMENT_DONE = "1"; } // config.environment.variables)));

    systemd.units = render "service" serviceBody config.systemd.services
      // render "socket" (unit: section "Socket" (unit.socketConfig // { ListenStream = unit.listenStreams; })) config.systemd.sockets
      // render "timer" (unit: section "Timer" unit.timerConfig) config.systemd.timers;

    standIn.summary = {
      inherit (config) networking sops;
      inherit (config.services) caddy;
      inherit (config.services.cli-bridge) settings;
      toml = ((pkgs.formats.toml { }).generate "toml" config.services.cli-bridge.settings).text;
      units = lib.mapAttrs (_: unit: unit.text) config.systemd.units;
      tmpfiles = lib.concatMapStrings (package: package.text) config.systemd.tmpfiles.packages;
      users = lib.attrNames config.users.users;
    };

    standIn.built = pkgs.runCommand "system" { } ''
      mkdir -p $out/units $out/etc/tmpfiles.d $out/etc/sysusers.d
      ln -s ${pkgs.buildEnv { name = "system-path"; paths = config.environment.systemPackages; }} $out/sw
      ${lib.concatLines (lib.mapAttrsToList (name: file: "install -D -m 644 ${file.source} $out/etc/${name}") config.environment.etc)}
      printf %s ${lib.escapeShellArg (lib.concatStrings (lib.mapAttrsToList account config.users.users))} >$out/etc/sysusers.d/nixos.conf
      for package in ${toString config.systemd.tmpfiles.packages}; do cp $package/lib/tmpfiles.d/* $out/etc/tmpfiles.d/; done

      cat >$out/activate <<END
      cp -r --no-preserve=mode $out/etc/. /etc/
      systemd-sysusers $out/etc/sysusers.d/*
      systemd-tmpfiles --create $out/etc/tmpfiles.d/*
      rm -rf /etc/systemd/system
      mkdir -p /etc/systemd
      ln -s $out/units /etc/systemd/system
      END

      cd $out/units
      for package in ${toString config.systemd.packages}; do ln -s $package/lib/systemd/system/* .; done
      ${lib.concatStrings (lib.mapAttrsToList placeUnit config.systemd.units)}
    '';
  };
}
