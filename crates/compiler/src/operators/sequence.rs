//! Lists of tensors within a model. `import::sequence` and `run::sequence` give these operators their meaning.

use super::ANY;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    Operator::new("ConcatFromSequence", 1, elsewhere).with(&["axis new_axis"]),
    Operator::new("SequenceAt", 2, elsewhere),
    Operator::new("SequenceConstruct", ANY, elsewhere),
    // The type matters only while there is no tensor to have it.
    Operator::new("SequenceEmpty", 0, elsewhere).with(&["dtype"]),
    Operator::new("SequenceErase", 2, elsewhere),
    Operator::new("SequenceInsert", 3, elsewhere),
    Operator::new("SequenceLength", 1, elsewhere),
    Operator::new("SplitToSequence", 2, elsewhere).with(&["axis keepdims"]),
];

fn elsewhere(_: &mut Emitter, _: &Call) -> Result<Vec<ValueId>> {
    bail!(InvalidModel, "its input is not a sequence")
}
