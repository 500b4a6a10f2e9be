//! The layers of bytes that the tensor cores do not take. Their results are exact at every precision.

use microtome_compiler::ir::{Node, QuantizedWeights, Window};

use super::{Lowering, Result};
use crate::kernels::Kernel;
use crate::schedule::Tensor;

impl Lowering<'_> {
    /// A convolution, or with no `windows` a dense layer.
    pub(super) fn quantized_layer(
        &mut self,
        node: &Node,
        layer: &QuantizedWeights,
        windows: &[Window],
        groups: usize,
    ) -> Result {
        let geometry = self.geometry(node, windows, groups)?;
        let [input_order, output_order] = self.orders(node, windows);
        let [input_type, output_type] =
            [node.inputs[0], node.output].map(|value| self.graph.tensor_type(value).element_type);

        let zero_point =
            (node.inputs.get(1)).map_or(Tensor::ABSENT, |&it| self.plain(it, input_type));
        let tensors = [
            self.fetch(node.inputs[0], input_type, input_order),
            self.integer_filters(layer, geometry.input_channels / groups),
            self.constant(&layer.bias),
            self.define(node.output, output_type, output_order),
        ];

        let rounding = layer.output.map(|to| [to.zero_point, to.min, to.max]);
        let call = geometry.call(Kernel::QuantizedConvolution, tensors, |filters| {
            filters
                .tensors([zero_point])
                .address(self.constant(&layer.zero_points).place)
                .address(self.constant(&layer.scales).place)
                .value(layer.input_zero_point)
                .value(rounding.unwrap_or_default())
        });
        self.launch(node.op.name(), call, geometry.work());
        Ok(())
    }
}
