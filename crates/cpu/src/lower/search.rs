//! Finds the neighbours of a node, which its step may compute too.

use microtome_compiler::ir::{Binary, Node, Op, ValueId};
use microtome_convert::ElementType;

use super::Lowering;

impl<'a> Lowering<'a> {
    /// The node that reads `value`, if nothing else does and no step has taken it.
    pub fn sole_reader(&self, value: ValueId) -> Option<&'a Node> {
        self.sole_readers[value.0].filter(|node| !self.fused[node.output.0])
    }

    /// The same through any reshapes, with the value that it reads.
    pub fn follower(&self, mut value: ValueId) -> Option<(&'a Node, ValueId)> {
        loop {
            match self.sole_reader(value)? {
                Node {
                    op: Op::Reshape,
                    output,
                    ..
                } => value = *output,
                node => return Some((node, value)),
            }
        }
    }

    /// The node that writes the bytes of `value`.
    pub fn writer(&self, value: ValueId) -> Option<&'a Node> {
        self.writers[self.graph.storage(value).0]
    }

    /// If all that happens to `value` is `function`, which keeps its size: that node and its other operand.
    pub fn followed_by(&self, value: ValueId, function: Binary) -> Option<(&'a Node, ValueId)> {
        let (node, read) = self.follower(value)?;
        let commutes = matches!(function, Binary::Add | Binary::Mul);
        let fits = matches!(node.op, Op::Binary(own) if own == function)
            && (commutes || node.inputs[0] == read)
            && self.elements(node.output) == self.elements(value);
        fits.then(|| (node, node.inputs[usize::from(node.inputs[0] == read)]))
    }

    /// Whether `operand` spans the last `length` elements of `node`'s output, and repeats over the rest.
    pub fn spans_lines(&self, node: &Node, operand: ValueId, length: usize) -> bool {
        let shape = self.shape(operand);
        let ones = shape.iter().take_while(|&&extent| extent == 1).count();
        self.elements(operand) == length && self.shape(node.output).ends_with(&shape[ones..])
    }

    pub fn elements(&self, value: ValueId) -> usize {
        self.graph.tensor_type(value).elements()
    }

    pub fn element_type(&self, value: ValueId) -> ElementType {
        self.graph.tensor_type(value).element_type
    }
}
