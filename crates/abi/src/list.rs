//! The commands of a list, which are also the nodes of a graph. Each is one [`Descriptor`].

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::Iova;
use crate::ring::{Descriptor, Segment, Trailer};

/// In a command, an address from this one up names device memory.
pub const DEVICE_SPACE: Iova = Iova(1 << 63);
/// The most commands in a graph.
pub const MAX_COMMANDS: usize = 1 << 14;
/// The most dependencies in a graph.
pub const MAX_EDGES: usize = 1 << 16;
/// The most allocations of device memory.
pub const MAX_ALLOCATIONS: usize = 16_384;
/// The most marks that a replay can be given.
pub const MAX_ARGUMENTS: usize = 128;

/// What [`Operation::Call`] stores, to ask the driver to act.
pub const CALL_ASKED: u64 = 1;
/// What the driver may store while it acts, so as to notice if the device gives up meanwhile.
pub const CALL_TAKEN: u64 = 2;
/// What the driver stores when it has acted.
pub const CALL_ANSWERED: u64 = 3;

/// A value of an aligned 64-bit word in tenant memory. A signal stores it, and a wait lasts until
/// the word holds at least that much.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Mark {
    /// The word's DMA address.
    pub address: u64,
    /// Its value.
    pub value: u64,
}

impl Mark {
    /// No word is at an odd address.
    const ARGUMENT: u64 = 1;

    /// In a graph: whichever mark each replay is given at `index`.
    pub const fn argument(index: usize) -> Self {
        Self {
            address: Self::ARGUMENT,
            value: index as u64,
        }
    }

    /// The index, if this is an [`argument`](Self::argument).
    #[inline]
    pub fn as_argument(self) -> Option<usize> {
        (self.address == Self::ARGUMENT).then(|| crate::to_usize(self.value))
    }
}

impl Trailer {
    /// What it says on a list: the mark to store when the command ends. Address zero means none.
    #[inline]
    pub fn as_signal(self) -> Mark {
        transmute!(self)
    }
}

impl From<Mark> for Trailer {
    #[inline]
    fn from(signal: Mark) -> Self {
        transmute!(signal)
    }
}

/// In a graph, command `after` starts when command `before` has ended. `before` is the lower.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Edge {
    /// A command's position.
    pub before: u32,
    /// A later command's.
    pub after: u32,
}

/// What a command does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// Nothing.
    Barrier,
    /// Runs a plan.
    Launch {
        /// A loaded model.
        model: u32,
        /// One of its plans.
        plan: u32,
        /// How many times to run it.
        rows: u32,
        /// A list of segments, one for each input.
        inputs: Segment,
        /// A list of segments, one for each output.
        outputs: Segment,
    },
    /// Copies bytes between ranges of one length.
    Copy {
        /// The source.
        from: Segment,
        /// The target.
        to: Segment,
    },
    /// Repeats a pattern, the last time perhaps in part.
    Fill {
        /// The bytes to repeat.
        pattern: [u8; 16],
        /// The target.
        to: Segment,
    },
    /// Converts numbers between ranges that hold as many of them.
    Convert {
        /// The source.
        from: Segment,
        /// The target.
        to: Segment,
        /// The source's and the target's element types, as ONNX numbers them.
        types: [u16; 2],
        /// The step between two integers.
        scale: f32,
        /// The integer that stands for zero.
        zero_point: i32,
    },
    /// Waits for a mark.
    Wait(Mark),
    /// Stores [`CALL_ASKED`] in the word at this address, and waits for [`CALL_ANSWERED`].
    Call(Iova),
    /// Writes the device's time, as 8 bytes of nanoseconds.
    Timestamp(Iova),
    /// Starts the metric query with this id afresh, over what this list goes on to run.
    BeginQuery(u32),
    /// Ends it, and lets it be read.
    EndQuery(u32),
    /// Runs a graph. It cannot be part of one.
    Replay {
        /// The graph's id.
        graph: u32,
        /// An array of marks. Its length counts them.
        arguments: Segment,
    },
}

/// An operation, and the signal that follows it however it ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instruction {
    /// What to do.
    pub operation: Operation,
    /// What to store then.
    pub signal: Option<Mark>,
}

const BARRIER: u8 = 3;
const LAUNCH: u8 = 4;
const COPY: u8 = 5;
const FILL: u8 = 6;
const CONVERT: u8 = 7;
const WAIT: u8 = 8;
const CALL: u8 = 9;
const TIMESTAMP: u8 = 10;
const REPLAY: u8 = 11;
const BEGIN_QUERY: u8 = 12;
const END_QUERY: u8 = 13;

impl Instruction {
    /// The descriptor that says this.
    #[inline]
    pub fn encode(self) -> Descriptor {
        let mut raw = Descriptor {
            trailer: self.signal.unwrap_or_default().into(),
            ..Descriptor::default()
        };
        raw.opcode = match self.operation {
            Operation::Barrier => BARRIER,
            Operation::Launch {
                model,
                plan,
                rows,
                inputs,
                outputs,
            } => {
                (raw.model, raw.plan, raw.rows) = (model, plan, rows);
                (raw.input, raw.output) = (inputs, outputs);
                LAUNCH
            }
            Operation::Copy { from, to } => {
                (raw.input, raw.output) = (from, to);
                COPY
            }
            Operation::Fill { pattern, to } => {
                (raw.input, raw.output) = (transmute!(pattern), to);
                FILL
            }
            Operation::Convert {
                from,
                to,
                types,
                scale,
                zero_point,
            } => {
                (raw.input, raw.output, raw.rows) = (from, to, transmute!(types));
                (raw.model, raw.plan) = (scale.to_bits(), zero_point.cast_unsigned());
                CONVERT
            }
            Operation::Wait(mark) => {
                raw.input = transmute!(mark);
                WAIT
            }
            Operation::Call(word) => {
                raw.output = Segment::new(word, 8);
                CALL
            }
            Operation::Timestamp(to) => {
                raw.output = Segment::new(to, 8);
                TIMESTAMP
            }
            Operation::BeginQuery(query) => {
                raw.model = query;
                BEGIN_QUERY
            }
            Operation::EndQuery(query) => {
                raw.model = query;
                END_QUERY
            }
            Operation::Replay { graph, arguments } => {
                (raw.model, raw.input) = (graph, arguments);
                REPLAY
            }
        };
        raw
    }

    /// What a descriptor says, unless its opcode is unknown or it sets a field that has no use.
    #[inline]
    pub fn decode(raw: &Descriptor) -> Option<Self> {
        let (from, to) = (raw.input, raw.output);
        let operation = match raw.opcode {
            BARRIER => Operation::Barrier,
            LAUNCH => Operation::Launch {
                model: raw.model,
                plan: raw.plan,
                rows: raw.rows,
                inputs: from,
                outputs: to,
            },
            COPY => Operation::Copy { from, to },
            FILL => Operation::Fill {
                pattern: transmute!(from),
                to,
            },
            CONVERT => Operation::Convert {
                from,
                to,
                types: transmute!(raw.rows),
                scale: f32::from_bits(raw.model),
                zero_point: raw.plan.cast_signed(),
            },
            WAIT => Operation::Wait(transmute!(from)),
            CALL => Operation::Call(Iova(to.address)),
            TIMESTAMP => Operation::Timestamp(Iova(to.address)),
            BEGIN_QUERY => Operation::BeginQuery(raw.model),
            END_QUERY => Operation::EndQuery(raw.model),
            REPLAY => Operation::Replay {
                graph: raw.model,
                arguments: from,
            },
            _ => return None,
        };

        let signal = raw.trailer.as_signal();
        let instruction = Self {
            operation,
            signal: (signal.address != 0).then_some(signal),
        };
        (instruction.encode() == Descriptor { control: 0, ..*raw }).then_some(instruction)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert() -> Instruction {
        Instruction {
            operation: Operation::Convert {
                from: Segment::new(Iova(6), 8),
                to: Segment::new(DEVICE_SPACE, 2),
                types: [1, 3],
                scale: 0.5,
                zero_point: -1,
            },
            signal: Some(Mark {
                address: 16,
                value: 9,
            }),
        }
    }

    #[test]
    fn a_command_has_the_documented_words() {
        let words: [u64; 8] = transmute!(convert().encode());
        let head = [0x0003_0001_0000_0700, 0xffff_ffff_3f00_0000];
        assert_eq!(words, [head[0], head[1], 6, 8, 1 << 63, 2, 16, 9]);
        assert_eq!(Instruction::decode(&transmute!(words)), Some(convert()));
    }

    #[test]
    fn a_field_that_a_command_does_not_use_must_be_zero() {
        let barrier = Descriptor {
            opcode: BARRIER,
            ..Descriptor::default()
        };
        assert!(Instruction::decode(&barrier).is_some());

        let value_of_no_word = Mark {
            address: 0,
            value: 1,
        };
        for spoilt in [
            Descriptor { rows: 1, ..barrier },
            Descriptor {
                flags: 1,
                ..barrier
            },
            Descriptor {
                trailer: value_of_no_word.into(),
                ..barrier
            },
        ] {
            assert_eq!(Instruction::decode(&spoilt), None);
        }
    }
}
