//! Tells clients why they are turned away, without ever waiting for one.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use microtome_abi::vfio_user::{self, Header, MAX_BODY_BYTES};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use zerocopy::FromBytes;

const MAX_WAITING: usize = 128;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Refused connections that have yet to send a request. vfio-user can refuse only in a reply.
#[derive(Default)]
pub(super) struct Refusals(VecDeque<Refusal>);

struct Refusal {
    socket: UnixStream,
    reason: Errno,
    deadline: Instant,
}

impl Refusals {
    pub(super) fn add(&mut self, socket: UnixStream, reason: Errno) {
        let refusal = Refusal {
            socket,
            reason,
            deadline: Instant::now() + REQUEST_TIMEOUT,
        };
        if refusal.socket.set_nonblocking(true).is_ok() && !refusal.try_to_answer() {
            if self.0.len() == MAX_WAITING {
                self.0.pop_front();
            }
            self.0.push_back(refusal);
        }
    }

    pub(super) fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().map(|refusal| refusal.socket.as_fd())
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.0.front().map(|refusal| refusal.deadline)
    }

    pub(super) fn advance(&mut self) {
        let now = Instant::now();
        self.0
            .retain(|refusal| !refusal.try_to_answer() && now < refusal.deadline);
    }
}

impl Refusal {
    /// Returns whether there is nothing more to do.
    fn try_to_answer(&self) -> bool {
        let mut request = [0; MAX_BODY_BYTES];
        match rustix::net::recv(&self.socket, &mut request, RecvFlags::empty()) {
            Err(Errno::AGAIN) => return false,
            Err(_) => {}
            Ok((length, _)) => {
                if let Ok((header, _)) = Header::read_from_prefix(&request[..length]) {
                    let _ = vfio_user::send(
                        &self.socket,
                        header.reply(self.reason.raw_os_error()),
                        &[],
                        &[],
                    );
                }
            }
        }
        true
    }
}
