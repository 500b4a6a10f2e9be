//! Nodes on integers that stand for reals. Their results are exact at every precision.

use microtome_compiler::ir::{Node, Op, QuantizedWeights, Scales, Window};
use microtome_convert::ElementType;

use super::weights::{key, taps_first};
use super::{Lowering, Result, spread};
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Tensor};

impl Lowering<'_> {
    /// Quantizes or dequantizes.
    pub(super) fn rescale(&mut self, node: &Node, scales: &Scales) {
        let tensor_type = self.graph.tensor_type(node.output);
        let input = self.plain_as_stored(node.inputs[0]);
        let output = self.define(node.output, tensor_type.element_type, None);

        let [_, slices, slice_run] = scales.axis.map_or([1; 3], |axis| tensor_type.around(axis));
        let range: [i32; 2] = match output.element_type {
            ElementType::I8 => [i8::MIN.into(), i8::MAX.into()],
            ElementType::U8 => [0, u8::MAX.into()],
            ElementType::I16 => [i16::MIN.into(), i16::MAX.into()],
            _ => [0, u16::MAX.into()],
        };
        let arguments = Arguments::default()
            .tensors([input, output])
            .address(self.constant(&scales.scales).place)
            .address(self.constant(&scales.zero_points).place)
            .counts([output.row_elements, slices, slice_run])
            .value(range);

        let kernel = match node.op {
            Op::Quantize(_) => Kernel::Quantize,
            _ => Kernel::Dequantize,
        };
        let call = spread(kernel, arguments, output.row_elements, 1);
        self.launch(node.op.name(), call, output.row_elements);
    }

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

        let (filters, depth) = (layer.weights.clone(), geometry.input_channels / groups);
        let key = key("integer filters", [&filters], filters.shape().to_vec());
        let size = (ElementType::I8, filters.tensor_type().elements());
        let pack = move || Ok(taps_first(&filters, depth).map(i8::cast_unsigned).collect());
        let zero_point =
            (node.inputs.get(1)).map_or(Tensor::ABSENT, |&it| self.plain(it, input_type));
        let tensors = [
            self.fetch(node.inputs[0], input_type, input_order),
            self.weight(key, size, pack),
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
