{
  description = "Coding CLIs as an OpenAI-compatible API whose turns survive disconnects, crashes and upgrades";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";

  outputs = { self, nixpkgs }:
    let
      inherit (nixpkgs) lib;
      forEachSystem = outputs: lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (system:
        outputs nixpkgs.legacyPackages.${system} self.packages.${system}.cli-bridge);
    in
    {
      packages = forEachSystem (pkgs: package: {
        cli-bridge = pkgs.callPackage ./nix/package.nix { };
        default = package;
      });

      apps = forEachSystem (_: package: {
        default = {
          type = "app";
          program = lib.getExe package;
          meta.description = package.meta.description;
        };
      });

      overlays.default = final: _prev: { cli-bridge = final.callPackage ./nix/package.nix { }; };

      nixosModules.default = import ./nixos-module;
      homeModules.default = import ./nix/home-module.nix;

      devShells = forEachSystem (pkgs: package: {
        default = pkgs.mkShell {
          inputsFrom = [ package ];
          packages = with pkgs; [ clippy deadnix nixpkgs-fmt nodejs python3 rustfmt socat tmux ];
        };
      });

      checks = forEachSystem (pkgs: package: {
        inherit package;
        vm = pkgs.testers.runNixOSTest ./nix/vm-test.nix;
      });
    };
}
