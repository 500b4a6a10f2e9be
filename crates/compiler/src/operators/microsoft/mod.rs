//! ONNX Runtime's own operators, which its optimisers, its quantizers and onnxruntime-genai write.
//!
//! Most are several standard operators in one, and are imported as those.

pub mod attention;
pub mod blocks;
pub mod cached_attention;
pub mod fused;
pub mod normalization;
pub mod quantized;

use super::prelude::*;

/// `x`, plus a bias if there is one.
fn plus(graph: &mut Emitter, x: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let Some(bias) = bias else {
        return Ok(x);
    };
    graph.check_broadcasts(bias, &graph.shape(x))?;
    graph.binary(Binary::Add, x, bias)
}

/// An attribute that counts something, and so is at least 1.
fn count(call: &Call, name: &str) -> Result<usize> {
    let count = length(call.attributes.required_int(name)?, name)?;
    ensure!(count > 0, InvalidModel, "{name} cannot be 0");
    Ok(count)
}

/// The shape of a tensor that must have `N` axes.
fn axes<const N: usize>(graph: &Emitter, x: ValueId, what: &str) -> Result<[Length; N]> {
    match graph.shape(x).try_into() {
        Ok(shape) => Ok(shape),
        Err(shape) => bail!(
            InvalidShape,
            "its {what} has shape {shape:?}, and needs {N} axes"
        ),
    }
}

/// Refuses the optional inputs at these positions.
fn refuse_inputs(call: &Call, inputs: &[(usize, &str)]) -> Result<()> {
    match inputs
        .iter()
        .find(|(index, _)| call.optional(*index).is_some())
    {
        Some((_, name)) => bail!(Unsupported, "its input {name} is not supported"),
        None => Ok(()),
    }
}

/// Applies a `layer` that takes and gives `[batch, channels, ..]` to an `x` that may have its channels last.
fn with_channels_first(
    graph: &mut Emitter,
    x: ValueId,
    is_channels_last: bool,
    layer: impl FnOnce(&mut Emitter, ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    if !is_channels_last {
        return layer(graph, x);
    }
    let x = channels_to_front(graph, x)?;
    let y = layer(graph, x)?;
    let order: Vec<_> = [0].into_iter().chain(2..graph.rank(y)).chain([1]).collect();
    graph.transpose(y, &order)
}

fn channels_to_front(graph: &mut Emitter, x: ValueId) -> Result<ValueId> {
    let rank = graph.rank(x);
    ensure!(
        rank > 2,
        InvalidShape,
        "shape {:?} lacks a batch, spatial or channel axis",
        graph.shape(x)
    );
    let order: Vec<_> = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
    graph.transpose(x, &order)
}
