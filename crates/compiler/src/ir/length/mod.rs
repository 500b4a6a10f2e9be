//! Lengths as expressions over symbols.
//!
//! A [`Length`] is a polynomial in one normal form, so two that are equal as polynomials compare
//! equal. Its factors are symbols, floor divisions, minima, maxima and truncated real numbers.

mod arithmetic;
mod range;
mod real;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use self::range::Range;
pub use self::real::{Real, RealBinary, RealUnary};

/// The most symbols and numbers in one expression, which bounds recursion and the time of arithmetic.
const MAX_SIZE: usize = 256;

/// An integer that is known only once a graph is bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    /// Its position among the values that bind a graph.
    pub index: usize,
    /// Whether it is the length of an axis, and so at least 1. Otherwise it is any integer.
    pub is_axis: bool,
}

impl Symbol {
    /// Whether `number` is among the values of an axis's symbol.
    pub(crate) fn fits_axis(number: i64) -> bool {
        (Range::AXIS.low..=Range::AXIS.high).contains(&number.into())
    }
}

/// An integer expression: the length of an axis, or an element of a tensor that follows from lengths.
///
/// `==` says that two are equal whatever the symbols are. An operator that needs two lengths to be
/// equal asks its emitter instead, which can also make that a condition of the graph.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Length(Form);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    Fixed(i64),
    Sum(Arc<Sum>),
    /// It outgrew [`MAX_SIZE`] or 64 bits. Nothing is known of it, and it has no value.
    TooLarge,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Sum {
    size: usize,
    /// In the order of [`Term::monomial`], with distinct factors and no coefficient of zero.
    terms: Vec<Term>,
    range: Range,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Term {
    /// Sorted. There are none in the constant term.
    factors: Vec<Factor>,
    coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Factor {
    Symbol(Symbol),
    /// Rounded down. The divisor is positive.
    Quotient(Length, Length),
    Min(Length, Length),
    Max(Length, Length),
    Truncated(Real),
}

impl Length {
    const TOO_LARGE: Self = Self(Form::TooLarge);

    /// Its value, if that is the same whatever the symbols are.
    pub fn number(&self) -> Option<i64> {
        match self.0 {
            Form::Fixed(number) => Some(number),
            _ => None,
        }
    }

    /// As [`Self::number`], for the length of an axis.
    pub fn fixed(&self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    /// Whether it is always `number`.
    pub fn is(&self, number: i64) -> bool {
        self.number() == Some(number)
    }

    /// Whether it is certain to be at least `number`.
    pub fn is_at_least(&self, number: i64) -> bool {
        self.range().low >= number.into()
    }

    /// Whether it is certain to be at most `number`.
    pub fn is_at_most(&self, number: i64) -> bool {
        self.range().high <= number.into()
    }

    pub(crate) fn is_too_large(&self) -> bool {
        self.0 == Form::TooLarge
    }

    /// The number of symbols and numbers in it.
    pub(crate) fn size(&self) -> usize {
        match &self.0 {
            Form::Fixed(_) => 0,
            Form::Sum(sum) => sum.size,
            Form::TooLarge => MAX_SIZE + 1,
        }
    }

    fn factor(&self) -> Option<&Factor> {
        let Form::Sum(sum) = &self.0 else { return None };
        match &sum.terms[..] {
            [term] if term.coefficient == 1 && term.factors.len() == 1 => term.factors.first(),
            _ => None,
        }
    }

    /// Whether it is one factor alone, which [`Self::replace`] can then look for.
    pub(crate) fn is_factor(&self) -> bool {
        self.factor().is_some()
    }

    /// The symbol that it is, if it is nothing more.
    pub(crate) fn symbol(&self) -> Option<Symbol> {
        match self.factor()? {
            &Factor::Symbol(symbol) => Some(symbol),
            _ => None,
        }
    }

    /// Whether `test` holds for any of its symbols.
    pub(crate) fn any_symbol(&self, test: &mut dyn FnMut(Symbol) -> bool) -> bool {
        let Form::Sum(sum) = &self.0 else {
            return false;
        };
        let mut factors = sum.terms.iter().flat_map(|term| &term.factors);
        factors.any(|factor| match factor {
            &Factor::Symbol(symbol) => test(symbol),
            Factor::Quotient(a, b) | Factor::Min(a, b) | Factor::Max(a, b) => {
                a.any_symbol(test) || b.any_symbol(test)
            }
            Factor::Truncated(real) => real.any_symbol(test),
        })
    }

    pub(crate) fn mentions(&self, symbol: Symbol) -> bool {
        self.any_symbol(&mut |other| other == symbol)
    }

    /// Its value, or `None` if a symbol has none or the arithmetic overflows.
    #[inline]
    pub(crate) fn evaluate(&self, symbols: &[Option<i64>]) -> Option<i64> {
        match &self.0 {
            Form::Fixed(number) => Some(*number),
            Form::Sum(sum) => sum.evaluate(symbols),
            Form::TooLarge => None,
        }
    }

    /// Itself, with the factors that are keys of `replacements` replaced.
    pub(crate) fn replace(&self, replacements: &HashMap<Self, Self>) -> Self {
        let Form::Sum(sum) = &self.0 else {
            return self.clone();
        };
        let replace = |length: &Self| length.replace(replacements);
        let factor = |factor: &Factor| {
            let rebuilt = match factor {
                &Factor::Symbol(symbol) => symbol.into(),
                Factor::Quotient(a, b) => replace(a).floor_div(replace(b)),
                Factor::Min(a, b) => replace(a).minimum(replace(b)),
                Factor::Max(a, b) => replace(a).maximum(replace(b)),
                Factor::Truncated(real) => real.replace(replacements).truncated(),
            };
            replacements.get(&rebuilt).cloned().unwrap_or(rebuilt)
        };
        let term =
            |term: &Term| term.factors.iter().map(factor).product::<Self>() * term.coefficient;
        sum.terms.iter().map(term).sum()
    }

    fn range(&self) -> Range {
        match &self.0 {
            &Form::Fixed(number) => Range::only(number),
            Form::Sum(sum) => sum.range,
            Form::TooLarge => Range::ALL,
        }
    }

    fn of_factor(factor: Factor) -> Self {
        Self::of_terms(vec![Term {
            factors: vec![factor],
            coefficient: 1,
        }])
    }

    /// The normal form of the sum of any `terms`.
    fn of_terms(mut terms: Vec<Term>) -> Self {
        terms.sort_by(|a, b| a.monomial().cmp(&b.monomial()));
        let mut overflows = false;
        terms.dedup_by(|next, kept| {
            let is_alike = next.factors == kept.factors;
            if is_alike {
                let (sum, overflowed) = kept.coefficient.overflowing_add(next.coefficient);
                (kept.coefficient, overflows) = (sum, overflows || overflowed);
            }
            is_alike
        });
        terms.retain(|term| term.coefficient != 0);

        let size = terms.iter().map(Term::size).sum();
        match &terms[..] {
            _ if overflows || size > MAX_SIZE => Self::TOO_LARGE,
            [] => 0.into(),
            [term] if term.factors.is_empty() => term.coefficient.into(),
            _ => {
                let ranges = terms.iter().map(Term::range);
                let range = ranges.fold(Range::only(0), Range::plus);
                Self(Form::Sum(Arc::new(Sum { size, terms, range })))
            }
        }
    }

    /// `None` if it is too large.
    fn terms(&self) -> Option<Vec<Term>> {
        match &self.0 {
            Form::Fixed(0) => Some(Vec::new()),
            &Form::Fixed(coefficient) => Some(vec![Term {
                factors: Vec::new(),
                coefficient,
            }]),
            Form::Sum(sum) => Some(sum.terms.clone()),
            Form::TooLarge => None,
        }
    }
}

impl Sum {
    fn evaluate(&self, symbols: &[Option<i64>]) -> Option<i64> {
        self.terms.iter().try_fold(0_i64, |sum, term| {
            let multiply =
                |product: i64, factor: &Factor| product.checked_mul(factor.evaluate(symbols)?);
            sum.checked_add(term.factors.iter().try_fold(term.coefficient, multiply)?)
        })
    }
}

impl Term {
    /// Its place in a sum. Multiplying two terms by a third keeps their order, as long division needs.
    fn monomial(&self) -> (usize, &[Factor]) {
        (self.factors.len(), &self.factors)
    }

    fn size(&self) -> usize {
        let size = |factor: &Factor| match factor {
            Factor::Symbol(_) => 1,
            Factor::Quotient(a, b) | Factor::Min(a, b) | Factor::Max(a, b) => {
                2 + a.size() + b.size()
            }
            Factor::Truncated(real) => 1 + real.size(),
        };
        1 + self.factors.iter().map(size).sum::<usize>()
    }

    fn range(&self) -> Range {
        let range = |factor: &Factor| match factor {
            Factor::Symbol(Symbol { is_axis: true, .. }) => Range::AXIS,
            Factor::Symbol(_) => Range::INTEGER,
            Factor::Quotient(a, b) => a.range().over(b.range()),
            Factor::Min(a, b) => a.range().pick(b.range(), i128::min),
            Factor::Max(a, b) => a.range().pick(b.range(), i128::max),
            Factor::Truncated(_) => Range::INTEGER,
        };
        let ranges = self.factors.iter().map(range);
        ranges.fold(Range::only(self.coefficient), Range::times)
    }
}

impl Factor {
    fn evaluate(&self, symbols: &[Option<i64>]) -> Option<i64> {
        let value = |length: &Length| length.evaluate(symbols);
        match self {
            Self::Symbol(symbol) => *symbols.get(symbol.index)?,
            Self::Quotient(a, b) => Some(value(a)?.div_euclid(value(b).filter(|&b| b > 0)?)),
            Self::Min(a, b) => Some(value(a)?.min(value(b)?)),
            Self::Max(a, b) => Some(value(a)?.max(value(b)?)),
            Self::Truncated(real) => real.evaluate(symbols).map(real::truncate),
        }
    }
}

impl From<i64> for Length {
    fn from(number: i64) -> Self {
        Self(Form::Fixed(number))
    }
}

impl From<i32> for Length {
    fn from(number: i32) -> Self {
        i64::from(number).into()
    }
}

impl From<usize> for Length {
    fn from(number: usize) -> Self {
        i64::try_from(number).unwrap_or(i64::MAX).into()
    }
}

impl From<&Self> for Length {
    fn from(length: &Self) -> Self {
        length.clone()
    }
}

impl From<Symbol> for Length {
    fn from(symbol: Symbol) -> Self {
        Self::of_factor(Factor::Symbol(symbol))
    }
}

/// Prints as `2*s0*s1 + 1`.
impl fmt::Display for Length {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let factor = |factor: &Factor| match factor {
            Factor::Symbol(symbol) => format!("s{}", symbol.index),
            Factor::Quotient(a, b) => format!("div({a}, {b})"),
            Factor::Min(a, b) => format!("min({a}, {b})"),
            Factor::Max(a, b) => format!("max({a}, {b})"),
            Factor::Truncated(real) => format!("trunc({real:?})"),
        };
        let term = |term: &Term| {
            let is_shown = term.coefficient != 1 || term.factors.is_empty();
            let coefficient = is_shown.then(|| term.coefficient.to_string());
            let parts = coefficient
                .into_iter()
                .chain(term.factors.iter().map(factor));
            Vec::from_iter(parts).join("*")
        };
        match &self.0 {
            Form::Fixed(number) => write!(formatter, "{number}"),
            Form::Sum(sum) => {
                formatter.write_str(&Vec::from_iter(sum.terms.iter().rev().map(term)).join(" + "))
            }
            Form::TooLarge => formatter.write_str("?"),
        }
    }
}

impl fmt::Debug for Length {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests;
