# A program that prints the image of a pool's slots, for `docker load`. Its tag is a hash of what it holds.
{ pkgs, packages }:

let
  # The bridge needs sh, coreutils and grep in the image, and Droid needs procps. Agents expect the rest.
  tools = with pkgs; [ bashInteractive coreutils curl diffutils findutils gawk git gnugrep gnused gnutar gzip openssh procps python3 ripgrep ];
  certificates = "${pkgs.cacert}/etc/ssl/certs/ca-bundle.crt";
in
pkgs.dockerTools.streamLayeredImage {
  name = "cli-bridge-nix-pool";

  contents = [
    (pkgs.buildEnv {
      name = "cli-bridge-pool-programs";
      paths = packages ++ tools;
      pathsToLink = [ "/bin" ];
      ignoreCollisions = true;
    })
  ];

  # A container adds its user to /etc/passwd when it starts, so that must be a real file and not a link into the store.
  extraCommands = ''
    mkdir -p etc/ssl/certs root run usr/bin
    mkdir -m 1777 tmp
    echo 'root:x:0:0::/root:/bin/sh' >etc/passwd
    echo 'root:x:0:' >etc/group
    ln -s ${certificates} etc/ssl/certs/ca-certificates.crt
    ln -s /bin/env usr/bin/env
  '';

  config.Env = [ "PATH=/bin" "SHELL=/bin/bash" "LANG=C.UTF-8" "SSL_CERT_FILE=${certificates}" "DISABLE_AUTOUPDATER=1" ];
}
