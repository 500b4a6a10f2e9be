//! The least and the greatest value that an expression can have.

use crate::ir::MAX_ELEMENTS;

/// Stands for no bound. Sums of a few of these cannot overflow.
const UNBOUNDED: i128 = 1 << 100;

/// A bound beyond this is weakened to it, or dropped.
const LARGEST_BOUND: i128 = 1 << 64;

/// Both ends are included.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Range {
    pub low: i128,
    pub high: i128,
}

impl Range {
    pub const ALL: Self = Self::new(-UNBOUNDED, UNBOUNDED);
    pub const INTEGER: Self = Self::new(i64::MIN as i128, i64::MAX as i128);
    pub const AXIS: Self = Self::new(1, MAX_ELEMENTS as i128);

    const fn new(low: i128, high: i128) -> Self {
        const fn lower_bound(low: i128) -> i128 {
            match low {
                _ if low < -LARGEST_BOUND => -UNBOUNDED,
                _ if low > LARGEST_BOUND => LARGEST_BOUND,
                _ => low,
            }
        }
        Self {
            low: lower_bound(low),
            high: -lower_bound(high.saturating_neg()),
        }
    }

    pub fn only(number: i64) -> Self {
        Self::new(number.into(), number.into())
    }

    pub fn plus(self, other: Self) -> Self {
        Self::new(self.low + other.low, self.high + other.high)
    }

    pub fn times(self, other: Self) -> Self {
        let [a, b] = [self.low, self.high].map(|end| end.saturating_mul(other.low));
        let [c, d] = [self.low, self.high].map(|end| end.saturating_mul(other.high));
        Self::new(a.min(b).min(c).min(d), a.max(b).max(c).max(d))
    }

    /// Of a floor division by a positive number.
    pub fn over(self, divisor: Self) -> Self {
        let (least, greatest) = (divisor.low.max(1), divisor.high.max(1));
        let divide = |end: i128, divisor: i128| match end.abs() {
            UNBOUNDED => end,
            _ => end.div_euclid(divisor),
        };
        Self::new(
            divide(self.low, if self.low < 0 { least } else { greatest }),
            divide(self.high, if self.high < 0 { greatest } else { least }),
        )
    }

    /// Of a minimum or a maximum.
    pub fn pick(self, other: Self, pick: fn(i128, i128) -> i128) -> Self {
        Self::new(pick(self.low, other.low), pick(self.high, other.high))
    }
}
