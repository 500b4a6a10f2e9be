//! Admin messages, encoded as Protocol Buffers so that either side may gain fields.
//!
//! A tag, once released, keeps its meaning.

use prost::{Enumeration, Message, Oneof};

/// The most bytes in a request or a response.
pub const MAX_MESSAGE_BYTES: usize = 256 << 10;

/// What a driver asks.
#[derive(Clone, PartialEq, Message)]
pub struct Request {
    /// Absent when the driver is newer than the device and sent a command that it lacks.
    #[prost(
        oneof = "Command",
        tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 30, 31, 32, 40"
    )]
    pub command: Option<Command>,
}

/// An admin command. Unless it says otherwise, it is answered by [`Reply::Done`].
#[derive(Clone, PartialEq, Oneof)]
pub enum Command {
    /// Answered by [`Reply::Device`].
    #[prost(message, tag = "1")]
    Identify(()),
    /// Sets a stopped device's limits and deletes its queues.
    #[prost(message, tag = "2")]
    Configure(Configure),
    /// Creates or replaces a queue pair of a stopped device. An inline one can be added at any time.
    #[prost(message, tag = "3")]
    CreateQueue(CreateQueue),
    /// Deletes the queue pair or list with this number, and abandons its ops.
    #[prost(uint32, tag = "4")]
    DeleteQueue(u32),
    /// Lets ops run.
    #[prost(message, tag = "5")]
    Start(()),
    /// Completes every waiting op as not processed, and every later one until the next start.
    #[prost(message, tag = "6")]
    Stop(()),
    /// Answered by [`Reply::Model`].
    #[prost(message, tag = "7")]
    LoadModel(LoadModel),
    /// Drops a stopped model and its plans.
    #[prost(uint32, tag = "8")]
    UnloadModel(u32),
    /// Lets a model's ops run.
    #[prost(uint32, tag = "9")]
    StartModel(u32),
    /// Makes a model's ops fail.
    #[prost(uint32, tag = "10")]
    StopModel(u32),
    /// Replaces a stopped model's parameters. Answered by [`Reply::Model`].
    #[prost(message, tag = "11")]
    UpdateParameters(UpdateParameters),
    /// Answered by [`Reply::Plan`].
    #[prost(message, tag = "12")]
    PreparePlan(PreparePlan),
    /// Drops a plan.
    #[prost(message, tag = "13")]
    ReleasePlan(ReleasePlan),
    /// Answered by [`Reply::Stats`].
    #[prost(message, tag = "14")]
    ReadStats(SelectStats),
    /// Restarts counters from zero.
    #[prost(message, tag = "15")]
    ResetStats(SelectStats),
    /// Answered by [`Reply::Text`].
    #[prost(message, tag = "16")]
    Dump(()),
    /// Checks the back end on built-in models, in any state, and leaves that state as it was.
    #[prost(message, tag = "17")]
    Selftest(()),
    /// Adds a command list to a configured device. Answered by its queue's number, as [`Reply::Id`].
    #[prost(message, tag = "18")]
    CreateList(CreateList),
    /// Allocates this many zeroed bytes of device memory. Answered by their address, as [`Reply::Id`].
    #[prost(uint64, tag = "19")]
    Allocate(u64),
    /// Frees the allocation at this address, unless a graph uses it.
    #[prost(uint64, tag = "20")]
    Free(u64),
    /// Checks a graph and prepares it for replay. Answered by [`Reply::Id`].
    #[prost(message, tag = "21")]
    Instantiate(Instantiate),
    /// Drops a graph.
    #[prost(uint32, tag = "22")]
    ReleaseGraph(u32),
    /// Answered by [`Reply::Kernels`].
    #[prost(message, tag = "23")]
    ListKernels(ListKernels),
    /// Copies a piece of what the next [`Self::LoadModel`], [`Self::UpdateParameters`] or
    /// [`Self::WriteTensor`] takes.
    #[prost(message, tag = "24")]
    Stage(Stage),
    /// Completes the running and waiting ops of the queue pair with this number as not processed.
    #[prost(uint32, tag = "25")]
    CancelQueue(u32),
    /// Always fails: with the error that an op met.
    #[prost(message, tag = "26")]
    ExplainFailure(ExplainFailure),
    /// Fails if the first axes of this model's inputs are shown to be no batch.
    #[prost(uint32, tag = "27")]
    CheckBatch(u32),
    /// Loads a model with the weights that another client of the VF has loaded from the same file.
    /// The reply is the model, or [`Reply::Done`] if the file must be sent. To a request with no
    /// digest it may be a [`Reply::Id`] instead: how many such files have this length.
    #[prost(message, tag = "28")]
    ShareModel(ShareModel),
    /// Makes a tensor in device memory.
    #[prost(message, tag = "30")]
    WriteTensor(WriteTensor),
    /// Copies some of a tensor's bytes to tenant memory.
    #[prost(message, tag = "31")]
    ReadTensor(ReadTensor),
    /// Drops tensors. An id that names none is passed over, since its op may have failed.
    #[prost(message, tag = "32")]
    ReleaseTensors(ReleaseTensors),
    /// Answered by [`Reply::Metrics`].
    #[prost(message, tag = "40")]
    Metrics(crate::metrics::Request),
}

/// See [`Command::Configure`].
#[derive(Clone, PartialEq, Message)]
pub struct Configure {
    /// I/O queue pairs are numbered from 1 to this.
    #[prost(uint32, tag = "1")]
    pub queue_pairs: u32,
    /// The most models loaded at once.
    #[prost(uint32, tag = "2")]
    pub models: u32,
}

/// See [`Command::CreateQueue`].
#[derive(Clone, PartialEq, Message)]
pub struct CreateQueue {
    /// The queue's number.
    #[prost(uint32, tag = "1")]
    pub queue: u32,
    /// The address of its zeroed rings.
    #[prost(uint64, tag = "2")]
    pub address: u64,
    /// Entries in each ring.
    #[prost(uint64, tag = "3")]
    pub depth: u64,
    /// The driver's thread does the work. Only an embedded device can do that.
    #[prost(bool, tag = "4")]
    pub inline: bool,
}

/// See [`Command::CreateList`].
#[derive(Clone, PartialEq, Message)]
pub struct CreateList {
    /// The address of its zeroed rings.
    #[prost(uint64, tag = "1")]
    pub address: u64,
    /// Entries in each ring.
    #[prost(uint64, tag = "2")]
    pub depth: u64,
}

/// See [`Command::Instantiate`].
#[derive(Clone, PartialEq, Message)]
pub struct Instantiate {
    /// An array of descriptors, as a [list](crate::list) takes them.
    #[prost(message, required, tag = "1")]
    pub commands: Payload,
    /// An array of [`Edge`](crate::list::Edge).
    #[prost(message, required, tag = "2")]
    pub edges: Payload,
}

/// Bytes in tenant memory that are too many for a message.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Payload {
    /// Their DMA address.
    #[prost(uint64, tag = "1")]
    pub address: u64,
    /// How many there are.
    #[prost(uint64, tag = "2")]
    pub length: u64,
}

/// See [`Command::Stage`]. The default only drops what was staged.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Stage {
    /// Bytes in all the pieces, with the one that the final command brings.
    #[prost(uint64, tag = "1")]
    pub total: u64,
    /// Bytes in the pieces before this one. At 0 the device starts anew.
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    /// The piece.
    #[prost(message, required, tag = "3")]
    pub piece: Payload,
}

/// See [`Command::LoadModel`].
#[derive(Clone, PartialEq, Message)]
pub struct LoadModel {
    /// An ONNX file with its weights inside, or all of it that was not staged.
    #[prost(message, required, tag = "1")]
    pub file: Payload,
    /// Show a quantized model's integer inputs and outputs.
    #[prost(bool, tag = "2")]
    pub quantized_io: bool,
    /// What the operator sees it as. If it is empty, the device names it after its graph.
    #[prost(string, tag = "3")]
    pub label: String,
    /// The file's path, if any, which tells apart two models of one label.
    #[prost(string, tag = "15")]
    pub path: String,
}

/// A smaller file is not worth a [`Command::ShareModel`], and the device shares none.
pub const MIN_SHARED_BYTES: usize = 256 << 10;

/// See [`Command::ShareModel`].
#[derive(Clone, PartialEq, Message)]
pub struct ShareModel {
    /// How to load it. Of its `file`, only the length counts, which is that of the whole file.
    #[prost(message, required, tag = "1")]
    pub load: LoadModel,
    /// The file's XXH3-128 hash in little-endian order, or nothing.
    #[prost(bytes = "vec", tag = "2")]
    pub digest: Vec<u8>,
}

/// See [`Command::UpdateParameters`].
#[derive(Clone, PartialEq, Message)]
pub struct UpdateParameters {
    /// The model's id.
    #[prost(uint32, tag = "1")]
    pub model: u32,
    /// Every initializer's bytes in file order, or all of them that were not staged.
    #[prost(message, required, tag = "2")]
    pub parameters: Payload,
}

/// See [`Command::PreparePlan`].
#[derive(Clone, PartialEq, Message)]
pub struct PreparePlan {
    /// The model's id.
    #[prost(uint32, tag = "1")]
    pub model: u32,
    /// The shape of each input in one row.
    #[prost(message, repeated, tag = "2")]
    pub inputs: Vec<Shape>,
    /// Only for a model that runs in stages: none, or the elements that each output has room for.
    /// Zero asks for the room that follows from the shapes.
    #[prost(uint64, repeated, tag = "3")]
    pub capacities: Vec<u64>,
    /// Whether the room that an output does not use may be left as it was, instead of being zeroed.
    #[prost(bool, tag = "4")]
    pub is_unpadded: bool,
    /// The positions of the outputs that nobody will read. The plan may make them empty.
    #[prost(uint32, repeated, tag = "5")]
    pub skipped_outputs: Vec<u32>,
    /// The positions of the inputs that lie in device memory. An op holds their ids in their place.
    #[prost(uint32, repeated, tag = "8")]
    pub resident_inputs: Vec<u32>,
    /// The positions of the outputs that stay in device memory, and take no room in an op's output.
    /// If there are any, the plan has one more input: an unused id for each, in order of position.
    #[prost(uint32, repeated, tag = "9")]
    pub resident_outputs: Vec<u32>,
    /// None, or the value that every op of the plan has for each of [`ModelInfo::switches`].
    #[prost(bool, repeated, tag = "10")]
    pub switches: Vec<bool>,
}

/// The size of a tensor's id in an op.
pub const TENSOR_ID_BYTES: usize = size_of::<u64>();

/// See [`Command::WriteTensor`].
#[derive(Clone, PartialEq, Message)]
pub struct WriteTensor {
    /// Any number that names no tensor yet.
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// As ONNX's `TensorProto.DataType` numbers it.
    #[prost(int32, tag = "2")]
    pub element_type: i32,
    /// Its shape.
    #[prost(message, required, tag = "3")]
    pub shape: Shape,
    /// Its elements in row-major order, or all of them that were not staged.
    #[prost(message, required, tag = "4")]
    pub elements: Payload,
}

/// See [`Command::ReadTensor`].
#[derive(Clone, PartialEq, Message)]
pub struct ReadTensor {
    /// The tensor's id.
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// How many bytes to skip, in row-major order.
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    /// The memory to fill.
    #[prost(message, required, tag = "3")]
    pub target: Payload,
}

/// See [`Command::ReleaseTensors`].
#[derive(Clone, PartialEq, Message)]
pub struct ReleaseTensors {
    /// Their ids.
    #[prost(uint64, repeated, tag = "1")]
    pub ids: Vec<u64>,
}

/// The `int64` numbers that a plan's output of lengths has for each other output: its rank, and then
/// the length of each axis.
pub const LENGTHS_PER_OUTPUT: usize = 9;

/// See [`Command::ExplainFailure`].
#[derive(Clone, PartialEq, Message)]
pub struct ExplainFailure {
    /// The model's id.
    #[prost(uint32, tag = "1")]
    pub model: u32,
    /// The value in the op's completion.
    #[prost(uint64, tag = "2")]
    pub number: u64,
}

/// See [`Command::ReleasePlan`].
#[derive(Clone, PartialEq, Message)]
pub struct ReleasePlan {
    /// The model's id.
    #[prost(uint32, tag = "1")]
    pub model: u32,
    /// The plan's id.
    #[prost(uint32, tag = "2")]
    pub plan: u32,
}

/// See [`Command::ListKernels`].
#[derive(Clone, PartialEq, Message)]
pub struct ListKernels {
    /// The model's id.
    #[prost(uint32, tag = "1")]
    pub model: u32,
    /// The plan's id.
    #[prost(uint32, tag = "2")]
    pub plan: u32,
    /// How many kernels to skip.
    #[prost(uint64, tag = "3")]
    pub first: u64,
}

/// Which extended statistics a command is about.
#[derive(Clone, PartialEq, Message)]
pub struct SelectStats {
    /// A model's id, or zero for the device.
    #[prost(uint32, tag = "1")]
    pub model: u32,
    /// Their names, or none for all of them.
    #[prost(string, repeated, tag = "2")]
    pub names: Vec<String>,
}

/// What a device answers.
#[derive(Clone, PartialEq, Message)]
pub struct Response {
    /// Always present.
    #[prost(oneof = "Reply", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 40")]
    pub reply: Option<Reply>,
}

/// The result of a [`Command`].
#[derive(Clone, PartialEq, Oneof)]
pub enum Reply {
    /// The command changed nothing.
    #[prost(message, tag = "1")]
    Failure(Failure),
    /// The command succeeded.
    #[prost(message, tag = "2")]
    Done(()),
    /// What the device is.
    #[prost(message, tag = "3")]
    Device(DeviceInfo),
    /// What a model is.
    #[prost(message, tag = "4")]
    Model(ModelInfo),
    /// What a plan takes and gives.
    #[prost(message, tag = "5")]
    Plan(PlanInfo),
    /// Extended statistics.
    #[prost(message, tag = "6")]
    Stats(Stats),
    /// Text for people.
    #[prost(string, tag = "7")]
    Text(String),
    /// What names the thing that was made.
    #[prost(uint64, tag = "8")]
    Id(u64),
    /// What a plan runs.
    #[prost(message, tag = "9")]
    Kernels(Kernels),
    /// Metric groups, or what they have measured.
    #[prost(message, tag = "40")]
    Metrics(crate::metrics::Response),
}

/// Why a command was refused.
#[derive(Clone, PartialEq, Message)]
pub struct Failure {
    /// For programs.
    #[prost(enumeration = "FailureKind", tag = "1")]
    pub kind: i32,
    /// For people.
    #[prost(string, tag = "2")]
    pub message: String,
}

impl Failure {
    /// A failure of this kind.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            message: message.into(),
        }
    }
}

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum FailureKind {
    /// A fault in the device itself.
    Internal = 0,
    /// A value is out of range, or names nothing.
    InvalidArgument = 1,
    /// The device or the model is not in the state that the command needs.
    WrongState = 2,
    /// The bytes are not a sound ONNX model.
    InvalidModel = 3,
    /// The request is sound, but this device does not implement it.
    Unsupported = 4,
    /// The model does not take these shapes.
    InvalidShape = 5,
    /// The quota, or the room for models or plans, is used up.
    OutOfMemory = 6,
    /// For an operator: a tenant, or the VFs that are enabled, stand in the way.
    Busy = 7,
    /// For an operator: there is no such VF.
    NotFound = 8,
    /// Data decides the shape of an output, and the request has no capacity for it.
    NoCapacity = 9,
}

/// See [`Reply::Device`].
#[derive(Clone, PartialEq, Message)]
pub struct DeviceInfo {
    /// The back end, such as `cpu (avx2)`.
    #[prost(string, tag = "1")]
    pub backend: String,
    /// The most engine threads.
    #[prost(uint32, tag = "2")]
    pub threads: u32,
    /// The NUMA node of its cores, where they share one that is known.
    #[prost(uint32, optional, tag = "3")]
    pub numa_node: Option<u32>,
    /// The quota.
    #[prost(uint64, tag = "4")]
    pub memory_bytes: u64,
    /// How much of the quota is in use.
    #[prost(uint64, tag = "5")]
    pub memory_used_bytes: u64,
    /// The most I/O queue pairs.
    #[prost(uint32, tag = "6")]
    pub max_queue_pairs: u32,
    /// The most models.
    #[prost(uint32, tag = "7")]
    pub max_models: u32,
    /// The time now, as a timestamp command would write it.
    #[prost(uint64, tag = "8")]
    pub clock_ns: u64,
    /// The most of the quota that has been in use at once.
    #[prost(uint64, tag = "20")]
    pub memory_peak_bytes: u64,
}

/// See [`Reply::Model`].
#[derive(Clone, PartialEq, Message)]
pub struct ModelInfo {
    /// Not zero, and never given out twice.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// The graph's name in the file.
    #[prost(string, tag = "2")]
    pub name: String,
    /// In the order that an op holds them.
    #[prost(message, repeated, tag = "3")]
    pub inputs: Vec<TensorInfo>,
    /// In the order that an op holds them.
    #[prost(message, repeated, tag = "4")]
    pub outputs: Vec<TensorInfo>,
    /// The size of the buffer for [`Command::UpdateParameters`].
    #[prost(uint64, tag = "5")]
    pub parameter_bytes: u64,
    /// How often each ONNX operator occurs.
    #[prost(message, repeated, tag = "6")]
    pub operators: Vec<Count>,
    /// The positions of the inputs that are one truth value and may choose a branch. A plan that is
    /// told their values needs no stages for those branches.
    #[prost(uint32, repeated, tag = "9")]
    pub switches: Vec<u32>,
}

/// One input or output of a model.
#[derive(Clone, PartialEq, Message)]
pub struct TensorInfo {
    /// Its name in the file.
    #[prost(string, tag = "1")]
    pub name: String,
    /// As ONNX's `TensorProto.DataType` numbers it.
    #[prost(int32, tag = "2")]
    pub element_type: i32,
    /// Whether `dimensions` means anything.
    #[prost(bool, tag = "3")]
    pub has_rank: bool,
    /// Outermost first.
    #[prost(message, repeated, tag = "4")]
    pub dimensions: Vec<Dimension>,
    /// Present when the integers stand for real numbers.
    #[prost(float, optional, tag = "5")]
    pub scale: Option<f32>,
    /// The integer that stands for zero.
    #[prost(sint32, tag = "6")]
    pub zero_point: i32,
}

/// One axis of a [`TensorInfo`].
#[derive(Clone, PartialEq, Message)]
pub struct Dimension {
    /// Absent when the axis is open.
    #[prost(uint64, optional, tag = "1")]
    pub size: Option<u64>,
    /// The file's name for an open axis.
    #[prost(string, tag = "2")]
    pub name: String,
}

/// A shape with no open axis.
#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    /// Outermost first.
    #[prost(uint64, repeated, tag = "1")]
    pub sizes: Vec<u64>,
}

impl From<&[usize]> for Shape {
    fn from(sizes: &[usize]) -> Self {
        Self {
            sizes: sizes.iter().map(|&size| size as u64).collect(),
        }
    }
}

impl Shape {
    /// The sizes as this machine counts them.
    pub fn to_vec(&self) -> Vec<usize> {
        self.sizes.iter().copied().map(crate::to_usize).collect()
    }
}

/// See [`Reply::Plan`].
#[derive(Clone, PartialEq, Message)]
pub struct PlanInfo {
    /// Not zero, and never given out twice.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// The shape of each output in one row.
    #[prost(message, repeated, tag = "2")]
    pub outputs: Vec<Shape>,
    /// Proved: the model at batch size N gives what N rows of this plan give, stacked.
    #[prost(bool, tag = "3")]
    pub rows_stack: bool,
    /// Whether the last of `outputs` is not the model's, and holds the shapes that the others really have.
    #[prost(bool, tag = "4")]
    pub has_lengths: bool,
}

/// See [`Reply::Kernels`]. A *source* is a position among the plan's inputs and then its kernels.
#[derive(Clone, PartialEq, Message)]
pub struct Kernels {
    /// As many as fit, in the order that they run. None when all have been skipped.
    #[prost(message, repeated, tag = "1")]
    pub kernels: Vec<Kernel>,
    /// With no kernels: the source of each output.
    #[prost(uint64, repeated, tag = "2")]
    pub outputs: Vec<u64>,
}

/// One launch of a plan.
#[derive(Clone, PartialEq, Message)]
pub struct Kernel {
    /// What it computes, for people to read.
    #[prost(string, tag = "1")]
    pub text: String,
    /// The names of the file's nodes whose work it does.
    #[prost(string, repeated, tag = "2")]
    pub nodes: Vec<String>,
    /// The sources that it follows.
    #[prost(uint64, repeated, tag = "3")]
    pub after: Vec<u64>,
}

/// See [`Reply::Stats`].
#[derive(Clone, PartialEq, Message)]
pub struct Stats {
    /// In an order that only ever grows at its end.
    #[prost(message, repeated, tag = "1")]
    pub values: Vec<Count>,
}

/// A named number.
#[derive(Clone, PartialEq, Message)]
pub struct Count {
    /// What is counted.
    #[prost(string, tag = "1")]
    pub name: String,
    /// How many.
    #[prost(uint64, tag = "2")]
    pub value: u64,
}
