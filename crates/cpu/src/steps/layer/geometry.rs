//! Dense layers and convolutions as one thing: filters that slide over channels-last images.

use microtome_compiler::ir::Window;

use crate::kernels::pool::Slide;
use crate::simd::LANES;

/// How filters slide along one axis. Whatever lies outside the input is padding.
#[derive(Clone, Copy)]
pub struct Axis {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Where in the input the first tap of the first output is.
    pub origin: isize,
    pub input: usize,
    pub output: usize,
}

impl Axis {
    /// An axis along which each output sees one input.
    pub const fn plain(length: usize) -> Self {
        Self {
            kernel: 1,
            stride: 1,
            dilation: 1,
            origin: 0,
            input: length,
            output: length,
        }
    }

    pub fn new(window: &Window, input: usize, output: usize) -> Self {
        Self {
            kernel: window.kernel,
            stride: window.stride,
            dilation: window.dilation,
            origin: -window.pad_before.cast_signed(),
            input,
            output,
        }
    }

    /// Where in the input a tap of an output is.
    #[inline(always)]
    pub fn position(&self, output: usize, tap: usize) -> isize {
        self.origin + (output * self.stride + tap * self.dilation).cast_signed()
    }

    pub fn has_padding(&self) -> bool {
        self.origin < 0
            || self.position(self.output - 1, self.kernel - 1) >= self.input.cast_signed()
    }

    fn is_plain(&self) -> bool {
        (self.kernel, self.stride, self.origin, self.input) == (1, 1, 0, self.output)
    }
}

/// Up to three spatial axes as exactly three, with `flat` ahead of them.
pub fn three<T: Copy>(axes: impl ExactSizeIterator<Item = T>, flat: T) -> Option<[T; 3]> {
    let mut all = [flat; 3];
    let first = 3_usize.checked_sub(axes.len())?;
    all[first..]
        .iter_mut()
        .zip(axes)
        .for_each(|(slot, axis)| *slot = axis);
    Some(all)
}

/// The sizes of a layer. A dense layer's image is one line of pixels.
#[derive(Clone, Copy)]
pub struct Geometry {
    /// From plane to plane, down, and across.
    pub axes: [Axis; 3],
    pub channels: usize,
    pub filters: usize,
    pub groups: usize,
}

impl Geometry {
    pub fn dense(lines: usize, depth: usize, columns: usize) -> Self {
        Self {
            axes: [1, 1, lines].map(Axis::plain),
            channels: depth,
            filters: columns,
            groups: 1,
        }
    }

    /// From one `[B, C, spatial..]` to another. `None` beyond three spatial axes.
    pub fn sliding(
        windows: &[Window],
        groups: usize,
        [input, output]: [&[usize]; 2],
    ) -> Option<Self> {
        let axis = |(axis, window)| Axis::new(window, input[2 + axis], output[2 + axis]);
        Some(Self {
            axes: three(windows.iter().enumerate().map(axis), Axis::plain(1))?,
            channels: input[1],
            filters: output[1],
            groups,
        })
    }

    #[inline]
    pub fn input_pixels(&self) -> usize {
        self.axes.iter().map(|axis| axis.input).product()
    }

    #[inline]
    pub fn output_pixels(&self) -> usize {
        self.axes.iter().map(|axis| axis.output).product()
    }

    pub fn kernel_pixels(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// Whether its channels-last input is the left matrix of its product as it is.
    pub fn is_matrix(&self) -> bool {
        self.axes.iter().all(Axis::is_plain) && !self.is_depthwise()
    }

    /// Whether each channel has filters of its own, too few to fill a vector.
    #[inline]
    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.channels && self.filters < LANES * self.groups
    }

    /// Its windows down and across, if those are all it has.
    pub fn slides(&self) -> Option<[Slide; 2]> {
        let slide = |axis: Axis| {
            let window = Window {
                kernel: axis.kernel,
                stride: axis.stride,
                dilation: axis.dilation,
                pad_before: usize::try_from(-axis.origin).ok()?,
                pad_after: 0,
            };
            Some(Slide {
                window,
                input: axis.input,
                output: axis.output,
            })
        };
        let [planes, down, across] = self.axes;
        (planes.is_plain() && planes.input == 1).then_some([slide(down)?, slide(across)?])
    }

    /// The pixels under a filter that are adjacent in memory, and so are read as one run.
    #[inline]
    pub fn run_pixels(&self) -> usize {
        let across = self.axes[2];
        if self.groups == 1 && across.dilation == 1 {
            across.kernel
        } else {
            1
        }
    }

    /// The runs under a filter.
    pub fn taps(&self) -> usize {
        self.kernel_pixels() / self.run_pixels()
    }

    /// The elements in a run.
    pub fn run_length(&self) -> usize {
        self.run_pixels() * self.channels / self.groups
    }
}
