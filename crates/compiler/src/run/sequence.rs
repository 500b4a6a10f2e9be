//! The sequences that pass between stages.

use std::sync::Arc;

use microtome_convert::ElementType;

use super::{Run, as_integer, as_tensor};
use crate::error::{Result, bail, ensure};
use crate::import::position_among;
use crate::ir::Datum;
use crate::program::Step;

impl Run<'_> {
    /// The output of a step whose first input is a sequence.
    pub(super) fn sequence(&self, step: &Step, inputs: Vec<Option<Datum>>) -> Result<Datum> {
        let mut inputs = inputs.into_iter();
        let Some(Datum::Sequence(mut list)) = inputs.next().flatten() else {
            bail!(Unsupported, "it cannot take a sequence");
        };
        let (count, second, third) = (list.len(), inputs.next().flatten(), inputs.next().flatten());
        let position = |given: &Option<Datum>, places: usize| {
            let index = given.as_ref().map(|given| as_integer(given, "position"));
            position_among(index.transpose()?, count, places)
        };

        match (step.operator.name, &second) {
            ("Identity", _) => {}
            ("SequenceInsert", Some(entry)) => {
                let (at, entry) = (position(&third, count + 1)?, as_tensor(entry.clone())?);
                Arc::make_mut(&mut list).insert(at, entry);
            }
            ("SequenceErase", _) => {
                drop(Arc::make_mut(&mut list).remove(position(&second, count)?))
            }
            ("SequenceAt", Some(_)) => {
                return Ok(Datum::Tensor(list[position(&second, count)?].clone()));
            }
            ("SequenceLength", _) => return self.scalar(ElementType::I64, count as i64),
            ("ConcatFromSequence", _) => {
                ensure!(count > 0, InvalidShape, "its sequence is empty");
                let axis = step.attributes.required_int("axis")?;
                let is_new = step.attributes.flag("new_axis", false)?;
                return Ok(self.join(step, &list, axis, is_new)?.into());
            }
            _ => bail!(Unsupported, "it cannot take a sequence"),
        }
        Ok(Datum::Sequence(list))
    }
}
