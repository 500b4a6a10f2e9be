//! Attention whose keys grow by a past, with padding masks, and rotary positions.

use super::quantized::{Quantized, integer_product};
use super::{axes, count, plus, refuse_inputs};
use crate::emit::Scoring;
use crate::ir::NanGuard;
use crate::operators::prelude::*;

const SHARED: &str = "mask_filter_value num_heads scale unidirectional";
const PROJECTING: &str = "do_rotary past_present_share_buffer";

pub const OPERATORS: &[Operator] = &[
    Operator::microsoft("Attention", 7, projecting).with(&[
        SHARED,
        PROJECTING,
        "qkv_hidden_sizes rotary_embedding_dim",
    ]),
    Operator::microsoft("MultiHeadAttention", 10, multi_head).with(&[SHARED]),
    Operator::microsoft("QAttention", 9, projecting_integers).with(&[SHARED, PROJECTING]),
    Operator::microsoft("RotaryEmbedding", 4, rotary_embedding)
        .with(&["interleaved is_packed_batching num_heads rotary_embedding_dim scale"]),
];

/// Scores with the node's scale, of which zero asks for the usual one.
pub fn scaled(graph: &Emitter, call: &Call, queries: ValueId) -> Result<Scoring> {
    let scale = match call.attributes.float_or("scale", 0.0)? {
        0.0 => (graph.fixed(&graph.shape(queries)[3])? as f64)
            .sqrt()
            .recip(),
        scale => scale.into(),
    };
    Ok(Scoring::new(scale, NanGuard::Off))
}

/// Whether each key is padding, ready to broadcast against the scores.
fn padding(graph: &mut Emitter, mask: ValueId, [batch, keys]: [&Length; 2]) -> Result<ValueId> {
    let mask = graph.cast(mask, ElementType::I64)?;
    let is_token = match &graph.shape(mask)[..] {
        // The end of each sequence, and then perhaps the start of each.
        [entries] => {
            let has_starts = !graph.same(entries, batch);
            ensure!(
                !has_starts || graph.same(entries, batch * 2),
                Unsupported,
                "a mask of {entries} entries for a batch of {batch} is not supported"
            );
            let positions = graph.positions(keys, 3, 4)?;
            let bounds =
                graph.reshape(mask, &shape![1 + usize::from(has_starts), batch, 1, 1, 1])?;
            let lies_before = |graph: &mut Emitter, index: usize| {
                let bound = graph.narrow(bounds, 0, index, 1)?;
                let bound = graph.along(bound, 0, 4)?;
                graph.compare(Comparison::Less, positions, bound)
            };
            let is_before_end = lies_before(graph, 0)?;
            match has_starts {
                true => lies_before(graph, 1).and_then(|it| graph.replace(it, 0, is_before_end))?,
                false => is_before_end,
            }
        }
        [batch, rest @ ..] if rest.len() <= 2 => {
            let queries = if rest.len() == 2 {
                rest[0].clone()
            } else {
                1.into()
            };
            let mask = graph.reshape(mask, &shape![batch, 1, queries, &rest[rest.len() - 1]])?;
            graph.exceeds(mask, 0)?
        }
        shape => bail!(Unsupported, "a mask of shape {shape:?} is not supported"),
    };
    graph.equals(is_token, 0)
}

/// What the node does with its scores. The first `past` keys come before the first query.
fn scoring(
    graph: &mut Emitter,
    call: &Call,
    [queries, keys, _]: [ValueId; 3],
    past: Length,
    [mask, bias]: [Option<ValueId>; 2],
) -> Result<Scoring> {
    let mut scoring = scaled(graph, call, queries)?;
    let ([batch, _, steps, _], [_, _, count, _]) =
        (axes(graph, queries, "query")?, axes(graph, keys, "key")?);
    let mut is_causal = call.attributes.flag("unidirectional", false)?;
    let start = graph.scalar_of(past, ElementType::I64)?;
    bias.into_iter().for_each(|bias| scoring.add(bias));

    if let Some(mask) = mask {
        let penalty = call.attributes.float_or("mask_filter_value", -10000.0)?;
        let is_padding = padding(graph, mask, [&batch, &count])?;
        let zero = graph.scalar(0, ElementType::F32)?;
        let mut penalties = graph.replace(is_padding, penalty, zero)?;
        // Later keys get the least float. If padding does too, a query that is padding sees them all.
        if is_causal && penalty <= f32::MIN {
            let (own, others) = (graph.positions(steps, 2, 4)?, graph.positions(count, 3, 4)?);
            let own = graph.binary(Binary::Add, own, start)?;
            let is_later = graph.compare(Comparison::Less, own, others)?;
            penalties = graph.replace(is_later, f32::MIN, penalties)?;
            is_causal = false;
        }
        scoring.add(penalties);
    }
    scoring.window(start, None, is_causal.then_some(0));
    Ok(scoring)
}

fn projecting(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    refuse_inputs(call, &[(6, "past_sequence_length")])?;
    let product = Standard::new(call, "MatMul").emit(graph, [call.input(0)?, call.input(1)?])?;
    let packed = plus(graph, product, call.optional(2))?;
    attend_to_self(
        graph,
        call,
        packed,
        call.optional(4),
        [call.optional(3), call.optional(5)],
    )
}

fn projecting_integers(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let factors = [
        Quantized::at(call, [0, 3, 6])?,
        Quantized::at(call, [1, 4, 7])?,
    ];
    let packed = integer_product(graph, call, factors, call.optional(2))?;
    attend_to_self(
        graph,
        call,
        packed,
        call.optional(8),
        [call.optional(5), None],
    )
}

/// Each row of `packed` is a query, a key and a value. The `past` is keys and values, stacked.
fn attend_to_self(
    graph: &mut Emitter,
    call: &Call,
    packed: ValueId,
    past: Option<ValueId>,
    mask_and_bias: [Option<ValueId>; 2],
) -> Result<Vec<ValueId>> {
    call.attributes.only("do_rotary", 0)?;
    call.attributes.only("past_present_share_buffer", 0)?;
    let [_, steps, width] = axes(graph, packed, "input")?;
    let widths = match *call.attributes.ints("qkv_hidden_sizes")? {
        [] => [(); 3].map(|()| width.floor_div(3)),
        [a, b, c] => [
            length(a, "a width")?,
            length(b, "a width")?,
            length(c, "a width")?,
        ]
        .map(Length::from),
        _ => bail!(InvalidModel, "qkv_hidden_sizes must have 3 entries"),
    };
    let mut heads = split_rows(graph, packed, widths)?;
    for x in &mut heads {
        *x = graph.split_heads(*x, count(call, "num_heads")?)?;
    }
    if let Some(past) = past {
        let [pair, shape @ ..] = axes::<5>(graph, past, "past")?;
        ensure!(
            graph.same(&pair, 2),
            InvalidShape,
            "its past must stack keys and values"
        );
        for (index, present) in heads[1..].iter_mut().enumerate() {
            let earlier = graph.narrow(past, 0, index, 1)?;
            let earlier = graph.reshape(earlier, &shape)?;
            *present = graph.concat(&[earlier, *present], 2)?;
        }
    }

    let earlier = &graph.shape(heads[1])[2] - steps;
    let scoring = scoring(graph, call, heads, earlier, mask_and_bias)?;
    let y = graph.attention(heads, &scoring)?;
    let mut outputs = vec![graph.join_heads(y)?];
    if call.wants(1) {
        outputs.push(graph.stack(&heads[1..], 0)?);
    }
    Ok(outputs)
}

/// The three parts of the last axis, which has one.
pub fn split_rows(graph: &mut Emitter, x: ValueId, widths: [Length; 3]) -> Result<[ValueId; 3]> {
    let axis = graph.rank(x) - 1;
    let width = graph.shape(x).swap_remove(axis);
    ensure!(
        graph.same(widths.iter().sum::<Length>(), &width),
        InvalidShape,
        "a width of {width} does not split into queries, keys and values of {widths:?}"
    );
    let [a, b, c] = &widths;
    Ok([
        graph.narrow(x, axis, 0, a)?,
        graph.narrow(x, axis, a, b)?,
        graph.narrow(x, axis, a + b, c)?,
    ])
}

/// The operands that `packed` interleaves as `[batch, steps, heads, operands, depth]`, each with three axes.
fn unpack(graph: &mut Emitter, packed: ValueId, operands: usize) -> Result<Vec<ValueId>> {
    let [batch, steps, heads, given, depth] = axes(graph, packed, "packed input")?;
    ensure!(
        graph.same(&given, operands),
        InvalidShape,
        "it packs {given} operands, and must pack {operands}"
    );
    let shape = [batch, steps, heads * depth];
    let operand = |index| {
        let operand = graph.narrow(packed, 3, index, 1)?;
        graph.reshape(operand, &shape)
    };
    (0..operands).map(operand).collect()
}

fn multi_head(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    refuse_inputs(
        call,
        &[(8, "past_sequence_length"), (9, "cache_indirection")],
    )?;
    let given = match (call.input(0)?, call.optional(1), call.optional(2)) {
        (packed, None, _) => unpack(graph, packed, 3)?,
        (queries, Some(packed), None) => [vec![queries], unpack(graph, packed, 2)?].concat(),
        (queries, Some(keys), Some(values)) => vec![queries, keys, values],
    };
    let mut heads = [given[0], given[1], given[2]];
    let mut biases = [None; 3];
    if let Some(bias) = call.optional(3) {
        let ([_, _, width], [total]) =
            (axes(graph, heads[0], "query")?, axes(graph, bias, "bias")?);
        let rest = graph.extent(total - &width * 2, "the width of the values")?;
        biases = split_rows(graph, bias, [width.clone(), width, rest])?.map(Some);
    }
    // Keys and values with four axes come from an earlier run, and have had their bias.
    for (x, bias) in heads.iter_mut().zip(biases) {
        if graph.rank(*x) != 4 {
            let biased = plus(graph, *x, bias)?;
            *x = graph.split_heads(biased, count(call, "num_heads")?)?;
        }
    }

    let mut earlier = Length::from(0);
    if call.optional(6).or(call.optional(7)).is_some() {
        for (present, input) in heads[1..].iter_mut().zip([6, 7]) {
            [_, _, earlier, _] = axes(graph, call.input(input)?, "past")?;
            *present = graph.concat(&[call.input(input)?, *present], 2)?;
        }
    }
    let scoring = scoring(
        graph,
        call,
        heads,
        earlier,
        [call.optional(4), call.optional(5)],
    )?;
    let y = graph.attention(heads, &scoring)?;
    let mut outputs = vec![graph.join_heads(y)?, heads[1], heads[2]];
    if call.wants(3) {
        outputs.push(graph.attention_scores(heads, &scoring)?);
    }
    Ok(outputs)
}

/// The rows of a table of cosines and one of sines at `positions [batch, steps]`, for all heads.
pub fn angles(
    graph: &mut Emitter,
    tables: [ValueId; 2],
    positions: ValueId,
) -> Result<[ValueId; 2]> {
    let [batch, steps] = axes(graph, positions, "position_ids")?;
    let positions = graph.reshape(positions, &shape![batch, 1, steps])?;
    let [cosines, sines] = tables.map(|table| {
        axes::<2>(graph, table, "table of angles")?;
        graph.gather(table, positions, 0)
    });
    Ok([cosines?, sines?])
}

/// The `I64 [batch, steps]` positions that count up from `starts`.
pub fn counting_from(graph: &mut Emitter, starts: ValueId, steps: &Length) -> Result<ValueId> {
    let starts = graph.cast(starts, ElementType::I64)?;
    let (starts, offsets) = (graph.along(starts, 0, 2)?, graph.positions(steps, 1, 2)?);
    graph.binary(Binary::Add, starts, offsets)
}

fn rotary_embedding(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, attributes) = (call.input(0)?, call.attributes);
    attributes.only("is_packed_batching", 0)?;
    let scale = attributes.float_or("scale", 1.0)?;
    ensure!(
        scale == 1.0,
        Unsupported,
        "scale = {scale} is not supported"
    );
    let [_, half] = axes(graph, call.input(2)?, "cos_cache")?;
    let rotated = attributes.int_or("rotary_embedding_dim", 0)?;
    ensure!(
        rotated == 0 || graph.same(&half * 2, length(rotated, "rotary_embedding_dim")?),
        InvalidShape,
        "tables of {half} columns do not rotate {rotated} elements"
    );

    let by_head = match &graph.shape(x)[..] {
        [_, _, width] if rotated == 0 => {
            graph.split_heads(x, graph.fixed(&width.floor_div((&half * 2).maximum(1)))?)?
        }
        [_, _, _] => graph.split_heads(x, count(call, "num_heads")?)?,
        _ => x,
    };
    let ([_, _, steps, _], mut positions) = (axes(graph, by_head, "input")?, call.input(1)?);
    if graph.rank(positions) < 2 {
        let start = graph.as_scalar(positions)?;
        positions = counting_from(graph, start, &steps)?;
    }
    let angles = angles(graph, [call.input(2)?, call.input(3)?], positions)?;
    let y = graph.rotate(by_head, angles, attributes.flag("interleaved", false)?)?;
    Ok(vec![if by_head == x {
        y
    } else {
        graph.join_heads(y)?
    }])
}
