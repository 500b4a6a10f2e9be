//! Enqueues launches at real addresses, to be timed or captured.

use std::ops::Range;

use super::batch_memory::BatchMemory;
use super::tune::Choice;
use crate::Slice;
use crate::error::Result;
use crate::kernels::Kernel;
use crate::nvidia::driver::Function;
use crate::nvidia::stream::Stream;
use crate::schedule::{Arguments, Launch, Place};
use crate::variants::{Grid, Variant};

/// As in `staging.cu`.
const MAX_SEGMENTS: usize = 8;
pub(super) const BYTES_PER_THREAD: usize = 16;
const THREADS: usize = 256;

/// Up to here, a kernel copies sooner than the copy engine starts.
const KERNEL_COPY_BYTES: usize = 512 << 10;

/// Where a batch's tensors are.
pub(super) struct Addresses<'a> {
    /// The start of the device's part of a lane.
    pub device: usize,
    pub faults: usize,
    pub workspace: Range<usize>,
    pub offsets: &'a [usize],
    pub weights: &'a [usize],
}

impl Addresses<'_> {
    pub(super) fn of(&self, place: Place) -> usize {
        match place {
            Place::Absent => 0,
            Place::Faults => self.faults,
            Place::Buffer(buffer) => self.device + self.workspace.end + self.offsets[buffer],
            Place::Weight(weight) => self.weights[weight],
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub source: usize,
    pub target: usize,
    pub bytes: usize,
    /// Whether either end is host memory.
    pub crosses_bus: bool,
}

/// Every method is unsafe in one way: the addresses must be valid whenever the work runs, and the
/// caller must hold the slice's graph builder.
pub(super) struct Enqueuer<'a> {
    slice: &'a Slice,
    stream: &'a Stream,
    /// Whether the next kernel has one kernel before it, and so may start early.
    pub follows_kernel: bool,
}

impl<'a> Enqueuer<'a> {
    pub(super) fn new(slice: &'a Slice, stream: &'a Stream) -> Self {
        Self {
            slice,
            stream,
            follows_kernel: false,
        }
    }

    unsafe fn kernel(&mut self, function: Function, grid: Grid, parameter: &[u8]) -> Result<()> {
        let starts_early = std::mem::replace(&mut self.follows_kernel, true)
            && self.slice.card().capability.has_dependent_launch();
        // SAFETY: the caller's promise.
        unsafe { self.stream.launch(function, grid, starts_early, parameter) }
    }

    /// Runs a kernel that has a thread for each of `items`.
    pub(super) unsafe fn spread(
        &mut self,
        kernel: Kernel,
        items: usize,
        arguments: &Arguments,
    ) -> Result<()> {
        let grid = Grid::new(
            [items.div_ceil(THREADS).max(1), 1],
            items.clamp(1, THREADS),
            0,
        );
        // SAFETY: the caller's promise.
        unsafe { self.kernel(self.slice.function(kernel), grid, &arguments.resolve(|_| 0)) }
    }

    /// Our kernels compute `rows` rows, and a library as many as its algorithm was chosen for.
    pub(super) unsafe fn launch(
        &mut self,
        launch: &Launch,
        choice: &Choice,
        rows: usize,
        at: &Addresses,
    ) -> Result<()> {
        let workspace = at.device + at.workspace.start..at.device + at.workspace.end;
        let operands = || {
            let call = launch.library.as_ref().expect("a library was offered it");
            call.operands.map(|tensor| at.of(tensor.place))
        };
        let ours = |this: &mut Self, function, variant| {
            let (grid, arguments) = launch.prepare(variant, rows);
            // SAFETY: the caller's promise. The lowering matches each call's arguments to its kernel.
            unsafe { this.kernel(function, grid, &arguments.resolve(|place| at.of(place))) }
        };

        // SAFETY: the caller's promise.
        unsafe {
            match choice {
                Choice::Ours => ours(self, self.slice.function(launch.call.kernel), Variant::Only)?,
                Choice::Generated(kernel) => ours(self, kernel.function, kernel.variant)?,
                Choice::Cublas(it) => it.enqueue(self.stream, operands(), workspace)?,
                Choice::Cudnn(it) => it.enqueue(self.stream, operands(), workspace)?,
                Choice::WithTail(library, tail) => {
                    self.launch(launch, library, rows, at)?;
                    ours(self, tail.function, tail.variant)?;
                }
            }
        }
        self.follows_kernel = true;
        Ok(())
    }

    /// During a capture, lets each launch follow only its `predecessors`, and what comes next follow
    /// them all. `enqueue` is given each launch's position.
    pub(super) unsafe fn branch(
        &mut self,
        predecessors: &[Vec<usize>],
        mut enqueue: impl FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<()> {
        let (start, starts_with_kernel) = (self.stream.frontier()?, self.follows_kernel);
        let (mut ends, mut is_last) = (Vec::<Vec<_>>::new(), vec![true; predecessors.len()]);
        let follow = |this: &mut Self, nodes: &[_], are_kernels: bool| {
            this.follows_kernel = are_kernels && nodes.len() == 1;
            // SAFETY: they came from this capture, and no node ends two launches.
            unsafe { this.stream.follow(nodes) }
        };

        for (position, earlier) in predecessors.iter().enumerate() {
            let nodes: Vec<_> = earlier.iter().flat_map(|&it| ends[it].clone()).collect();
            match earlier.is_empty() {
                true => follow(self, &start, starts_with_kernel)?,
                false => follow(self, &nodes, true)?,
            }
            earlier.iter().for_each(|&it| is_last[it] = false);
            enqueue(self, position)?;
            ends.push(self.stream.frontier()?);
        }
        let last = ends
            .into_iter()
            .zip(is_last)
            .filter(|&(_, is_last)| is_last);
        follow(
            self,
            &Vec::from_iter(last.flat_map(|(nodes, _)| nodes)),
            true,
        )
    }

    /// The segments are copied in no order.
    pub(super) unsafe fn copy(&mut self, segments: impl Iterator<Item = Segment>) -> Result<()> {
        let (small, large): (Vec<_>, Vec<_>) = segments
            .filter(|segment| segment.bytes > 0)
            .partition(|segment| segment.bytes <= KERNEL_COPY_BYTES || !segment.crosses_bus);

        for segment in large {
            // SAFETY: the caller's promise.
            unsafe {
                self.stream
                    .copy(segment.source, segment.target, segment.bytes)
            }?;
            self.follows_kernel = false;
        }
        for segments in small.chunks(MAX_SEGMENTS) {
            let mut fields = [[0; 3]; MAX_SEGMENTS];
            for (fields, segment) in fields.iter_mut().zip(segments) {
                *fields = [segment.source, segment.target, segment.bytes];
            }
            let bytes = fields.iter().map(|fields| fields[2]).max().unwrap_or(0);
            let blocks = [bytes.div_ceil(THREADS * BYTES_PER_THREAD), segments.len()];
            let grid = Grid::new(blocks, THREADS, 0);
            let parameter = Arguments::default().value(fields).resolve(|_| 0);
            // SAFETY: the caller's promise.
            unsafe { self.kernel(self.slice.function(Kernel::Transfer), grid, &parameter) }?;
        }
        Ok(())
    }

    /// Ends a batch: hands over the faults of `rows` rows, and then sets the status word in `memory`.
    pub(super) unsafe fn finish(&mut self, memory: &BatchMemory, rows: usize) -> Result<()> {
        #[cfg(feature = "internal-testing")]
        if self
            .slice
            .card()
            .trapping_rows
            .is_some_and(|least| rows >= least)
        {
            // SAFETY: it touches no memory.
            unsafe { self.spread(Kernel::Trap, 1, &Arguments::default().counts([0])) }?;
        }

        let status = memory.mailbox().status.0.as_ptr() as usize;
        let addresses = [
            memory.device.range.start,
            memory.staging.range.start,
            status,
        ];
        let parameter = Arguments::default()
            .value(addresses)
            .counts([rows])
            .resolve(|_| 0);
        let grid = Grid::new([1, 1], rows.next_multiple_of(32).min(THREADS), 0);
        // SAFETY: the caller's promise.
        unsafe { self.kernel(self.slice.function(Kernel::Finish), grid, &parameter) }
    }
}
