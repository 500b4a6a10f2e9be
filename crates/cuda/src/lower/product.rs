//! Products of two matrices that are not known in advance.

use microtome_compiler::ir::{Node, dense_strides};
use microtome_convert::ElementType;

use super::layer::LIBRARY_WORK;
use super::strides::broadcast;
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
        });
    }
}
