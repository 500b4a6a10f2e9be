//! The parts of a transformer that ONNX has operators for.

use super::indexing::scatter_along;
use super::prelude::*;
use crate::emit::Scoring;
use crate::ir::NanGuard;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Attention", 7, attention).with(&[
        "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
        "left_window_size right_window_size",
    ]),
    Operator::new("RotaryEmbedding", 4, rotate)
        .with(&["interleaved num_heads rotary_embedding_dim"]),
    Operator::new("TensorScatter", 3, write_cache).with(&["axis mode"]),
];

// The positions of the optional inputs of `Attention`.
const MASK: usize = 3;
const PAST_KEYS: usize = 4;
const PAST_VALUES: usize = 5;
const KEY_COUNTS: usize = 6;

/// `x` as `[batch, heads, steps, depth]`. With three axes, an attribute gives the number of heads.
fn by_head(graph: &mut Emitter, call: &Call, x: ValueId, attribute: &str) -> Result<ValueId> {
    let shape = graph.shape(x);
    match &shape[..] {
        [_, heads, _, _] => {
            if call.attributes.int(attribute)? != Some(0) {
                call.attributes.only(attribute, graph.fix(heads)?)?;
            }
            Ok(x)
        }
        [_, _, _] => {
            let heads = length(call.attributes.required_int(attribute)?, attribute)?;
            graph.split_heads(x, heads)
        }
        _ => bail!(InvalidShape, "it takes 3 or 4 axes, not shape {shape:?}"),
    }
}

/// A result by head, in the type and the rank of the node's first input.
fn like_first_input(graph: &mut Emitter, call: &Call, mut y: ValueId) -> Result<ValueId> {
    let x = call.input(0)?;
    if graph.rank(x) == 3 {
        y = graph.join_heads(y)?;
    }
    graph.cast(y, graph.element_type(x))
}

fn axes_of(graph: &Emitter, x: ValueId) -> [Length; 4] {
    let shape = graph.shape(x);
    std::array::from_fn(|axis| shape[axis].clone())
}

fn attention(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let queries = by_head(graph, call, call.input(0)?, "q_num_heads")?;
    let mut keys = by_head(graph, call, call.input(1)?, "kv_num_heads")?;
    let mut values = by_head(graph, call, call.input(2)?, "kv_num_heads")?;
    let [_, _, new_keys, _] = axes_of(graph, keys);
    if call
        .optional(PAST_KEYS)
        .or(call.optional(PAST_VALUES))
        .is_some()
    {
        for (present, past) in [(&mut keys, PAST_KEYS), (&mut values, PAST_VALUES)] {
            let past = graph.raise_rank(call.input(past)?, 4)?;
            *present = graph.concat(&[past, *present], 2)?;
        }
    }

    let [_, _, count, depth] = axes_of(graph, keys);
    let scale = match call.attributes.float("scale")? {
        Some(scale) => scale.into(),
        None => (graph.fixed(&depth)? as f64).sqrt().recip(),
    };
    let cap = call.attributes.float_or("softcap", 0.0)?;
    ensure!(cap >= 0.0, Unsupported, "softcap = {cap} is not supported");

    let plain = Scoring::new(scale, NanGuard::Off);
    let mut capped = plain.clone();
    capped.cap(cap);
    let mut masked = capped.clone();
    let heads = [queries, keys, values];
    mask(graph, call, &mut masked, heads, count - new_keys)?;
    if !masked.operands.is_empty() {
        masked.op.guard = NanGuard::NoKeys;
    }

    let y = graph.attention(heads, &masked)?;
    let mut outputs = vec![like_first_input(graph, call, y)?, keys, values];
    if call.wants(3) {
        let shown = match call.attributes.int_or("qk_matmul_output_mode", 0)? {
            0 => graph.attention_scores(heads, &plain)?,
            1 => graph.attention_scores(heads, &capped)?,
            2 => graph.attention_scores(heads, &masked)?,
            3 => {
                let scores = graph.attention_scores(heads, &masked)?;
                graph.attention_weights(scores, masked.op.guard)?
            }
            mode => bail!(InvalidModel, "qk_matmul_output_mode cannot be {mode}"),
        };
        outputs.push(graph.cast(shown, graph.element_type(queries))?);
    }
    Ok(outputs)
}

/// Adds the node's masks to `scoring`. The first `past` keys come before the first query.
fn mask(
    graph: &mut Emitter,
    call: &Call,
    scoring: &mut Scoring,
    [queries, keys, _]: [ValueId; 3],
    past: Length,
) -> Result<()> {
    let ([batch, _, steps, _], [_, _, count, _]) = (axes_of(graph, queries), axes_of(graph, keys));
    if let Some(mask) = call.optional(MASK) {
        let is_boolean = graph.element_type(mask) == ElementType::Bool;
        let (mask, hidden) = match is_boolean {
            true => (mask, 0.0),
            false if graph.element_type(mask).is_float() => (mask, f64::NEG_INFINITY),
            false => (graph.cast(mask, ElementType::F32)?, f64::NEG_INFINITY),
        };

        // A mask that is too short hides the keys that it does not reach.
        let mask = graph.raise_rank(mask, 4)?;
        let mut missing = graph.shape(mask);
        missing[3] = match graph.same(&count, &missing[3]) {
            true => 0.into(),
            false => (&count - &missing[3]).maximum(0),
        };
        let hidden = graph.filled(hidden, graph.element_type(mask), &missing)?;
        let mask = graph.concat(&[mask, hidden], 3)?;
        match is_boolean {
            true => scoring.mask(mask, false, f32::NEG_INFINITY),
            false => scoring.add(mask),
        }
    }

    let start = match call.optional(KEY_COUNTS) {
        Some(counts) => {
            ensure!(
                call.optional(PAST_KEYS).is_none(),
                InvalidModel,
                "it has both past keys and nonpad_kv_seqlen"
            );
            let counts = graph.reshape(counts, &shape![batch, 1, 1, 1])?;
            let positions = graph.positions(count, 3, 4)?;
            let exists = graph.compare(Comparison::Less, positions, counts)?;
            scoring.mask(exists, false, f32::NEG_INFINITY);
            let steps = graph.scalar_of(steps, ElementType::I64)?;
            graph.binary(Binary::Sub, counts, steps)?
        }
        None => graph.scalar_of(past, ElementType::I64)?,
    };
    let reach = |name: &str| match call.attributes.int_or(name, -1)? {
        -1 => Ok(None),
        keys => length(keys, "a window's size").map(Some),
    };
    let after = match call.attributes.flag("is_causal", false)? {
        true => Some(0),
        false => reach("right_window_size")?,
    };
    scoring.window(start, reach("left_window_size")?, after);
    Ok(())
}

fn rotate(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = graph.widen_float(call.input(0)?)?;
    let x = by_head(graph, call, x, "num_heads")?;
    let [batch, _, steps, depth] = &axes_of(graph, x);
    let depth = graph.fixed(depth)?;
    let rotated = match call.attributes.int_or("rotary_embedding_dim", 0)? {
        0 => depth,
        other => length(other, "rotary_embedding_dim")?,
    };
    ensure!(
        rotated <= depth && rotated.is_multiple_of(2),
        InvalidShape,
        "it cannot rotate {rotated} of a head's {depth} elements"
    );
    let half = rotated / 2;

    let mut factors = [call.input(1)?, call.input(2)?];
    for factor in &mut factors {
        if let Some(positions) = call.optional(3) {
            let table = graph.raise_rank(*factor, 2)?;
            *factor = graph.gather(table, positions, 0)?;
        }
        graph.check_broadcasts(*factor, &shape![batch, steps, half])?;
        let mut shape = graph.raise_rank(*factor, 3).map(|it| graph.shape(it))?;
        shape[2] = half.into();
        let each = graph.expand(*factor, &shape)?;
        shape.insert(1, 1.into());
        *factor = graph.reshape(each, &shape)?;
    }
    let y = graph.rotate(x, factors, call.attributes.flag("interleaved", false)?)?;
    Ok(vec![like_first_input(graph, call, y)?])
}

fn write_cache(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (cache, update) = (call.input(0)?, call.input(1)?);
    let (mut shape, given) = (graph.shape(cache), graph.shape(update));
    let axis = call.axis(-2, shape.len())?;
    let size = std::mem::replace(
        &mut shape[axis],
        given.get(axis).cloned().unwrap_or(0.into()),
    );
    ensure!(
        axis > 0 && graph.same_shape(&shape, &given) && graph.at_most(&shape[axis], &size),
        InvalidShape,
        "an update of {given:?} does not fit along axis {axis} of {:?}",
        graph.shape(cache)
    );

    let mut places = graph.positions(&shape[axis], axis, shape.len())?;
    if let Some(starts) = call.optional(2) {
        let starts = graph.along(starts, 0, shape.len())?;
        places = graph.binary(Binary::Add, places, starts)?;
    }
    if call
        .attributes
        .choice("mode", &[("linear", false), ("circular", true)])?
    {
        let size = graph.scalar_of(size, ElementType::I64)?;
        places = graph.binary(Binary::Rem, places, size)?;
    }
    let places = graph.expand(places, &shape)?;
    Ok(vec![scatter_along(
        graph,
        [cache, places, update],
        axis,
        None,
    )?])
}
