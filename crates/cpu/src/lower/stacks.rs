//! Sees values as stacks of matrices, in whatever layout they have.

use microtome_compiler::ir::{Op, ValueId};

use super::{Layout, Lowering, Order, Placement, Source};
use crate::kernels::stack::Stack;

impl Layout {
    /// Its elements as matrices of this shape, if lines and columns each have one forward stride.
    fn stack(&self, [lines, columns]: [usize; 2]) -> Option<Stack> {
        let forward = |&(extent, stride): &(usize, isize)| Some((extent, stride.try_into().ok()?));
        let mut axes: Vec<(usize, usize)> =
            self.axes().iter().map(forward).collect::<Option<_>>()?;
        let mut take = |length: usize| {
            if length == 1 {
                return Some(1);
            }
            let (extent, stride) = axes.pop().filter(|it| it.0.is_multiple_of(length))?;
            axes.extend((extent > length).then_some((extent / length, stride * length)));
            Some(stride)
        };
        let (across, down) = (take(columns)?, take(lines)?);
        axes.reverse();
        Some(Stack {
            first: self.offset,
            leading: axes,
            down,
            across,
        })
    }
}

fn matrix_of(shape: &[usize]) -> [usize; 2] {
    *shape.last_chunk().expect("a stack has two axes or more")
}

impl Lowering<'_> {
    /// `value`, broadcast to `shape`. It is copied only if strides cannot say where its matrices are.
    pub fn read_stack(&mut self, value: ValueId, shape: &[usize]) -> (Source, Stack) {
        let repeated = Layout::broadcast(self.shape(value), shape);
        let Placement { source, layout } = self.view(value, &repeated);
        match layout.stack(matrix_of(shape)) {
            Some(stack) => (source, stack),
            None => {
                let stack = repeated.stack(matrix_of(shape));
                let stack = stack.expect("each axis of a row-major tensor has a stride");
                (self.read(value, Order::Standard), stack)
            }
        }
    }

    /// Where to write `value`, with its columns adjacent, so that a transpose after it moves nothing.
    pub fn target_stack(&self, value: ValueId) -> (Layout, Stack) {
        let (elements, matrix) = (self.elements(value), matrix_of(self.shape(value)));
        let inverse = self.follower(value).and_then(|(node, _)| match &node.op {
            Op::Copy(view) => Some(Layout::of(view))
                .filter(|view| view.elements() == elements && *view == view.packed())
                .map(|view| view.in_memory_order()),
            _ => None,
        });
        let mut layouts = inverse.into_iter().chain([Layout::dense(elements)]);
        let fit = |layout: Layout| {
            let stack = layout.stack(matrix).filter(|stack| stack.across == 1)?;
            Some((layout, stack))
        };
        layouts.find_map(fit).expect("the row-major layout fits")
    }
}
