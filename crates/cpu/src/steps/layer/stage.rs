//! Finds the input of some output pixels. Where the kernels cannot read it as it lies, the thread that
//! needs it copies just that much: padded, channels-last and in the kernels' format.

use std::ops::Range;

use super::filters::{Filters, Format};
use super::geometry::{Axis, Geometry};
use crate::buffer::{LINE, Plain, view, view_mut};
use crate::kernels::gemm::{Mask, Patches, WIDE_COLUMNS, WORD};
use crate::kernels::maps::brain_float;
use crate::simd::{InstructionSet, dispatch_vectors};

/// With shorter runs, asking whether each tap lies over the padding costs more than a padded copy.
const MIN_MASKED_RUN: usize = 48;

/// How a layer's input lies.
#[derive(Clone, Copy)]
pub struct Form {
    /// Whether it has a plane for each channel.
    pub is_planar: bool,
    /// For integers: flips the sign bit of a signed input, which moves it into the range of `u8`.
    pub flip: u8,
}

/// Some images.
#[derive(Clone, Copy)]
pub struct Images<'a> {
    pub bytes: &'a [u8],
    pub count: usize,
    /// For integers, after the flip.
    pub zero_point: u8,
}

pub struct Stage {
    pub geometry: Geometry,
    format: Format,
    form: Form,
    /// How many filters of a depthwise layer read each channel, which is copied for each.
    repeats: usize,
    copies: bool,
    /// Whether each row says which of its taps lie over the padding, so that none is copied.
    masks: bool,
    is_matrix: bool,
    /// Words in a run of a product.
    run: usize,
    taps: usize,
}

/// The input positions along one axis that some consecutive outputs see, as a copy has them.
#[derive(Clone, Copy)]
struct Span {
    axis: Axis,
    /// Whether each output has its taps to itself. That is shorter where they are far apart.
    is_unfolded: bool,
}

impl Span {
    #[inline(always)]
    fn new(axis: Axis, outputs: usize) -> Self {
        let [folded, unfolded] = [false, true].map(|is_unfolded| Self { axis, is_unfolded });
        if unfolded.length(outputs) < folded.length(outputs) {
            unfolded
        } else {
            folded
        }
    }

    /// Positions from one output to the next, and from one tap to the next.
    #[inline(always)]
    fn steps(&self) -> [usize; 2] {
        match self.is_unfolded {
            true => [self.axis.kernel, 1],
            false => [self.axis.stride, self.axis.dilation],
        }
    }

    #[inline(always)]
    fn length(&self, outputs: usize) -> usize {
        let [step, tap] = self.steps();
        (outputs - 1) * step + (self.axis.kernel - 1) * tap + 1
    }

    /// Where in the input an entry of the span that starts at output `first` is, unless it is padding.
    #[inline(always)]
    fn source(&self, first: usize, entry: usize) -> Option<usize> {
        let kernel = self.axis.kernel;
        let position = match self.is_unfolded {
            true => self.axis.position(first + entry / kernel, entry % kernel),
            false => self.axis.position(first, 0) + entry.cast_signed(),
        };
        Some(position.cast_unsigned()).filter(|&position| position < self.axis.input)
    }
}

/// A rectangle of one plane of the output.
struct Window {
    image: usize,
    plane: usize,
    lines: Range<usize>,
    columns: Range<usize>,
}

/// The room for the copy of a [`Window`]'s input, as `[tap between planes][line][column][channel]`.
#[derive(Clone, Copy)]
struct Slot {
    down: Span,
    across: Span,
    /// Elements in a pixel, a line and a plane.
    pitches: [usize; 3],
}

impl Stage {
    pub fn new(geometry: Geometry, filters: &Filters, form: Form) -> Self {
        let format = filters.format;
        let run_bytes = geometry.run_length() * format.element_size();
        let (repeats, overhangs) = match geometry.is_depthwise() {
            true => (
                geometry.filters / geometry.channels,
                !geometry.filters.is_multiple_of(WIDE_COLUMNS),
            ),
            false => (1, !run_bytes.is_multiple_of(WORD)),
        };
        let has_format = format == Format::Floats || (format.element_size() == 1 && form.flip == 0);
        let is_readable = has_format && !form.is_planar && !overhangs && repeats == 1;
        let has_padding = geometry.axes.iter().any(Axis::has_padding);
        let masks = is_readable
            && has_padding
            && filters.skips_padding
            && geometry.run_length() >= MIN_MASKED_RUN
            && geometry.taps() <= Mask::MAX_TAPS;
        let copies = !is_readable || (has_padding && !masks);
        Self {
            geometry,
            format,
            form,
            repeats,
            copies,
            masks,
            is_matrix: !copies && geometry.is_matrix(),
            run: run_bytes.div_ceil(WORD),
            taps: geometry.taps(),
        }
    }

    /// Whether the input is the left matrix as it lies.
    pub fn is_matrix(&self) -> bool {
        self.is_matrix
    }

    /// The bytes of input that one more output pixel brings into the cache.
    pub fn fresh_bytes(&self) -> usize {
        let pixel = self.geometry.channels * self.repeats * self.format.element_size();
        let fresh = |axis: &Axis| {
            if axis.dilation > 4 {
                axis.kernel
            } else {
                axis.stride.min(axis.kernel)
            }
        };
        let [planes, down, across] = &self.geometry.axes;
        pixel * planes.kernel * fresh(down) * across.stride.min(across.kernel)
    }

    /// What [`Self::patches`] needs for up to `pixels` of up to `images`.
    pub fn scratch_bytes(&self, pixels: usize, images: usize) -> usize {
        if self.is_matrix {
            return 0;
        }
        if self.masks {
            return self.list_bytes(pixels) + pixels * size_of::<u64>() + self.run * WORD;
        }
        let [planes, down, across] = self.geometry.axes;
        let copy_bytes = |pixels: usize| {
            let slots = match pixels < across.output {
                true => 2.min(images * planes.output * down.output),
                false => straddled(pixels, down.output * across.output).min(images * planes.output),
            };
            let plane = self
                .slot(pixels, self.geometry.channels * self.repeats)
                .pitches[2];
            plane.saturating_mul(slots * planes.kernel * self.format.element_size())
        };
        let within_line = pixels.min(across.output - 1).max(1);
        let copy = copy_bytes(pixels).max(copy_bytes(within_line));
        // Runs are rounded up to whole words or vectors, so they may overhang the copy.
        self.list_bytes(pixels).saturating_add(if self.copies {
            copy.saturating_add(LINE)
        } else {
            0
        })
    }

    #[inline(always)]
    fn list_bytes(&self, pixels: usize) -> usize {
        ((pixels + self.taps) * size_of::<usize>()).next_multiple_of(LINE)
    }

    /// A slot that suits each window of any range of so many pixels.
    #[inline(always)]
    fn slot(&self, pixels: usize, channels: usize) -> Slot {
        let [_, down, across] = self.geometry.axes;
        let [lines, columns] = match pixels < across.output {
            true => [1, pixels],
            false => [
                straddled(pixels, across.output).min(down.output),
                across.output,
            ],
        };
        let (down, across) = (Span::new(down, lines), Span::new(across, columns));
        let line = across.length(columns).saturating_mul(channels);
        Slot {
            down,
            across,
            pitches: [channels, line, line.saturating_mul(down.length(lines))],
        }
    }

    /// The rows of the product for some output pixels, counted through all images, and some channels.
    #[inline]
    pub fn patches<'a>(
        &self,
        set: InstructionSet,
        images: Images<'a>,
        [pixels, channels]: [Range<usize>; 2],
        scratch: &'a mut [u8],
    ) -> (&'a [u8], Patches<'a>) {
        if !self.is_matrix {
            return self.list(set, images, [pixels, channels], scratch);
        }
        let size = self.format.element_size();
        let stride = self.geometry.channels * size;
        let input = &images.bytes[pixels.start * stride + channels.start * size..];
        (input, Patches::matrix(stride, self.run))
    }

    fn list<'a>(
        &self,
        set: InstructionSet,
        images: Images<'a>,
        [pixels, channels]: [Range<usize>; 2],
        scratch: &'a mut [u8],
    ) -> (&'a [u8], Patches<'a>) {
        let (lists, copy) = scratch.split_at_mut(self.list_bytes(pixels.len()));
        let (starts, taps) = view_mut::<usize>(lists).split_at_mut(pixels.len());
        let ([planes, down, across], size) = (self.geometry.axes, self.format.element_size());

        // In bytes, for planes, lines and columns: from one output to the next, and from tap to tap.
        let slot = self.slot(pixels.len(), channels.len());
        let steps = if self.copies {
            let [pixel, line, plane] = slot.pitches.map(|pitch| pitch * size);
            [
                [0, plane],
                slot.down.steps().map(|it| it * line),
                slot.across.steps().map(|it| it * pixel),
            ]
        } else {
            let pixel = self.geometry.channels * size;
            let steps = |axis: Axis, pitch: usize| [axis.stride * pitch, axis.dilation * pitch];
            let line = across.input * pixel;
            [
                steps(planes, down.input * line),
                steps(down, line),
                steps(across, pixel),
            ]
        };

        let mut count = 0;
        for plane in 0..planes.kernel {
            for line in 0..down.kernel {
                for column in (0..across.kernel).step_by(self.geometry.run_pixels()) {
                    taps[count] = plane * steps[0][1] + line * steps[1][1] + column * steps[2][1];
                    count += 1;
                }
            }
        }

        let is_within_line = pixels.len() < across.output;
        let (line, mut column) = (pixels.start / across.output, pixels.start % across.output);
        let (plane, mut line) = (line / down.output, line % down.output);
        let (mut image, mut plane) = (plane / planes.output, plane % planes.output);
        let (mut listed, mut copied) = (0, 0);
        while listed < starts.len() {
            let left = starts.len() - listed;
            let (lines, columns) = match is_within_line {
                true => (line..line + 1, column..across.output.min(column + left)),
                false => (
                    line..down
                        .output
                        .min(line + (column + left).div_ceil(across.output)),
                    0..across.output,
                ),
            };
            let window = Window {
                image,
                plane,
                lines,
                columns,
            };

            let mut corner = copied;
            if self.copies {
                copied += planes.kernel * slot.pitches[2] * size;
                self.copy(
                    set,
                    images,
                    (&window, channels.clone()),
                    slot,
                    &mut copy[corner..copied],
                );
            } else {
                let first = [
                    (planes, plane),
                    (down, line),
                    (across, window.columns.start),
                ];
                // Over the padding, a row starts ahead of the input.
                let pixel = first.iter().fold(image, |before, (axis, output)| {
                    before
                        .wrapping_mul(axis.input)
                        .wrapping_add_signed(axis.position(*output, 0))
                });
                corner = (pixel.wrapping_mul(self.geometry.channels * size))
                    .wrapping_add(channels.start * size);
            }

            for _ in window.lines.clone() {
                let count = (window.columns.end - column).min(starts.len() - listed);
                for (start, step) in starts[listed..][..count]
                    .iter_mut()
                    .zip(column - window.columns.start..)
                {
                    *start = corner.wrapping_add(step * steps[2][0]);
                }
                (listed, column, corner) = (listed + count, 0, corner.wrapping_add(steps[1][0]));
            }

            line = window.lines.end;
            if line == down.output {
                (line, plane) = (0, plane + 1);
                if plane == planes.output {
                    (plane, image) = (0, image + 1);
                }
            }
        }

        let run = match self.geometry.is_depthwise() {
            true => channels.len().next_multiple_of(WIDE_COLUMNS) * size / WORD,
            false => self.run,
        };
        if self.masks {
            let mask = self.mask(pixels, copy);
            return (
                images.bytes,
                Patches::masked(starts, &taps[..count], run, mask),
            );
        }
        let input = if self.copies { copy } else { images.bytes };
        (input, Patches::new(starts, &taps[..count], run))
    }

    fn mask<'a>(&self, pixels: Range<usize>, scratch: &'a mut [u8]) -> Mask<'a> {
        let (inside, zeros) = scratch.split_at_mut(pixels.len() * size_of::<u64>());
        let (inside, zeros) = (view_mut::<u64>(inside), &mut zeros[..self.run * WORD]);
        zeros.fill(0);

        for (bits, mut pixel) in inside.iter_mut().zip(pixels) {
            // Each axis repeats the bits of the later ones for each of its taps that is inside.
            let mut width = 1;
            *bits = 1;
            for axis in self.geometry.axes.iter().rev() {
                let is_inside = |&tap: &usize| {
                    axis.position(pixel % axis.output, tap).cast_unsigned() < axis.input
                };
                *bits = (0..axis.kernel)
                    .filter(is_inside)
                    .fold(0, |all, tap| all | *bits << (tap * width));
                (width, pixel) = (width * axis.kernel, pixel / axis.output);
            }
        }
        Mask { inside, zeros }
    }

    fn copy(
        &self,
        set: InstructionSet,
        images: Images,
        part: (&Window, Range<usize>),
        slot: Slot,
        target: &mut [u8],
    ) {
        let (input, flip, zero_point) = (images.bytes, self.form.flip, images.zero_point);
        let centred = move |byte: u8| i16::from(byte ^ flip) - i16::from(zero_point);
        let sides = (input, target);
        dispatch_vectors!(set, |_vectors| match self.format {
            Format::Floats => self.convert(sides, part, slot, 0.0, |value: f32| value),
            Format::Bfloats => self.convert(sides, part, slot, 0, brain_float),
            Format::Quads | Format::Singles =>
                self.convert(sides, part, slot, zero_point, |byte: u8| byte ^ flip),
            Format::Pairs => self.convert(sides, part, slot, 0, centred),
        });
    }

    #[inline(always)]
    fn convert<I: Plain, O: Plain>(
        &self,
        (input, target): (&[u8], &mut [u8]),
        (window, channels): (&Window, Range<usize>),
        slot: Slot,
        padding: O,
        convert: impl Fn(I) -> O + Copy,
    ) {
        let ([planes, down, across], [pixel, line_pitch, plane_pitch]) =
            (self.geometry.axes, slot.pitches);
        let image_length = self.geometry.input_pixels() * self.geometry.channels;
        let image = &view::<I>(input)[window.image * image_length..][..image_length];
        let (target, width) = (
            view_mut::<O>(target),
            slot.across.length(window.columns.len()),
        );

        // Unless the line is unfolded, these of its entries are the input from `first` on.
        let first = across.position(window.columns.start, 0);
        let entry = |position: isize| {
            (position - first)
                .clamp(0, width.cast_signed())
                .cast_unsigned()
        };
        let (inside, first) = (
            entry(0)..entry(across.input.cast_signed()),
            first.max(0).cast_unsigned(),
        );

        for tap in 0..planes.kernel {
            let plane = planes.position(window.plane, tap).cast_unsigned();
            for entry in 0..slot.down.length(window.lines.len()) {
                let target = &mut target[tap * plane_pitch + entry * line_pitch..][..width * pixel];
                let line = slot.down.source(window.lines.start, entry);
                let Some(line) = line.filter(|_| plane < planes.input) else {
                    target.fill(padding);
                    continue;
                };

                let start = (plane * down.input + line) * across.input;
                if slot.across.is_unfolded {
                    for (entry, target) in target.chunks_mut(pixel).enumerate() {
                        match slot.across.source(window.columns.start, entry) {
                            Some(column) => self.pixels(
                                image,
                                start + column..start + column + 1,
                                &channels,
                                target,
                                convert,
                            ),
                            None => target.fill(padding),
                        }
                    }
                    continue;
                }
                for edge in [0..inside.start, inside.end..width] {
                    if !edge.is_empty() {
                        target[edge.start * pixel..edge.end * pixel].fill(padding);
                    }
                }
                if !inside.is_empty() {
                    let pixels = start + first..start + first + inside.len();
                    let target = &mut target[inside.start * pixel..inside.end * pixel];
                    self.pixels(image, pixels, &channels, target, convert);
                }
            }
        }
    }

    /// Copies some channels of consecutive pixels of an image.
    #[inline(always)]
    fn pixels<I: Plain, O: Plain>(
        &self,
        image: &[I],
        pixels: Range<usize>,
        channels: &Range<usize>,
        target: &mut [O],
        convert: impl Fn(I) -> O,
    ) {
        let (all, plane) = (self.geometry.channels, self.geometry.input_pixels());
        let is_whole = channels.len() == all && self.repeats == 1;

        if !self.form.is_planar && self.repeats == 1 {
            let run = if is_whole {
                target.len()
            } else {
                channels.len()
            };
            for (index, target) in target.chunks_mut(run).enumerate() {
                let values = &image[(pixels.start + index) * all + channels.start..][..run];
                target
                    .iter_mut()
                    .zip(values)
                    .for_each(|(slot, &value)| *slot = convert(value));
            }
        } else if is_whole && all == 3 {
            // With a constant count the compiler interleaves whole vectors.
            let [red, green, blue] =
                [0, 1, 2].map(|colour| &image[colour * plane..][pixels.clone()]);
            let colours = red.iter().zip(green).zip(blue);
            for (slot, ((&red, &green), &blue)) in target.as_chunks_mut().0.iter_mut().zip(colours)
            {
                *slot = [convert(red), convert(green), convert(blue)];
            }
        } else {
            let [to_channel, to_pixel] = if self.form.is_planar {
                [plane, 1]
            } else {
                [1, all]
            };
            for (place, channel) in channels.clone().enumerate() {
                let source = if self.repeats == 1 {
                    channel
                } else {
                    channel / self.repeats
                };
                let values = &image[source * to_channel + pixels.start * to_pixel..];
                for index in 0..pixels.len() {
                    target[index * channels.len() + place] = convert(values[index * to_pixel]);
                }
            }
        }
    }
}

/// The most stretches of `length` that a range of `count` can touch.
#[inline(always)]
fn straddled(count: usize, length: usize) -> usize {
    (count - 1).div_ceil(length) + 1
}
