//! Nodes that read between the pixels of an image. Enums go to `sampling.cu` by their order.

use microtome_compiler::ir::{GridSample, Node, Resize, RoiAlign};
use microtome_convert::ElementType;

use super::tensors::ChannelsLast;
use super::{Lowering, spread};
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Place};

impl Lowering<'_> {
    pub(super) fn resize(&mut self, node: &Node, resize: &Resize) {
        let (x, shape) = (node.inputs[0], self.shape(node.output));
        let [_, from, mut inner] = self.graph.tensor_type(x).around(resize.axis);
        let (form, to) = (self.form(x), shape[resize.axis]);
        let (input, order) = match form.order {
            Some(order) if resize.axis >= 2 && Some(order) == ChannelsLast::of(self.shape(x)) => {
                inner *= shape[1];
                (form.tensor, ChannelsLast::of(shape))
            }
            _ => (self.plain_as_stored(x), None),
        };
        let parameters = self.plain(node.inputs[1], ElementType::F32);
        let output = self.define(node.output, input.element_type, order);

        let arguments = Arguments::default()
            .tensors([input, parameters, output])
            .counts([from, to])
            .divisor(to)
            .divisor(inner)
            .counts([resize.filter as usize])
            .counts([resize.coordinates as usize, resize.rounding as usize])
            .counts([resize.is_sized, resize.exclude_outside, resize.antialias].map(usize::from))
            .value([resize.cubic_coefficient, resize.extrapolation]);
        let (kernel, width) = match output.element_type {
            ElementType::F16 if inner.is_multiple_of(8) => (Kernel::ResizeF16By8, 8),
            _ => (Kernel::Resize, 1),
        };
        let call = spread(kernel, arguments, output.row_elements / width, 1);
        self.launch(
            "resize",
            call,
            output.row_elements * resize.max_taps(from, to),
        );
    }

    pub(super) fn grid_sample(&mut self, node: &Node, sample: &GridSample) {
        let [image, result] = [node.inputs[0], node.output].map(|it| self.graph.tensor_type(it));
        let input = self.plain_as_stored(node.inputs[0]);
        let grid = self.plain(node.inputs[1], image.element_type);
        let output = self.define(node.output, input.element_type, None);

        let ([_, channels, pixels], sizes) = (image.around(1), &image.shape[2..]);
        let padded = sizes.iter().rev().copied().chain([1; GridSample::MAX_AXES]);
        let arguments = Arguments::default()
            .tensors([input, grid, output])
            .counts([channels, pixels, result.around(1)[2], sizes.len()])
            .counts(padded.take(GridSample::MAX_AXES))
            .counts([
                sample.filter as usize,
                sample.padding as usize,
                sample.align_corners.into(),
            ]);
        let taps: usize = sizes.iter().map(|_| sample.filter.taps()).product();
        let call = spread(Kernel::GridSample, arguments, output.row_elements, 1);
        self.launch(
            "grid sample",
            call,
            output.row_elements * taps * sizes.len(),
        );
    }

    pub(super) fn roi_align(&mut self, node: &Node, align: &RoiAlign) {
        let (image, result) = (self.shape(node.inputs[0]), self.shape(node.output));
        let stored = self.stored_type(node.inputs[0]);
        let input = self.fetch(node.inputs[0], stored, ChannelsLast::of(image));
        let boxes = self.plain(node.inputs[1], ElementType::F32);
        let indices = self.plain(node.inputs[2], ElementType::I64);
        let output = self.define(node.output, stored, ChannelsLast::of(result));

        // Where a box's size decides its samples, only the work of all its bins together is bounded.
        let bins_per_thread = match align.sampling_ratio {
            0 => result[2] * result[3],
            _ => 1,
        };
        let arguments = Arguments::default()
            .address(Place::Faults)
            .tensors([input, boxes, indices, output])
            .counts(image.iter().chain(&result[2..]).copied())
            .counts([bins_per_thread, align.sampling_ratio])
            .counts([align.takes_max, align.half_pixel].map(usize::from))
            .value(align.spatial_scale);
        let samples = [2, 3].map(|axis| align.max_samples(result[axis], image[axis]));
        let work = samples
            .into_iter()
            .fold(result[0] * result[1], usize::saturating_mul);
        let call = spread(
            Kernel::RoiAlign,
            arguments,
            output.row_elements / bins_per_thread,
            1,
        );
        self.launch("roi align", call, work.saturating_mul(4));
    }
}
