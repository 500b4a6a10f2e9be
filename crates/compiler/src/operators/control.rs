//! The operators that hold subgraphs. `import::control` and `run::control` give them their meaning.

use super::ANY;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    Operator::new("If", 1, no_subgraph).with(&["else_branch then_branch"]),
    Operator::new("Loop", ANY, no_subgraph).with(&["body"]),
    Operator::new("Scan", ANY, no_subgraph).with(&[
        "body num_scan_inputs scan_input_axes scan_input_directions",
        "scan_output_axes scan_output_directions",
    ]),
];

fn no_subgraph(_: &mut Emitter, _: &Call) -> Result<Vec<ValueId>> {
    bail!(InvalidModel, "its subgraph is missing")
}
