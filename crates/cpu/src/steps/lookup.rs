//! Finds the position of each element among sorted keys, as encoders of categories do.

use std::marker::PhantomData;

use microtome_compiler::ir::{Constant, Node};
use microtome_compiler::{Error, Fault};
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::{Plain, view, view_mut};
use crate::lower::{Draft, Lowering, Order};

pub(super) fn lower(
    lowering: &mut Lowering,
    node: &Node,
    keys: &Constant,
    strict: bool,
) -> Result<Lowered, Error> {
    match lowering.element_type(node.inputs[0]) {
        ElementType::F64 => add::<f64>(lowering, node, keys.settle()?, strict),
        _ => add::<i64>(lowering, node, keys.settle()?, strict),
    }
    Ok(Lowered::Done)
}

fn add<T: Key>(lowering: &mut Lowering, node: &Node, keys: Constant, strict: bool) {
    let step = Lookup::<T> {
        keys,
        strict,
        elements: PhantomData,
    };
    let draft = Draft::new(step, "lookup", lowering.read_inputs(node));
    lowering.write(draft, node.output, Order::Standard);
}

trait Key: Plain + PartialOrd + Send + Sync + 'static {
    fn is_nan(self) -> bool;
    /// For a fault's message.
    fn truncated(self) -> i64;
}

impl Key for i64 {
    fn is_nan(self) -> bool {
        false
    }

    fn truncated(self) -> i64 {
        self
    }
}

impl Key for f64 {
    fn is_nan(self) -> bool {
        f64::is_nan(self)
    }

    #[allow(clippy::cast_possible_truncation, reason = "it is only shown")]
    fn truncated(self) -> i64 {
        self as i64
    }
}

struct Lookup<T> {
    keys: Constant,
    /// Whether an element that is no key is a fault.
    strict: bool,
    elements: PhantomData<T>,
}

impl<T: Key> Step for Lookup<T> {
    fn run(&self, batch: Batch<'_>) {
        let (keys, input) = (view::<T>(self.keys.bytes()), batch.inputs.all::<T>(0));
        let (output, missing) = (view_mut::<i64>(batch.output), keys.len() as i64);
        let cycles = 8 * input.len() * (keys.len() + 1).ilog2() as usize;
        batch.team.pieces(output, 1, cycles, |range, output| {
            for (position, &x) in output.iter_mut().zip(&input[range]) {
                let at = match x.is_nan() {
                    true => keys.len().wrapping_sub(1),
                    false => keys.partition_point(|&key| key < x),
                };
                let is_found = |&key: &T| key == x || (key.is_nan() && x.is_nan());
                *position = if keys.get(at).is_some_and(is_found) {
                    at as i64
                } else {
                    missing
                };
            }
        });

        if self.strict {
            let row_length = input.len() / batch.rows;
            for (at, _) in (output.iter().enumerate()).filter(|&(_, &it)| it == missing) {
                let value = input[at].truncated();
                (batch.faults).report(at / row_length, Fault::InvalidValue { value });
            }
        }
    }
}
