# The tests' binary, laid out as the real package is: a wrapper, with tmux and a library in other store paths.
{ version }:

let
  build = name: script: derivation {
    name = "${name}-${version}";
    system = builtins.currentSystem;
    builder = "/bin/sh";
    args = [ "-ec" "export PATH=/usr/bin; mkdir -p $out/bin $out/lib; ${script}" ];
  };
  library = build "library" "cp $(gcc -print-file-name=libgcc_s.so.1) $out/lib";
  tmux = build "tmux" "cp /usr/bin/tmux $out/bin";
in
build "cli-bridge" ''
  strip -o $out/bin/.cli-bridge-wrapped /opt/cli-bridge
  cat >$out/bin/cli-bridge <<WRAPPER
  #!/bin/sh
  PATH=${tmux}/bin:\$PATH LD_LIBRARY_PATH=${library}/lib exec $out/bin/.cli-bridge-wrapped "\$@"
  WRAPPER
  chmod +x $out/bin/cli-bridge
''
