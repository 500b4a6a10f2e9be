//! A process at the other end of a socket: who it is, and whether it is still there.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use microtome_abi::operator::Tenant;
use nix::sys::socket::{getsockopt, sockopt};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

/// What the kernel recorded of a peer when it connected.
pub(super) struct Credentials {
    pub pid: i32,
    pub user: u32,
    groups: Vec<u32>,
}

impl Credentials {
    pub(super) fn of(socket: &UnixStream) -> io::Result<Self> {
        let peer = getsockopt(socket, sockopt::PeerCredentials)?;
        let mut groups = supplementary_groups(socket);
        groups.push(peer.gid());
        Ok(Self {
            pid: peer.pid(),
            user: peer.uid(),
            groups,
        })
    }

    /// Whether it is the daemon's own user, or root, who could become that user anyway.
    pub(super) fn is_owner(&self) -> bool {
        self.user == 0 || self.user == rustix::process::geteuid().as_raw()
    }

    pub(super) fn is_among(&self, users: &[u32], groups: &[u32]) -> bool {
        users.contains(&self.user) || self.groups.iter().any(|group| groups.contains(group))
    }
}

/// The peer's supplementary groups, or none if the kernel does not report them.
fn supplementary_groups(socket: &UnixStream) -> Vec<u32> {
    let mut groups = Vec::new();
    // The first call has no room, and learns how much is needed.
    for _ in 0..2 {
        let mut bytes = libc::socklen_t::try_from(size_of_val(&groups[..])).unwrap_or(0);
        // SAFETY: the kernel writes at most `bytes` bytes, which `groups` holds.
        let result = unsafe {
            let room = groups.as_mut_ptr();
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                <*mut u32>::cast(room),
                &raw mut bytes,
            )
        };
        if result == 0 {
            return groups;
        }
        groups.resize(bytes as usize / size_of::<u32>(), 0);
    }
    Vec::new()
}

/// An attached process. The worker serves its socket, and the daemon keeps a copy to watch and shut.
pub(super) struct Client {
    pub socket: UnixStream,
    pub user: u32,
    pid: i32,
    command: String,
    /// A pidfd. The socket alone would not show its death, since a forked child may hold it open.
    process: Option<OwnedFd>,
}

impl Client {
    pub(super) fn new(socket: UnixStream, credentials: &Credentials) -> Self {
        let open = |pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok();
        let command = std::fs::read(format!("/proc/{}/comm", credentials.pid)).unwrap_or_default();
        Self {
            socket,
            user: credentials.user,
            pid: credentials.pid,
            command: String::from_utf8_lossy(command.trim_ascii_end()).into_owned(),
            process: Pid::from_raw(credentials.pid).and_then(open),
        }
    }

    pub(super) fn describe(&self) -> Tenant {
        Tenant {
            pid: self.pid.cast_unsigned(),
            user: self.user,
            command: self.command.clone(),
        }
    }

    /// The descriptors that become ready when it leaves.
    pub(super) fn watched(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        let process = self
            .process
            .iter()
            .map(|process| (process.as_fd(), PollFlags::IN));
        process.chain([(self.socket.as_fd(), PollFlags::RDHUP)])
    }

    pub(super) fn has_left(&self) -> bool {
        let mut files: Vec<_> = self
            .watched()
            .map(|(file, flags)| PollFd::from_borrowed_fd(file, flags))
            .collect();
        rustix::event::poll(&mut files, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
