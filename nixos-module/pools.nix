# Gives pools their engine, and an image with the declared CLIs.
{ config, lib, pkgs, ... }:

let
  cfg = config.services.cli-bridge;
  clis = import ../nix/module/clis.nix { inherit config lib pkgs; };
  parts = import ../nix/module/parts.nix { inherit config lib pkgs; };
  inherit (parts) pooled require;
  inherit (config) virtualisation;

  # Chooses the engine in the same way as the daemon.
  engineOf = harness:
    if harness.executor == "docker" && (virtualisation.docker.enable || !virtualisation.podman.enable) then "docker" else "podman";
  enginesOf = pools: lib.unique (lib.mapAttrsToList (_: engineOf) pools);
  local = lib.filterAttrs (_: harness: harness.pool.host == null) pooled;
  sockets = map (engine: "${engine}.socket") (enginesOf local);
  engineAccess = lib.optionalAttrs (local != { }) { SupplementaryGroups = enginesOf local; };

  # Unlike the default name, this one never means an image that was built by hand.
  ownImage = "cli-bridge-nix-pool:current";
  usesImage = name: local ? ${name} && cfg.settings.harnesses.${name}.pool.image or ownImage == ownImage;
  tenants = lib.filterAttrs (name: _: usesImage name) pooled;

  # The engine may hold an image that was built by hand, so a CLI that is missing or unfree is only a warning.
  cliOf = name: harness:
    let
      package = clis.fromNixpkgs name harness;
      isAvailable = (builtins.tryEval (toString package)).success;
    in
    if harness.packageIsChosen then harness.package else if clis.needsOwnCli name harness && isAvailable then package else null;
  isLeftOut = name: harness: clis.needsOwnCli name harness && !harness.packageIsChosen && cliOf name harness == null;
  inImage = lib.filterAttrs (name: harness: cliOf name harness != null) tenants;

  image = import ../nix/pool-image.nix {
    inherit pkgs;
    packages = lib.mapAttrsToList cliOf inImage ++ cfg.extraPackages;
  };
  load = pkgs.writeShellScript "cli-bridge-load-image" (builtins.readFile ./load-image.sh);
  loaderName = engine: "cli-bridge-image-${engine}";
  loaders = map (engine: "${loaderName engine}.service") (enginesOf inImage);
  loader = engine: lib.nameValuePair (loaderName engine) {
    description = "cli-bridge: loads the pools' image into ${engine}";
    wantedBy = [ "multi-user.target" ];
    wants = [ "${engine}.socket" ];
    after = [ "${engine}.socket" ];
    path = [ virtualisation.${engine}.package ];
    serviceConfig = {
      Type = "oneshot";
      RemainAfterExit = true;
      ExecStart = "${load} ${engine} ${image.imageName} ${image.imageTag} ${image}";
      # The daemon's start waits for this unit.
      TimeoutStartSec = "10min";
    };
  };

  poolSettings = harness: lib.filterAttrs (_: table: table != { }) {
    pool = parts.withoutNulls {
      # Podman cannot run a container from inside the sandbox, so the bridge goes through Podman's own service.
      host = if engineOf harness == "podman" then "unix:///run/podman/podman.sock" else null;
      image = if harness.package != null && harness.pool.image == null then ownImage else null;
    };
  };

  poolAssertions = name: harness: [
    (require (harness.pool.host != null || virtualisation.${engineOf harness}.enable) ''
      harnesses.${name} has a pool of containers and nothing to run them. Set virtualisation.${engineOf harness}.enable, or its pool.host.
    '')
    (require (harness.package == null || usesImage name) ''
      harnesses.${name}.package is not in the image of a pool that has a pool.image or a pool.host. Unset it, and name a program there with settings.harnesses.${name}.command.
    '')
  ];
in
{
  config = lib.mkIf cfg.enable {
    assertions = lib.concatLists (lib.mapAttrsToList poolAssertions pooled);

    warnings = lib.mapAttrsToList
      (name: _: ''
        services.cli-bridge: the pools' image lacks the CLI of harnesses.${name}, since your nixpkgs has none or does not allow it. Allow it if it is unfree, set harnesses.${name}.package, or name an image of your own with harnesses.${name}.pool.image.
      '')
      (lib.filterAttrs isLeftOut tenants);

    services.cli-bridge.settings.harnesses = lib.mapAttrs (_: poolSettings) local;

    systemd.services = lib.listToAttrs (map loader (enginesOf inImage)) // {
      cli-bridge = {
        wants = sockets ++ loaders;
        after = sockets ++ loaders;
        path = lib.mkBefore (map (engine: virtualisation.${engine}.package) (enginesOf pooled));
        serviceConfig = engineAccess;
      };
      "cli-bridge-worker@".serviceConfig = engineAccess;
    };
  };
}
