{ lib, bubblewrap, git, installShellFiles, makeBinaryWrapper, rustPlatform, stdenv, tmux }:

let
  manifest = (lib.importTOML ../Cargo.toml).package;
  # A plain list, so that scripts/check-nix can build from the same files without Nix.
  sourceFiles = lib.splitString "\n" (lib.fileContents ./source-files);
in
rustPlatform.buildRustPackage {
  pname = manifest.name;
  inherit (manifest) version;

  src = lib.fileset.toSource {
    root = ../.;
    fileset = lib.fileset.unions (map (file: ../. + "/${file}") sourceFiles);
  };
  cargoLock.lockFile = ../Cargo.lock;

  buildType = "dist";
  # The tests are built without optimisation, which would double the build time.
  checkType = "debug";

  nativeBuildInputs = [ installShellFiles makeBinaryWrapper ];

  # The other tests need a /usr/bin, and most of them a vendor's CLI.
  cargoTestFlags = [ "--lib" ];

  postInstall = ''
    wrapProgram $out/bin/cli-bridge --suffix PATH : ${lib.makeBinPath [ bubblewrap git tmux ]}

    units=$out/lib/systemd/system
    install -Dm644 -t $units systemd/*.service systemd/*.socket
    substituteInPlace $units/cli-bridge.service $units/cli-bridge-worker@.service \
      --replace-fail 'ExecStart=cli-bridge ' "ExecStart=$out/bin/cli-bridge "
    substituteInPlace $units/cli-bridge-tmux.service \
      --replace-fail 'ExecStart=tmux ' 'ExecStart=${lib.getExe tmux} '
  '' + lib.optionalString (stdenv.buildPlatform.canExecute stdenv.hostPlatform) ''
    $out/bin/cli-bridge man >cli-bridge.1
    installManPage cli-bridge.1
    installShellCompletion --cmd cli-bridge --bash <($out/bin/cli-bridge completions bash) \
      --fish <($out/bin/cli-bridge completions fish) --zsh <($out/bin/cli-bridge completions zsh)
  '';

  meta = {
    inherit (manifest) description;
    license = lib.licenses.mit;
    mainProgram = "cli-bridge";
    platforms = lib.platforms.linux;
  };
}
