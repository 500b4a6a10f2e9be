//! Products of two matrices that are not known in advance.

use microtome_compiler::ir::{Node, ValueId, dense_strides};
use microtome_convert::ElementType;

use super::heads::Factor;
use super::layer::LIBRARY_WORK;
use super::strides::{Walk, broadcast};
use super::tensors::PACK;
use super::views::{stored, walk};
use super::weights::{encode, key};
use super::{Lowering, spread};
use crate::kernels::Kernel;
use crate::schedule::{Activation, Arguments, LibraryCall, Operands, Problem, Product, Tensor};

/// As in `product.cu`.
const MAX_BATCH_AXES: usize = 6;

impl Lowering<'_> {
    pub(super) fn product(&mut self, node: &Node) {
        let (shape, inputs) = (self.shape(node.output), [node.inputs[0], node.inputs[1]]);
        let batch_axes = shape.len() - 2;
        let (height, width) = (shape[batch_axes], shape[batch_axes + 1]);
        let depth = self.shape(inputs[1])[batch_axes];
        let work = 2 * depth * self.elements(node.output);

        let element_type = self.result_type(node.output, &inputs);
        let suits_library = matches!(element_type, ElementType::F32 | ElementType::F16)
            && work >= LIBRARY_WORK
            && inputs.iter().all(|&input| {
                self.graph.constant(input).is_none()
                    && self.shape(input)[..batch_axes] == shape[..batch_axes]
            });
        if element_type == ElementType::F16 && self.tiled_product(node, suits_library) {
            return;
        }

        let [left, right] = inputs.map(|input| match suits_library {
            true => self.plain(input, element_type),
            false => self.plain_as_stored(input),
        });
        let output = self.define(node.output, element_type, None);

        let [left_strides, right_strides] = inputs.map(|input| {
            let own = self.shape(input);
            broadcast(own, &dense_strides(own), shape.len())
        });
        let axes = (0..batch_axes).rev();
        let axes = axes.map(|axis| [shape[axis], left_strides[axis], right_strides[axis]]);
        let axes = axes
            .chain(std::iter::repeat([1, 0, 0]))
            .take(MAX_BATCH_AXES);
        let arguments = Arguments::default()
            .tensors([left, right, output])
            .counts([height, depth, width])
            .counts(axes.flatten());
        let kernel = match element_type.is_float() {
            true => Kernel::ProductFloat,
            false => Kernel::ProductInteger,
        };

        let call = spread(kernel, arguments, output.row_elements, 1);
        self.launch("matmul", call, work).library = suits_library.then(|| LibraryCall {
            problem: Problem {
                element_type,
                residual: false,
                activation: Activation::None,
                product: Some(Product {
                    height,
                    depth,
                    width,
                    pairs: Some(shape[..batch_axes].iter().product()),
                }),
                convolution: None,
            },
            operands: Operands {
                input: left,
                weights: right,
                bias: Tensor::ABSENT,
                residual: Tensor::ABSENT,
                output,
            },
            needs_tail: false,
        });
    }

    /// Launches a `float16` product on the tensor cores, unless it is odd or a library has less to move.
    fn tiled_product(&mut self, node: &Node, suits_library: bool) -> bool {
        let (shape, [left, right]) = (self.shape(node.output), [node.inputs[0], node.inputs[1]]);
        let (batch, height, width) = (
            &shape[..shape.len() - 2],
            shape[shape.len() - 2],
            shape[shape.len() - 1],
        );
        let (groups, depth) = (batch.iter().product(), self.shape(right)[batch.len()]);
        if !depth.is_multiple_of(2) || depth * self.elements(node.output) == 0 {
            return false;
        }

        let in_place = self.factor(right, batch, true);
        if suits_library && in_place.is_none() {
            return false;
        }
        let right = in_place.or_else(|| self.copied_factor(right, batch, true));
        let left =
            (self.factor(left, batch, false)).or_else(|| self.copied_factor(left, batch, false));
        let Some(factors) = left.zip(right) else {
            return false;
        };

        let start = self.start_matrices([groups, height, depth, width], factors.into());
        let output = self.define(node.output, ElementType::F16, None);
        self.finish(
            "matmul",
            start,
            (output, stored(None, output.row_elements)),
            None,
        );
        true
    }

    /// Matrices that are broadcast to `batch`, where they lie, if each line's elements are neighbours.
    /// The lines of the right factor are its columns.
    fn factor(&mut self, value: ValueId, batch: &[usize], is_right: bool) -> Option<Factor> {
        let matrix = &self.shape(value)[batch.len()..];
        let (tensor, view) = self.locate(&self.broadcast(value, &[batch, matrix].concat()))?;
        let whole =
            Walk::dense([1, batch.iter().product(), matrix[0], matrix[1]]).through(&view)?;
        let Walk {
            offset,
            strides: [_, group_stride, line_stride, step],
            ..
        } = if is_right {
            whole.swap_axes(2, 3)
        } else {
            whole
        };
        let factor = Factor {
            tensor,
            offset,
            line_stride,
            group_stride,
        };
        let suits = tensor.element_type == ElementType::F16 && step == 1;
        (suits && factor.starts().is_multiple_of(PACK)).then_some(factor)
    }

    /// The same in a copy, if the matrices are all of the batch or only one.
    fn copied_factor(&mut self, value: ValueId, batch: &[usize], is_right: bool) -> Option<Factor> {
        let (own, elements) = (self.shape(value), self.elements(value));
        let [rows, columns] = [own[batch.len()], own[batch.len() + 1]];
        let count = elements / (rows * columns);
        if count != 1 && own[..batch.len()] != *batch {
            return None;
        }
        let (lines, depth) = if is_right {
            (columns, rows)
        } else {
            (rows, columns)
        };

        let tensor = match self.graph.constant(value).cloned() {
            Some(constant) if is_right => {
                let key = key("transposed matrices", [&constant], [lines, depth]);
                self.weight(key, (ElementType::F16, elements), move || {
                    let value = |index: usize| {
                        let (line, at) = (index / depth, index % depth);
                        constant.elements()[(line / lines * depth + at) * lines + line % lines]
                    };
                    encode([&constant], ElementType::F16, (0..elements).map(value))
                })
            }
            _ if is_right => {
                let (source, copy) = (self.whole(value), self.buffer(ElementType::F16, elements));
                let transposed = walk(&[count, depth, lines], &[depth * lines, 1, depth]);
                self.move_elements("copy", source, (copy, transposed));
                copy
            }
            _ => self.plain(value, ElementType::F16),
        };
        Some(Factor::dense(
            tensor,
            if count == 1 { 0 } else { lines },
            depth,
        ))
    }
}
