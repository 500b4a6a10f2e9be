//! Normalisations, with the sums and embeddings before them.

use super::quantized::dequantize;
use super::{axes, plus, with_channels_first};
use crate::operators::prelude::*;

const GROUPS: &str = "activation channels_last epsilon groups";

pub const OPERATORS: &[Operator] = &[
    // The type of the mask's index says only whether a mask is given.
    Operator::microsoft("EmbedLayerNormalization", 9, embed)
        .with(&["epsilon mask_index_type"])
        .on_stored_types(),
    Operator::microsoft("GroupNorm", 3, |graph, call| {
        Ok(vec![by_groups(graph, call, call.input(0)?)?])
    })
    .with(&[GROUPS]),
    Operator::microsoft("QEmbedLayerNormalization", 18, embed_quantized).with(&["epsilon"]),
    // ONNX Runtime keeps this one in the standard's domain.
    Operator::new("SimplifiedLayerNormalization", 2, |graph, call| {
        Standard::like(call, "RMSNormalization").emit_all(graph, call.inputs.clone())
    })
    .with(&["axis epsilon stash_type"]),
    Operator::microsoft("SkipGroupNorm", 5, skip_by_groups).with(&[GROUPS]),
    Operator::microsoft("SkipLayerNormalization", 5, |graph, call| {
        skip(graph, call, "LayerNormalization", 4)
    })
    .with(&["epsilon"]),
    Operator::microsoft("SkipSimplifiedLayerNormalization", 4, |graph, call| {
        skip(graph, call, "RMSNormalization", 3)
    })
    .with(&["epsilon"]),
];

fn normalization<'a>(call: &'a Call, name: &str) -> Result<Standard<'a>> {
    let epsilon = call.attributes.float_or("epsilon", 1e-12)?;
    Ok(Standard::new(call, name).with("epsilon", epsilon))
}

/// The standard normalisation `name` of a residual sum. Its parameters come before the input `bias`.
fn skip(graph: &mut Emitter, call: &Call, name: &str, bias: usize) -> Result<Vec<ValueId>> {
    ensure!(
        !call.wants(1) && !call.wants(2),
        Unsupported,
        "its outputs for training are not supported"
    );
    // The bias goes first, so that it folds into the layer before.
    let biased = plus(graph, call.input(0)?, call.optional(bias))?;
    let sum = plus(graph, biased, Some(call.input(1)?))?;
    let parameters = (2..bias).map(|index| call.optional(index));
    let y = normalization(call, name)?.emit(graph, [Some(sum)].into_iter().chain(parameters))?;
    Ok(vec![y, y, y, sum])
}

fn by_groups(graph: &mut Emitter, call: &Call, x: ValueId) -> Result<ValueId> {
    let attributes = call.attributes;
    let layer = Standard::like(call, "GroupNormalization")
        .with("num_groups", attributes.required_int("groups")?);
    let y = with_channels_first(
        graph,
        x,
        attributes.flag("channels_last", true)?,
        |graph, x| layer.emit(graph, [x, call.input(1)?, call.input(2)?]),
    )?;
    match attributes.flag("activation", false)? {
        true => Standard::new(call, "Swish").emit(graph, [y]),
        false => Ok(y),
    }
}

fn skip_by_groups(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    call.attributes.only("channels_last", 1)?;
    let mut skip = call.input(3)?;
    if let [batch, channels] = &graph.shape(skip)[..] {
        skip = graph.reshape(skip, &shape![batch, 1, 1, channels])?;
    }
    let biased = plus(graph, call.input(0)?, call.optional(4))?;
    let sum = plus(graph, biased, Some(skip))?;
    Ok(vec![by_groups(graph, call, sum)?, sum])
}

// The inputs of the embedding layers.
const TOKENS: usize = 0;
const SEGMENTS: usize = 1;
const TOKEN_TABLE: usize = 2;
const POSITION_TABLE: usize = 3;
const SEGMENT_TABLE: usize = 4;
const SCALE: usize = 5;
const BIAS: usize = 6;
const MASK: usize = 7;
const POSITIONS: usize = 8;

fn embed(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    embed_with(graph, call, call.optional(POSITIONS), |graph, x, _| {
        graph.widen_half(x)
    })
}

/// The five weights have five scales after the mask, and then five zero points.
fn embed_quantized(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    embed_with(graph, call, None, |graph, x, input| {
        dequantize(graph, call, x, input + 6, input + 11)
    })
}

/// `decode` makes floats of what is taken from the weight at an input's position.
fn embed_with(
    graph: &mut Emitter,
    call: &Call,
    positions: Option<ValueId>,
    decode: impl Fn(&mut Emitter, ValueId, usize) -> Result<ValueId>,
) -> Result<Vec<ValueId>> {
    let [batch, steps] = axes(graph, call.input(TOKENS)?, "input_ids")?;
    let look_up = |graph: &mut Emitter, input: usize, indices: Option<ValueId>| {
        let table = call.input(input)?;
        let [rows, _] = axes(graph, table, "embedding")?;
        let entries = match indices {
            Some(indices) => graph.gather(table, indices, 0)?,
            None if graph.at_most(&steps, &rows) => graph.narrow(table, 0, 0, &steps)?,
            None => bail!(InvalidShape, "it has {rows} positions for {steps} tokens"),
        };
        decode(graph, entries, input)
    };
    let mut sum = look_up(graph, TOKEN_TABLE, call.optional(TOKENS))?;
    let placed = look_up(graph, POSITION_TABLE, positions)?;
    sum = plus(graph, sum, Some(placed))?;
    if let Some(segments) = call.optional(SEGMENTS) {
        let entries = look_up(graph, SEGMENT_TABLE, Some(segments))?;
        sum = plus(graph, sum, Some(entries))?;
    }
    let scale = decode(graph, call.input(SCALE)?, SCALE)?;
    let bias = decode(graph, call.input(BIAS)?, BIAS)?;
    let y = normalization(call, "LayerNormalization")?.emit(graph, [sum, scale, bias])?;

    let counts = match call.optional(MASK) {
        Some(mask) => {
            let mask = graph.reshape(mask, &[&batch, &steps])?;
            let is_token = graph.equals(mask, 1)?;
            let ones = graph.cast(is_token, ElementType::I32)?;
            let counts = graph.reduce(Reduction::Sum, ones, &[1])?;
            graph.flatten(counts)?
        }
        None => graph.zeros(ElementType::I32, &[batch])?,
    };
    Ok(vec![y, counts, sum])
}
