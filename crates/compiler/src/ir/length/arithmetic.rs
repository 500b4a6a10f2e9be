//! Arithmetic on lengths. Fixed numbers saturate, so a size that overflows is refused as too large.

use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};

use super::{Factor, Length, MAX_SIZE, Term};

impl Length {
    fn plus(&self, other: &Self) -> Self {
        match (self.number(), other.number()) {
            (Some(a), Some(b)) => a.saturating_add(b).into(),
            (Some(0), _) => other.clone(),
            (_, Some(0)) => self.clone(),
            _ => match self.terms().zip(other.terms()) {
                Some((a, b)) => Self::of_terms([a, b].concat()),
                None => Self::TOO_LARGE,
            },
        }
    }

    fn minus(&self, other: &Self) -> Self {
        match (self.number(), other.number()) {
            (Some(a), Some(b)) => a.saturating_sub(b).into(),
            _ if self == other && !self.is_too_large() => 0.into(),
            _ => self.plus(&-other),
        }
    }

    fn times(&self, other: &Self) -> Self {
        let expand = || {
            let (left, right) = (self.terms()?, other.terms()?);
            let pairs = left.iter().flat_map(|a| right.iter().map(|b| a.times(b)));
            (left.len() * right.len() <= MAX_SIZE).then(|| pairs.collect::<Option<_>>())?
        };
        match (self.number(), other.number()) {
            (Some(a), Some(b)) => a.saturating_mul(b).into(),
            (Some(1), _) => other.clone(),
            (_, Some(1)) => self.clone(),
            _ => expand().map_or(Self::TOO_LARGE, Self::of_terms),
        }
    }

    /// The quotient, if it is a polynomial and leaves no remainder.
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        let leading = divisor.terms()?.pop()?;
        let (mut rest, mut quotient) = (self.clone(), Vec::new());
        while let Some(term) = rest.terms()?.pop() {
            let part = term.over(&leading).filter(|_| quotient.len() < MAX_SIZE)?;
            rest = rest - Self::of_terms(vec![part.clone()]) * divisor;
            quotient.push(part);
        }
        Some(Self::of_terms(quotient))
    }

    /// The quotient, rounded down. It has no value unless the divisor is positive.
    #[must_use]
    pub fn floor_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match (self.number(), divisor.number()) {
            (_, Some(..=0)) => Self::TOO_LARGE,
            (Some(a), Some(b)) => a.div_euclid(b).into(),
            (_, Some(number)) => self.floor_div_by_number(number),
            _ => (self.exact_div(&divisor))
                .unwrap_or_else(|| Self::of_factor(Factor::Quotient(self.clone(), divisor))),
        }
    }

    fn floor_div_by_number(&self, divisor: i64) -> Self {
        let Some(terms) = self.terms() else {
            return Self::TOO_LARGE;
        };
        // Whole multiples of the divisor come out of the quotient.
        let (mut whole, mut rest) = (Vec::new(), Vec::new());
        for term in terms {
            let quotient = match term.factors.is_empty() || term.coefficient % divisor == 0 {
                true => term.coefficient.div_euclid(divisor),
                false => 0,
            };
            whole.push(term.with_coefficient(quotient));
            rest.push(term.with_coefficient(term.coefficient - quotient * divisor));
        }

        // Then a common factor cancels. What it leaves of the constant term cannot reach the next step.
        let varying = rest.iter().filter(|term| !term.factors.is_empty());
        let common = varying.fold(divisor, |common, term| gcd(common, term.coefficient));
        rest.iter_mut().for_each(|term| term.coefficient /= common);
        let (rest, divisor) = (Self::of_terms(rest), divisor / common);

        let range = rest.range().over(Self::from(divisor).range());
        let quotient = match i64::try_from(range.low) {
            Ok(only) if range.low == range.high => only.into(),
            _ => (rest.merge_quotients(divisor))
                .unwrap_or_else(|| Self::of_factor(Factor::Quotient(rest, divisor.into()))),
        };
        Self::of_terms(whole) + quotient
    }

    /// `(a / b + c) / divisor` is `(a + b * c) / (b * divisor)`, so strided layers do not nest.
    fn merge_quotients(&self, divisor: i64) -> Option<Self> {
        let terms = self.terms()?;
        let offset = terms.iter().find(|term| term.factors.is_empty());
        let offset = offset.map_or(0, |term| term.coefficient);
        match (self - offset).factor()? {
            Factor::Quotient(a, b) => {
                let merged = b.number()?.checked_mul(divisor)?;
                Some((a + b * offset).floor_div(merged))
            }
            _ => None,
        }
    }

    /// The quotient, rounded up.
    #[must_use]
    pub fn ceil_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self.exact_div(&divisor)).unwrap_or_else(|| (self - 1).floor_div(divisor) + 1)
    }

    /// What [`Self::floor_div`] leaves.
    #[must_use]
    pub fn remainder(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        self - self.floor_div(&divisor) * divisor
    }

    /// Whether it is certain not to exceed `other`.
    fn is_within(&self, other: &Self) -> bool {
        let by_parts = || match (self.factor(), other.factor()) {
            (Some(Factor::Min(a, b)), _) | (_, Some(Factor::Max(a, b))) => {
                [a, b].iter().any(|&part| part == self || part == other)
            }
            _ => false,
        };
        self.range().high <= other.range().low || (other - self).is_at_least(0) || by_parts()
    }

    /// The lesser of the two.
    #[must_use]
    pub fn minimum(&self, other: impl Into<Self>) -> Self {
        match other.into() {
            other if self.is_within(&other) => self.clone(),
            other if other.is_within(self) => other,
            other => self.pair_with(other, Factor::Min),
        }
    }

    /// The greater of the two.
    #[must_use]
    pub fn maximum(&self, other: impl Into<Self>) -> Self {
        match other.into() {
            other if self.is_within(&other) => other,
            other if other.is_within(self) => self.clone(),
            other => self.pair_with(other, Factor::Max),
        }
    }

    fn pair_with(&self, other: Self, factor: fn(Self, Self) -> Factor) -> Self {
        let mut pair = [self.clone(), other];
        pair.sort();
        let [a, b] = pair;
        Self::of_factor(factor(a, b))
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    match b.checked_rem(a) {
        Some(0) | None => a.abs(),
        Some(rest) => gcd(rest.abs(), a),
    }
}

impl Term {
    fn with_coefficient(&self, coefficient: i64) -> Self {
        Self {
            factors: self.factors.clone(),
            coefficient,
        }
    }

    fn times(&self, other: &Self) -> Option<Self> {
        let mut factors = [&self.factors[..], &other.factors].concat();
        factors.sort();
        Some(Self {
            factors,
            coefficient: self.coefficient.checked_mul(other.coefficient)?,
        })
    }

    fn over(&self, divisor: &Self) -> Option<Self> {
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        (self.coefficient.checked_rem(divisor.coefficient)? == 0).then(|| Self {
            factors,
            coefficient: self.coefficient / divisor.coefficient,
        })
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $function:ident),*) => {$(
        impl<T: Into<Length>> $trait<T> for Length {
            type Output = Length;

            fn $method(self, other: T) -> Length {
                self.$function(&other.into())
            }
        }

        impl<T: Into<Length>> $trait<T> for &Length {
            type Output = Length;

            fn $method(self, other: T) -> Length {
                self.$function(&other.into())
            }
        }
    )*};
}

operators!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Length {
    type Output = Length;

    fn neg(self) -> Length {
        self * -1
    }
}

impl<T: Into<Length>> Sum<T> for Length {
    fn sum<I: Iterator<Item = T>>(lengths: I) -> Self {
        lengths.fold(0.into(), Add::add)
    }
}

impl<T: Into<Length>> Product<T> for Length {
    fn product<I: Iterator<Item = T>>(lengths: I) -> Self {
        lengths.fold(1.into(), Mul::mul)
    }
}
