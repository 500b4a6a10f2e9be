//! Where the matrices of a tensor lie, which lets a product read and write through a transpose.

use super::matmul::Matrix;

/// A stack of matrices. Distances are in elements.
pub struct Stack {
    pub first: usize,
    /// The extent and stride of each axis before the matrices, from the innermost.
    pub leading: Vec<(usize, usize)>,
    pub down: usize,
    pub across: usize,
}

impl Stack {
    /// Where a matrix starts.
    #[inline]
    pub fn start(&self, mut index: usize) -> usize {
        let mut start = self.first;
        for &(extent, stride) in &self.leading {
            start += index % extent * stride;
            index /= extent;
        }
        start
    }

    #[inline]
    pub fn matrix<'a, T>(&self, values: &'a [T], index: usize) -> Matrix<'a, T> {
        Matrix {
            values: &values[self.start(index)..],
            down: self.down,
            across: self.across,
        }
    }

    pub fn transposed(self) -> Self {
        Self {
            down: self.across,
            across: self.down,
            ..self
        }
    }
}
