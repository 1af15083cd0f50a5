//! Decides whether a directory lies in one of a key's workspaces, and keeps a link from moving a workspace.

use std::path::{Component, Path, PathBuf};

use crate::config;
use crate::store::RealPaths;

/// Keeps each workspace where it was first seen, since an agent may have swapped a directory for a link. Returns the
/// paths to remember.
pub fn hold_in_place(key: &mut config::Key, known: &RealPaths) -> RealPaths {
    let mut remembered = RealPaths::new();
    for (written, real) in key.written_workspaces.iter().zip(&mut key.limits.workspaces) {
        let first = known.get(written).unwrap_or(real).clone();
        if *real != first && real != written {
            tracing::warn!(
                "keys.{}: the workspace {} was {}, and a link now leads it to {}. An agent may have made that link, so \
                 the key does not follow it. Undo the change, or write the new real path in `workspaces`",
                key.name,
                written.display(),
                first.display(),
                real.display()
            );
            real.clone_from(&first);
        }
        remembered.insert(written.clone(), first);
    }
    remembered
}

/// A workspace that now leads elsewhere, so that no `cwd` lies in it. Blocks.
pub fn find_moved(workspaces: &[PathBuf]) -> Option<&PathBuf> {
    workspaces.iter().find(|root| root.canonicalize().is_ok_and(|real| real != **root))
}

/// The real path of `cwd`, if that exists inside one of `workspaces`, which must be real paths themselves. Blocks.
pub fn resolve(cwd: &Path, workspaces: &[PathBuf]) -> Option<PathBuf> {
    let inside = |path: &Path| {
        path.canonicalize().ok().filter(|real| workspaces.iter().any(|root| real.starts_with(root)))
    };
    // Otherwise `/outside/x/../../workspace` would tell whether `/outside/x` exists.
    let goes_up = |path: &&Path| path.components().next_back() == Some(Component::ParentDir);
    let resolved = inside(cwd)?;
    cwd.ancestors().filter(goes_up).all(|path| path.parent().and_then(inside).is_some()).then_some(resolved)
}
