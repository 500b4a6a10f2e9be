//! The geometry of sliding windows, and pools.

use microtome_compiler::Error;
use microtome_compiler::ir::{Node, Pool, PoolKind, Window};
use microtome_convert::ElementType;

use super::tensors::ChannelsLast;
use super::{Lowering, Result, require_small, spread, team_for};
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Axis, Call, Tensor};

/// The shape of a convolution. A dense layer is one of images with a single pixel.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub images: usize,
    pub input_channels: usize,
    pub output_channels: usize,
    pub groups: usize,
    pub axes: [Axis; 3],
    pub transposed: bool,
}

impl Geometry {
    pub(super) fn dense(images: usize, input_channels: usize, output_channels: usize) -> Self {
        Self {
            images,
            input_channels,
            output_channels,
            groups: 1,
            axes: [Axis::POINT; 3],
            transposed: false,
        }
    }

    pub(super) fn output_pixels(&self) -> usize {
        self.images * self.axes.iter().map(|axis| axis.output).product::<usize>()
    }

    pub(super) fn taps(&self) -> usize {
        (self.axes.iter()).fold(1, |taps, axis| axis.kernel.saturating_mul(taps))
    }

    /// Whether each output pixel sees the input pixel in its own place, and no other.
    pub(super) fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|axis| {
            (axis.kernel, axis.stride, axis.pad_before) == (1, 1, 0) && axis.input == axis.output
        })
    }

    pub(super) fn work(&self) -> usize {
        let filter = self
            .taps()
            .saturating_mul(self.input_channels / self.groups);
        filter.saturating_mul(2 * self.output_pixels() * self.output_channels)
    }

    /// A call whose parameter is `Filters` in `windows.cu`, then the fields that `rest` adds.
    pub(super) fn call(
        &self,
        kernel: Kernel,
        tensors: [Tensor; 4],
        rest: impl FnOnce(Arguments) -> Arguments,
    ) -> Call {
        let team = team_for(self.input_channels / self.groups);
        let filters = Arguments::default()
            .tensors(tensors)
            .axes(&self.axes)
            .counts([self.input_channels, self.output_channels, self.groups])
            .counts([team, self.transposed.into()])
            .end_struct();
        spread(kernel, rest(filters), tensors[3].row_elements, team)
    }
}

impl Arguments {
    fn axes(self, axes: &[Axis; 3]) -> Self {
        axes.iter().fold(self, |this, axis| {
            this.counts([axis.input, axis.output, axis.kernel, axis.stride])
                .counts([axis.dilation, axis.pad_before, axis.pad_after])
        })
    }
}

impl Lowering<'_> {
    /// The geometry of `node`, which with no `windows` is a dense layer.
    pub(super) fn geometry(
        &self,
        node: &Node,
        windows: &[Window],
        groups: usize,
    ) -> Result<Geometry> {
        let (input, output) = (self.shape(node.inputs[0]), self.shape(node.output));
        if windows.is_empty() {
            let [inputs, outputs] = [input, output].map(|shape| shape[shape.len() - 1]);
            return Ok(Geometry::dense(
                self.elements(node.output) / outputs,
                inputs,
                outputs,
            ));
        }

        let mut axes = [Axis::POINT; 3];
        let Some(first) = axes.len().checked_sub(windows.len()) else {
            return Err(Error::unsupported(format!(
                "a {} has {} spatial axes, and the GPU back end takes at most 3",
                node.op.name(),
                windows.len()
            )));
        };
        for (index, window) in windows.iter().enumerate() {
            let (input, output) = (input[2 + index], output[2 + index]);
            let reach = [
                input.max(output).saturating_mul(window.stride),
                window.kernel.saturating_mul(window.dilation),
                window.pad_before,
                window.pad_after,
            ];
            require_small(reach.into_iter().fold(0, usize::saturating_add), "a window")?;
            axes[first + index] = Axis::new(window, input, output);
        }

        let geometry = Geometry {
            groups,
            axes,
            ..Geometry::dense(input[0], input[1], output[1])
        };
        require_small(geometry.taps(), "a window")?;
        Ok(geometry)
    }

    /// The orders in which `node` reads its input and writes its output.
    pub(super) fn orders(&self, node: &Node, windows: &[Window]) -> [Option<ChannelsLast>; 2] {
        [node.inputs[0], node.output]
            .map(|value| ChannelsLast::of(self.shape(value)).filter(|_| !windows.is_empty()))
    }

    pub(super) fn pool(&mut self, node: &Node, pool: &Pool) -> Result {
        let geometry = self.geometry(node, &pool.windows, 1)?;
        let [input_order, output_order] = self.orders(node, &pool.windows);
        let element_type = self.stored_type(node.inputs[0]);
        let input = self.fetch(node.inputs[0], element_type, input_order);
        let output = self.define(node.output, element_type, output_order);

        let channels = geometry.input_channels;
        let kernel = match element_type {
            ElementType::F16 => Kernel::PoolF16,
            _ => Kernel::PoolF32,
        };
        let kind = match pool.kind {
            PoolKind::Max => 0,
            PoolKind::Average => 1,
            PoolKind::AverageWithPadding => 2,
        };

        let arguments = Arguments::default()
            .tensors([input, output])
            .axes(&geometry.axes)
            .counts([channels, kind]);
        let call = spread(kernel, arguments, output.row_elements, 1);
        self.launch("pool", call, output.row_elements * geometry.taps());
        Ok(())
    }
}
