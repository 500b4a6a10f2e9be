//! The symbols of a graph in the making, and the conditions that its operators put on them.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use super::Emitter;
use crate::error::{Need, Result, bail};
use crate::ir::{Condition, Label, Length, MAX_ELEMENTS, Symbol};

#[derive(Default)]
pub struct Symbols {
    /// What each symbol is in the run that asked for this import. No run asks for the first.
    pub values: Vec<Option<i64>>,
    pub labels: Vec<Option<Label>>,
    pub conditions: RefCell<HashSet<Condition>>,
    /// Simpler expressions for factors, by the conditions so far.
    pub equalities: RefCell<HashMap<Length, Length>>,
    /// Set once an expression has grown too large to reason about.
    pub has_overflowed: Cell<bool>,
}

impl Symbols {
    pub fn add(&mut self, is_axis: bool, label: Option<Label>, value: Option<i64>) -> Length {
        let index = self.values.len();
        self.values.push(value);
        self.labels.push(label);
        Symbol { index, is_axis }.into()
    }

    pub fn simplify(&self, length: &Length) -> Length {
        let equalities = self.equalities.borrow();
        let simpler = match equalities.is_empty() {
            true => length.clone(),
            false => length.replace(&equalities),
        };
        self.has_overflowed
            .update(|it| it || simpler.is_too_large());
        simpler
    }

    /// Whether `condition` holds in the run at hand, which the graph then depends on. Without such a
    /// run the answer is `guess`.
    fn test(&self, condition: &Condition, guess: Option<bool>) -> Option<bool> {
        let condition = condition.of(self.simplify(condition.length()));
        if let Some(holds) = condition.proved() {
            return Some(holds);
        }
        let evaluated = condition.evaluate(&self.values);
        let lacks_value = &mut |symbol: Symbol| self.values[symbol.index].is_none();
        if evaluated.is_none() && !condition.length().any_symbol(lacks_value) {
            self.has_overflowed.set(true);
        }
        let holds = evaluated.or(guess)?;
        let fact = if holds {
            condition
        } else {
            condition.negated()
        };
        self.conditions.borrow_mut().insert(fact);
        Some(holds)
    }

    /// Notes that two lengths are equal, so that the simpler stands for the other from now on.
    fn equate(&self, a: &Length, b: &Length) {
        let mut pair = [self.simplify(a), self.simplify(b)];
        pair.sort();
        let [simpler, other] = pair;
        // An axis is at least 1, which a symbol for any integer would forget.
        let is_weaker = other.is_at_least(1) && simpler.symbol().is_some_and(|it| !it.is_axis);
        let (simpler, other) = if is_weaker {
            (other, simpler)
        } else {
            (simpler, other)
        };
        let is_circular = other.symbol().is_some_and(|it| simpler.mentions(it));
        if other.is_factor() && !is_circular && simpler != other {
            let new = HashMap::from([(other, simpler)]);
            let mut equalities = self.equalities.borrow_mut();
            equalities
                .values_mut()
                .for_each(|it| *it = it.replace(&new));
            equalities.extend(new);
        }
    }
}

/// How an operator asks about lengths. Whatever is not certain becomes a condition of the graph, and
/// for a run that breaks a condition the model is imported again.
impl Emitter<'_> {
    /// Whether two lengths are equal, as they usually are.
    pub fn same(&self, a: impl Into<Length>, b: impl Into<Length>) -> bool {
        let (a, b) = (a.into(), b.into());
        if a == b && !a.is_too_large() {
            return true;
        }
        let is_same = self.symbols.test(&Condition::Zero(&a - &b), Some(true)) == Some(true);
        if is_same {
            self.symbols.equate(&a, &b);
        }
        is_same
    }

    pub fn same_shape(&self, a: &[Length], b: &[Length]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.same(a, b))
    }

    /// Whether `a <= b`, as it usually is.
    pub fn at_most(&self, a: impl Into<Length>, b: impl Into<Length>) -> bool {
        let slack = Condition::NotNegative(b.into() - a);
        self.symbols.test(&slack, Some(true)) == Some(true)
    }

    /// Whether a length is zero, where neither answer is the usual one.
    pub fn is_zero(&self, length: &Length) -> Result<bool> {
        let answer = self.symbols.test(&Condition::Zero(length.clone()), None);
        Ok(answer.ok_or(Need::Symbols)?)
    }

    /// The value of an expression. The graph then holds only for that value, so this is a last resort.
    pub fn fix(&self, length: &Length) -> Result<i64> {
        let length = self.symbols.simplify(length);
        let value = length.evaluate(&self.symbols.values).ok_or(Need::Symbols)?;
        self.same(length, value);
        Ok(value)
    }

    /// As [`Self::fix`], for the length of an axis.
    pub fn fixed(&self, length: &Length) -> Result<usize> {
        super::length(self.fix(length)?, "a length")
    }

    /// An expression from the model as a length or a count.
    pub fn extent(&self, length: Length, what: &str) -> Result<Length> {
        let is_too_large = length.fixed().is_some_and(|length| length > MAX_ELEMENTS);
        if is_too_large || !self.at_most(0, &length) {
            bail!(InvalidShape, "{what} cannot be {length}");
        }
        Ok(length)
    }

    /// The length that two axes broadcast to, if they do.
    pub fn broadcast(&self, a: &Length, b: &Length) -> Option<Length> {
        match (self.symbols.simplify(a), self.symbols.simplify(b)) {
            (one, other) | (other, one) if one.is(1) => Some(other),
            (a, b) if self.same(&a, &b) => Some(self.symbols.simplify(&a.min(b))),
            (one, other) | (other, one) if self.same(&one, 1) => Some(other),
            _ => None,
        }
    }

    /// The shape that two shapes broadcast to.
    pub fn broadcast_shapes(&self, left: &[Length], right: &[Length]) -> Result<Vec<Length>> {
        let one = Length::from(1);
        let length = |depth| {
            let [a, b] = [left, right].map(|shape| shape.iter().rev().nth(depth).unwrap_or(&one));
            self.broadcast(a, b)
        };
        match (0..left.len().max(right.len())).rev().map(length).collect() {
            Some(shape) => Ok(shape),
            None => bail!(
                InvalidShape,
                "shapes {left:?} and {right:?} do not broadcast together"
            ),
        }
    }
}
