//! Captures the steps of a library graph as one CUDA graph, branches and all.

use microtome_engine::backend::{Operation, Place, Step};

use super::allocation::Allocation;
use super::batch_memory::BatchMemory;
use super::enqueue::{BYTES_PER_THREAD, Enqueuer, Segment};
use super::plan::GpuPlan;
use super::ports::Side;
use super::sizing::HEADER_BYTES;
use crate::Slice;
use crate::error::Result;
use crate::kernels::Kernel;
use crate::nvidia::Handle;
use crate::nvidia::stream::Stream;
use crate::schedule::Arguments;

/// Steps that do nothing pass on all that they follow. Beyond so many, a kernel stands for those.
const WIDEST_FRONTIER: usize = 16;

pub(super) struct Capture<'a> {
    pub slice: &'a Slice,
    pub stream: &'a Stream,
    pub memory: &'a BatchMemory,
}

/// The nodes that end a step.
#[derive(Default)]
struct End {
    nodes: Vec<Handle>,
    is_kernel: bool,
    is_followed: bool,
}

impl Capture<'_> {
    /// Each step comes with the address of its working memory, if it is a launch. None of those has
    /// more than `rows` rows.
    ///
    /// # Safety
    /// The stream is capturing, the caller holds the slice's graph builder, and the batch memory
    /// and all that the steps name outlive every run of the graph.
    pub(super) unsafe fn enqueue(&self, steps: &[(Step, usize)], rows: usize) -> Result<()> {
        let mut ends: Vec<End> = Vec::with_capacity(steps.len());
        // SAFETY: the caller's promise.
        unsafe {
            for (step, working_memory) in steps {
                let mut enqueuer = self.follow(step.after.iter().map(|&it| &ends[it]))?;
                self.operation(&mut enqueuer, &step.operation, *working_memory)?;
                if self.stream.frontier()?.len() > WIDEST_FRONTIER {
                    self.fill(&mut enqueuer, 0, 0, [0; 16])?;
                }

                step.after
                    .iter()
                    .for_each(|&it| ends[it].is_followed = true);
                ends.push(End {
                    nodes: self.stream.frontier()?,
                    is_kernel: enqueuer.follows_kernel,
                    is_followed: false,
                });
            }
            self.follow(ends.iter().filter(|end| !end.is_followed))?
                .finish(self.memory, rows)
        }
    }

    unsafe fn follow<'e>(
        &self,
        ends: impl Iterator<Item = &'e End> + Clone,
    ) -> Result<Enqueuer<'_>> {
        let mut nodes: Vec<_> = ends
            .clone()
            .flat_map(|end| end.nodes.iter().copied())
            .collect();
        nodes.sort_unstable();
        nodes.dedup();
        // SAFETY: they came from this capture.
        unsafe { self.stream.follow(&nodes) }?;

        let mut enqueuer = Enqueuer::new(self.slice, self.stream);
        enqueuer.follows_kernel = nodes.len() == 1 && ends.into_iter().any(|end| end.is_kernel);
        Ok(enqueuer)
    }

    fn address(&self, place: &Place, bytes: usize) -> usize {
        match *place {
            Place::Device(ref memory, offset) => Allocation::of(&**memory).address(offset, bytes),
            Place::Staging(offset) => {
                let start = HEADER_BYTES + offset;
                self.memory.host(start..start + bytes).addr()
            }
        }
    }

    unsafe fn operation(
        &self,
        enqueuer: &mut Enqueuer,
        operation: &Operation,
        working_memory: usize,
    ) -> Result<()> {
        let is_host = |place: &Place| matches!(place, Place::Staging(_));
        // SAFETY: the promise of `enqueue`'s caller, and every place is checked against its size.
        unsafe {
            match *operation {
                Operation::Nothing => Ok(()),
                Operation::Launch {
                    ref plan,
                    rows,
                    ref inputs,
                    ref outputs,
                } => {
                    let plan = GpuPlan::of(&**plan);
                    let addresses = plan.addresses(rows, working_memory, self.memory);
                    let copies = |side: Side, places: &[Place]| {
                        let copy = |((buffer, row_bytes), place): ((_, usize), _)| {
                            let bytes = rows * row_bytes;
                            Segment {
                                crosses_bus: is_host(place),
                                ..side.segment(
                                    addresses.of(buffer),
                                    self.address(place, bytes),
                                    bytes,
                                )
                            }
                        };
                        Vec::from_iter(plan.buffers(side).zip(places).map(copy)).into_iter()
                    };

                    enqueuer.copy(copies(Side::Input, inputs))?;
                    plan.bucket(rows)
                        .capture(enqueuer, &plan.launches, rows, &addresses)?;
                    enqueuer.copy(copies(Side::Output, outputs))
                }
                Operation::Copy {
                    ref from,
                    ref to,
                    bytes,
                } => enqueuer.copy(std::iter::once(Segment {
                    source: self.address(from, bytes),
                    target: self.address(to, bytes),
                    bytes,
                    // The copy engine would leave a copy within host memory to a host thread.
                    crosses_bus: is_host(from) != is_host(to),
                })),
                Operation::Fill {
                    ref to,
                    bytes,
                    pattern,
                } => self.fill(enqueuer, self.address(to, bytes), bytes, pattern),
                Operation::Convert {
                    ref from,
                    ref to,
                    count,
                    conversion,
                } => {
                    let types = [conversion.source(), conversion.target()];
                    let arguments = Arguments::default()
                        .value(self.address(from, count * types[0].size()))
                        .value(self.address(to, count * types[1].size()))
                        .value(count)
                        .value::<i64>(conversion.zero_point().into())
                        .value(types.map(|it| it.to_onnx()))
                        .value::<f32>(conversion.scale());
                    enqueuer.spread(Kernel::Convert, count, &arguments)
                }
            }
        }
    }

    unsafe fn fill(
        &self,
        enqueuer: &mut Enqueuer,
        target: usize,
        bytes: usize,
        pattern: [u8; 16],
    ) -> Result<()> {
        let arguments = Arguments::default().value([target, bytes]).value(pattern);
        // SAFETY: the promise of `enqueue`'s caller.
        unsafe { enqueuer.spread(Kernel::Fill, bytes.div_ceil(BYTES_PER_THREAD), &arguments) }
    }
}
