//! A fixed list of steps over one arena.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::Charge;
use microtome_convert::ElementType;
use microtome_engine::backend::{Flow, Outcome, Plan};
use microtome_engine::checkpoint;
use microtome_engine::probe::Layer;

use crate::batch::{Batch, FaultSink, Faults, Frame, Inputs, Operand, Place, Ports, Region, Step};
use crate::lone_row::LoneRow;
use crate::simd::InstructionSet;
use crate::team::Team;

/// A step, and the memory that it works on.
pub struct Launch {
    pub step: Box<dyn Step>,
    pub inputs: Vec<Operand>,
    pub output: Region,
    pub scratch: Range<usize>,
}

pub struct CpuPlan {
    pub set: InstructionSet,
    pub team: Team,
    pub launches: Vec<Launch>,
    /// Stands in for all the launches when a batch has one row.
    pub lone_row: Option<LoneRow>,
    /// One for each launch, as is the next. They lie apart so that a plain run does not load them.
    pub layers: Vec<Layer>,
    pub output_types: Vec<ElementType>,
    pub inputs: Vec<Region>,
    pub outputs: Vec<Region>,
    pub operations: u64,
    pub flow: Flow,
    pub max_rows: usize,
    /// For a segment, this is what each row needs, and the scratch comes after them all.
    pub arena_bytes: usize,
    pub scratch_bytes: usize,
    pub _charge: Charge,
}

impl CpuPlan {
    pub fn input(&self, index: usize) -> Range<usize> {
        self.range(self.inputs[index])
    }

    pub fn output(&self, index: usize) -> Range<usize> {
        self.range(self.outputs[index])
    }

    #[inline(always)]
    fn range(&self, Region { place, row_bytes }: Region) -> Range<usize> {
        let Place::Arena(offset) = place else {
            no_ports()
        };
        offset..offset + self.max_rows * row_bytes
    }

    /// Runs a whole graph. It calls `after` with the position and output of each launch that has every
    /// row's result.
    #[inline(always)]
    pub fn run(
        &self,
        arena: &mut [u8],
        rows: usize,
        faults: &mut Faults,
        cancelled: &AtomicBool,
        after: impl FnMut(usize, &[u8]),
    ) -> Outcome {
        faults.clear();
        let frame = Frame {
            rows,
            spacing: 1,
            ports: &NoPorts,
        };
        match rows == 0 || self.launch(arena, frame, faults, cancelled, after) {
            true => faults.outcome(),
            false => Outcome::Cancelled,
        }
    }

    /// The same for a segment too. Returns `false` if it was cancelled.
    #[inline(always)]
    pub fn launch(
        &self,
        arena: &mut [u8],
        frame: Frame,
        faults: &mut impl FaultSink,
        cancelled: &AtomicBool,
        mut after: impl FnMut(usize, &[u8]),
    ) -> bool {
        let Frame { rows, spacing, .. } = frame;
        assert!(rows <= self.max_rows);
        let range = |offset: usize, bytes: usize| offset * spacing..offset * spacing + bytes;
        let has_checkpoints = checkpoint::is_wanted();

        for (position, launch) in self.launches.iter().enumerate() {
            let Region { place, row_bytes } = launch.output;
            let (output, outside) = match place {
                Place::Arena(offset) => (range(offset, rows * row_bytes), None),
                // SAFETY: no launch reads its own output.
                Place::Port(port) => (0..0, Some(unsafe { frame.ports.write(port, row_bytes) })),
            };
            let scratch = range(launch.scratch.start, launch.scratch.len());
            let (inputs, output, scratch) =
                Inputs::split(arena, &launch.inputs, frame, output, scratch);
            let output = outside.unwrap_or(output);
            launch.step.run(Batch {
                set: self.set,
                team: self.team,
                rows,
                inputs,
                output: &mut *output,
                scratch,
                faults,
                cancelled,
            });
            if cancelled.load(Ordering::Relaxed) {
                return false;
            }
            if !faults.any() {
                after(position, output);
            }
            if has_checkpoints {
                checkpoint::pass();
            }
        }
        true
    }
}

struct NoPorts;

impl Ports for NoPorts {
    fn read(&self, _: usize, _: usize) -> &[u8] {
        no_ports()
    }

    unsafe fn write(&self, _: usize, _: usize) -> &mut [u8] {
        no_ports()
    }
}

#[cold]
fn no_ports() -> ! {
    unreachable!("a whole graph has its inputs and outputs in its arena")
}

impl Plan for CpuPlan {
    fn max_rows(&self) -> usize {
        self.max_rows
    }

    fn lane_bytes(&self) -> usize {
        self.arena_bytes
    }

    fn operations(&self) -> u64 {
        self.operations
    }

    fn kernels(&self) -> Vec<String> {
        let layers = self.layers.iter();
        layers.map(|layer| layer.kernel.clone()).collect()
    }

    fn flow(&self) -> Option<&Flow> {
        Some(&self.flow)
    }

    fn layers(&self) -> &[Layer] {
        &self.layers
    }
}
