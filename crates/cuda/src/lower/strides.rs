//! Walks over tensors.

use microtome_compiler::ir::{View, dense_strides};

/// The strides of a tensor of `shape` and `strides` when it is broadcast to `rank` axes.
pub(super) fn broadcast(shape: &[usize], strides: &[usize], rank: usize) -> Vec<usize> {
    let own = shape.iter().zip(strides);
    let own = own.map(|(&length, &stride)| if length == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - shape.len())
        .chain(own)
        .collect()
}

/// A walk of four axes that only goes forward. An axis of length 1 has a stride of 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Walk {
    pub shape: [usize; 4],
    pub offset: usize,
    pub strides: [usize; 4],
}

impl Walk {
    pub(super) fn dense(shape: [usize; 4]) -> Self {
        let strides = broadcast(&shape, &dense_strides(&shape), 4);
        Self {
            shape,
            offset: 0,
            strides: std::array::from_fn(|axis| strides[axis]),
        }
    }

    pub(super) fn swap_axes(mut self, first: usize, second: usize) -> Self {
        self.shape.swap(first, second);
        self.strides.swap(first, second);
        self
    }

    /// Given that this walks the output of `view`, the same walk over its input, if strides can
    /// express that. They can when no step carries from one axis of the view into the next.
    pub(super) fn through(self, view: &View) -> Option<Self> {
        let mut result = Self {
            shape: self.shape,
            offset: view.offset,
            strides: [0; 4],
        };
        let axes = view.shape.iter().zip(&view.strides);
        for ((&length, &stride), place) in axes.zip(dense_strides(&view.shape)) {
            let stride = usize::try_from(stride).ok()?;
            let digit = |index: usize| index / place % length;

            let mut furthest = digit(self.offset);
            result.offset += furthest * stride;
            for axis in 0..4 {
                furthest += (self.shape[axis] - 1) * digit(self.strides[axis]);
                result.strides[axis] += digit(self.strides[axis]) * stride;
            }
            if furthest >= length {
                return None;
            }
        }
        Some(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(shape: &[usize], strides: &[isize]) -> View {
        View {
            offset: 0,
            shape: shape.to_vec(),
            strides: strides.to_vec(),
        }
    }

    #[test]
    fn a_walk_follows_the_transpose_that_splits_heads() {
        // NumPy: `zeros((2, 5, 3, 8), int8).transpose(0, 2, 1, 3).strides`.
        let transpose = view(&[2, 3, 5, 8], &[120, 8, 24, 1]);
        let walk = Walk::dense([2, 3, 5, 8]).through(&transpose).unwrap();

        assert_eq!(walk.strides, [120, 8, 24, 1]);
    }

    #[test]
    fn an_axis_that_spans_a_transpose_has_no_stride() {
        let transpose = view(&[3, 4], &[1, 3]);

        assert_eq!(Walk::dense([1, 1, 2, 6]).through(&transpose), None);
    }
}
