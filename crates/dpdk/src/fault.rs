//! Why an op failed, in the 64 bits that a DPDK op has for its driver.

use std::ffi::c_int;

use microtome::OpError;

use crate::description::MAX_IO;
use crate::sys;

/// The cause of an op's failure. Only seven bytes of its value fit in the op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    value: i64,
}

/// Each number is the `errcode` of `rte_ml_op_error_get`, and never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    NotProcessed = 1,
    UnknownModel,
    ModelNotStarted,
    Batches,
    InputTooShort,
    OutputTooShort,
    Segments,
    IndexOutOfRange,
    InvalidValue,
    DeviceLost,
    Other,
    /// Its value is the elements that are needed, times [`MAX_IO`], plus the output's position.
    OverCapacity,
    StageFailed,
}

impl Kind {
    pub const ALL: [Self; 13] = [
        Self::NotProcessed,
        Self::UnknownModel,
        Self::ModelNotStarted,
        Self::Batches,
        Self::InputTooShort,
        Self::OutputTooShort,
        Self::Segments,
        Self::IndexOutOfRange,
        Self::InvalidValue,
        Self::DeviceLost,
        Self::Other,
        Self::OverCapacity,
        Self::StageFailed,
    ];

    pub fn with(self, value: impl TryInto<i64>) -> Fault {
        let value = value.try_into().unwrap_or(i64::MAX);
        Fault { kind: self, value }
    }
}

impl From<OpError> for Fault {
    fn from(error: OpError) -> Self {
        match error {
            OpError::NotProcessed => Kind::NotProcessed.with(0),
            OpError::UnknownModel => Kind::UnknownModel.with(0),
            OpError::ModelNotStarted => Kind::ModelNotStarted.with(0),
            OpError::IndexOutOfRange { index, .. } => Kind::IndexOutOfRange.with(index),
            OpError::InvalidValue { value } => Kind::InvalidValue.with(value),
            OpError::DeviceLost => Kind::DeviceLost.with(0),
            OpError::OverCapacity { output, needed } => Kind::OverCapacity
                .with(u128::from(needed) * u128::from(MAX_IO) + u128::from(output)),
            OpError::StageFailed { .. } => Kind::StageFailed.with(0),
            // What is wrong with rows and buffers has been found before the device sees them.
            _ => Kind::Other.with(0),
        }
    }
}

impl Fault {
    /// A value of larger magnitude saturates to this one, with its sign.
    const HUGE: i64 = (1 << 55) - 1;

    pub fn status(self) -> c_int {
        match self.kind {
            Kind::NotProcessed => sys::status::NOT_PROCESSED,
            _ => sys::status::ERROR,
        }
    }

    /// Never zero, which is a success.
    pub fn to_word(self) -> u64 {
        self.value.clamp(-Self::HUGE, Self::HUGE).cast_unsigned() << 8 | self.kind as u64
    }

    pub fn from_word(word: u64) -> Option<Self> {
        let kind = Kind::ALL.iter().find(|&&kind| kind as u64 == word & 0xff)?;
        Some(kind.with(word.cast_signed() >> 8))
    }

    pub fn message(self, op: &sys::Op) -> String {
        let (model, batches) = (op.model_id, op.nb_batches);
        let value = match self.value.unsigned_abs() < Self::HUGE.cast_unsigned() {
            true => self.value.to_string(),
            false => "a huge number".to_owned(),
        };
        let too_short = |role| {
            format!(
                "an {role} chain holds fewer than the {value} bytes that nb_batches = {batches} needs"
            )
        };

        match self.kind {
            Kind::NotProcessed => "the device was stopped before the op ran".to_owned(),
            Kind::UnknownModel => format!("model {model} is not loaded"),
            Kind::ModelNotStarted => format!("model {model} is not started"),
            Kind::Batches => {
                format!("nb_batches is {batches}, and model {model} takes 1 to {value}")
            }
            Kind::InputTooShort => too_short("input"),
            Kind::OutputTooShort => too_short("output"),
            Kind::Segments => {
                format!("a buffer is NULL, or is a chain of more than {value} segments")
            }
            Kind::IndexOutOfRange => {
                format!("the input holds {value} as an index, which is outside its table")
            }
            Kind::InvalidValue => {
                format!("the model has no result for {value} as a length, a category or a divisor")
            }
            Kind::DeviceLost => "the device was lost: its VF has died or been reset".to_owned(),
            Kind::OverCapacity => {
                let (needed, output) = (self.value / i64::from(MAX_IO), self.value % i64::from(MAX_IO));
                format!("output {output} has {needed} elements, which is beyond its capacity")
            }
            Kind::StageFailed => {
                "the model could not go on with this data, as when a loop never ends or memory runs out".to_owned()
            }
            Kind::Other => {
                "the device failed the op for a cause that this driver does not know".to_owned()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_comes_back_from_its_word() {
        for kind in Kind::ALL {
            for value in [0, 1, -1, 1 << 54, -(1_i64 << 54)] {
                let fault = kind.with(value);
                assert_eq!(Fault::from_word(fault.to_word()), Some(fault));
            }
        }
        assert_eq!(Fault::from_word(0), None);
    }

    #[test]
    fn a_value_that_does_not_fit_is_not_taken_for_a_small_one() {
        for (value, kept) in [(1 << 56, Fault::HUGE), (i64::MIN, -Fault::HUGE)] {
            let word = Kind::IndexOutOfRange.with(value).to_word();
            assert_eq!(
                Fault::from_word(word),
                Some(Kind::IndexOutOfRange.with(kept))
            );
        }
    }
}
