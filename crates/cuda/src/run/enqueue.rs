//! Enqueues launches at real addresses, to be timed or captured.

use std::ops::Range;

use super::batch_memory::BatchMemory;
use super::tune::Choice;
use crate::Slice;
use crate::error::Result;
use crate::kernels::Kernel;
use crate::nvidia::driver::Function;
use crate::nvidia::stream::{Grid, Stream};
use crate::schedule::{Arguments, Launch, Operands, Place, Tensor, narrow};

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

    unsafe fn kernel(
        &mut self,
        function: Function,
        blocks: [u32; 2],
        threads: u32,
        shared_bytes: u32,
        parameter: &[u8],
    ) -> Result<()> {
        let grid = Grid {
            blocks,
            threads,
            shared_bytes,
            starts_early: std::mem::replace(&mut self.follows_kernel, true)
                && self.slice.card().capability.has_dependent_launch(),
        };
        // SAFETY: the caller's promise.
        unsafe { self.stream.launch(function, grid, parameter) }
    }

    /// Runs a kernel that has a thread for each of `items`.
    pub(super) unsafe fn spread(
        &mut self,
        kernel: Kernel,
        items: usize,
        arguments: &Arguments,
    ) -> Result<()> {
        let blocks = [narrow(items.div_ceil(THREADS).max(1)), 1];
        let threads = narrow(items.clamp(1, THREADS));
        // SAFETY: the caller's promise.
        unsafe {
            self.kernel(
                self.slice.function(kernel),
                blocks,
                threads,
                0,
                &arguments.resolve(|_| 0),
            )
        }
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
        let tensors = launch.library.as_ref().map(|call| call.operands);
        let operands = |tensors: Operands<Tensor>| tensors.map(|tensor| at.of(tensor.place));
        // SAFETY: the caller's promise. The lowering matches each call's arguments to its kernel.
        unsafe {
            match (choice, tensors) {
                (Choice::ThenRelu(layer), Some(Operands { output, .. })) => {
                    self.launch(launch, layer, rows, at)?;
                    let packs = output.bytes(rows).div_ceil(BYTES_PER_THREAD);
                    let arguments = Arguments::default().value([at.of(output.place), packs]);
                    self.spread(Kernel::ReluF16, packs, &arguments)?
                }
                (Choice::Cublas(it), Some(tensors)) => {
                    it.enqueue(self.stream, operands(tensors), workspace)?
                }
                (Choice::Cudnn(it), Some(tensors)) => {
                    it.enqueue(self.stream, operands(tensors), workspace)?
                }
                _ => {
                    let call = &launch.call;
                    let parameter = call.arguments.resolve(|place| at.of(place));
                    let blocks = [call.blocks, narrow(rows)];
                    let function = match choice {
                        Choice::Generated(loaded) => loaded.function,
                        _ => self.slice.function(call.kernel),
                    };
                    self.kernel(
                        function,
                        blocks,
                        call.threads,
                        call.shared_bytes,
                        &parameter,
                    )?;
                }
            }
        }
        self.follows_kernel = true;
        Ok(())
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
            let blocks = [bytes.div_ceil(THREADS * BYTES_PER_THREAD), segments.len()].map(narrow);
            let parameter = Arguments::default().value(fields).resolve(|_| 0);
            // SAFETY: the caller's promise.
            unsafe {
                self.kernel(
                    self.slice.function(Kernel::Transfer),
                    blocks,
                    narrow(THREADS),
                    0,
                    &parameter,
                )
            }?;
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
        let threads = narrow(rows.next_multiple_of(32).min(THREADS));
        // SAFETY: the caller's promise.
        unsafe {
            self.kernel(
                self.slice.function(Kernel::Finish),
                [1, 1],
                threads,
                0,
                &parameter,
            )
        }
    }
}
