//! A non-blocking listening socket, whose file is removed when it is dropped.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use microtome_os::socket;
use rustix::event::EventfdFlags;
use rustix::io::Errno;
use tracing::warn;

use crate::Error;

/// A descriptor that is closed when the process has run out of them, so that a connection can be
/// accepted and closed. Otherwise it would stay in the backlog, and `poll` would never sleep.
pub(super) struct SpareDescriptor(Cell<Option<OwnedFd>>);

impl SpareDescriptor {
    pub(super) fn new() -> Self {
        Self(Cell::new(Self::any_descriptor()))
    }

    fn any_descriptor() -> Option<OwnedFd> {
        rustix::event::eventfd(0, EventfdFlags::CLOEXEC).ok()
    }

    /// Runs `action` with room for one descriptor, which it must close again.
    fn while_closed<T>(&self, action: impl FnOnce() -> T) -> T {
        self.0.set(None);
        let result = action();
        self.0.set(Self::any_descriptor());
        result
    }
}

pub(super) struct Listener {
    pub socket: UnixListener,
    path: PathBuf,
    /// The device and inode of its file.
    identity: (u64, u64),
    spare: Rc<SpareDescriptor>,
}

impl Listener {
    /// Takes the place of whatever is at `path`.
    pub(super) fn bind(
        path: PathBuf,
        mode: u32,
        spare: Rc<SpareDescriptor>,
    ) -> Result<Self, Error> {
        let _ = fs::remove_file(&path);
        let bound = socket::with_short_path(&path, |path| {
            let socket = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(mode))?;
            socket.set_nonblocking(true)?;
            Ok((socket, identity(path)?))
        });
        let (socket, identity) =
            bound.map_err(Error::cannot(format!("listen on {}", path.display())))?;
        Ok(Self {
            socket,
            path,
            identity,
            spare,
        })
    }

    /// The next connection, if one is waiting.
    pub(super) fn accept(&self) -> Option<UnixStream> {
        let error = match self.socket.accept() {
            Ok((socket, _)) => return Some(socket),
            Err(error) => error,
        };
        if let Some(Errno::MFILE | Errno::NFILE) = Errno::from_io_error(&error)
            && self.spare.while_closed(|| self.socket.accept().is_ok())
        {
            let path = self.path.display();
            warn!("turned away a connection to {path}: {error}; raise `ulimit -Hn`");
        }
        None
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // If the run directory was deleted, the path may by now be the socket of a later daemon.
        if identity(&self.path).is_ok_and(|identity| identity == self.identity) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    let metadata = path.symlink_metadata()?;
    Ok((metadata.dev(), metadata.ino()))
}
