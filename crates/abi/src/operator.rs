//! What an operator says to the physical function over the admin socket.
//!
//! Each message is a little-endian 32-bit length and then that many bytes of Protocol Buffers. A
//! tag, once released, keeps its meaning.

mod telemetry;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;

use microtome_os::socket;
use prost::{Enumeration, Message, Oneof};

use crate::admin::Failure;

pub use telemetry::{Gauge, PfInfo, Sample, SetTelemetry, TakeSample};

/// Room for the configuration space of 256 functions, as text.
const MAX_MESSAGE_BYTES: usize = 8 << 20;

fn check_length(length: usize, kind: io::ErrorKind) -> io::Result<()> {
    if length > MAX_MESSAGE_BYTES {
        let message =
            format!("the message has {length} bytes, and the most is {MAX_MESSAGE_BYTES}");
        return Err(io::Error::new(kind, message));
    }
    Ok(())
}

/// Sends one message. One that is too long is `InvalidInput`, and nothing of it is sent.
pub fn send(socket: impl AsFd, message: &impl Message) -> io::Result<()> {
    check_length(message.encoded_len(), io::ErrorKind::InvalidInput)?;
    let length = u32::try_from(message.encoded_len()).map_err(io::Error::other)?;
    socket::send(
        socket,
        &[&length.to_le_bytes()[..], &message.encode_to_vec()].concat(),
        &[],
    )
}

/// Waits for one message.
pub fn receive<M: Message + Default>(socket: impl AsFd) -> io::Result<M> {
    let mut length = [0; 4];
    socket::receive(&socket, &mut length, &mut Vec::new())?;
    let length = u32::from_le_bytes(length) as usize;
    check_length(length, io::ErrorKind::InvalidData)?;

    let mut bytes = vec![0; length];
    socket::receive(&socket, &mut bytes, &mut Vec::new())?;
    Ok(M::decode(&bytes[..])?)
}

/// What an operator asks.
#[derive(Clone, PartialEq, Message)]
pub struct Request {
    /// Absent when the client is newer than the daemon and sent a command that it lacks.
    #[prost(oneof = "Command", tags = "1, 2, 3, 4, 5, 6, 7, 8, 20, 21, 22, 23")]
    pub command: Option<Command>,
}

/// An operator's command. One that changes VFs is answered when they are ready for tenants.
#[derive(Clone, PartialEq, Oneof)]
pub enum Command {
    /// Answered with every enabled VF.
    #[prost(message, tag = "1")]
    List(()),
    /// What writing `sriov_numvfs` does in Linux.
    #[prost(message, tag = "2")]
    SetCount(SetCount),
    /// Changes a VF, with or without a tenant.
    #[prost(message, tag = "3")]
    Change(Change),
    /// Takes the VF with this id from its tenant, and clears it.
    #[prost(uint32, tag = "4")]
    Reset(u32),
    /// As [`Self::Reset`], but refused while the VF has a tenant.
    #[prost(uint32, tag = "23")]
    ResetIfFree(u32),
    /// Answered with what the physical function is.
    #[prost(message, tag = "20")]
    Describe(()),
    /// Answered with a sample of one gauge of a VF, unless that is switched off.
    #[prost(message, tag = "21")]
    TakeSample(TakeSample),
    /// Changes how one gauge of a VF is sampled.
    #[prost(message, tag = "22")]
    SetTelemetry(SetTelemetry),
    /// Answered with text that `lspci -F` reads.
    #[prost(message, tag = "5")]
    PciDump(()),
    /// Answered as [`Self::List`] is, and with [`VfInfo::work`] and [`VfInfo::models`].
    #[prost(message, tag = "6")]
    Watch(()),
    /// Replaces the labels of a VF, whatever its state.
    #[prost(message, tag = "7")]
    SetLabels(SetLabels),
    /// Makes the VFs what the daemon's configuration file now says.
    #[prost(message, tag = "8")]
    Reload(Reload),
}

/// See [`Command::Reload`].
#[derive(Clone, PartialEq, Message)]
pub struct Reload {
    /// Take a VF from its tenant, if the file removes it or changes its device or precision.
    #[prost(bool, tag = "1")]
    pub force: bool,
}

/// See [`Command::SetLabels`].
#[derive(Clone, PartialEq, Message)]
pub struct SetLabels {
    /// Which VF.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// Values by name.
    #[prost(btree_map = "string, string", tag = "2")]
    pub labels: BTreeMap<String, String>,
}

/// See [`Command::SetCount`].
#[derive(Clone, PartialEq, Message)]
pub struct SetCount {
    /// How many VFs to enable. Zero disables them.
    #[prost(uint64, tag = "1")]
    pub count: u64,
    /// Disable even those that have a tenant.
    #[prost(bool, tag = "2")]
    pub force: bool,
}

/// See [`Command::Change`]. What is absent stays as it is.
#[derive(Clone, PartialEq, Message)]
pub struct Change {
    /// Which VF.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// Exactly these processors.
    #[prost(uint64, repeated, tag = "2")]
    pub cores: Vec<u64>,
    /// This many cores, of the daemon's choosing.
    #[prost(uint64, optional, tag = "3")]
    pub core_count: Option<u64>,
    /// The quota.
    #[prost(uint64, optional, tag = "4")]
    pub memory_bytes: Option<u64>,
    /// How many processes of one user may share it.
    #[prost(uint64, optional, tag = "5")]
    pub max_clients: Option<u64>,
    /// On a GPU: this many streaming multiprocessors.
    #[prost(uint64, optional, tag = "6")]
    pub sms: Option<u64>,
}

/// What the daemon answers.
#[derive(Clone, PartialEq, Message)]
pub struct Response {
    /// Present if the command was refused.
    #[prost(message, optional, tag = "1")]
    pub failure: Option<Failure>,
    /// For [`Command::List`].
    #[prost(message, repeated, tag = "2")]
    pub vfs: Vec<VfInfo>,
    /// For [`Command::Describe`].
    #[prost(message, optional, tag = "20")]
    pub function: Option<PfInfo>,
    /// For [`Command::TakeSample`].
    #[prost(message, optional, tag = "21")]
    pub sample: Option<Sample>,
    /// For [`Command::PciDump`].
    #[prost(string, tag = "3")]
    pub text: String,
    /// For a command that changes VFs: a line about each VF that has changed.
    #[prost(string, repeated, tag = "4")]
    pub changes: Vec<String>,
    /// What else the operator should know about that change.
    #[prost(string, repeated, tag = "5")]
    pub notes: Vec<String>,
}

/// One enabled VF.
#[derive(Clone, PartialEq, Message)]
pub struct VfInfo {
    /// From 1.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// Its PCI address.
    #[prost(string, tag = "2")]
    pub address: String,
    /// What it is doing.
    #[prost(enumeration = "VfState", tag = "3")]
    pub state: i32,
    /// The processors that its engine runs on.
    #[prost(uint64, repeated, tag = "4")]
    pub cores: Vec<u64>,
    /// Their NUMA node, where it is known.
    #[prost(uint32, optional, tag = "5")]
    pub numa_node: Option<u32>,
    /// The quota of device memory.
    #[prost(uint64, tag = "6")]
    pub memory_bytes: u64,
    /// How much of the quota is in use.
    #[prost(uint64, tag = "7")]
    pub memory_used_bytes: u64,
    /// Its register pages, and the tenant's memory that is mapped for DMA.
    #[prost(uint64, tag = "8")]
    pub host_memory_used_bytes: u64,
    /// Time spent computing, averaged over its threads.
    #[prost(uint64, tag = "9")]
    pub compute_ns: u64,
    /// Time spent copying, averaged over its threads.
    #[prost(uint64, tag = "10")]
    pub copy_ns: u64,
    /// Time since it was enabled.
    #[prost(uint64, tag = "11")]
    pub sampled_ns: u64,
    /// Absent while it has no worker.
    #[prost(uint32, optional, tag = "12")]
    pub worker_pid: Option<u32>,
    /// How many processes are attached.
    #[prost(uint64, tag = "13")]
    pub clients: u64,
    /// How many may be.
    #[prost(uint64, tag = "14")]
    pub max_clients: u64,
    /// On a GPU: its streaming multiprocessors.
    #[prost(uint64, optional, tag = "15")]
    pub sms: Option<u64>,
    /// The processes that are attached.
    #[prost(message, repeated, tag = "16")]
    pub tenants: Vec<Tenant>,
    /// Its ops, for [`Command::Watch`].
    #[prost(message, optional, tag = "17")]
    pub work: Option<Work>,
    /// The same by model.
    #[prost(message, repeated, tag = "18")]
    pub models: Vec<Work>,
    /// What [`Command::SetLabels`] has given it.
    #[prost(btree_map = "string, string", tag = "19")]
    pub labels: BTreeMap<String, String>,
    /// How often a worker that had become ready was lost, since the VF was enabled.
    #[prost(uint64, tag = "20")]
    pub worker_deaths: u64,
    /// It has lost its worker, and no other is ready yet.
    #[prost(bool, tag = "21")]
    pub is_recovering: bool,
    /// The memory that it holds beside the quota, with or without a tenant: its counters.
    #[prost(uint64, tag = "22")]
    pub memory_overhead_bytes: u64,
    /// `cpu` or `cuda:N`.
    #[prost(string, tag = "30")]
    pub device: String,
    /// Tells it from earlier VFs that had its id.
    #[prost(uint64, tag = "31")]
    pub generation: u64,
    /// What the operator calls it.
    #[prost(string, optional, tag = "23")]
    pub name: Option<String>,
    /// Whether it lends its share while idle, and borrows.
    #[prost(bool, tag = "24")]
    pub elastic: bool,
    /// Its rank among borrowers.
    #[prost(sint32, tag = "25")]
    pub priority: i32,
    /// Time at work on its neighbours' cores or SMs, summed over those.
    #[prost(uint64, tag = "40")]
    pub borrowed_ns: u64,
}

/// A process that is attached to a VF.
#[derive(Clone, PartialEq, Message)]
pub struct Tenant {
    /// Zero if the daemon cannot see the process.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// Its user's id.
    #[prost(uint32, tag = "2")]
    pub user: u32,
    /// What it called itself when it attached.
    #[prost(string, tag = "3")]
    pub command: String,
}

/// The ops of a VF or of a model. Every count only rises.
#[derive(Clone, PartialEq, Message)]
pub struct Work {
    /// Ops that completed, well or not.
    #[prost(uint64, tag = "1")]
    pub ops: u64,
    /// Those that completed with an error.
    #[prost(uint64, tag = "2")]
    pub failed_ops: u64,
    /// Rows that ran.
    #[prost(uint64, tag = "3")]
    pub rows: u64,
    /// How many ops had a latency in each bucket of [`crate::histogram`].
    #[prost(uint64, repeated, tag = "4")]
    pub latencies: Vec<u64>,
    /// The model's name, unless these are the ops of a whole VF.
    #[prost(string, tag = "5")]
    pub model: String,
    /// Batches that the rows ran in.
    #[prost(uint64, tag = "6")]
    pub batches: u64,
    /// The part of the ops' latencies spent in the ring or behind other work.
    #[prost(double, tag = "7")]
    pub waiting_seconds: f64,
    /// The part spent moving rows in and out.
    #[prost(double, tag = "8")]
    pub copying_seconds: f64,
    /// The part spent in the back end.
    #[prost(double, tag = "9")]
    pub computing_seconds: f64,
}

/// See [`VfInfo::state`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum VfState {
    /// Its worker cannot be started.
    Failed = 0,
    /// Ready for a tenant.
    Free = 1,
    /// It has a tenant.
    Assigned = 2,
    /// Being cleared. A tenant that comes now waits.
    Resetting = 3,
}
