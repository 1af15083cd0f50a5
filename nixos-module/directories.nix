# Creates the directories that the options name.
{ config, lib, pkgs, ... }:

let
  cfg = config.services.cli-bridge;
  parts = import ../nix/module/parts.nix { inherit config lib pkgs; };
  account = config.users.users.${cfg.user} or { home = "/var/empty"; group = "nogroup"; };

  # With the colons, a directory that exists keeps its mode and owner. With the dash, a failure fails no switch.
  rule = mode: user: group: path: "d- ${parts.quote path} :${mode} :${user} :${group} -";

  # A person's primary group is everyone's. The service's own is the way to share a workspace.
  workspaceRule = rule (if account.group == "cli-bridge" then "2770" else "0700") cfg.user account.group;

  # Missing parents would belong to root, which is wrong in a home.
  withParentsInHome = path:
    lib.optionals (lib.hasPrefix "${account.home}/" (dirOf path)) (withParentsInHome (dirOf path)) ++ [ path ];

  workspaces = map (path: lib.removeSuffix "/" (toString path)) (cfg.workspaces ++ parts.poolRoots parts.localPools);

  rules = map workspaceRule (lib.unique (lib.concatMap withParentsInHome (lib.remove "" workspaces)))
    ++ lib.optional cfg.backup.enable (rule "0700" "root" "root" cfg.backup.directory);
in
{
  config = lib.mkIf cfg.enable {
    # Of two rules for one path the first file's wins, so this name yields to the machine's own.
    systemd.tmpfiles.packages = [ (pkgs.writeTextDir "lib/tmpfiles.d/zz-cli-bridge.conf" (lib.concatLines rules)) ];
  };
}
