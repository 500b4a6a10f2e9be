//! Sums and moments of lines, by as many blocks as the lines can keep busy.

use microtome_convert::ElementType;

use super::{Lowering, WARP};
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Call, Tensor, narrow};

const MAX_THREADS: usize = 512;
/// Where each thread of one block would add more elements than this, a line is cut into parts.
const MAX_TURNS: usize = 32;
const TURNS_IN_A_PART: usize = 8;

/// Of `sums_f16_by_8`: the columns of a lane, and the most lanes that are side by side in a block.
const WIDTH: usize = 8;
const MAX_WIDE_LANES: usize = 4;

/// A tensor `[outer, size, groups, run]`. A line is all of one `outer` and one group.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub outer: usize,
    pub size: usize,
    pub groups: usize,
    pub run: usize,
}

impl Lines {
    /// Those along the middle axis.
    pub(super) fn around([outer, size, groups]: [usize; 3]) -> Self {
        Self {
            outer,
            size,
            groups,
            run: 1,
        }
    }
}

/// What becomes of each line.
#[derive(Clone, Copy)]
pub(super) struct Moments {
    /// Its sum over `divisor`. If this is absent, the deviation is from zero.
    pub mean: Tensor,
    /// `1 / sqrt(variance + epsilon)`. It may be absent.
    pub factor: Tensor,
    pub divisor: usize,
    pub epsilon: f32,
}

impl Lowering<'_> {
    /// `inputs` are the elements, and their squares if an earlier launch has summed those.
    pub(super) fn sums(&mut self, label: &str, inputs: [Tensor; 2], lines: Lines, to: Moments) {
        // A lane takes several columns at once, and leaves joining a run of them to the next launch.
        let columns = lines.groups * lines.run;
        let is_wide = inputs[0].element_type == ElementType::F16 && columns.is_multiple_of(WIDTH);
        let (outer, size) = (lines.outer, lines.size);
        let (groups, run, width, max_lanes) = match is_wide {
            true => (columns, 1, WIDTH, MAX_WIDE_LANES),
            false => (lines.groups, lines.run, 1, WARP),
        };

        let lanes = (groups / width).next_power_of_two().min(max_lanes);
        let threads =
            (lanes * (size * run / 4).min(size).next_power_of_two()).clamp(WARP, MAX_THREADS);
        let steps = size.div_ceil(threads / lanes);
        let parts = match steps * run {
            ..=MAX_TURNS => 1,
            turns => (turns / TURNS_IN_A_PART).min(steps),
        };
        let is_last = parts == 1 && groups == lines.groups;
        let outputs = match is_last {
            true => [to.mean, to.factor],
            false => [true, to.factor != Tensor::ABSENT].map(|is_needed| match is_needed {
                true => self.buffer(ElementType::F64, outer * parts * groups),
                false => Tensor::ABSENT,
            }),
        };

        let call = Call {
            kernel: match inputs[0].element_type {
                _ if is_wide => Kernel::SumsF16By8,
                ElementType::F16 => Kernel::SumsF16,
                ElementType::F32 => Kernel::SumsF32,
                _ => Kernel::SumsF64,
            },
            arguments: (Arguments::default().tensors(inputs).tensors(outputs))
                .counts([size, groups, run, parts, lanes, to.divisor, is_last.into()])
                .value(to.epsilon),
            blocks: narrow(outer * parts * groups.div_ceil(lanes * width)),
            threads: narrow(threads),
            live_threads: outer * parts * groups / width * (threads / lanes).min(size),
            shared_bytes: if is_wide {
                0
            } else {
                narrow(threads * 2 * size_of::<f64>())
            },
        };
        let launch = self.launch(label, call, 2 * outer * size * groups * run);
        launch.writes = Some(outputs.map(|it| it.place).into());

        if !is_last {
            let left = Lines {
                size: parts,
                run: groups / lines.groups,
                ..lines
            };
            self.sums(label, outputs, left, to);
        }
    }
}
