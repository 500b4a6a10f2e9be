//! The parts of a transformer that ONNX has operators for.

use super::indexing::scatter_along;
use super::matmul::matmul;
use super::prelude::*;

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

const SWAP_HEADS_AND_STEPS: &[usize] = &[0, 2, 1, 3];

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
        [batch, steps, width] => {
            let heads = length(call.attributes.required_int(attribute)?, attribute)?;
            let apart = graph.reshape(
                x,
                &shape![batch, steps, heads, width.floor_div(heads.max(1))],
            )?;
            graph.transpose(apart, SWAP_HEADS_AND_STEPS)
        }
        _ => bail!(InvalidShape, "it takes 3 or 4 axes, not shape {shape:?}"),
    }
}

/// A result by head, in the type and the rank of the node's first input.
fn like_first_input(graph: &mut Emitter, call: &Call, mut y: ValueId) -> Result<ValueId> {
    let x = call.input(0)?;
    if graph.rank(x) == 3 {
        let [batch, heads, steps, depth] = axes_of(graph, y);
        y = graph.transpose(y, SWAP_HEADS_AND_STEPS)?;
        y = graph.reshape(y, &[batch, steps, heads * depth])?;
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

    let [batch, heads, steps, depth] = axes_of(graph, queries);
    let [key_batch, groups, count, _] = axes_of(graph, keys);
    let (heads, groups) = (graph.fixed(&heads)?, graph.fixed(&groups)?);
    let fits = graph.same(key_batch, &batch)
        && groups > 0
        && heads.is_multiple_of(groups)
        && graph.same_shape(&graph.shape(values)[..3], &shape![&batch, groups, &count]);
    ensure!(
        fits,
        InvalidShape,
        "queries {:?}, keys {:?} and values {:?} do not fit together",
        graph.shape(queries),
        graph.shape(keys),
        graph.shape(values)
    );

    // The heads that share keys are one long list of queries.
    let grouped = |last: &Length| shape![&batch, groups, &steps * (heads / groups), last];
    let scale = call.attributes.float("scale")?;
    let scale = scale.map_or((graph.fixed(&depth)? as f64).sqrt().recip(), f64::from);
    let (wide_queries, wide_keys) = (graph.widen_float(queries)?, graph.widen_float(keys)?);
    let scaled = graph.with_number(Binary::Mul, wide_queries, scale)?;
    let scaled = graph.reshape(scaled, &grouped(&depth))?;
    let columns = graph.transpose(wide_keys, &[0, 1, 3, 2])?;
    let products = matmul(graph, scaled, columns)?;
    let products = graph.reshape(products, &shape![&batch, heads, &steps, &count])?;

    let stages = stages(graph, call, products, &count - new_keys)?;
    let wide_values = graph.widen_float(values)?;
    let weights = graph.cast(stages[3], graph.element_type(wide_values))?;
    let weights = graph.reshape(weights, &grouped(&count))?;
    let y = matmul(graph, weights, wide_values)?;
    let y = graph.reshape(y, &shape![&batch, heads, &steps, &graph.shape(values)[3]])?;

    let mode = call.attributes.int_or("qk_matmul_output_mode", 0)?;
    let Some(&shown) = stages.get(length(mode, "qk_matmul_output_mode")?) else {
        bail!(InvalidModel, "qk_matmul_output_mode cannot be {mode}");
    };
    let outputs = vec![
        like_first_input(graph, call, y)?,
        keys,
        values,
        graph.cast(shown, graph.element_type(queries))?,
    ];

    Ok(outputs)
}

/// The scores as they are, then capped, then masked, and then as weights.
fn stages(
    graph: &mut Emitter,
    call: &Call,
    products: ValueId,
    past: Length,
) -> Result<[ValueId; 4]> {
    let cap = call.attributes.float_or("softcap", 0.0)?;
    ensure!(cap >= 0.0, Unsupported, "softcap = {cap} is not supported");
    let mut capped = products;
    if cap > 0.0 {
        capped = graph.with_number(Binary::Div, capped, cap)?;
        capped = graph.unary(Unary::Tanh, capped)?;
        capped = graph.with_number(Binary::Mul, capped, cap)?;
    }

    let bias = bias(graph, call, products, past)?;
    let masked = bias.map_or(Ok(capped), |bias| graph.binary(Binary::Add, capped, bias))?;
    let precise = match call.attributes.int("softmax_precision")? {
        Some(code) if code == ElementType::F64.to_onnx().into() => ElementType::F64,
        _ => graph.element_type(masked),
    };
    let scores = graph.cast(masked, precise)?;
    let mut weights = graph.on_floats(
        Op::Softmax {
            axis: 3,
            log: false,
        },
        scores,
    )?;

    // A query that may see no key gives zeros.
    if let Some(bias) = bias {
        let best = graph.reduce(Reduction::Max, bias, &[3])?;
        let is_blind = graph.equals(best, f64::NEG_INFINITY)?;
        let known = graph.graph.constant(is_blind);
        if known.is_none_or(|flags| flags.bytes().contains(&1)) {
            weights = graph.replace(is_blind, 0, weights)?;
        }
    }
    Ok([products, capped, masked, weights])
}

/// What the masks add to `scores`, with four axes: minus infinity where a query may not see a key.
fn bias(
    graph: &mut Emitter,
    call: &Call,
    scores: ValueId,
    past: Length,
) -> Result<Option<ValueId>> {
    let (shape, real) = (axes_of(graph, scores), graph.element_type(scores));
    let [batch, _, steps, count] = &shape;
    let keys = graph.positions(count, 3, 4)?;
    let mut conditions = Vec::new();

    let offset = match call.optional(KEY_COUNTS) {
        Some(counts) => {
            ensure!(
                call.optional(PAST_KEYS).is_none(),
                InvalidModel,
                "it has both past keys and nonpad_kv_seqlen"
            );
            let counts = graph.reshape(counts, &shape![batch, 1, 1, 1])?;
            conditions.push(graph.compare(Comparison::Less, keys, counts)?);
            let steps = graph.scalar_of(steps.clone(), ElementType::I64)?;
            graph.binary(Binary::Sub, counts, steps)?
        }
        None => graph.scalar_of(past, ElementType::I64)?,
    };
    let right = match call.attributes.flag("is_causal", false)? {
        true => 0,
        false => call.attributes.int_or("right_window_size", -1)?,
    };
    let left = call.attributes.int_or("left_window_size", -1)?;
    let queries = graph.positions(steps, 2, 4)?;
    let queries = graph.binary(Binary::Add, queries, offset)?;
    for (reach, later, earlier) in [(right, keys, queries), (left, queries, keys)] {
        if reach != -1 {
            let reach = length(reach, "a window's size")?;
            let limit = graph.with_number(Binary::Add, earlier, reach as f64)?;
            conditions.push(graph.compare(Comparison::LessOrEqual, later, limit)?);
        }
    }

    let zero = graph.scalar(0, real)?;
    let mut bias = match call.optional(MASK) {
        None if conditions.is_empty() => return Ok(None),
        None => zero,
        Some(mask) => {
            let mask = match graph.element_type(mask) {
                ElementType::Bool => graph.keep(mask, zero, f64::NEG_INFINITY)?,
                _ => graph.cast(mask, real)?,
            };
            // A mask that is too short hides the keys that it does not reach.
            let mask = graph.raise_rank(mask, 4)?;
            let mut missing = graph.shape(mask);
            missing[3] = match graph.same(count, &missing[3]) {
                true => 0.into(),
                false => (count - &missing[3]).maximum(0),
            };
            let hidden = graph.filled(f64::NEG_INFINITY, real, &missing)?;
            graph.concat(&[mask, hidden], 3)?
        }
    };
    for condition in conditions {
        bias = graph.keep(condition, bias, f64::NEG_INFINITY)?;
    }
    graph.check_broadcasts(bias, &shape)?;
    graph.raise_rank(bias, 4).map(Some)
}

fn rotate(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = graph.widen_float(call.input(0)?)?;
    let x = by_head(graph, call, x, "num_heads")?;
    let [batch, heads, steps, depth] = &axes_of(graph, x);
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

    // The two members of each pair lie along an axis of their own.
    let (pairs, axis) = match call.attributes.flag("interleaved", false)? {
        true => ([half, 2], 4),
        false => ([2, half], 3),
    };
    let front = graph.narrow(x, 3, 0, rotated)?;
    let front = graph.reshape(front, &shape![batch, heads, steps, pairs[0], pairs[1]])?;
    let (first, second) = (
        graph.narrow(front, axis, 0, 1)?,
        graph.narrow(front, axis, 1, 1)?,
    );

    let mut factors = [call.input(1)?, call.input(2)?];
    for factor in &mut factors {
        if let Some(positions) = call.optional(3) {
            let table = graph.raise_rank(*factor, 2)?;
            *factor = graph.gather(table, positions, 0)?;
        }
        graph.check_broadcasts(*factor, &shape![batch, steps, half])?;
        let each = graph.raise_rank(*factor, 3)?;
        let mut shape = graph.shape(each);
        shape.insert(1, 1.into());
        shape.insert(axis, 1.into());
        let each = graph.reshape(each, &shape)?;
        *factor = graph.widen_float(each)?;
    }
    let mut parts = Vec::new();
    for (function, [a, b]) in [
        (Binary::Sub, factors),
        (Binary::Add, [factors[1], factors[0]]),
    ] {
        let terms = [
            graph.binary(Binary::Mul, first, a)?,
            graph.binary(Binary::Mul, second, b)?,
        ];
        parts.push(graph.binary(function, terms[0], terms[1])?);
    }

    let front = graph.concat(&parts, axis)?;
    let front = graph.reshape(front, &shape![batch, heads, steps, rotated])?;
    let rest = graph.narrow(x, 3, rotated, depth - rotated)?;
    let y = graph.concat(&[front, rest], 3)?;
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
