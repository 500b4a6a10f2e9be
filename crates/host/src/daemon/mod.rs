//! The control plane: one thread that owns every VF, and waits on nothing but `poll`.

mod accounting;
mod client;
mod commands;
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

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::Instant;

use microtome_os::paths;
use microtome_pci::PhysicalFunction;
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Resource, Rlimit};
use tracing::info;

use self::commands::PendingReply;
use self::labels::Labels;
pub(crate) use self::operators::DaemonHandle;
use self::operators::Operators;
use self::refusals::Refusals;
use self::run_directory::RunDirectory;
use self::telemetry::Telemetry;
use self::vf::{Vf, VfId};
use self::worker::Spawner;
use crate::partition::Machine;
use crate::{Config, Error, exporter};

/// Runs the daemon until a signal ends it. Every other thread must have its signals blocked.
pub fn serve(config: Config) -> Result<(), Error> {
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

    let mut daemon = Daemon::start(config, signals)?;
    while daemon.vfs.values().any(Vf::is_resetting) {
        if !daemon.poll_once()? {
            return Ok(());
        }
    }
    if let Some(failure) = daemon.vfs.values().find_map(Vf::failure) {
        return Err(Error(failure));
    }

    daemon.announce();
    while daemon.poll_once()? {}
    info!("stopping");
    drop(daemon);
    process::wait_for_killed_workers();
    Ok(())
}

struct Daemon {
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
    fn start(config: Config, signals: SignalFd) -> Result<Self, Error> {
        let function = PhysicalFunction::new(config.pci().description()?, config.total_vfs()?);
        let directory = RunDirectory::claim(paths::run_directory())?;
        let spawner = Rc::new(Spawner::new(config.device));
        let machine = Machine::detect(&config, spawner.describe_card()?)?;
        let operators = Operators::listen(&directory)?;
        if let Some(address) = &config.metrics {
            let address = exporter::start(address, operators.handle())?;
            info!("metrics: http://{address}/metrics");
        }
        let mut daemon = Self {
            config,
            machine,
            function,
            vfs: BTreeMap::new(),
            labels: Labels::default(),
            telemetry: Telemetry::new(),
            spawner,
            refusals: Refusals::default(),
            operators,
            pending_replies: Vec::new(),
            signals,
            directory,
        };
        let count = daemon.config.initial_vfs() as u64;
        daemon
            .set_count(count, false)
            .map_err(|failure| Error(failure.message))?;
        Ok(daemon)
    }

    fn announce(&self) {
        if self.machine.card.is_none() && self.vfs.values().any(|vf| !vf.has_landlock()) {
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
        self.disable_all();
    }
}
