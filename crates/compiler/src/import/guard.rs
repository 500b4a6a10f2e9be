//! Says for which operands an imported graph is the model.

use std::sync::{Arc, Mutex};

use microtome_os::thread::lock;

use crate::ir::{Condition, Constant, Length, Symbol, TensorType};
use crate::program::Slot;

/// The most imports of the same steps that are kept.
const MAX_VARIANTS: usize = 16;

/// A tensor that a graph takes from outside.
#[derive(Clone)]
pub struct Operand {
    pub slot: Slot,
    /// Each length is a number or a bare symbol.
    pub tensor_type: TensorType<Length>,
    pub role: Role,
}

/// How a graph uses an operand's elements.
#[derive(Clone)]
pub enum Role {
    /// They are the graph's next input.
    Input,
    /// The graph holds for these alone.
    Constant(Constant),
    /// Each is a number or a bare symbol.
    Lengths(Vec<Length>),
}

pub struct Guard {
    pub operands: Vec<Operand>,
    pub conditions: Vec<Condition>,
    pub symbols: usize,
}

impl Guard {
    /// The values of the symbols, if the graph holds for inputs of these shapes.
    pub fn admit_shapes(&self, shapes: &[Vec<usize>]) -> Option<Vec<Option<i64>>> {
        let mut symbols = vec![None; self.symbols];
        for (operand, shape) in self.operands.iter().zip(shapes) {
            operand.match_shape(shape, &mut symbols)?;
        }
        self.check(symbols)
    }

    /// The same for the tensors that `find` has.
    pub fn admit<'a>(
        &self,
        find: impl Fn(Slot) -> Option<&'a Constant>,
    ) -> Option<Vec<Option<i64>>> {
        let mut symbols = vec![None; self.symbols];
        for operand in &self.operands {
            let element_type = operand.tensor_type.element_type;
            let tensor =
                find(operand.slot).filter(|it| it.tensor_type.element_type == element_type)?;
            operand.match_shape(tensor.shape(), &mut symbols)?;
            match &operand.role {
                Role::Input => {}
                Role::Constant(own) if own.id == tensor.id || own.bytes() == tensor.bytes() => {}
                Role::Constant(_) => return None,
                Role::Lengths(lengths) => unify(lengths, tensor.integers()?, &mut symbols)?,
            }
        }
        self.check(symbols)
    }

    /// The symbol of each operand's first axis, if it has one.
    pub fn first_axes(&self) -> Vec<Option<Symbol>> {
        let first = |operand: &Operand| operand.tensor_type.shape.first()?.symbol();
        self.operands.iter().map(first).collect()
    }

    fn check(&self, symbols: Vec<Option<i64>>) -> Option<Vec<Option<i64>>> {
        let holds = |condition: &Condition| condition.evaluate(&symbols) == Some(true);
        self.conditions.iter().all(holds).then_some(symbols)
    }
}

impl Operand {
    fn match_shape(&self, shape: &[usize], symbols: &mut [Option<i64>]) -> Option<()> {
        let pattern = &self.tensor_type.shape;
        let lengths = shape.iter().map(|&length| length as i64);
        (pattern.len() == shape.len()).then(|| unify(pattern, lengths, symbols))?
    }
}

/// Gives each symbol of `pattern` its number, unless one does not fit.
fn unify(
    pattern: &[Length],
    numbers: impl IntoIterator<Item = i64>,
    symbols: &mut [Option<i64>],
) -> Option<()> {
    let mut fits = |(length, number): (&Length, i64)| match length.symbol() {
        Some(symbol) if symbol.is_axis && !Symbol::fits_axis(number) => false,
        Some(symbol) => *symbols[symbol.index].get_or_insert(number) == number,
        None => length.is(number),
    };
    pattern.iter().zip(numbers).all(&mut fits).then_some(())
}

/// The imports of the same steps under different guards. The most recently used is last.
pub struct Variants<T, const MAX: usize = MAX_VARIANTS>(Mutex<Vec<Arc<T>>>);

impl<T, const MAX: usize> Default for Variants<T, MAX> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T, const MAX: usize> Variants<T, MAX> {
    /// The first that `admit` accepts, with its answer.
    pub fn find<A>(&self, admit: impl Fn(&T) -> Option<A>) -> Option<(Arc<T>, A)> {
        let mut variants = lock(&self.0);
        let mut recent_first = variants.iter().enumerate().rev();
        let (position, answer) = recent_first.find_map(|(at, it)| Some((at, admit(it)?)))?;
        variants[position..].rotate_left(1);
        Some((variants.last()?.clone(), answer))
    }

    pub fn add(&self, variant: T) -> Arc<T> {
        let (variant, mut variants) = (Arc::new(variant), lock(&self.0));
        if variants.len() == MAX {
            variants.remove(0);
        }
        variants.push(variant.clone());
        variant
    }

    /// Frees all but the `kept` most recently used.
    pub fn trim(&self, kept: usize) {
        let mut variants = lock(&self.0);
        let surplus = variants.len().saturating_sub(kept);
        variants.drain(..surplus);
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        lock(&self.0).clone()
    }
}
