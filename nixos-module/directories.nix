# Creates the directories that the options name.
{ config, lib, pkgs, ... }:

let
  cfg = config.services.cli-bridge;
  parts = import ../nix/module/parts.nix { inherit config lib pkgs; };
  account = config.users.users.${cfg.user} or { home = "/var/empty"; group = "nogroup"; };

  # The colons let an existing directory keep its mode and owner. The dash keeps a failure from failing the switch.
  rule = mode: user: group: path: "d- ${parts.quote path} :${mode} :${user} :${group} -";

  # Only the service's own group gets access to a workspace, because all users may share a person's primary group.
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
    # If two files have a rule for one path, the first wins. This name sorts last, so the machine's own rules win.
    systemd.tmpfiles.packages = [ (pkgs.writeTextDir "lib/tmpfiles.d/zz-cli-bridge.conf" (lib.concatLines rules)) ];
  };
}
