//! A schedule with its weights, its algorithms and its graphs.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard, Weak};
use std::time::Duration;

use microtome_compiler::{Budget, Charge, Error};
use microtome_engine::backend::Plan;
use microtome_engine::probe::Layer;

use super::GraphBuilder;
use super::batch_memory::BatchMemory;
use super::bucket::{Bucket, Draft};
use super::enqueue::{Addresses, Enqueuer};
use super::estimate::{Estimate, longest_copy};
use super::pieces::Pieces;
use super::ports::{Port, Side, is_large};
use super::resident::Network;
use super::sizing::{Role, Sizes, split_lane};
use super::tune::Choice;
use crate::memory::Block;
use crate::nvidia::stream::{Graph, Stream};
use crate::schedule::{Launch, Place, Resident, Schedule};
use crate::{Precision, Slice};

/// The driver does not say what a node of a graph takes, so this much is charged for it.
pub(super) const NODE_BYTES: usize = 1024;

pub(super) struct GpuPlan {
    graphs: RwLock<Vec<LaneGraphs>>,
    pub launches: Vec<Launch>,
    layers: Vec<Layer>,
    buckets: Vec<Bucket>,
    /// The buffer of each input and output, and its bytes in one row.
    ports: [Vec<(usize, usize)>; 2],
    weights: Vec<usize>,
    _blocks: Vec<Arc<Block>>,
    pub budget: Budget,
    pub sizes: Sizes,
    pub resident: Option<Network>,
    /// The stream on which it was tuned, and on which its graphs are captured, under the builder's
    /// lock. So it runs on the same SMs even when its slice has moved to others.
    pub stream: Arc<Stream>,
    pub sm_count: usize,
}

/// The graph of each bucket, in one lane.
struct LaneGraphs {
    memory: Weak<BatchMemory>,
    graphs: Vec<Graph>,
    /// For a slice that borrows SMs.
    pieces: Vec<Arc<Mutex<Pieces>>>,
    _charge: Charge,
}

impl GpuPlan {
    /// `blocks` hold the schedule's weights.
    pub(super) fn new(
        (slice, builder): (&Slice, &mut GraphBuilder),
        schedule: Schedule,
        blocks: Vec<Arc<Block>>,
        (role, precision): (Role, Precision),
        budget: &Budget,
    ) -> Result<Self, Error> {
        let (launches, sms) = (&schedule.launches, slice.worst_case_sms());
        Estimate::untimed(launches, 1, sms).require_in_time()?;

        let sizes = Sizes::new(&schedule, role, slice.sm_count(), budget.limit());
        let weights: Vec<_> = blocks.iter().map(|block| block.range.start).collect();
        let trial_bytes = if schedule.has_choices() {
            sizes.device_bytes
        } else {
            0
        };
        let scratch =
            slice
                .device_memory
                .carve(trial_bytes, budget, "timing the model's layers")?;

        let draft = Draft {
            slice,
            schedule: &schedule,
            sizes: &sizes,
            weights: &weights,
            role,
            precision,
            scratch: scratch.range.start,
        };
        // SAFETY: the scratch is ours alone.
        let buckets = unsafe { draft.buckets(builder) }?;

        // As they run for one row.
        let describe = |(launch, choice): (&Launch, &Arc<Choice>)| Layer {
            kernel: format!("{} ({})", launch.label, choice.name(launch)),
            ..launch.layer.clone()
        };
        let layers = launches
            .iter()
            .zip(&buckets[0].choices)
            .map(describe)
            .collect();

        let port = |&buffer: &usize| (buffer, schedule.buffers[buffer]);
        Ok(Self {
            graphs: RwLock::default(),
            stream: builder.stream.clone(),
            sm_count: slice.sm_count(),
            ports: [&schedule.inputs, &schedule.outputs].map(|it| it.iter().map(port).collect()),
            resident: (schedule.resident.as_ref())
                .filter(|it| it.shared_bytes as usize <= slice.card().capability.max_shared_bytes())
                .map(|it| Network::new(it, &weights)),
            launches: schedule.launches,
            layers,
            buckets,
            weights,
            _blocks: blocks,
            budget: budget.clone(),
            sizes,
        })
    }

    pub(super) fn of(plan: &dyn Plan) -> &Self {
        let plan: &dyn Any = plan;
        plan.downcast_ref()
            .expect("a back end is given only its own plans")
    }

    pub(super) fn is_resident_for(&self, rows: usize) -> bool {
        self.resident.is_some() && rows <= Resident::MAX_ROWS
    }

    fn bucket_index(&self, rows: usize) -> usize {
        self.buckets.partition_point(|bucket| bucket.rows < rows)
    }

    /// The smallest that holds `rows` rows.
    pub(super) fn bucket(&self, rows: usize) -> &Bucket {
        &self.buckets[self.bucket_index(rows)]
    }

    /// Where the tensors of `rows` rows are, with buffers at `device` and the fault table of `memory`.
    pub(super) fn addresses(
        &self,
        rows: usize,
        device: usize,
        memory: &BatchMemory,
    ) -> Addresses<'_> {
        Addresses {
            device,
            faults: memory.device.range.start,
            workspace: self.sizes.workspace.clone(),
            offsets: &self.bucket(rows).offsets,
            weights: &self.weights,
        }
    }

    /// The same in a lane.
    pub(super) fn addresses_in(&self, rows: usize, memory: &BatchMemory) -> Addresses<'_> {
        self.addresses(rows, memory.device.range.start, memory)
    }

    /// The buffer of each input or each output, and its bytes in one row.
    pub(super) fn buffers(&self, side: Side) -> impl Iterator<Item = (Place, usize)> {
        (self.ports[side as usize].iter()).map(|&(buffer, bytes)| (Place::Buffer(buffer), bytes))
    }

    pub(super) fn port(&self, side: Side, index: usize, rows: usize, memory: &BatchMemory) -> Port {
        let (buffer, row_bytes) = self.ports[side as usize][index];
        let rooms = [&self.sizes.inputs, &self.sizes.outputs][side as usize];
        Port {
            side,
            device: self.addresses_in(rows, memory).of(Place::Buffer(buffer)),
            staging: memory.staging.range.start + rooms[index].start,
            bytes: rows * row_bytes,
            is_large: is_large(index, self.bucket(rows).rows * row_bytes),
        }
    }

    pub(super) fn ports(
        &self,
        side: Side,
        rows: usize,
        memory: &BatchMemory,
    ) -> impl Iterator<Item = Port> {
        (0..self.ports[side as usize].len()).map(move |index| self.port(side, index, rows, memory))
    }

    /// The worst-case time for `rows` rows.
    pub(super) fn longest_time(&self, rows: usize) -> Duration {
        let copies = (self.ports.iter().flatten()).map(|&(_, bytes)| longest_copy(rows * bytes));
        copies.fold(self.bucket(rows).longest_time, Duration::saturating_add)
    }

    /// Whether it has graphs for a lane.
    pub(super) fn is_recorded(&self, memory: &BatchMemory) -> bool {
        let graphs = self.graphs.read().unwrap_or_else(PoisonError::into_inner);
        (graphs.iter()).any(|it| std::ptr::eq(it.memory.as_ptr(), memory))
    }

    /// How `rows` rows run in pieces, in a lane that it has graphs for.
    pub(super) fn pieces(&self, memory: &BatchMemory, rows: usize) -> Arc<Mutex<Pieces>> {
        let graphs = self.graphs.read().unwrap_or_else(PoisonError::into_inner);
        let of_lane = (graphs.iter()).find(|it| std::ptr::eq(it.memory.as_ptr(), memory));
        of_lane.expect("the lane is large enough").pieces[self.bucket_index(rows)].clone()
    }

    /// Drops the graphs of a lane.
    pub(super) fn forget(&self, memory: &BatchMemory) {
        let is_its = |it: &mut LaneGraphs| std::ptr::eq(it.memory.as_ptr(), memory);
        let graphs: Vec<_> = self.change_graphs().extract_if(.., is_its).collect();
        // Only now, with the lock released.
        drop(graphs);
    }

    fn change_graphs(&self) -> RwLockWriteGuard<'_, Vec<LaneGraphs>> {
        self.graphs.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Captures the graphs for a lane, if it is large enough.
    pub(super) fn record(
        self: &Arc<Self>,
        slice: &Slice,
        _locked: &GraphBuilder,
        memory: &Arc<BatchMemory>,
    ) -> Result<(), Error> {
        if memory.staging.range.len() < split_lane(self.sizes.lane_bytes)[0]
            || memory.device.range.len() < self.sizes.device_bytes
        {
            return Ok(());
        }

        slice.check_abandoned()?;
        let nodes = self.buckets.len() * (self.launches.len() + 3);
        let charge = self
            .budget
            .charge(nodes * NODE_BYTES, "a plan's CUDA graphs")?;
        let stream = &self.stream;
        let capture = |bucket: &Bucket| {
            let enqueuer = &mut Enqueuer::new(slice, stream);
            // SAFETY: nothing runs now. Only the memory's own lane replays the graph, with this plan.
            stream.capture(|| unsafe {
                self.enqueue(enqueuer, bucket.rows, memory, |enqueuer, at| {
                    bucket.capture(enqueuer, &self.launches, bucket.rows, at)
                })
            })
        };
        let of_lane = LaneGraphs {
            memory: Arc::downgrade(memory),
            graphs: self.buckets.iter().map(capture).collect::<Result<_, _>>()?,
            pieces: self.buckets.iter().map(|_| Arc::default()).collect(),
            _charge: charge,
        };
        self.change_graphs().push(of_lane);
        memory.remember(self);
        Ok(())
    }

    /// One whole batch in a lane, but for the copies of large ports. `compute` enqueues its launches.
    ///
    /// # Safety
    /// As for every method of [`Enqueuer`].
    unsafe fn enqueue(
        &self,
        enqueuer: &mut Enqueuer,
        rows: usize,
        memory: &BatchMemory,
        compute: impl FnOnce(&mut Enqueuer, &Addresses) -> crate::error::Result<()>,
    ) -> crate::error::Result<()> {
        let small = |side| {
            let ports = self.ports(side, rows, memory);
            ports.filter(|port| !port.is_large).map(Port::segment)
        };
        // SAFETY: the caller's promise.
        unsafe {
            enqueuer.copy(small(Side::Input))?;
            compute(enqueuer, &self.addresses_in(rows, memory))?;
            enqueuer.copy(small(Side::Output))?;
            enqueuer.finish(memory, rows)
        }
    }

    /// The same with one launch after another. `between` is called before each launch with its
    /// position, and after the last with their number.
    ///
    /// # Safety
    /// As for every method of [`Enqueuer`].
    pub(super) unsafe fn enqueue_in_line(
        &self,
        enqueuer: &mut Enqueuer,
        rows: usize,
        memory: &BatchMemory,
        mut between: impl FnMut(&mut Enqueuer, usize) -> crate::error::Result<()>,
    ) -> crate::error::Result<()> {
        let compute = |enqueuer: &mut Enqueuer, at: &Addresses| {
            for (position, choice) in self.bucket(rows).choices.iter().enumerate() {
                between(enqueuer, position)?;
                // SAFETY: the caller's promise.
                unsafe { enqueuer.launch(&self.launches[position], choice, rows, at) }?;
            }
            between(enqueuer, self.launches.len())
        };
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(enqueuer, rows, memory, compute) }
    }

    /// Starts `rows` rows in a lane.
    ///
    /// # Safety
    /// The plan and the batch memory outlive the batch, and nothing else touches the batch's buffers.
    pub(super) unsafe fn replay(
        &self,
        memory: &Arc<BatchMemory>,
        stream: &Stream,
        rows: usize,
    ) -> crate::error::Result<()> {
        // A writer holds the lock only to add or remove an entry.
        let graphs = self.graphs.read().unwrap_or_else(PoisonError::into_inner);
        let is_ours = |it: &&LaneGraphs| it.memory.as_ptr() == Arc::as_ptr(memory);
        let of_lane = graphs
            .iter()
            .find(is_ours)
            .expect("the lane is large enough");
        // SAFETY: the caller's promise.
        unsafe { stream.replay(&of_lane.graphs[self.bucket_index(rows)]) }
    }
}

impl Plan for GpuPlan {
    fn max_rows(&self) -> usize {
        self.buckets.last().map_or(1, |bucket| bucket.rows)
    }

    fn lane_bytes(&self) -> usize {
        self.sizes.lane_bytes
    }

    fn layers(&self) -> &[Layer] {
        &self.layers
    }

    fn kernels(&self) -> Vec<String> {
        let graph = self.layers.iter().map(|layer| layer.kernel.clone());
        let resident = self.resident.as_ref().map(Network::describe);
        resident.into_iter().chain(graph).collect()
    }
}
