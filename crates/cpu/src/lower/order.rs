//! The two layouts that the kernels of layers read and write.

use super::Layout;

/// Convolutions leave their outputs channels-last, and so do the steps that can follow suit, so a
/// tensor is transposed only where something needs it in the graph's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Row-major, as the graph has it.
    Standard,
    /// Each block of `[channels][positions]` elements is stored as `[positions][channels]`.
    ChannelsLast { channels: usize, positions: usize },
}

impl Order {
    pub fn transposed(channels: usize, positions: usize) -> Self {
        if channels == 1 || positions == 1 {
            return Self::Standard;
        }
        Self::ChannelsLast {
            channels,
            positions,
        }
    }

    /// The order that stores `[B, C, spatial..]` as `[B, spatial.., C]`.
    pub fn channels_last(shape: &[usize]) -> Self {
        match shape {
            [_, channels, spatial @ ..] => Self::transposed(*channels, spatial.iter().product()),
            _ => Self::Standard,
        }
    }

    /// The order that a packed layout has, or the standard one if it has neither.
    pub(super) fn of(layout: &Layout) -> Self {
        match *layout.axes() {
            [.., (channels, 1), (positions, _)] => Some(Self::transposed(channels, positions))
                .filter(|order| order.layout(layout.elements()) == *layout)
                .unwrap_or(Self::Standard),
            _ => Self::Standard,
        }
    }

    /// Where it puts a tensor of so many elements.
    pub fn layout(self, elements: usize) -> Layout {
        let Self::ChannelsLast {
            channels,
            positions,
        } = self
        else {
            return Layout::dense(elements);
        };
        let block = channels * positions;
        let axes = [
            (elements / block, block),
            (channels, 1),
            (positions, channels),
        ];
        Layout::new(
            0,
            axes.map(|(extent, stride)| (extent, stride.cast_signed())),
        )
    }
}
