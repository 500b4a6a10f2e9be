//! The control plane: one thread that owns every VF, and waits on nothing but `poll`.

mod accounting;
mod change;
mod client;
mod commands;
mod goal;
mod labels;
mod lending;
mod listener;
mod model_stats;
mod operators;
mod process;
mod refusals;
mod run_directory;
mod signals;
mod telemetry;
mod vf;
mod worker;

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use microtome_abi::operator::{Response, SetCount};
use microtome_os::paths;
use microtome_pci::PhysicalFunction;
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Resource, Rlimit};
use tracing::info;

use self::change::Change;
use self::commands::PendingReply;
use self::goal::Order;
use self::labels::Labels;
pub(crate) use self::operators::DaemonHandle;
use self::operators::Operators;
use self::refusals::Refusals;
use self::run_directory::RunDirectory;
use self::telemetry::Telemetry;
use self::vf::Vf;
use self::worker::Spawner;
use crate::config::Config;
use crate::partition::{Layout, Machine, VfId};
use crate::{Error, Flags, exporter};

/// Runs the daemon until a signal ends it. Every other thread must have its signals blocked.
pub fn serve(flags: Flags) -> Result<(), Error> {
    let config = flags.read()?;
    let signals = signals::watch()?;
    // A VF takes several descriptors, so 255 of them pass the usual soft limit.
    let max_files = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: max_files,
            maximum: max_files,
        },
    );

    let enable = Order::SetCount(SetCount {
        count: config.initial_vfs() as u64,
        force: false,
    });
    let mut daemon = Daemon::start(flags, config, signals)?;
    let (reply, enabled) = mpsc::channel();
    daemon.orders.push_back((enable, reply));
    daemon.advance_changes();
    while daemon.is_changing() {
        if !daemon.poll_once()? {
            return Ok(());
        }
    }
    if let Some(failure) = enabled.try_recv().ok().and_then(|it| it.failure) {
        return Err(Error(failure.message));
    }

    daemon.announce();
    while daemon.poll_once()? {}
    info!("stopping");
    drop(daemon);
    process::wait_for_killed_workers();
    Ok(())
}

struct Daemon {
    flags: Flags,
    /// The flags and the file, as of the start or the last reload.
    config: Config,
    machine: Machine,
    /// The PF's PCI registers, which hold the number of VFs and their addresses.
    function: PhysicalFunction,
    vfs: BTreeMap<VfId, Vf>,
    labels: Labels,
    telemetry: Telemetry,
    spawner: Rc<Spawner>,
    refusals: Refusals,
    operators: Operators,
    /// One change is made at a time, and later orders wait here.
    change: Option<Change>,
    orders: VecDeque<(Order, Sender<Response>)>,
    /// Whether it has said that it is ready.
    is_announced: bool,
    /// Commands that are answered when their VFs are ready.
    pending_replies: Vec<PendingReply>,
    signals: SignalFd,
    // Last, so that the lock is held until the sockets and workers have gone.
    directory: RunDirectory,
}

/// The owner of a descriptor that the daemon polls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Signals,
    Operators,
    Refusals,
    Vf(VfId),
}

impl Daemon {
    fn start(flags: Flags, config: Config, signals: SignalFd) -> Result<Self, Error> {
        let function = goal::physical_function(&config, &Layout::new())?;
        let directory = RunDirectory::claim(paths::run_directory())?;
        let spawner = Rc::new(Spawner::default());
        let machine = goal::detect_machine(&config, &spawner, &BTreeMap::new())?;
        let operators = Operators::listen(&directory)?;
        if let Some(address) = &config.metrics {
            let address = exporter::start(address, operators.handle())?;
            info!("metrics: http://{address}/metrics");
        }
        Ok(Self {
            flags,
            config,
            machine,
            function,
            vfs: BTreeMap::new(),
            labels: Labels::default(),
            telemetry: Telemetry::new(),
            spawner,
            refusals: Refusals::default(),
            operators,
            change: None,
            orders: VecDeque::new(),
            is_announced: false,
            pending_replies: Vec::new(),
            signals,
            directory,
        })
    }

    fn announce(&mut self) {
        self.is_announced = true;
        if self.vfs.values().any(|vf| !vf.has_landlock()) {
            info!("this kernel has no Landlock: workers are confined by seccomp alone");
        }
        let count = self.vfs.len();
        info!(
            "ready: {count} {} in {}",
            if count == 1 { "VF" } else { "VFs" },
            self.directory.path().display()
        );
    }

    /// Waits for something to happen and deals with it. Returns false when it is time to end.
    fn poll_once(&mut self) -> Result<bool, Error> {
        for source in self.wait()? {
            match source {
                Source::Signals => return Ok(false),
                Source::Operators => self
                    .operators
                    .take_calls()
                    .into_iter()
                    .for_each(|call| self.execute(call)),
                Source::Refusals => self.refusals.advance(),
                Source::Vf(id) => {
                    if let Some(vf) = self.vfs.get_mut(&id) {
                        vf.advance(&mut self.refusals);
                    }
                }
            }
        }
        self.advance_changes();
        lending::inform(
            &self.machine,
            self.vfs.values_mut().map(Vf::as_party).collect(),
        );
        self.send_pending_replies();
        Ok(true)
    }

    /// Waits until some sources have a ready descriptor or have reached a deadline, and returns them.
    fn wait(&self) -> Result<Vec<Source>, Error> {
        let mut watched: Vec<(Source, BorrowedFd<'_>, PollFlags)> =
            vec![(Source::Signals, self.signals.as_fd(), PollFlags::IN)];
        for (&id, vf) in &self.vfs {
            watched.extend(
                vf.watched()
                    .map(|(file, flags)| (Source::Vf(id), file, flags)),
            );
        }
        watched.extend(
            self.refusals
                .watched()
                .map(|file| (Source::Refusals, file, PollFlags::IN)),
        );
        // After the VFs, so that an operator is told of a tenant that left before it asked.
        watched.extend(
            self.operators
                .watched()
                .map(|file| (Source::Operators, file, PollFlags::IN)),
        );

        let mut deadlines: Vec<_> = self
            .vfs
            .iter()
            .filter_map(|(&id, vf)| Some((Source::Vf(id), vf.deadline()?)))
            .collect();
        deadlines.extend(
            self.refusals
                .deadline()
                .map(|deadline| (Source::Refusals, deadline)),
        );
        let timeout = deadlines
            .iter()
            .map(|(_, deadline)| deadline.saturating_duration_since(Instant::now()))
            .min();
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());

        let mut files: Vec<_> = watched
            .iter()
            .map(|&(_, file, flags)| PollFd::from_borrowed_fd(file, flags))
            .collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut files, timeout.as_ref()))
            .map_err(Error::cannot("wait for events"))?;

        let now = Instant::now();
        let due = deadlines
            .iter()
            .filter(|(_, deadline)| *deadline <= now)
            .map(|&(source, _)| source);
        let ready = watched
            .iter()
            .zip(&files)
            .filter(|(_, file)| !file.revents().is_empty());
        let mut sources: Vec<_> = due.chain(ready.map(|(&(source, ..), _)| source)).collect();
        sources.dedup();
        Ok(sources)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // All are stopped before any is waited for, so that they exit in parallel.
        self.vfs.values_mut().for_each(Vf::stop_worker);
        self.vfs.clear();
    }
}
