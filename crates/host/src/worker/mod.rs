//! The process that holds tenants' models and runs their ops.
//!
//! A CPU worker confines itself before it meets a tenant, and serves one tenancy: the daemon then
//! kills it, so that the next tenant gets a process in which nothing of the last one ever was.

mod card;
mod lending;
mod recut;
mod sandbox;
mod screen;
mod served;
mod slices;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use microtome_cpu::CpuBackend;
use microtome_os::{scheduling, topology};
use nix::sys::signal::SigSet;
use rustix::process::{DumpableBehavior, Signal};
use serde::de::DeserializeOwned;

use self::lending::Neighbours;
pub(crate) use self::sandbox::{limits, soft_limit};
use self::served::Served;
use crate::Error;
use crate::control::{Channel, Order, Report};

/// The argument with which the daemon starts its own program, which must then call [`work`].
pub const WORKER_COMMAND: &str = "internal-worker";

/// On a shared core, a thread that wakes waits at most this long for a busy neighbour. It is the
/// least that the kernel takes.
const SHARED_TIME_SLICE: Duration = Duration::from_micros(100);

/// Starts a worker that takes its orders from `channel`.
pub(crate) fn command(channel: OwnedFd) -> Command {
    // This name stays true when the program's file is replaced by an upgrade.
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("microtome")
        .arg(WORKER_COMMAND)
        .stdin(channel)
        .stdout(Stdio::null());
    command
}

/// Serves the daemon that is on standard input, and returns as soon as that has gone. The caller
/// must then exit, whatever the other threads are doing.
pub fn work() -> Result<(), Error> {
    let channel = Channel(
        io::stdin()
            .as_fd()
            .try_clone_to_owned()
            .map_err(Error::cannot("reach the daemon"))?,
    );
    serve(&channel).or_else(|error| {
        match channel.send(&Report::Failed(error.to_string()), None) {
            Err(unsent) if unsent.kind() != io::ErrorKind::BrokenPipe => Err(error),
            // The daemon has been told, or has gone.
            _ => Ok(()),
        }
    })
}

fn serve(channel: &Channel) -> Result<(), Error> {
    // Or `top` would show it as `exe`, after the link by which it was started.
    let _ = rustix::thread::set_name(c"microtome-vf");
    // The daemon blocks the signals that end it, and a worker inherits that.
    SigSet::empty()
        .thread_set_mask()
        .map_err(Error::cannot("unblock signals"))?;
    // A worker that is stopped, or stuck in a GPU's driver, would not see its channel close.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .map_err(Error::cannot("tie the worker to the daemon"))?;
    // Or any process of this user could read the tenant's models.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .map_err(Error::cannot("hide the worker's memory"))?;

    match next_order(channel)? {
        Some((Order::OpenCard(ordinal), _)) => card::serve(channel, ordinal),
        Some((
            Order::Open {
                partition,
                pci,
                thread_room,
            },
            Some(counters),
        )) => {
            let backend = CpuBackend::from_env().map_err(Error)?;
            let backend = backend.bfloat16(partition.bfloat16);
            topology::move_to(&partition.cores);
            if partition.shares_cores {
                scheduling::set_time_slice(SHARED_TIME_SLICE);
            }
            let neighbours = (partition.borrows_cores()).then(|| Neighbours::join(channel));
            let neighbours = neighbours.transpose()?;

            let landlock = sandbox::confine_files(&partition)?;
            let mut served = Served::open(
                Arc::new(backend),
                &partition,
                pci,
                (counters, thread_room),
                neighbours,
            )?;
            sandbox::confine_calls(&served.resources.engine.borrowing_threads())?;
            served.resources.engine.warm_up();
            served.serve(channel, landlock)
        }
        Some((Order::Launch, Some(first))) => screen::launch(channel, first),
        Some((Order::Try(trial), Some(file))) => screen::take(channel, *trial, file),
        Some((order, _)) => Err(unexpected(&order)),
        None => Ok(()),
    }
}

/// The daemon's next order and its file, or `None` when it has no more to give.
fn next_order<O: DeserializeOwned>(
    channel: &Channel,
) -> Result<Option<(O, Option<OwnedFd>)>, Error> {
    use io::ErrorKind::{ConnectionReset, UnexpectedEof};

    match channel.receive() {
        Ok(order) => Ok(Some(order)),
        Err(error) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => Ok(None),
        Err(error) => Err(Error::cannot(
            "hear from `microtome serve`, which alone starts workers",
        )(error)),
    }
}

fn unexpected(order: &Order) -> Error {
    Error(format!("did not expect {order:?}"))
}
