{
  imports = [ ../nix/module ./options.nix ./service.nix ./directories.nix ./pools.nix ./backup.nix ];
}
