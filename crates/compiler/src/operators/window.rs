//! The attributes that convolutions and pools share.

use super::prelude::*;
use crate::ir::Window;

pub const ATTRIBUTES: &str = "auto_pad dilations kernel_shape pads strides";

/// The greatest kernel, stride, dilation or pad. Products of these with lengths cannot overflow.
pub const LARGEST: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    Explicit,
    None,
    /// As much as keeps the length, with any odd element after the input.
    SameUpper,
    SameLower,
}

impl Padding {
    pub fn of(call: &Call) -> Result<Self> {
        let choices = [
            ("NOTSET", Self::Explicit),
            ("", Self::Explicit),
            ("VALID", Self::None),
            ("SAME_UPPER", Self::SameUpper),
            ("SAME_LOWER", Self::SameLower),
        ];
        call.attributes.choice("auto_pad", &choices)
    }

    pub fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    pub fn share(self, total: usize, window: &mut Window) {
        window.pad_before = if self == Self::SameUpper {
            total / 2
        } else {
            total.div_ceil(2)
        };
        window.pad_after = total - window.pad_before;
    }
}

/// The distance from a window's first tap to just past its last.
pub fn extent(window: &Window) -> usize {
    (window.kernel - 1) * window.dilation + 1
}

/// An attribute with `count` entries, each at least `least`, which is also the default.
pub fn per_axis(call: &Call, name: &str, count: usize, least: usize) -> Result<Vec<usize>> {
    let list = call.attributes.ints(name)?;
    if list.is_empty() {
        return Ok(vec![least; count]);
    }
    ensure!(
        list.len() == count,
        InvalidShape,
        "{name} has {} entries, and its input needs {count}",
        list.len()
    );
    let entry = |&value: &i64| match usize::try_from(value) {
        Ok(entry) if (least..=LARGEST).contains(&entry) => Ok(entry),
        _ => bail!(
            InvalidModel,
            "{name} holds {value}, which is outside {least} to {LARGEST}"
        ),
    };
    list.iter().map(entry).collect()
}

/// The lengths of the spatial axes of `x`.
pub fn spatial_shape(graph: &Emitter, x: ValueId) -> Result<Vec<Length>> {
    let shape = graph.shape(x);
    ensure!(
        shape.len() > 2,
        InvalidShape,
        "its input has shape {shape:?}, and needs batch, channel and spatial axes"
    );
    ensure!(
        !shape[1..].iter().any(|length| length.is(0)),
        InvalidShape,
        "it cannot take the empty shape {shape:?}"
    );
    Ok(shape[2..].to_vec())
}

/// The windows as the attributes give them, before any automatic padding.
pub fn declared(call: &Call, kernel: &[usize]) -> Result<Vec<Window>> {
    let count = kernel.len();
    let agrees =
        !call.attributes.has("kernel_shape") || per_axis(call, "kernel_shape", count, 1)? == kernel;
    ensure!(
        agrees,
        InvalidModel,
        "kernel_shape differs from its weights' {kernel:?}"
    );
    let (strides, dilations) = (
        per_axis(call, "strides", count, 1)?,
        per_axis(call, "dilations", count, 1)?,
    );
    let pads = per_axis(call, "pads", 2 * count, 0)?;
    let conflicts = Padding::of(call)? != Padding::Explicit && pads.iter().any(|&pad| pad > 0);
    ensure!(!conflicts, InvalidModel, "it has both pads and auto_pad");

    let window = |axis: usize| Window {
        kernel: kernel[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        pad_before: pads[axis],
        pad_after: pads[count + axis],
    };
    Ok((0..count).map(window).collect())
}

/// The windows over axes of these `lengths`, and the number of positions of each.
pub fn slide(
    graph: &Emitter,
    call: &Call,
    kernel: &[usize],
    lengths: &[Length],
) -> Result<(Vec<Window>, Vec<Length>)> {
    let padding = Padding::of(call)?;
    let rounds_up = call.attributes.flag("ceil_mode", false)?;
    let mut windows = declared(call, kernel)?;
    let mut positions = Vec::new();
    for (window, length) in windows.iter_mut().zip(lengths) {
        let (extent, stride) = (extent(window), window.stride);
        if padding.is_same() {
            padding.share(
                extent.saturating_sub(last_stride(graph, length, stride)?),
                window,
            );
            positions.push(length.ceil_div(stride));
            continue;
        }
        let padded = length + window.pad_before + window.pad_after;
        let slack = if rounds_up { stride - 1 } else { 0 };
        ensure!(
            graph.at_most(extent, &padded + slack),
            InvalidShape,
            "a window of {extent} does not fit in a padded length of {padded}"
        );
        let count = (padded + slack - extent).floor_div(stride) + 1;
        // Rounding up may not add a window that starts beyond the input.
        positions.push(match rounds_up && window.pad_after + slack >= extent {
            true => count.minimum((length + window.pad_before).ceil_div(stride)),
            false => count,
        });
    }
    Ok((windows, positions))
}

/// How many elements of an axis lie from the start of its last stride on.
pub fn last_stride(graph: &Emitter, length: &Length, stride: usize) -> Result<usize> {
    match graph.same(length.remainder(stride), 0) {
        true => Ok(stride),
        false => graph.fixed(&length.remainder(stride)),
    }
}
