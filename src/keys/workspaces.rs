//! Decides whether a directory lies in one of a key's workspaces. Everything here blocks.

use std::path::{Component, Path, PathBuf};

/// The real path of `cwd`, if that exists inside one of `workspaces`, which must be real paths themselves.
pub fn resolve(cwd: &Path, workspaces: &[PathBuf]) -> Option<PathBuf> {
    let inside = |path: &Path| {
        path.canonicalize().ok().filter(|real| workspaces.iter().any(|root| real.starts_with(root)))
    };
    // Otherwise `/outside/x/../../workspace` would tell whether `/outside/x` exists.
    let goes_up = |path: &&Path| path.components().next_back() == Some(Component::ParentDir);
    let resolved = inside(cwd)?;
    cwd.ancestors().filter(goes_up).all(|path| path.parent().and_then(inside).is_some()).then_some(resolved)
}
