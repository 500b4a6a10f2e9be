//! What wakes a sleeping driver: an interrupt, or the loss of its device.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use microtome_abi::QueueId;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::{Error, ErrorKind};

pub(crate) struct Interrupts {
    events: [OnceLock<OwnedFd>; QueueId::COUNT],
    /// A bit for each queue that is a list. Their vectors share `lists_event`.
    lists: AtomicU64,
    lists_event: OnceLock<OwnedFd>,
    lost: OnceLock<String>,
}

impl Interrupts {
    pub(super) fn new() -> Self {
        Self {
            events: [const { OnceLock::new() }; QueueId::COUNT],
            lists: AtomicU64::new(0),
            lists_event: OnceLock::new(),
            lost: OnceLock::new(),
        }
    }

    pub(crate) fn set_list(&self, queue: QueueId, is_list: bool) {
        match is_list {
            true => self.lists.fetch_or(1 << queue.index(), Ordering::SeqCst),
            false => self
                .lists
                .fetch_and(!(1 << queue.index()), Ordering::SeqCst),
        };
    }

    pub(super) fn lists(&self) -> impl Iterator<Item = QueueId> {
        let lists = self.lists.load(Ordering::SeqCst);
        QueueId::all().filter(move |queue| lists >> queue.index() & 1 == 1)
    }

    fn cell(&self, queue: QueueId) -> &OnceLock<OwnedFd> {
        match self.lists.load(Ordering::SeqCst) >> queue.index() & 1 {
            0 => &self.events[queue.index()],
            _ => &self.lists_event,
        }
    }

    /// The eventfd of a queue's vector, made on first use.
    pub(crate) fn event(&self, queue: QueueId) -> io::Result<BorrowedFd<'_>> {
        get_or_make(self.cell(queue))
    }

    pub(crate) fn lists_event(&self) -> io::Result<BorrowedFd<'_>> {
        get_or_make(&self.lists_event)
    }

    pub(crate) fn raise(&self, queue: QueueId) {
        raise(self.cell(queue));
    }

    pub(crate) fn raise_lists(&self) {
        raise(&self.lists_event);
    }

    /// Records that no op will complete any more, and wakes everyone. The first reason stands.
    pub(crate) fn lose(&self, reason: &str) -> Error {
        let reason = self.lost.get_or_init(|| reason.to_owned());
        QueueId::all().for_each(|queue| self.raise(queue));
        self.raise_lists();
        lost_error(reason)
    }

    #[inline]
    pub(crate) fn is_lost(&self) -> bool {
        self.lost.get().is_some()
    }

    #[inline]
    pub(super) fn check(&self) -> Result<(), Error> {
        self.lost
            .get()
            .map_or(Ok(()), |reason| Err(lost_error(reason)))
    }
}

fn get_or_make(cell: &OnceLock<OwnedFd>) -> io::Result<BorrowedFd<'_>> {
    if let Some(event) = cell.get() {
        return Ok(event.as_fd());
    }
    let event = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    Ok(cell.get_or_init(|| event).as_fd())
}

fn raise(cell: &OnceLock<OwnedFd>) {
    if let Some(event) = cell.get() {
        // It fails only when the count is full, and then the driver has been woken already.
        let _ = rustix::io::write(event, &1_u64.to_ne_bytes());
    }
}

/// Sleeps until a vector's eventfd fires, a signal arrives or the time is up.
pub(crate) fn sleep_on(event: BorrowedFd<'_>, timeout: Option<Duration>) -> io::Result<()> {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match rustix::event::poll(&mut [PollFd::new(&event, PollFlags::IN)], timeout.as_ref()) {
        Ok(0) | Err(rustix::io::Errno::INTR) => {}
        Ok(_) => drop(rustix::io::read(event, &mut [0; 8])),
        Err(errno) => return Err(errno.into()),
    }
    Ok(())
}

#[cold]
fn lost_error(reason: &str) -> Error {
    Error::new(
        ErrorKind::DeviceLost,
        format!("the device is lost: {reason}"),
    )
}
