//! The operator's side of `microtome serve`: how the device is cut, and who uses how much of it.

mod telemetry;
mod work;

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use microtome_abi::operator::{self as wire, Command, Request, Response, SetCount};
use microtome_abi::to_usize;
use microtome_os::paths;

pub use self::work::{Tenant, VfActivity, Work};
use crate::transport::socket;
use crate::{Error, ErrorKind, Result};

pub use telemetry::{Gauge, PfInfo, Sample};

/// A connection to the daemon. Only the daemon's own user and root may have one.
#[derive(Debug)]
pub struct PhysicalFunction {
    stream: UnixStream,
}

impl PhysicalFunction {
    /// Connects to the daemon in `MICROTOME_RUN_DIR`, or in the default run directory.
    pub fn connect() -> Result<Self> {
        Self::connect_in(socket::trusted_run_directory()?)
    }

    /// Connects to the daemon in this run directory.
    pub fn connect_in(run_directory: impl AsRef<Path>) -> Result<Self> {
        let path = paths::admin_socket(run_directory.as_ref());
        Ok(Self {
            stream: socket::connect(&path, "admin socket", "")?,
        })
    }

    fn ask(&mut self, command: Command) -> Result<Response> {
        let response = wire::send(
            &self.stream,
            &Request {
                command: Some(command),
            },
        )
        .and_then(|()| wire::receive::<Response>(&self.stream))
        .map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidInput => Error::invalid(error.to_string()),
            _ => Error::new(
                ErrorKind::DeviceLost,
                "the daemon closed the connection without an answer: see its log",
            ),
        })?;
        match response.failure {
            Some(failure) => Err(Error::from_device(failure)),
            None => Ok(response),
        }
    }

    /// The enabled VFs, by id. Reading them does not disturb them.
    pub fn vfs(&mut self) -> Result<Vec<VfInfo>> {
        Ok(self
            .ask(Command::List(()))?
            .vfs
            .into_iter()
            .map(VfInfo::new)
            .collect())
    }

    /// The id of the VF that has this name. A number stands for itself.
    pub fn vf_id(&mut self, name: &str) -> Result<u32> {
        if let Ok(id) = name.parse() {
            return Ok(id);
        }
        let vfs = self.vfs()?;
        let found = vfs.iter().find(|vf| vf.name.as_deref() == Some(name));
        found.map(|vf| vf.id).ok_or_else(|| {
            let names = Vec::from_iter(vfs.iter().filter_map(|vf| vf.name.as_deref()));
            let known = match names.is_empty() {
                true => "none has a name".to_owned(),
                false => format!("the names are {}", names.join(", ")),
            };
            let message = format!("there is no VF named {name:?}: {known}");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Enables `count` VFs, by the rules of Linux's `sriov_numvfs`: zero disables them, and another
    /// count is refused while some are enabled. No VF is taken from its tenant.
    pub fn set_vf_count(&mut self, count: usize) -> Result<()> {
        self.set_count(count, false)
    }

    /// As [`Self::set_vf_count`], and takes VFs from their tenants if it must.
    pub fn force_vf_count(&mut self, count: usize) -> Result<()> {
        self.set_count(count, true)
    }

    fn set_count(&mut self, count: usize, force: bool) -> Result<()> {
        self.ask(Command::SetCount(SetCount {
            count: count as u64,
            force,
        }))
        .map(drop)
    }

    /// Recuts a VF. Its tenant, if it has one, keeps its models and loses no op. A quota below what
    /// the tenant uses fails with [`ErrorKind::Busy`], and changes nothing.
    pub fn change_vf(&mut self, id: u32, change: &VfChange) -> Result<Applied> {
        self.ask(Command::Change(wire::Change {
            id,
            ..change.0.clone()
        }))
        .map(Applied::new)
    }

    /// Adds, recuts and removes VFs, as the daemon's configuration file now says. A file that is
    /// wrong or does not fit changes nothing, nor does one that would take a VF from its tenant.
    pub fn reload(&mut self) -> Result<Applied> {
        self.ask(Command::Reload(wire::Reload { force: false }))
            .map(Applied::new)
    }

    /// As [`Self::reload`], and takes VFs from their tenants if it must.
    pub fn force_reload(&mut self) -> Result<Applied> {
        self.ask(Command::Reload(wire::Reload { force: true }))
            .map(Applied::new)
    }

    /// Takes a VF from its tenant, if it has one, and returns when it is clear.
    pub fn reset_vf(&mut self, id: u32) -> Result<()> {
        self.ask(Command::Reset(id)).map(drop)
    }

    /// As [`Self::reset_vf`], but fails with [`ErrorKind::Busy`] if the VF has a tenant.
    pub fn reset_vf_if_free(&mut self, id: u32) -> Result<()> {
        self.ask(Command::ResetIfFree(id)).map(drop)
    }

    /// Replaces the labels that every Prometheus series of a VF has besides its own. They outlast
    /// tenants and resets, and go when the VF is disabled.
    pub fn label_vf(&mut self, id: u32, labels: BTreeMap<String, String>) -> Result<()> {
        self.ask(Command::SetLabels(wire::SetLabels { id, labels }))
            .map(drop)
    }

    /// The configuration space of the physical function and its VFs, as `lspci -F` reads it.
    pub fn pci_dump(&mut self) -> Result<String> {
        Ok(self.ask(Command::PciDump(()))?.text)
    }
}

/// What a change has done, for people to read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Applied {
    /// A line for each VF that was added, recut or removed.
    pub changes: Vec<String>,
    /// What else the operator should know, such as that a restart would undo it.
    pub notes: Vec<String>,
}

impl Applied {
    fn new(Response { changes, notes, .. }: Response) -> Self {
        Self { changes, notes }
    }
}

/// What to change about a VF. The default changes nothing.
#[derive(Clone, Debug, Default)]
pub struct VfChange(wire::Change);

impl VfChange {
    /// Moves it to exactly these processors.
    #[must_use]
    pub fn cores(mut self, cores: impl IntoIterator<Item = usize>) -> Self {
        self.0.cores = cores.into_iter().map(|core| core as u64).collect();
        self
    }

    /// Gives it this many cores, of the daemon's choosing.
    #[must_use]
    pub fn core_count(mut self, count: usize) -> Self {
        self.0.core_count = Some(count as u64);
        self
    }

    /// Gives a GPU's VF this many streaming multiprocessors.
    #[must_use]
    pub fn sms(mut self, count: usize) -> Self {
        self.0.sms = Some(count as u64);
        self
    }

    /// Sets its memory quota.
    #[must_use]
    pub fn memory(mut self, bytes: u64) -> Self {
        self.0.memory_bytes = Some(bytes);
        self
    }

    /// Sets how many processes of one user may share it.
    #[must_use]
    pub fn max_clients(mut self, count: usize) -> Self {
        self.0.max_clients = Some(count as u64);
        self
    }
}

/// One enabled VF. Its times only rise, across tenants, until it is disabled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VfInfo {
    /// From 1.
    pub id: u32,
    /// What the operator calls it. A tenant may give this in place of its number.
    pub name: Option<String>,
    /// `cpu` or `cuda:N`.
    pub device: String,
    /// Tells it from earlier VFs that had its id. Its times start afresh with it.
    pub generation: u64,
    /// Whether it lends its share while idle, and borrows those of other elastic VFs.
    pub elastic: bool,
    /// Among VFs that want to borrow, the highest comes first.
    pub priority: i32,
    /// Its PCI address, such as `0000:01:00.1`.
    pub address: String,
    /// What it is doing.
    pub state: VfState,
    /// The processors that its engine runs on.
    pub cores: Vec<usize>,
    /// Their NUMA node, where it is known.
    pub numa_node: Option<u32>,
    /// On a GPU, its streaming multiprocessors.
    pub sms: Option<usize>,
    /// Its quota of device memory.
    pub memory_bytes: u64,
    /// How much of the quota is in use.
    pub memory_used_bytes: u64,
    /// The memory that it holds beside the quota, with or without a tenant: its counters.
    pub memory_overhead_bytes: u64,
    /// Its register pages, and the tenant's memory that is mapped for DMA.
    pub host_memory_used_bytes: u64,
    /// `compute_ns` plus `copy_ns`. Its change over that of `sampled_ns` is the utilisation.
    pub active_ns: u64,
    /// Time spent computing, averaged over its threads.
    pub compute_ns: u64,
    /// Time spent copying rows in and out, averaged over its threads.
    pub copy_ns: u64,
    /// Time since it was enabled.
    pub sampled_ns: u64,
    /// Time at work on its neighbours' cores or SMs, summed over those. The other times leave it out.
    pub borrowed_ns: u64,
    /// The process that serves it, while there is one.
    pub worker_pid: Option<u32>,
    /// How many processes are attached.
    pub clients: usize,
    /// How many may be.
    pub max_clients: usize,
    /// The processes that are attached.
    pub tenants: Vec<Tenant>,
    /// What [`PhysicalFunction::label_vf`] has given it.
    pub labels: BTreeMap<String, String>,
}

impl VfInfo {
    fn new(info: wire::VfInfo) -> Self {
        Self {
            id: info.id,
            state: match info.state() {
                wire::VfState::Free => VfState::Free,
                wire::VfState::Assigned => VfState::Assigned,
                wire::VfState::Resetting => VfState::Resetting,
                wire::VfState::Failed => VfState::Failed,
            },
            name: info.name,
            device: info.device,
            generation: info.generation,
            elastic: info.elastic,
            priority: info.priority,
            address: info.address,
            cores: info.cores.into_iter().map(to_usize).collect(),
            numa_node: info.numa_node,
            sms: info.sms.map(to_usize),
            memory_bytes: info.memory_bytes,
            memory_used_bytes: info.memory_used_bytes,
            memory_overhead_bytes: info.memory_overhead_bytes,
            host_memory_used_bytes: info.host_memory_used_bytes,
            active_ns: info.compute_ns.saturating_add(info.copy_ns),
            compute_ns: info.compute_ns,
            copy_ns: info.copy_ns,
            sampled_ns: info.sampled_ns,
            borrowed_ns: info.borrowed_ns,
            worker_pid: info.worker_pid,
            clients: to_usize(info.clients),
            max_clients: to_usize(info.max_clients),
            tenants: info.tenants.into_iter().map(Tenant::new).collect(),
            labels: info.labels,
        }
    }
}

/// What a VF is doing. It displays in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VfState {
    /// Ready for a tenant.
    Free,
    /// It has a tenant.
    Assigned,
    /// Being cleared. A tenant that comes now waits.
    Resetting,
    /// Its worker cannot be started. The daemon keeps trying.
    Failed,
}

impl fmt::Display for VfState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Free => "free",
            Self::Assigned => "assigned",
            Self::Resetting => "resetting",
            Self::Failed => "failed",
        })
    }
}
