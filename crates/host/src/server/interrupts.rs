//! Delivers MSI-X vectors to a client's eventfds.
//!
//! A client can make a write to its eventfd block for ever. So a thread of its own does the
//! writing, and a signal breaks that write when the client has gone.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{JoinHandle, Thread};
use std::time::Duration;

use microtome_abi::QueueId;
use microtome_abi::vfio_user::{IRQ_COUNT, IrqInfo, MSIX_IRQ, SetIrqs, argsz};
use microtome_engine::Signals;
use microtome_os::thread::lock;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::{Reply, parse};

/// Makes a blocked write fail. It is ignored by default, so nobody can mean anything else by it.
const NUDGE: Signal = Signal::SIGURG;

type Routes = [Option<Arc<OwnedFd>>; QueueId::COUNT];

struct Vectors {
    routes: Mutex<Routes>,
    /// One bit for each vector that has been raised and not yet written.
    pending: AtomicU64,
    closed: AtomicBool,
}

/// The server's handle. Dropping it ends the thread.
pub(super) struct Interrupts {
    raiser: Arc<Raiser>,
    writer: JoinHandle<()>,
}

/// The engine's handle.
struct Raiser {
    vectors: Arc<Vectors>,
    writer: Thread,
    on_failure: Box<dyn Fn() + Send + Sync>,
}

pub(super) fn describe(body: &[u8]) -> Result<Reply, Errno> {
    let (IrqInfo { index, .. }, _) = parse(body)?;
    let (flags, count) = match index {
        MSIX_IRQ => (
            IrqInfo::EVENTFD,
            QueueId::COUNT.try_into().expect("there are few queues"),
        ),
        _ if index < IRQ_COUNT => (0, 0),
        _ => return Err(Errno::INVAL),
    };
    Ok(Reply::of(&[IrqInfo {
        argsz: argsz::<IrqInfo>(),
        flags,
        index,
        count,
    }
    .as_bytes()]))
}

impl Interrupts {
    pub(super) fn start(on_failure: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        extern "C" fn wake(_: libc::c_int) {}
        let action = SigAction::new(SigHandler::Handler(wake), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing, and the process is our own.
        unsafe { signal::sigaction(NUDGE, &action) }?;

        let vectors = Arc::new(Vectors {
            routes: Mutex::new([const { None }; QueueId::COUNT]),
            pending: AtomicU64::new(0),
            closed: AtomicBool::new(false),
        });
        let theirs = vectors.clone();
        let writer = microtome_os::thread::spawn("microtome-irq", move || theirs.deliver())?;
        let raiser = Arc::new(Raiser {
            vectors,
            writer: writer.thread().clone(),
            on_failure: Box::new(on_failure),
        });
        Ok(Self { raiser, writer })
    }

    pub(super) fn signals(&self) -> Arc<dyn Signals> {
        self.raiser.clone()
    }

    /// Sets the eventfds of some vectors. Without files it clears them, and with no count all of them.
    pub(super) fn route(&self, body: &[u8], files: Vec<OwnedFd>) -> Result<Reply, Errno> {
        const SET: u32 = SetIrqs::ACTION_TRIGGER | SetIrqs::DATA_EVENTFD;
        const DISABLE: u32 = SetIrqs::ACTION_TRIGGER | SetIrqs::DATA_NONE;

        let (
            SetIrqs {
                flags,
                index,
                start,
                count,
                ..
            },
            _,
        ) = parse(body)?;
        let (start, count) = (start as usize, count as usize);
        let vectors = match (flags, index, count) {
            (DISABLE, MSIX_IRQ, 0) => 0..QueueId::COUNT,
            (DISABLE, ..IRQ_COUNT, 0) => 0..0,
            (SET, MSIX_IRQ, _) if files.is_empty() || files.len() == count => start..start + count,
            _ => return Err(Errno::INVAL),
        };

        let mut files = files.into_iter().map(Arc::new);
        self.raiser
            .vectors
            .routes()
            .get_mut(vectors)
            .ok_or(Errno::INVAL)?
            .fill_with(|| files.next());
        Ok(Reply::default())
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        self.raiser.vectors.closed.store(true, Ordering::Relaxed);
        self.writer.thread().unpark();

        // A signal may come just before the write, so it is repeated. A file system that takes no
        // signal must not hold up a reset, so not for ever.
        for _ in 0..200 {
            if self.writer.is_finished() {
                break;
            }
            // SAFETY: a thread's id stays valid until it is joined or detached.
            unsafe { libc::pthread_kill(self.writer.as_pthread_t(), NUDGE as libc::c_int) };
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

impl Vectors {
    fn routes(&self) -> MutexGuard<'_, Routes> {
        lock(&self.routes)
    }

    fn deliver(&self) {
        let _ = SigSet::from(NUDGE).thread_unblock();
        while !self.closed.load(Ordering::Relaxed) {
            let pending = self.pending.swap(0, Ordering::Acquire);
            for vector in (0..QueueId::COUNT).filter(|vector| pending >> vector & 1 != 0) {
                let event = self.routes()[vector].clone();
                if let Some(event) = event {
                    // A file that takes no write is the client's own loss.
                    let _ = rustix::io::write(event, &1_u64.to_ne_bytes());
                }
            }
            std::thread::park();
        }
    }
}

impl Signals for Raiser {
    fn interrupt(&self, queue: QueueId) {
        self.vectors
            .pending
            .fetch_or(1 << queue.index(), Ordering::Release);
        self.writer.unpark();
    }

    fn fail(&self, _: &str) {
        (self.on_failure)();
    }
}

#[cfg(test)]
mod tests {
    use rustix::event::{EventfdFlags, eventfd};

    use super::*;

    #[test]
    fn a_writer_that_is_blocked_on_a_full_eventfd_ends_with_its_session() {
        let event = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).unwrap());
        rustix::io::write(&event, &(u64::MAX - 1).to_ne_bytes()).unwrap();
        let holders_become = |count| {
            let mut polls = 0..60_000;
            while Arc::strong_count(&event) != count {
                polls.next().expect("the writer never got there");
                std::thread::sleep(Duration::from_millis(1));
            }
        };

        let interrupts = Interrupts::start(|| {}).unwrap();
        interrupts.raiser.vectors.routes()[0] = Some(event.clone());
        interrupts.raiser.interrupt(QueueId::ADMIN);
        holders_become(3);

        drop(interrupts);
        holders_become(1);
    }
}
