{ config, lib, pkgs, ... }:

let
  inherit (lib) literalExpression mkEnableOption mkOption types;

  optional = type: description: mkOption {
    type = types.nullOr type;
    default = null;
    inherit description;
  };

  secretFile = description: optional types.path ''
    ${description} It is read by systemd as a credential, so it can belong to root. Keep it out of the Nix store.
  '';

  # By kind. nixpkgs has no package of Forge.
  packageNames = {
    amp = "amp-cli";
    claude = "claude-code";
    claude-tui = "claude-code";
    claudish = "claude-code";
    codex = "codex";
    factory = "droid";
    gemini = "gemini-cli";
    kimi = "kimi-code";
    opencode = "opencode";
    pi = "pi-coding-agent";
  };

  defaultPackage = name: harness:
    let
      kind = if harness.kind == null then name else harness.kind;
      followsClaude = lib.elem name [ "claude-tui" "claudish" ] && config.services.cli-bridge.harnesses ? claude;
      isOnHost = lib.elem harness.executor [ null "host" ];
    in
    if harness.enable && isOnHost && packageNames ? ${kind} && !followsClaude then pkgs.${packageNames.${kind}} or null else null;

  harnessOptions = name: harness: {
    enable = mkEnableOption "this harness" // { default = true; };
    package = mkOption {
      type = types.nullOr types.package;
      default = defaultPackage name harness;
      defaultText = lib.literalMD "nixpkgs' package for its kind, such as `pkgs.codex`, if there is one and it runs on the host";
      description = "The CLI. With `null`, the usual program is looked for on the agents' PATH.";
    };
    args = mkOption {
      type = types.listOf types.str;
      default = [ ];
      example = [ "acp" ];
      description = "Arguments for the main program of `package`.";
    };
    kind = optional (types.enum (lib.attrNames packageNames ++ [ "acp" "forge" ]))
      "Which CLI it is, or `acp` for any other agent. A built-in harness needs none.";
    permissions = optional (types.enum [ "full" "read-only" "none" ]) "Which tools its agent has. The default is `full`.";
    spares = optional types.ints.unsigned ''
      How many of its CLIs wait for a new conversation, from start-up on. Unset, one does while the harness is in use.
    '';
    environment = mkOption {
      type = types.attrsOf types.str;
      default = { };
      description = "Variables for this CLI alone. They are in the Nix store, so put secrets in `environmentFile`.";
    };
    environmentFile = secretFile "A `.env` file for this CLI alone, such as one with an API key to bill it to.";
    executor = optional (types.enum [ "host" "docker" "podman" ]) ''
      Where the CLI runs: on the host, which is the default, or in a pool of containers. With a pool and no
      `pool.host`, `user` joins the engine's group, and so can become root.
    '';
    pool = {
      size = optional (types.ints.between 1 255) "How many containers it keeps. The default is 4.";
      image = optional types.str "Their image, which is never pulled. The default is `cli-bridge-cli-runtime:latest`.";
      workspaceRoot = optional types.path "The directory that they share with the host.";
      login = optional (types.enum [ "share" "per-slot" ]) "Whether they use the login of `user`, or each its own.";
      hostConfigDir = optional types.path "The directory of a shared login, if it is not the CLI's usual one.";
      network = optional types.str "A network for them to join.";
      user = optional (types.strMatching "[0-9]+:[0-9]+") "Who the CLI runs as. The default is the owner of its files.";
      memory = optional types.str "The memory of each, such as `4g`, which is the default. `0` is no limit.";
      cpus = optional types.number "The cores of each. The default is 2, and 0 is no limit.";
      host = optional types.str "Another engine, written as for `DOCKER_HOST`.";
    };
  };
in
{
  options.services.cli-bridge = {
    enable = mkEnableOption "cli-bridge, which serves coding CLIs as an API";

    package = mkOption {
      type = types.package;
      default = pkgs.callPackage ../nix/package.nix { };
      defaultText = literalExpression "pkgs.callPackage ./nix/package.nix { }";
      description = "The cli-bridge package, which also holds the systemd units.";
    };

    user = mkOption {
      type = types.str;
      default = "cli-bridge";
      example = "me";
      description = ''
        The account that agents run as (`User=`). They can write to its home, and use the logins and the git and
        ssh configuration there. The default account is created for you.
      '';
    };

    listen = mkOption {
      type = types.nonEmptyListOf types.str;
      default = [ "127.0.0.1:3344" ];
      example = [ "127.0.0.1:3344" "172.17.0.1:3344" "/run/cli-bridge/http.sock" ];
      description = ''
        Where HTTP is served (`ListenStream=`). An address need not exist yet. Anything but loopback or a path
        needs `bearerFile`. A switch that changes it closes the sockets for a moment.
      '';
    };

    openFirewall = mkEnableOption "the firewall's opening for the ports in `listen` that are not on loopback";

    socket = {
      path = mkOption {
        type = types.path;
        default = "/run/cli-bridge/terminal.sock";
        description = "Where the terminal protocol is served.";
      };
      group = optional types.str ''
        A group that may open that socket and any in `listen`, and so run commands as `user`.
      '';
    };

    bearerFile = secretFile "A file that holds the token that HTTP clients must send.";

    environmentFile = secretFile ''
      A `.env` file. Its variables, such as `GH_TOKEN`, reach the CLIs, apart from providers' keys.
    '';

    providerKeyFiles = mkOption {
      type = types.attrsOf types.path;
      default = { };
      example = { OPENAI_API_KEY = "/run/secrets/openai"; };
      description = ''
        Files that hold providers' keys, by the name of the key's variable. They are given to the daemon as
        credentials, and never to a CLI. For `settings.providers.NAME`, that is `NAME_API_KEY`.
      '';
    };

    cad.enable = mkEnableOption "`POST /cad/render`, with OpenSCAD, bubblewrap and Xvfb";

    workspaces = mkOption {
      type = types.listOf types.path;
      default = [ ];
      example = [ "/srv/projects" ];
      description = ''
        Directories that agents can write to besides their home (`BindPaths=`), if `user` may. Terminals get a
        new one once `cli-bridge-tmux.service` is restarted.
      '';
    };

    extraPackages = mkOption {
      type = types.listOf types.package;
      default = [ ];
      example = literalExpression "[ pkgs.gh pkgs.ripgrep ]";
      description = "Packages on the agents' PATH, besides bash, git, ssh, coreutils and the harnesses' own.";
    };

    workerMemoryMax = optional types.str ''
      The memory that one conversation's CLI and all it starts may take (`MemoryMax=`), such as `4G`.
    '';

    harnesses = mkOption {
      type = types.attrsOf (types.submodule ({ name, config, ... }: { options = harnessOptions name config; }));
      default = { };
      example = literalExpression ''{ claude = { }; codex.permissions = "read-only"; }'';
      description = "The CLIs to serve, by the first part of their model ids.";
    };

    settings = mkOption {
      type = types.submodule { freeformType = (pkgs.formats.toml { }).type; };
      default = { };
      example = { admission.max_active = 4; };
      description = "The rest of `config.toml`, which is checked when the system is built.";
    };
  };
}
