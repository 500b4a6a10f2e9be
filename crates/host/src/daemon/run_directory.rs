//! The folder of sockets, which one daemon holds at a time.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use microtome_os::paths;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use super::listener::{Listener, SpareDescriptor};
use super::vf::VfId;
use crate::Error;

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
        let folder = paths::vf_folder(&self.path, vf.0.into());
        let (folder_mode, socket_mode) = if admits_others {
            (0o711, 0o666)
        } else {
            (0o700, 0o600)
        };
        let prepare = || {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&folder)?;
            fs::set_permissions(&folder, Permissions::from_mode(folder_mode))?;
            if admits_others {
                // They may pass through the run directory, and may not list it.
                let mode = self.path.metadata()?.mode();
                fs::set_permissions(&self.path, Permissions::from_mode(mode & !0o066 | 0o011))?;
            }
            Ok::<_, io::Error>(())
        };
        prepare().map_err(Error::cannot(format!("make {}", folder.display())))?;
        self.listen(folder.join(paths::VF_SOCKET), socket_mode)
    }

    /// Makes the folder of names hold a link for each of `names`, and nothing else.
    pub(super) fn publish_names(&self, names: &BTreeMap<&str, VfId>) -> Result<(), Error> {
        let folder = paths::names_folder(&self.path);
        let target = |vf: &VfId| paths::vf_folder(Path::new(".."), vf.0.into());
        let publish = || {
            fs::create_dir_all(&folder)?;
            fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
            // A link that stays is left alone, so that no tenant finds it missing for a moment.
            for entry in fs::read_dir(&folder)? {
                let entry = entry?;
                let wanted = entry.file_name().to_str().and_then(|name| names.get(name));
                if wanted.is_none() || wanted.map(target) != entry.path().read_link().ok() {
                    fs::remove_file(entry.path())?;
                }
            }
            for (name, vf) in names {
                if !folder.join(name).is_symlink() {
                    symlink(target(vf), folder.join(name))?;
                }
            }
            Ok::<_, io::Error>(())
        };
        publish().map_err(Error::cannot(format!("write to {}", folder.display())))
    }

    /// We hold the lock, so whatever is in the way was left by a daemon that has died.
    fn listen(&self, path: PathBuf, mode: u32) -> Result<Listener, Error> {
        Listener::bind(path, mode, self.spare.clone())
    }
}
