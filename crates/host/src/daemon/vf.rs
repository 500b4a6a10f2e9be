//! One VF's life: a worker starts, a tenant comes and goes, and the worker is replaced.

mod recut;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use microtome_abi::operator::{VfInfo, VfState};
use microtome_abi::registers::BAR_BYTES;
use microtome_engine::counters::Counters;
use microtome_os::clock::to_nanoseconds;
use microtome_pci::PciAddress;
use rustix::event::PollFlags;
use rustix::io::Errno;
use tracing::{info, warn};

use self::recut::Recut;
use super::accounting::Accounting;
use super::client::{Client, Credentials};
use super::lending::{Briefing, Party};
use super::listener::Listener;
use super::model_stats::ModelStats;
use super::refusals::Refusals;
use super::telemetry::wall_clock_ns;
use super::worker::{Spawner, Worker, WorkerEvent};
use crate::config::PciConfig;
use crate::control::{Order, Report};
use crate::partition::{Holding, Partition, VfId};

/// How long a worker may take to say that it is ready.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a VF whose worker would not start waits before it tries again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// How long a tenancy may take to end. After that its whole process is killed.
const CLEAR_TIMEOUT: Duration = Duration::from_secs(30);
/// How far a missed deadline is moved while the worker's process still serves other tenants.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

enum State {
    Starting {
        deadline: Instant,
    },
    Free,
    /// It has at least one client, and all are of one user.
    Assigned,
    /// The worker has been stopped. Its clients are told when it has ended.
    Clearing {
        deadline: Instant,
    },
    Failed {
        reason: String,
        retry: Instant,
    },
    /// It is paused, and has no worker.
    Stopped,
}

pub(super) struct Vf {
    id: VfId,
    pci: PciConfig,
    /// When it was enabled, which tells it from earlier VFs of its number.
    generation: u64,
    partition: Partition,
    /// The most threads that a recut could give a worker on the CPU.
    max_threads: usize,
    /// The largest quota that the present worker has had.
    reserved_bytes: u64,
    recut: Recut,
    /// While it is, it admits nobody, and a worker that ends is not replaced.
    is_paused: bool,
    state: State,
    spawner: Rc<Spawner>,
    // Dropped before `clients`, who must not be disconnected while it can still write their memory.
    worker: Option<Worker>,
    briefing: Briefing,
    clients: Vec<Client>,
    listener: Listener,
    /// A connection that was accepted as a reset began. Later ones wait in the socket's backlog.
    waiting: Option<UnixStream>,
    accounting: Accounting,
    has_landlock: bool,
    worker_deaths: u64,
    /// From a worker's death or failure to start, until another is ready.
    is_recovering: bool,
}

impl Vf {
    pub(super) fn enable(
        id: VfId,
        partition: Partition,
        pci: PciConfig,
        max_threads: usize,
        listener: Listener,
        spawner: Rc<Spawner>,
    ) -> Self {
        let mut vf = Self {
            id,
            pci,
            generation: wall_clock_ns(),
            partition,
            max_threads,
            reserved_bytes: 0,
            recut: Recut::default(),
            is_paused: false,
            state: State::Free,
            spawner,
            worker: None,
            briefing: Briefing::default(),
            clients: Vec::new(),
            listener,
            waiting: None,
            accounting: Accounting::new(),
            has_landlock: false,
            worker_deaths: 0,
            is_recovering: false,
        };
        vf.start();
        vf
    }

    pub(super) fn partition(&self) -> &Partition {
        &self.partition
    }

    pub(super) fn as_party(&mut self) -> Party<'_> {
        let worker = (self.worker.as_ref()).filter(|_| matches!(self.state, State::Assigned));
        Party {
            partition: &self.partition,
            channel: worker.map(|worker| &worker.channel),
            briefing: &mut self.briefing,
        }
    }

    pub(super) fn has_landlock(&self) -> bool {
        self.has_landlock
    }

    pub(super) fn is_resetting(&self) -> bool {
        matches!(
            self.state,
            State::Starting { .. } | State::Clearing { .. } | State::Stopped
        )
    }

    /// Whether it has a tenant that is still connected.
    pub(super) fn is_assigned(&mut self) -> bool {
        self.drop_disconnected_clients();
        matches!(self.state, State::Assigned)
    }

    pub(super) fn has_clients(&self) -> bool {
        !self.clients.is_empty()
    }

    /// What its tenant holds, if it has one.
    pub(super) fn holding(&mut self) -> Option<Holding> {
        let usage = self.is_assigned().then(|| self.accounting.read().0)?;
        Some(Holding {
            clients: self.clients.len(),
            memory_bytes: usage.device_bytes,
            dma_bytes: usage.mapped_bytes,
            reserved_bytes: self.reserved_bytes,
        })
    }

    pub(super) fn failure(&self) -> Option<String> {
        match &self.state {
            State::Failed { reason, .. } => {
                Some(format!("the worker of {} did not start: {reason}", self.id))
            }
            _ => None,
        }
    }

    pub(super) fn describe(&mut self, address: PciAddress) -> VfInfo {
        self.drop_disconnected_clients();
        let (usage, times) = self.accounting.read();
        let state = match self.state {
            State::Free => VfState::Free,
            State::Assigned => VfState::Assigned,
            State::Starting { .. } | State::Clearing { .. } | State::Stopped => VfState::Resetting,
            State::Failed { .. } => VfState::Failed,
        };
        let (compute_ns, copy_ns) = (to_nanoseconds(times.compute), to_nanoseconds(times.copy));
        // Summed from its parts, so that rounding cannot make them rise by more than it does.
        let sampled_ns =
            compute_ns + copy_ns + to_nanoseconds(times.sampled - times.compute - times.copy);
        VfInfo {
            id: self.id.0.into(),
            name: self.partition.name.clone(),
            elastic: self.partition.elastic,
            priority: self.partition.priority,
            device: self.partition.device().to_string(),
            generation: self.generation,
            address: address.to_string(),
            state: state.into(),
            cores: self
                .partition
                .cores
                .iter()
                .map(|&core| core as u64)
                .collect(),
            numa_node: self.partition.numa_node,
            memory_bytes: self.partition.memory_bytes,
            memory_used_bytes: usage.device_bytes,
            memory_overhead_bytes: Counters::bytes(self.thread_room()) as u64,
            host_memory_used_bytes: usage.mapped_bytes.saturating_add(BAR_BYTES),
            compute_ns,
            copy_ns,
            sampled_ns,
            borrowed_ns: to_nanoseconds(times.borrowed),
            worker_pid: self.worker.as_ref().map(Worker::pid),
            clients: self.clients.len() as u64,
            max_clients: self.partition.max_clients as u64,
            sms: self.partition.card.as_ref().map(|share| share.sms as u64),
            tenants: self.clients.iter().map(Client::describe).collect(),
            worker_deaths: self.worker_deaths,
            is_recovering: self.is_recovering,
            ..VfInfo::default()
        }
    }

    pub(super) fn model_stats(&mut self) -> &ModelStats {
        self.accounting.model_stats()
    }

    pub(super) fn watched(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        let worker = self
            .worker
            .iter()
            .map(|worker| (worker.channel.as_fd(), PollFlags::IN));
        // During a reset or a change, newcomers wait in the socket's backlog.
        let listener = (!self.is_resetting() && !self.is_paused)
            .then(|| (self.listener.socket.as_fd(), PollFlags::IN));
        let clients = self
            .clients
            .iter()
            .filter(|_| !self.is_resetting())
            .flat_map(Client::watched);
        worker.chain(listener).chain(clients)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Starting { deadline }
            | State::Clearing { deadline }
            | State::Failed {
                retry: deadline, ..
            } => Some(deadline),
            State::Assigned => self.recut.deadline(),
            _ => None,
        }
    }

    /// Deals with whatever has happened to the worker, the clients and the socket.
    pub(super) fn advance(&mut self, refusals: &mut Refusals) {
        match self.worker.as_mut().and_then(Worker::next_event) {
            Some(event) => self.handle_event(event),
            None if self
                .deadline()
                .is_none_or(|deadline| Instant::now() < deadline) => {}
            None => self.pass_deadline(),
        }

        self.drop_disconnected_clients();
        if self.is_paused {
            return;
        }
        // A few at a time, so that a flood here delays nobody else.
        for _ in 0..16 {
            let Some(socket) = self.waiting.take().or_else(|| self.listener.accept()) else {
                break;
            };
            // A tenant that left before this one came must not make the VF look busy.
            self.drop_disconnected_clients();
            if self.is_resetting() {
                self.waiting = Some(socket);
                break;
            }
            if let Err((socket, reason)) = self.admit(socket) {
                refusals.add(socket, reason);
            }
        }
    }

    fn pass_deadline(&mut self) {
        let has_neighbours = (self.worker.as_ref()).is_some_and(Worker::process_has_tenants);
        match &mut self.state {
            // Creating or freeing a GPU slice waits many times for the neighbours' kernels, so no
            // timeout can tell slow from stuck. If the card hangs, their batches time out instead.
            State::Starting { deadline } | State::Clearing { deadline } if has_neighbours => {
                warn!(
                    "{}: its reset is late, and goes on for its neighbours' sake",
                    self.id
                );
                *deadline = Instant::now() + GRACE_PERIOD;
            }
            State::Starting { .. } => self.fail("it took too long".to_owned()),
            State::Clearing { .. } => {
                self.record_worker_death("killed, because its tenancy took too long to end");
                self.start();
            }
            State::Assigned => self.give_up_recut(),
            _ => self.start(),
        }
    }

    fn record_worker_death(&mut self, how: &str) {
        warn!("{}: its worker ended ({how}), and is replaced", self.id);
        self.worker_deaths += 1;
        self.is_recovering = true;
    }

    fn handle_event(&mut self, event: WorkerEvent) {
        match (event, &self.state) {
            (WorkerEvent::Report(Report::Ready { landlock }), State::Starting { .. }) => {
                self.has_landlock = landlock;
                self.is_recovering = false;
                self.state = State::Free;
            }
            (
                WorkerEvent::Report(Report::Failed(reason)) | WorkerEvent::Ended(reason),
                State::Starting { .. },
            ) => self.fail(reason),
            (WorkerEvent::Report(Report::Recut { number, refusal }), _) => {
                self.finish_recut(number, refusal);
            }
            (WorkerEvent::Report(_), _) => self.reset(),
            (WorkerEvent::Ended(how), state) => {
                let ends_alone = self.worker.as_ref().is_some_and(Worker::ends_alone);
                if !(matches!(state, State::Clearing { .. }) && ends_alone) {
                    self.record_worker_death(&how);
                }
                self.start();
            }
        }
    }

    /// Drops the last worker and its clients, and starts a fresh one.
    fn start(&mut self) {
        self.release();
        if self.is_paused {
            self.state = State::Stopped;
            return;
        }
        match self.spawn() {
            Ok(()) => {
                self.state = State::Starting {
                    deadline: Instant::now() + START_TIMEOUT,
                }
            }
            Err(error) => self.fail(error.to_string()),
        }
    }

    fn spawn(&mut self) -> io::Result<()> {
        let threads = self.partition.threads();
        let thread_room = self.thread_room();
        let (counters, file) = Counters::create(thread_room)?;
        let worker = self
            .worker
            .insert(self.spawner.spawn(self.partition.device())?);
        self.reserved_bytes = self.partition.memory_bytes;
        self.accounting.begin(counters, threads);
        let order = Order::Open {
            partition: self.partition.clone().into(),
            pci: self.pci,
            thread_room,
        };
        worker.channel.send(&order, Some(file.as_fd()))?;
        self.briefing = Briefing::begin(&self.partition, &worker.channel)?;
        Ok(())
    }

    fn release(&mut self) {
        self.worker = None;
        self.briefing = Briefing::default();
        self.clients.clear();
        self.accounting.end();
        self.partition = self
            .recut
            .take_partition()
            .unwrap_or_else(|| self.partition.clone());
    }

    fn fail(&mut self, reason: String) {
        self.release();
        let reason = reason.replace(char::is_control, " ");
        warn!("{}: its worker did not start: {reason}", self.id);
        self.is_recovering = true;
        self.state = State::Failed {
            reason,
            retry: Instant::now() + RETRY_DELAY,
        };
    }

    /// Ends the worker, and with it every model, mapping and byte of the tenant.
    pub(super) fn reset(&mut self) {
        match self.worker {
            Some(_) => self.stop_worker(),
            None => self.start(),
        }
    }

    pub(super) fn stop_worker(&mut self) {
        if let Some(worker) = &mut self.worker {
            worker.stop();
            self.state = State::Clearing {
                deadline: Instant::now() + CLEAR_TIMEOUT,
            };
        }
    }

    /// How many threads its counters have room for.
    fn thread_room(&self) -> usize {
        // An elastic VF's plans have scratch for all of these, so it gets no more than it can borrow.
        match self.partition.card.is_some() || self.partition.elastic {
            true => self.partition.max_threads(),
            false => self.max_threads,
        }
    }

    pub(super) fn pause(&mut self) {
        self.is_paused = true;
    }

    /// Ends the worker of a paused VF, and its tenancy if it has one. Returns whether that is over.
    pub(super) fn stop(&mut self) -> bool {
        if !matches!(self.state, State::Clearing { .. }) {
            self.reset();
        }
        matches!(self.state, State::Stopped)
    }

    pub(super) fn resume(&mut self) {
        self.is_paused = false;
        if matches!(self.state, State::Stopped) {
            self.start();
        }
    }

    fn drop_disconnected_clients(&mut self) {
        if matches!(self.state, State::Assigned) {
            self.clients.retain(|client| !client.has_left());
            if self.clients.is_empty() {
                info!("{}: released", self.id);
                self.reset();
            }
        }
    }

    fn admit(&mut self, socket: UnixStream) -> Result<(), (UnixStream, Errno)> {
        let Partition {
            users,
            groups,
            max_clients,
            ..
        } = &self.partition;
        // First, so that a stranger learns nothing of the VF's state.
        let credentials = match Credentials::of(&socket) {
            Ok(credentials) if credentials.is_owner() || credentials.is_among(users, groups) => {
                credentials
            }
            _ => return Err((socket, Errno::ACCESS)),
        };
        let (State::Free | State::Assigned, Some(worker)) = (&self.state, &mut self.worker) else {
            return Err((socket, Errno::IO));
        };
        if self.clients.len() >= *max_clients
            || self
                .clients
                .iter()
                .any(|client| client.user != credentials.user)
        {
            return Err((socket, Errno::BUSY));
        }

        let client = Client::new(socket, &credentials);
        if client.has_left() {
            return Ok(());
        }
        if worker
            .channel
            .send(&Order::Attach, Some(client.socket.as_fd()))
            .is_err()
        {
            self.reset();
            return Ok(());
        }
        worker.note_tenant();
        info!(
            "{}: assigned to process {} of user {}",
            self.id, credentials.pid, credentials.user
        );
        self.clients.push(client);
        self.state = State::Assigned;
        Ok(())
    }
}
