//! The folder of sockets, which one daemon holds at a time.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use microtome_os::paths;
use rustix::fs::{CWD, FlockOperation, RenameFlags, fcntl_lock, renameat_with};
use rustix::io::Errno;

use super::listener::{Listener, SpareDescriptor};
use crate::Error;
use crate::partition::VfId;

pub(super) struct RunDirectory {
    path: PathBuf,
    spare: Rc<SpareDescriptor>,
    /// The kernel releases the lock however the daemon ends, so it is never stale.
    _lock: File,
}

impl RunDirectory {
    pub(super) fn claim(path: PathBuf) -> Result<Self, Error> {
        let shown = path.display();
        let metadata = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)
            .and_then(|()| {
                if path == paths::shared_fallback() {
                    path.symlink_metadata()
                } else {
                    path.metadata()
                }
            })
            .map_err(Error::cannot(format!(
                "make the run directory {shown} (MICROTOME_RUN_DIR)"
            )))?;
        // Anyone else who could write there could put a socket of their own in a VF's place.
        if metadata.uid() != rustix::process::geteuid().as_raw() {
            return Err(Error(format!(
                "the run directory {shown} belongs to another user: set MICROTOME_RUN_DIR"
            )));
        }
        if metadata.mode() & 0o002 != 0 {
            return Err(Error(format!(
                "anyone can write to the run directory {shown}: use a folder of its own"
            )));
        }

        let lock = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(path.join("lock"));
        let lock = lock.map_err(Error::cannot(format!("write to the run directory {shown}")))?;
        // A forked worker would share an `flock`, and could hold it after the daemon's death.
        match fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Self {
                path,
                spare: Rc::new(SpareDescriptor::new()),
                _lock: lock,
            }),
            Err(Errno::AGAIN | Errno::ACCESS) => Err(Error(format!(
                "another `microtome serve` is running in {shown}: stop it, or set MICROTOME_RUN_DIR"
            ))),
            Err(errno) => Err(Error::cannot(format!("lock {shown}"))(errno)),
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn listen_for_operators(&self) -> Result<Listener, Error> {
        self.listen(paths::admin_socket(&self.path), 0o600)
    }

    /// The folder is made once and never removed, because a container may have mounted it.
    pub(super) fn listen_for_tenants(
        &self,
        vf: VfId,
        admits_others: bool,
    ) -> Result<Listener, Error> {
        let folder = self.make_folder(vf)?;
        let listener = self.listen(folder.join(paths::VF_SOCKET), 0o600)?;
        self.set_access(vf, admits_others).map(|()| listener)
    }

    fn make_folder(&self, vf: VfId) -> Result<PathBuf, Error> {
        let folder = paths::vf_folder(&self.path, vf.0.into());
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder);
        made.map_err(Error::cannot(format!("make {}", folder.display())))?;
        Ok(folder)
    }

    /// Lets other users reach a VF's socket, where the daemon checks who they are, or shuts them out.
    pub(super) fn set_access(&self, vf: VfId, admits_others: bool) -> Result<(), Error> {
        let folder = paths::vf_folder(&self.path, vf.0.into());
        let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
        let (folder_mode, socket_mode) = match admits_others {
            true => (0o711, 0o666),
            false => (0o700, 0o600),
        };
        let set = || {
            set_mode(&folder.join(paths::VF_SOCKET), socket_mode)?;
            set_mode(&folder, folder_mode)?;
            if admits_others {
                // They may pass through the run directory, and may not list it.
                set_mode(&self.path, self.path.metadata()?.mode() & !0o066 | 0o011)?;
            }
            Ok::<_, io::Error>(())
        };
        set().map_err(Error::cannot(format!(
            "set the permissions of {}",
            folder.display()
        )))
    }

    /// Makes the folder of names hold a link for each of `names`, and nothing else.
    pub(super) fn publish_names(
        &self,
        names: &BTreeMap<&str, VfId>,
        is_live: impl Fn(VfId) -> bool,
    ) -> Result<(), Error> {
        self.follow_names(names, is_live)?;

        let folder = paths::names_folder(&self.path);
        let publish = || {
            fs::create_dir_all(&folder)?;
            fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
            // A link that stays is left alone, so that no tenant finds it missing for a moment.
            for entry in fs::read_dir(&folder)? {
                let entry = entry?;
                let wanted = entry.file_name().to_str().and_then(|name| names.get(name));
                if wanted.is_none() || wanted.copied() != linked_vf(&entry.path()) {
                    fs::remove_file(entry.path())?;
                }
            }
            for (name, &vf) in names {
                if !folder.join(name).is_symlink() {
                    symlink(link_to(vf), folder.join(name))?;
                }
            }
            Ok::<_, io::Error>(())
        };
        publish().map_err(Error::cannot(format!("write to {}", folder.display())))
    }

    /// Where a name has another number than before a restart, moves its folder to that number. A
    /// container that has mounted the folder then still reaches its own VF, and not a neighbour's.
    fn follow_names(
        &self,
        names: &BTreeMap<&str, VfId>,
        is_live: impl Fn(VfId) -> bool,
    ) -> Result<(), Error> {
        let links = paths::names_folder(&self.path);
        let mut earlier = Vec::from_iter(names.keys().map(|name| linked_vf(&links.join(name))));
        for (index, &new) in names.values().enumerate() {
            let Some(old) =
                earlier[index].filter(|&old| old != new && !is_live(old) && !is_live(new))
            else {
                continue;
            };
            let (from, to) = (self.make_folder(old)?, self.make_folder(new)?);
            renameat_with(CWD, &from, CWD, &to, RenameFlags::EXCHANGE)
                .map_err(Error::cannot(format!("move {}", from.display())))?;
            // The folder that was in the way may be that of a name which has yet to be followed.
            for displaced in earlier.iter_mut().filter(|it| **it == Some(new)) {
                *displaced = Some(old);
            }
        }
        Ok(())
    }

    /// We hold the lock, so whatever is in the way was left by a daemon that has died.
    fn listen(&self, path: PathBuf, mode: u32) -> Result<Listener, Error> {
        Listener::bind(path, mode, self.spare.clone())
    }
}

fn link_to(vf: VfId) -> PathBuf {
    paths::vf_folder(Path::new(".."), vf.0.into())
}

/// The VF that a link in the folder of names leads to.
fn linked_vf(link: &Path) -> Option<VfId> {
    let target = link.read_link().ok()?;
    (1..=u8::MAX).map(VfId).find(|&vf| link_to(vf) == target)
}
