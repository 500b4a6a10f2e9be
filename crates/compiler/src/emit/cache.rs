//! Attention caches in which each sequence has a length of its own.

use microtome_convert::ElementType;

use super::{Emitter, shape};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Comparison, Length, Op, ValueId};

impl Emitter<'_> {
    /// An [`Op::Append`] of `length` entries. `starts` has a number for each sequence, in any shape.
    pub fn append(
        &mut self,
        [past, new, starts]: [ValueId; 3],
        length: &Length,
    ) -> Result<ValueId> {
        self.same_type(past, new)?;
        let (old, mut shape) = (self.shape(past), self.shape(new));
        let agrees = old.len() == 4
            && shape.len() == 4
            && [0, 1, 3]
                .iter()
                .all(|&axis| self.same(&old[axis], &shape[axis]));
        ensure!(
            agrees,
            InvalidShape,
            "cannot append {shape:?} to a cache of {old:?}"
        );

        let starts = self.reshape(starts, &shape![&shape[0], 1, 1, 1])?;
        if old[2].is(0) {
            return self.spell_out_append([past, new, starts], length);
        }
        shape[2] = length.clone();
        self.emit(
            Op::Append,
            &[past, new, starts],
            self.element_type(new),
            shape,
        )
    }

    /// The decomposition of [`Op::Append`].
    pub fn spell_out_append(
        &mut self,
        [past, new, starts]: [ValueId; 3],
        length: &Length,
    ) -> Result<ValueId> {
        let [batch, heads, steps, depth] = self.shape(new).try_into().expect("it has four axes");
        let zeros = self.zeros(self.element_type(new), &shape![&batch, &heads, 1, &depth])?;
        let entries = self.concat(&[past, new, zeros], 2)?;
        let size = self.shape(entries).swap_remove(2);
        let mut scalar = |length: Length| self.scalar_of(length, ElementType::I64);
        let (first_new, zeros, stride) = (
            scalar(&size - &steps - 1)?,
            scalar(&size - 1)?,
            scalar(size.clone())?,
        );

        let (places, starts) = (self.positions(length, 2, 3)?, self.along(starts, 0, 3)?);
        let starts = self.with_number(Binary::Max, starts, 0)?;
        let starts = self.binary(Binary::Min, starts, first_new)?;
        let is_past = self.compare(Comparison::Less, places, starts)?;
        let shift = self.binary(Binary::Sub, first_new, starts)?;
        let later = self.binary(Binary::Add, places, shift)?;
        let later = self.binary(Binary::Min, later, zeros)?;
        let sources = self.select(is_past, places, later)?;
        let lines = self.iota(&shape![&batch, &heads, 1])?;
        let lines = self.binary(Binary::Mul, lines, stride)?;
        let sources = self.binary(Binary::Add, lines, sources)?;
        let entries = self.reshape(entries, &[batch * heads * size, depth])?;
        self.gather(entries, sources, 0)
    }
}
