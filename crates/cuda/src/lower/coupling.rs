//! A support vector classifier's probabilities.

use microtome_compiler::ir::Node;
use microtome_convert::ElementType::F32;

use super::{Lowering, spread};
use crate::kernels::Kernel;
use crate::schedule::Arguments;

/// As in `coupling.cu`.
const MAX_ROUNDS: usize = 100;

impl Lowering<'_> {
    pub(super) fn couple(&mut self, node: &Node) {
        let [samples, classes, _] = self.graph.tensor_type(node.output).around(1);
        let tensors = [
            self.plain(node.inputs[0], F32),
            self.buffer(F32, 2 * samples * classes),
            self.define(node.output, F32, None),
        ];
        let arguments = Arguments::default()
            .tensors(tensors)
            .counts([samples, classes]);
        let work = MAX_ROUNDS * 2 * classes * classes * samples;
        self.launch(
            node.op.name(),
            spread(Kernel::Couple, arguments, samples, 1),
            work,
        );
    }
}
