//! What must be true of a graph's symbols for the graph to be the model.

use super::Length;

/// A test of an expression.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    Zero(Length),
    NotZero(Length),
    NotNegative(Length),
}

impl Condition {
    pub fn length(&self) -> &Length {
        let (Self::Zero(length) | Self::NotZero(length) | Self::NotNegative(length)) = self;
        length
    }

    /// The same test of another expression.
    pub fn of(&self, length: Length) -> Self {
        match self {
            Self::Zero(_) => Self::Zero(length),
            Self::NotZero(_) => Self::NotZero(length),
            Self::NotNegative(_) => Self::NotNegative(length),
        }
    }

    pub fn negated(&self) -> Self {
        match self {
            Self::Zero(length) => Self::NotZero(length.clone()),
            Self::NotZero(length) => Self::Zero(length.clone()),
            Self::NotNegative(length) => Self::NotNegative(-length - 1),
        }
    }

    /// Whether it holds, if that is the same whatever the symbols are.
    pub fn proved(&self) -> Option<bool> {
        match self {
            Self::Zero(length) if length.is(0) => Some(true),
            Self::Zero(length) => (length.is_at_least(1) || length.is_at_most(-1)).then_some(false),
            Self::NotZero(_) => self.negated().proved().map(|is_zero| !is_zero),
            Self::NotNegative(length) if length.is_at_least(0) => Some(true),
            Self::NotNegative(length) => length.is_at_most(-1).then_some(false),
        }
    }

    /// Whether it holds for these values of the symbols, if they suffice to tell.
    pub fn evaluate(&self, symbols: &[Option<i64>]) -> Option<bool> {
        let value = self.length().evaluate(symbols)?;
        Some(match self {
            Self::Zero(_) => value == 0,
            Self::NotZero(_) => value != 0,
            Self::NotNegative(_) => value >= 0,
        })
    }
}
