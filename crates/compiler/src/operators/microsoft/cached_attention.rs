//! `GroupQueryAttention`: causal attention over a cache, in which each sequence has a length of its own.

use super::attention::{angles, counting_from, scaled, split_rows};
use super::{axes, count, refuse_inputs};
use crate::emit::Scoring;
use crate::ir::NanGuard;
use crate::operators::prelude::*;

pub const OPERATORS: &[Operator] = &[Operator::microsoft("GroupQueryAttention", 17, attention)
    .with(&[
        "causal kv_num_heads local_window_size num_heads qk_output scale smooth_softmax softcap",
        "do_rotary rotary_interleaved k_norm_epsilon q_norm_epsilon qk_norm_epsilon",
        "k_quant_type kv_cache_bit_width sliding_window_cache v_quant_type",
    ])];

// The positions of the inputs.
const PAST: [usize; 2] = [3, 4];
const LAST_POSITIONS: usize = 5;
const TOTAL: usize = 6;
const ANGLES: [usize; 2] = [7, 8];
const POSITIONS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
const NORMS: [(usize, &str); 2] = [(14, "q_norm_epsilon"), (15, "k_norm_epsilon")];

/// Where the new tokens lie in the cache.
struct Extent {
    /// The number of new tokens, with any padding after them.
    steps: Length,
    /// The length of the longest sequence.
    total: Length,
    /// The length of the cache that comes out.
    capacity: Length,
    /// `I64 [batch]`: the length of each sequence, with its new tokens.
    lengths: ValueId,
    /// `I64 [batch]`: the position of the first new token. A prompt has none, and starts at zero.
    starts: Option<ValueId>,
}

impl Extent {
    fn of(graph: &mut Emitter, call: &Call, queries: ValueId) -> Result<Self> {
        let [batch, _, steps, _] = axes(graph, queries, "query")?;
        let total = graph.one_length(call.input(TOTAL)?, "total_sequence_length")?;
        let total = graph.extent(total, "total_sequence_length")?;
        let past = match call.optional(PAST[0]) {
            Some(past) => axes::<4>(graph, past, "past_key")?[2].clone(),
            None => 0.into(),
        };
        let capacity = if graph.at_most(&past, &total) {
            total.clone()
        } else {
            past.clone()
        };
        let last = graph.cast(call.input(LAST_POSITIONS)?, ElementType::I64)?;
        let last = graph.reshape(last, &[batch])?;
        let lengths = graph.with_number(Binary::Add, last, 1)?;

        let mut starts = None;
        if graph.at_most(&steps + 1, &total) {
            let count = graph.scalar_of(steps.clone(), ElementType::I64)?;
            let given = graph.binary(Binary::Sub, lengths, count)?;
            // Looking a start up makes a fault of one that lies outside the past.
            let allowed = graph.iota(&[past.minimum(&capacity - &steps) + 1])?;
            let is_forward = graph.exceeds(given, -1)?;
            let given = graph.keep(is_forward, given, i32::MIN)?;
            starts = Some(graph.gather(allowed, given, 0)?);
        } else {
            ensure!(
                graph.same(&steps, &total),
                InvalidShape,
                "total_sequence_length is {total}, and it has {steps} new tokens"
            );
        }
        Ok(Self {
            steps,
            total,
            capacity,
            lengths,
            starts,
        })
    }

    /// A cache of `length` entries: each sequence's past, then its `new` entries, then zeros.
    fn append(
        &self,
        graph: &mut Emitter,
        (past, new): (Option<ValueId>, ValueId),
        length: &Length,
    ) -> Result<ValueId> {
        match (self.starts, past) {
            (Some(starts), Some(past)) => graph.append([past, new, starts], length),
            (Some(_), None) => bail!(
                InvalidShape,
                "total_sequence_length is {}, and it has no past",
                self.total
            ),
            (None, _) => {
                let [batch, heads, _, depth] = axes(graph, new, "key")?;
                let rest = shape![batch, heads, length - &self.steps, depth];
                let zeros = graph.zeros(graph.element_type(new), &rest)?;
                graph.concat(&[new, zeros], 2)
            }
        }
    }
}

fn attention(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    refuse_inputs(
        call,
        &[(12, "k_scale"), (13, "v_scale"), (16, "query_seqlens")],
    )?;
    call.attributes.only("sliding_window_cache", 0)?;
    call.attributes.only("qk_output", 0)?;
    for name in ["k_quant_type", "v_quant_type"] {
        call.attributes.choice(name, &[("NONE", ())])?;
    }

    let mut heads = by_head(graph, call)?;
    let extent = Extent::of(graph, call, heads[0])?;
    for (x, (input, name)) in heads.iter_mut().zip(NORMS) {
        if let Some(scale) = call.optional(input) {
            let epsilon = call.attributes.float_or("qk_norm_epsilon", 1e-6)?;
            let norm = Standard::new(call, "RMSNormalization")
                .with("epsilon", call.attributes.float_or(name, epsilon)?);
            *x = norm.emit(graph, [*x, scale])?;
        }
    }
    if call.attributes.flag("do_rotary", false)? {
        let positions = positions(graph, call, &extent)?;
        let angles = angles(
            graph,
            [call.input(ANGLES[0])?, call.input(ANGLES[1])?],
            positions,
        )?;
        for x in &mut heads[..2] {
            *x = graph.rotate(
                *x,
                angles,
                call.attributes.flag("rotary_interleaved", false)?,
            )?;
        }
    }

    let mut present = Vec::new();
    for (x, past) in heads[1..].iter_mut().zip(PAST) {
        let parts = (call.optional(past), *x);
        present.push(extent.append(graph, parts, &extent.capacity)?);
        if extent.starts.is_some() {
            *x = extent.append(graph, parts, &extent.total)?;
        }
    }
    let scoring = scoring(graph, call, &extent, heads[0])?;
    let y = match call.optional(SINKS) {
        Some(sinks) => with_sinks(graph, heads, &scoring, sinks)?,
        None if call.attributes.int_or("smooth_softmax", 0)? == 1 => {
            let zero = graph.scalar(0, ElementType::F32)?;
            with_sinks(graph, heads, &scoring, zero)?
        }
        None => graph.attention(heads, &scoring)?,
    };
    Ok([vec![graph.join_heads(y)?], present].concat())
}

/// The queries, keys and values, which may all be in the first input.
fn by_head(graph: &mut Emitter, call: &Call) -> Result<[ValueId; 3]> {
    let groups = count(call, "kv_num_heads")?;
    let (counts, first) = ([count(call, "num_heads")?, groups, groups], call.input(0)?);
    let mut operands = match call.optional(1) {
        Some(keys) => [first, keys, call.input(2)?],
        None => {
            let [_, _, width] = axes(graph, first, "query")?;
            let depth = width.floor_div(counts.iter().sum::<usize>());
            split_rows(graph, first, counts.map(|count| &depth * count))?
        }
    };
    for (x, count) in operands.iter_mut().zip(counts) {
        *x = graph.split_heads(*x, count)?;
    }
    let [queries, keys, values] = operands.map(|x| graph.shape(x).swap_remove(2));
    ensure!(
        graph.same(&queries, &keys) && graph.same(&queries, &values),
        Unsupported,
        "{keys} new keys for {queries} queries are not supported"
    );
    Ok(operands)
}

/// The `[batch, steps]` positions by which the new tokens are rotated.
fn positions(graph: &mut Emitter, call: &Call, extent: &Extent) -> Result<ValueId> {
    let starts = match (call.optional(POSITIONS), extent.starts) {
        (Some(positions), Some(_)) => return Ok(positions),
        // A whole batch of prompts counts up from the first position that is given.
        (Some(positions), None) => {
            let (all, first) = (
                graph.flatten(positions)?,
                graph.scalar(0, ElementType::I64)?,
            );
            graph.gather(all, first, 0)?
        }
        (None, Some(starts)) => starts,
        (None, None) => graph.scalar(0, ElementType::I64)?,
    };
    counting_from(graph, starts, &extent.steps)
}

fn scoring(graph: &mut Emitter, call: &Call, extent: &Extent, queries: ValueId) -> Result<Scoring> {
    let mut scoring = scaled(graph, call, queries)?;
    scoring.cap(call.attributes.float_or("softcap", 0.0)?.max(0.0));
    call.optional(BIAS)
        .into_iter()
        .for_each(|bias| scoring.add(bias));

    let is_causal = call.attributes.flag("causal", true)?;
    // After a past, the last query is the end of its sequence, and so no query sees padding.
    if !is_causal || extent.starts.is_none() {
        let (keys, lengths) = (
            graph.positions(&extent.total, 3, 4)?,
            graph.along(extent.lengths, 0, 4)?,
        );
        let exists = graph.compare(Comparison::Less, keys, lengths)?;
        scoring.mask(exists, false, f32::NEG_INFINITY);
        scoring.op.guard = NanGuard::NoKeys;
    }
    // The window counts the query's own token.
    let before = match call.attributes.int_or("local_window_size", -1)? {
        ..=0 => None,
        size => Some(length(size, "local_window_size")? - 1),
    };
    let starts = match extent.starts {
        Some(starts) => graph.along(starts, 0, 4)?,
        None => graph.scalar(0, ElementType::I64)?,
    };
    scoring.window(starts, before, is_causal.then_some(0));
    Ok(scoring)
}

/// Attention in which each head also gives weight to a key with no value, whose score is its sink.
fn with_sinks(
    graph: &mut Emitter,
    heads: [ValueId; 3],
    scoring: &Scoring,
    sinks: ValueId,
) -> Result<ValueId> {
    let scores = graph.attention_scores(heads, scoring)?;
    let [batch, count, steps, keys] = axes(graph, scores, "query")?;
    let sinks = graph.along(sinks, 1, 4)?;
    let sinks = graph.expand(sinks, &shape![batch, count, steps, 1])?;
    let scores = graph.concat(&[scores, sinks], 3)?;
    let weights = graph.attention_weights(scores, scoring.op.guard)?;
    let weights = graph.narrow(weights, 3, 0, keys)?;
    graph.grouped_product(weights, heads[2])
}
