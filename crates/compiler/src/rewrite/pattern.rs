//! Patterns, written as expressions: `X * 0.5 * (unary(Erf, X / SQRT_2) + 1.0)`.
//!
//! A sum matches in either order, and a product in any order and grouping. A division matches the
//! product with a reciprocal.

use std::ops::{Add, Div, Index, Mul, Sub};

use half::f16;
use microtome_convert::ElementType;

use super::rewriter::Rewriter;
use crate::ir::{Binary, Op, Unary, ValueId};

const MAX_VARIABLES: usize = 8;

/// Exporters write their constants with five digits or more.
const TOLERANCE: f32 = 1e-5;

/// Stands for any value, and for the same one wherever a pattern repeats it.
#[derive(Clone, Copy)]
pub struct Variable(pub usize);

/// The value of each variable.
#[derive(Clone, Copy, Default)]
pub struct Match([Option<ValueId>; MAX_VARIABLES]);

impl Match {
    /// `None` if the variable is only in alternatives that were not taken.
    pub fn get(&self, variable: Variable) -> Option<ValueId> {
        self.0[variable.0]
    }

    fn bind(mut self, variable: Variable, value: ValueId) -> Option<Self> {
        (*self.0[variable.0].get_or_insert(value) == value).then_some(self)
    }
}

impl Index<Variable> for Match {
    type Output = ValueId;

    fn index(&self, variable: Variable) -> &ValueId {
        (self.0[variable.0].as_ref()).expect("every alternative has this variable")
    }
}

#[derive(Clone)]
pub enum Pattern {
    Any,
    /// An `F32` constant that is this number, to the digits that a file would have.
    Near(f32),
    Named(Variable, Box<Self>),
    Where(fn(&Rewriter, ValueId) -> bool, Box<Self>),
    /// A node and its first inputs.
    Node(fn(&Op) -> bool, Vec<Self>),
    Unary(Unary, Box<Self>),
    Binary(Binary, Box<[Self; 2]>),
    Product(Vec<Self>),
    Reciprocal(Box<Self>),
    /// The same bytes under any shape.
    Reshaped(Box<Self>),
    Either(Vec<Self>),
}

/// The pattern of a node: `node!(Op::Select, CONDITION, X, 0.0)`.
macro_rules! node {
    ($op:pat $(, $input:expr)* $(,)?) => {
        $crate::rewrite::pattern::Pattern::Node(|op| matches!(op, $op), vec![$($input.into()),*])
    };
}
pub(super) use node;

pub fn unary(function: Unary, x: impl Into<Pattern>) -> Pattern {
    Pattern::Unary(function, Box::new(x.into()))
}

pub fn binary(function: Binary, a: impl Into<Pattern>, b: impl Into<Pattern>) -> Pattern {
    Pattern::Binary(function, Box::new([a.into(), b.into()]))
}

pub fn either(alternatives: impl Into<Vec<Pattern>>) -> Pattern {
    Pattern::Either(alternatives.into())
}

pub fn reshaped(pattern: impl Into<Pattern>) -> Pattern {
    Pattern::Reshaped(Box::new(pattern.into()))
}

/// A value that is read only once.
pub fn sole(pattern: Pattern) -> Pattern {
    pattern.such_that(|graph, value| graph.readers(value) == 1)
}

pub fn constant(variable: Variable) -> Pattern {
    Pattern::from(variable).such_that(|graph, value| graph.is_constant(value))
}

/// A constant of which [`Rewriter::float`] gives the value.
pub fn number(variable: Variable) -> Pattern {
    Pattern::from(variable).such_that(|graph, value| graph.float(value).is_some())
}

impl Rewriter<'_> {
    /// The value of a constant that is one `F32`.
    pub fn float(&self, value: ValueId) -> Option<f32> {
        let constant = self.graph.constant(value)?;
        let tensor = constant.tensor_type();
        (tensor.element_type == ElementType::F32 && tensor.elements() == 1)
            .then(|| constant.elements()[0])
    }
}

impl Pattern {
    pub fn named(self, variable: Variable) -> Self {
        Self::Named(variable, Box::new(self))
    }

    pub fn such_that(self, test: fn(&Rewriter, ValueId) -> bool) -> Self {
        Self::Where(test, Box::new(self))
    }

    /// Every way in which `value` has this form.
    pub fn matches(&self, graph: &Rewriter, value: ValueId) -> Vec<Match> {
        self.extend(graph, value, Match::default())
    }

    /// The same, given what some variables are.
    fn extend(&self, graph: &Rewriter, value: ValueId, known: Match) -> Vec<Match> {
        let only_if = |holds: bool| Vec::from_iter(holds.then_some(known));
        match self {
            Self::Any => vec![known],
            &Self::Near(wanted) => only_if(graph.float(value).is_some_and(|number| {
                (number - wanted).abs() <= TOLERANCE * wanted.abs()
                    || number == f16::from_f32(wanted).to_f32()
            })),
            Self::Named(variable, pattern) => match known.bind(*variable, value) {
                Some(known) => pattern.extend(graph, value, known),
                None => Vec::new(),
            },
            Self::Where(test, pattern) if test(graph, value) => pattern.extend(graph, value, known),
            Self::Where(..) => Vec::new(),
            Self::Reshaped(pattern) => {
                let storage = graph.graph.storage(value);
                match **pattern {
                    Self::Named(variable, _) if let Some(bound) = known.get(variable) => {
                        only_if(graph.graph.storage(bound) == storage)
                    }
                    _ => pattern.extend(graph, storage, known),
                }
            }
            Self::Either(alternatives) => (alternatives.iter())
                .flat_map(|pattern| pattern.extend(graph, value, known))
                .collect(),
            Self::Product(factors) => product(&Vec::from_iter(factors), graph, value, known),
            _ => self.extend_node(graph, value, known),
        }
    }

    fn extend_node(&self, graph: &Rewriter, value: ValueId, known: Match) -> Vec<Match> {
        let Some(node) = graph.producer(value) else {
            return Vec::new();
        };
        let all = |patterns: &[Self], inputs: &[ValueId]| {
            let pairs = patterns.iter().zip(inputs);
            pairs.fold(vec![known], |found, (pattern, &input)| {
                then(found, |known| pattern.extend(graph, input, known))
            })
        };
        match (self, &node.op, &node.inputs[..]) {
            (Self::Node(test, patterns), op, inputs) if test(op) => all(patterns, inputs),
            (Self::Unary(wanted, x), Op::Unary(function), &[input]) if wanted == function => {
                x.extend(graph, input, known)
            }
            (Self::Binary(wanted, pair), Op::Binary(function), &[a, b]) if wanted == function => {
                let mut found = all(&pair[..], &[a, b]);
                if matches!(function, Binary::Add | Binary::Min | Binary::Max) {
                    found.extend(all(&pair[..], &[b, a]));
                }
                found
            }
            (Self::Reciprocal(x), Op::Binary(Binary::Div), &[one, divisor])
                if graph.float(one) == Some(1.0) =>
            {
                x.extend(graph, divisor, known)
            }
            _ => Vec::new(),
        }
    }

    fn reciprocal(self) -> Self {
        match self {
            Self::Near(number) => Self::Near(number.recip()),
            other => Self::Reciprocal(Box::new(other)),
        }
    }

    fn factors(self) -> Vec<Self> {
        match self {
            Self::Product(factors) => factors,
            other => vec![other],
        }
    }
}

fn then(found: Vec<Match>, more: impl FnMut(Match) -> Vec<Match>) -> Vec<Match> {
    found.into_iter().flat_map(more).collect()
}

/// Deals the factors to the operands in every way. The first factor is always matched first.
fn product(factors: &[&Pattern], graph: &Rewriter, value: ValueId, known: Match) -> Vec<Match> {
    if let [only] = factors {
        return only.extend(graph, value, known);
    }
    let mut found = Vec::new();
    match graph.producer(value).map(|it| (&it.op, &it.inputs[..])) {
        Some((Op::Binary(Binary::Mul), &[a, b])) => {
            // A set bit puts a factor with the first.
            for hand in (1..(1 << factors.len()) - 1).step_by(2) {
                let [first, rest] = [1, 0].map(|bit| {
                    let dealt = (0..factors.len()).filter(|index| hand >> index & 1 == bit);
                    Vec::from_iter(dealt.map(|index| factors[index]))
                });
                for [one, other] in [[a, b], [b, a]] {
                    let begun = product(&first, graph, one, known);
                    found.extend(then(begun, |known| product(&rest, graph, other, known)));
                }
            }
        }
        Some((Op::Binary(Binary::Div), &[dividend, divisor])) => {
            for (index, factor) in factors.iter().enumerate() {
                let inverse = match factor {
                    Pattern::Near(number) => &Pattern::Near(number.recip()),
                    Pattern::Reciprocal(inverse) => &**inverse,
                    _ => continue,
                };
                let rest = [&factors[..index], &factors[index + 1..]].concat();
                let begun = product(&rest, graph, dividend, known);
                found.extend(then(begun, |known| inverse.extend(graph, divisor, known)));
            }
        }
        _ => {}
    }
    found
}

impl From<Variable> for Pattern {
    fn from(variable: Variable) -> Self {
        Self::Any.named(variable)
    }
}

impl From<f32> for Pattern {
    fn from(number: f32) -> Self {
        Self::Near(number)
    }
}

impl From<&Self> for Pattern {
    fn from(pattern: &Self) -> Self {
        pattern.clone()
    }
}

macro_rules! operators {
    ($($left:ty),*) => {$(
        impl<T: Into<Pattern>> Add<T> for $left {
            type Output = Pattern;

            fn add(self, other: T) -> Pattern {
                binary(Binary::Add, self, other)
            }
        }

        impl<T: Into<Pattern>> Sub<T> for $left {
            type Output = Pattern;

            fn sub(self, other: T) -> Pattern {
                binary(Binary::Sub, self, other)
            }
        }

        impl<T: Into<Pattern>> Mul<T> for $left {
            type Output = Pattern;

            fn mul(self, other: T) -> Pattern {
                Pattern::Product([self.into(), other.into()].map(Pattern::factors).concat())
            }
        }

        impl<T: Into<Pattern>> Div<T> for $left {
            type Output = Pattern;

            fn div(self, other: T) -> Pattern {
                self.mul(other.into().reciprocal())
            }
        }
    )*};
}

operators!(Pattern, &Pattern, Variable);
