//! Nodes in which each element of a line depends on many others: sorts, scans and transforms.

use microtome_compiler::ir::{Accumulation, Fourier, FourierLine, Node, Scan};
use microtome_convert::ElementType;

use super::{Lowering, Result, WARP, require_small, spread};
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Tensor};

/// `MERGED_RUNS` in `sequences.cu`.
const MERGED_RUNS: usize = 8;

/// Small factors of a transform's length share a pass, up to this product.
const MAX_SHARED_RADIX: usize = 16;

impl Lowering<'_> {
    pub(super) fn top(&mut self, node: &Node, axis: usize, largest: bool) {
        let keys = self.plain_as_stored(node.inputs[0]);
        let output = self.define(node.output, ElementType::I64, None);
        let around = self.graph.tensor_type(node.inputs[0]).around(axis);
        self.sort("top k", keys, around, largest, output);
    }

    /// Writes the positions of the best `keys` of each line, as many as `output` has room for.
    pub(super) fn sort(
        &mut self,
        label: &str,
        keys: Tensor,
        [outer, size, inner]: [usize; 3],
        descending: bool,
        output: Tensor,
    ) {
        let (elements, kept) = (outer * size * inner, output.row_elements / (outer * inner));
        let (mut input, mut run) = (Tensor::ABSENT, 1);
        while input != output {
            let (merged, merged_size) = match run * MERGED_RUNS >= size {
                true => (output, kept),
                false => (self.buffer(ElementType::I32, elements), size),
            };
            let arguments = Arguments::default().tensors([keys, input, merged]).counts([
                elements,
                size,
                inner,
                merged_size,
                run,
                kept,
                descending.into(),
            ]);
            let searches = 2 * MERGED_RUNS * (1 + run.min(kept).ilog2() as usize);
            let call = spread(Kernel::MergeRuns, arguments, elements, 1);
            self.launch(label, call, elements * searches);
            (input, run) = (merged, run * MERGED_RUNS);
        }
    }

    pub(super) fn scan(&mut self, node: &Node, scan: &Scan) {
        let tensor_type = self.graph.tensor_type(node.output);
        let input = self.plain_as_stored(node.inputs[0]);
        let output = self.define(node.output, tensor_type.element_type, None);

        // Neighbouring lanes read neighbouring elements: of one line, or of several.
        let [outer, size, inner] = tensor_type.around(scan.axis);
        let team = if inner * outer >= 1 << 14 && inner >= WARP {
            1
        } else {
            size.next_power_of_two().min(WARP)
        };
        let arguments = Arguments::default()
            .tensors([input, output])
            .counts([size, inner, team, scan.accumulation as usize])
            .counts([scan.reverse, scan.exclusive].map(usize::from));
        let call = spread(Kernel::Scan, arguments, outer * inner, team);
        // A turn is a trip to memory, in whose time a lane adds several numbers.
        self.launch("scan", call, output.row_elements).turns += match scan.accumulation {
            Accumulation::LogSumExp => size,
            _ => size / 4,
        };
    }

    pub(super) fn fourier(&mut self, node: &Node, fourier: Fourier) -> Result {
        let line = FourierLine::new(self.shape(node.inputs[0]), self.shape(node.output));
        let element_type = self.graph.tensor_type(node.output).element_type;
        let length = line.length;
        let lines = self.elements(node.output) / (line.output[0] * line.output[1]);
        require_small(2 * lines * length, "a Fourier transform")?;

        let (mut input, mut given, mut done) =
            (self.plain_as_stored(node.inputs[0]), line.input, 1);
        loop {
            let radix = radix_of(length / done);
            let is_last = done * radix == length;
            let (output, wanted) = match is_last {
                true => (self.define(node.output, element_type, None), line.output),
                false => (self.buffer(element_type, 2 * lines * length), [length, 2]),
            };
            let divisor = if is_last && fourier.inverse {
                length
            } else {
                1
            };
            let arguments = Arguments::default()
                .tensors([input, output])
                .counts([length, given[0], given[1], wanted[0], wanted[1]])
                .counts([radix, done, fourier.inverse.into(), divisor]);
            let call = spread(Kernel::FourierPass, arguments, lines * wanted[0], 1);
            self.launch("fourier", call, 2 * lines * wanted[0] * radix);
            if is_last {
                return Ok(());
            }
            (input, given, done) = (output, wanted, done * radix);
        }
    }
}

/// The greatest small factor of `length`, or else its least prime factor.
fn radix_of(length: usize) -> usize {
    let mut factors = (2..=MAX_SHARED_RADIX)
        .rev()
        .chain(MAX_SHARED_RADIX..=length.isqrt());
    factors
        .find(|&it| length.is_multiple_of(it))
        .unwrap_or(length)
}
