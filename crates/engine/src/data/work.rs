//! A descriptor that has been checked.

use microtome_abi::ring::{Completion, Descriptor, Status};
use microtome_compiler::Fault;

use super::ServedPlan;
use super::buffer::{Buffer, Miss};

pub(crate) const SUCCESS: Completion = Completion::new(Status::SUCCESS, 0);
pub(crate) const NOT_PROCESSED: Completion = Completion::new(Status::NOT_PROCESSED, 0);
pub(crate) const INVALID: Completion = Completion::new(Status::INVALID_DESCRIPTOR, 0);

/// One op on its way through the engine. A refused op travels too, to keep its place in the order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub input: Buffer,
    pub output: Buffer,
    /// So few that their bytes do not overflow.
    pub rows: usize,
    /// The first failure, or success so far.
    pub result: Completion,
    /// Whether the op named a plan that it may run.
    pub has_plan: bool,
    /// When the op was enqueued or, if that is unknown, fetched, in ticks.
    pub started: u64,
}

impl Work {
    /// Refuses a descriptor that this engine does not understand in full.
    #[inline(always)]
    pub(super) fn check_form(descriptor: &Descriptor) -> Result<(), Completion> {
        let known_flags = Descriptor::INPUT_LIST | Descriptor::OUTPUT_LIST;
        let understood = descriptor.opcode == Descriptor::INFER
            && descriptor.flags & !known_flags == 0
            && descriptor.trailer.as_op().reserved == 0;
        if understood { Ok(()) } else { Err(INVALID) }
    }

    #[inline(always)]
    pub(super) fn new(descriptor: &Descriptor, plan: &ServedPlan, started: u64) -> Self {
        let rows = descriptor.rows as usize;
        match Self::buffers(descriptor, plan) {
            Ok((input, output)) => Self {
                input,
                output,
                rows,
                result: SUCCESS,
                has_plan: true,
                started,
            },
            Err(result) => Self {
                has_plan: true,
                ..Self::refused(result, started)
            },
        }
    }

    #[inline(always)]
    fn buffers(descriptor: &Descriptor, plan: &ServedPlan) -> Result<(Buffer, Buffer), Completion> {
        let rows = descriptor.rows as usize;
        let buffer = |raw, list_flag: u16, row_bytes: usize, too_short| {
            let needed = rows.checked_mul(row_bytes).filter(|_| rows > 0);
            let needed = needed.ok_or(Completion::new(Status::INVALID_ROWS, rows as u64))?;
            Buffer::new(raw, descriptor.flags & list_flag != 0, needed)
                .map_err(|miss| explain(miss, too_short, needed))
        };
        let Descriptor { input, output, .. } = *descriptor;
        Ok((
            buffer(
                input,
                Descriptor::INPUT_LIST,
                plan.input_bytes,
                Status::INPUT_TOO_SHORT,
            )?,
            buffer(
                output,
                Descriptor::OUTPUT_LIST,
                plan.output_bytes,
                Status::OUTPUT_TOO_SHORT,
            )?,
        ))
    }

    pub(super) fn refused(result: Completion, started: u64) -> Self {
        Self {
            input: Buffer::EMPTY,
            output: Buffer::EMPTY,
            rows: 0,
            result,
            has_plan: false,
            started,
        }
    }

    #[inline(always)]
    pub(super) fn has_failed(&self) -> bool {
        self.result.status != Status::SUCCESS
    }

    /// Records a failure, unless there is an earlier one.
    pub(super) fn fail(&mut self, result: Completion) {
        if !self.has_failed() {
            self.result = result;
        }
    }
}

/// The completion for a miss in a buffer that had to hold `needed` bytes.
#[cold]
pub(super) fn explain(miss: Miss, too_short: Status, needed: usize) -> Completion {
    match miss {
        Miss::Unmapped(address) => Completion::new(Status::BAD_ADDRESS, address.0),
        Miss::TooShort => Completion::new(too_short, needed as u64),
        Miss::TooManySegments => INVALID,
    }
}

/// The completion for a row that has no result.
#[cold]
pub(crate) fn explain_fault(fault: Fault) -> Completion {
    match fault {
        Fault::IndexOutOfRange { index, size } => Completion {
            detail: u32::try_from(size).unwrap_or(u32::MAX),
            ..Completion::new(Status::INDEX_OUT_OF_RANGE, index.cast_unsigned())
        },
        Fault::InvalidValue { value } => {
            Completion::new(Status::INVALID_VALUE, value.cast_unsigned())
        }
        Fault::OverCapacity { output, elements } => Completion {
            detail: u32::try_from(output).unwrap_or(u32::MAX),
            ..Completion::new(Status::OVER_CAPACITY, elements as u64)
        },
        Fault::Reported { number } => Completion::new(Status::STAGE_FAILED, number),
    }
}
