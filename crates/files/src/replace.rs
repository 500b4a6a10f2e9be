//! Writes a file in one step, and never over one that the command reads.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Checks that `target` can be written, and is none of `sources` under any name. A command calls
/// this before its long work, with the files of its model and its inputs.
pub fn check_target<'a>(
    target: &Path,
    sources: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let path = target.display();

    let folder = folder_of(target);
    ensure!(
        folder.is_dir(),
        "cannot write {path}: there is no folder {}",
        folder.display()
    );

    let Ok(existing) = fs::metadata(target) else {
        return Ok(());
    };
    ensure!(
        existing.is_file(),
        "cannot replace {path}: it is not a regular file"
    );
    ensure!(
        !existing.permissions().readonly(),
        "cannot replace {path}: it is read-only"
    );

    for source in sources {
        let is_same = fs::metadata(source)
            .is_ok_and(|other| (other.dev(), other.ino()) == (existing.dev(), existing.ino()));
        ensure!(
            !is_same,
            "the output would overwrite {}, which this command reads; choose another name",
            source.display()
        );
    }

    Ok(())
}

/// Replaces the file in one step, so that a failure leaves the old one as it was.
pub fn replace(target: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    // A symbolic link stays, and its target is replaced.
    let path = fs::canonicalize(target).unwrap_or_else(|_| target.to_owned());
    write_and_rename(&path, write).with_context(|| format!("cannot write {}", target.display()))
}

fn write_and_rename(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let temporary = tempfile::Builder::new()
        .prefix(".microtome-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder_of(path))?;

    if let Ok(existing) = fs::metadata(path) {
        temporary
            .as_file()
            .set_permissions(existing.permissions())?;
    }

    write(temporary.as_file())?;
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
