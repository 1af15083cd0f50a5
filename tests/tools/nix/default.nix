# The flake and its modules, with nixpkgs' real lib and stand-ins for the rest. `clis` holds the vendors' programs.
{ libPath, clis ? "/clis" }:

let
  lib = import libPath;
  pkgsWith = isAllowed: import ./pkgs.nix { inherit lib clis isAllowed; };

  checks.options = {
    assertions = lib.mkOption { type = lib.types.listOf lib.types.raw; default = [ ]; };
    warnings = lib.mkOption { type = lib.types.listOf lib.types.str; default = [ ]; };
    nixpkgs.config.allowUnfreePredicate = lib.mkOption { type = lib.types.raw; default = _: false; };
  };
  packages = { config, ... }: { _module.args.pkgs = pkgsWith config.nixpkgs.config.allowUnfreePredicate; };

  evaluate = ownLib: base: modules:
    let
      inherit (ownLib.evalModules { modules = [ checks packages base ] ++ modules; specialArgs = { lib = ownLib; inherit inputs; }; }) config;
      failures = map (check: check.message) (lib.filter (check: !check.assertion) config.assertions);
      summary = config.standIn.summary // { inherit (config) warnings; };
    in
    {
      inherit config;
      built = lib.throwIf (failures != [ ]) (lib.concatLines failures) config.standIn.built;
      summary = lib.throwIf (failures != [ ]) (lib.concatLines failures) summary;
    };

  homeLib = lib // { hm.dag.entryBetween = before: after: data: { inherit before after data; }; };

  inputs = {
    nixpkgs.lib = lib // { nixosSystem = { modules }: evaluate lib ./nixos.nix modules; };
    cli-bridge = (import ../../../flake.nix).outputs { self = inputs.cli-bridge; inherit (inputs) nixpkgs; };
    llm-agents.packages.x86_64-linux = lib.genAttrs [ "claude-code" "codex" ]
      (name: (pkgsWith (_: true)).runCommand "newer-${name}" { inherit ((pkgsWith (_: true)).${name}) meta; } "");
  };
in
{
  nixos = module: evaluate lib ./nixos.nix [ inputs.cli-bridge.nixosModules.default module ];
  home = module: evaluate homeLib ./home_manager.nix [ inputs.cli-bridge.homeModules.default module ];
  flake = file:
    let
      flake = import file;
    in
    (flake.outputs (lib.intersectAttrs flake.inputs inputs)).nixosConfigurations.server;
}
