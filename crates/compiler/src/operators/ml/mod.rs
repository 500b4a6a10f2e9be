//! The operators of `ai.onnx.ml`: classical models and their preprocessing.

mod columns;
mod drafts;
mod forest;
pub mod linear;
pub mod preprocess;
mod scores;
pub mod svm;
pub mod trees;

use super::prelude::*;

/// The first input as rows of features. A vector is one row.
fn feature_rows(graph: &mut Emitter, call: &Call) -> Result<ValueId> {
    let x = call.input(0)?;
    match graph.rank(x) {
        1 => graph.raise_rank(x, 2),
        2 => Ok(x),
        _ => bail!(
            InvalidShape,
            "it takes rows of features, not shape {:?}",
            graph.shape(x)
        ),
    }
}
