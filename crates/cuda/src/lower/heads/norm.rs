//! Norms and softmax. A line that fits the registers of a block is one kernel, by `normalize.cuh`.

use microtome_compiler::ir::{Binary, Node, Op};
use microtome_convert::ElementType::F32;

use super::{Head, Start};
use crate::kernels::Kernel;
use crate::lower::maps::{Epilogue, Program, kernel_source};
use crate::lower::sums::{Lines, Moments};
use crate::lower::tensors::ChannelsLast;
use crate::lower::views::{stored, stride_at, walk};
use crate::lower::{Lowering, WARP};
use crate::schedule::{Call, Tensor, narrow};

const MAX_TEAM: usize = 512;

/// Of a block whose teams are warps or less. Small blocks spread few lines over many SMs.
const THREADS: usize = 128;

/// A line whose elements lie apart is read well enough only if it is this short.
const MAX_SCATTERED_SIZE: usize = 64;

pub(in crate::lower) struct Norm {
    /// `NormKind` in `normalize.cuh`.
    kind: &'static str,
    /// Of a line.
    pub(super) size: usize,
    epsilon: f32,
}

pub(super) fn fits_registers(size: usize) -> bool {
    size <= 8 * MAX_TEAM || size <= 16 * MAX_TEAM && size.is_multiple_of(8)
}

impl Lowering<'_> {
    pub(super) fn start_norm(&mut self, node: &Node) -> Start {
        let (input, last) = (
            node.inputs[0],
            self.shape(node.output).len().saturating_sub(1),
        );
        let (kind, axis, epsilon) = match node.op {
            Op::Standardize { epsilon } => ("STANDARDIZE", last, epsilon),
            Op::RmsNorm { epsilon } => ("ROOT_MEAN_SQUARE", last, epsilon),
            Op::Softmax { axis, .. } => ("SOFTMAX", axis, 0.0),
            _ => unreachable!("no other node is a norm"),
        };
        let around @ [_, size, _] = self.graph.tensor_type(node.output).around(axis);
        let is_together = size <= MAX_SCATTERED_SIZE || stride_at(&self.whole(input).1, 1) == 1;
        let is_one_kernel =
            matches!(node.op, Op::Softmax { .. }) || fits_registers(size) && is_together;
        if !is_one_kernel {
            return self.start_from_moments(node, size, epsilon);
        }

        // The elements of a line are neighbours in this order.
        let order = ChannelsLast::of(&around);
        let mut program = Program::new(stored(order, self.elements(input)));
        self.load(&mut program, &self.broadcast(input, self.shape(input)));
        Start {
            result: program.head(F32),
            program,
            order,
            head: Head::Norm(Norm {
                kind,
                size,
                epsilon,
            }),
        }
    }

    /// Earlier launches find the moments of each line, which leaves only maps to do.
    fn start_from_moments(&mut self, node: &Node, size: usize, epsilon: f32) -> Start {
        let (x, elements) = (node.inputs[0], self.elements(node.output));
        let (count, form) = (elements / size, self.form(x));
        let (input, order, lines) = match form.order {
            Some(ChannelsLast([outer, channels, pixels]))
                if size.is_multiple_of(pixels) && channels.is_multiple_of(size / pixels) =>
            {
                let lines = Lines {
                    outer,
                    size: pixels,
                    groups: count / outer,
                    run: size / pixels,
                };
                (form.tensor, form.order, lines)
            }
            _ => (
                self.plain_as_stored(x),
                None,
                Lines::around([count, size, 1]),
            ),
        };
        let moments = Moments {
            mean: match node.op {
                Op::Standardize { .. } => self.buffer(F32, count),
                _ => Tensor::ABSENT,
            },
            factor: self.buffer(F32, count),
            divisor: size,
            epsilon,
        };
        self.sums("moments", [input, Tensor::ABSENT], lines, moments);

        let mut program = Program::new(stored(order, elements));
        let mut result = self.read_view(&mut program, (input, stored(order, elements)), F32);
        for (function, tensor) in [(Binary::Sub, moments.mean), (Binary::Mul, moments.factor)] {
            if tensor != Tensor::ABSENT {
                let moment =
                    self.read_view(&mut program, (tensor, walk(&[count, size], &[1, 0])), F32);
                result = program.apply(
                    &Op::Binary(function),
                    &[result, moment],
                    F32,
                    self.precision,
                );
            }
        }
        Start {
            program,
            result,
            order,
            head: Head::None,
        }
    }

    pub(super) fn launch_norm(&mut self, label: &str, norm: &Norm, maps: Epilogue) {
        let (lines, packs) = (maps.elements / norm.size, norm.size / maps.width);
        // A team within a warp needs no barrier, which is worth a few more turns.
        let team = match packs.div_ceil(2).next_power_of_two() {
            team if team <= 2 * WARP => team.min(WARP),
            team => team.min(MAX_TEAM),
        };
        let turns = packs.div_ceil(team).next_power_of_two().max(2);
        let threads = if team > WARP { team } else { THREADS };

        let source = kernel_source(
            &maps.source,
            &["Maps maps", "Norm norm"],
            &format!("normalize<{}, {turns}>(p.norm, p.maps, block)", norm.kind),
        );
        let call = Call {
            kernel: Kernel::Generated,
            arguments: (maps.arguments.counts([lines, packs]).divisor(team)).value(norm.epsilon),
            blocks: narrow((lines * team).div_ceil(threads)),
            threads: narrow(threads),
            live_threads: lines * team,
            shared_bytes: 0,
        };
        let work = (maps.steps + 4) * maps.elements;
        self.generate(label, source, call, work).writes = Some(vec![maps.target.place]);
    }
}
