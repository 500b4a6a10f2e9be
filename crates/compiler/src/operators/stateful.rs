//! The layers of hybrid language models that carry a state from token to token.

use super::prelude::*;
use crate::ir::{Constant, Tensor};

const LINEAR: &str = "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads";

pub const OPERATORS: &[Operator] = &[
    Operator::new("CausalConvWithState", 4, causal_convolution).with(&["activation dilation"]),
    Operator::microsoft("CausalConvWithState", 4, causal_convolution)
        .with(&["activation dilation ndim"]),
    // The size of a chunk is a hint, which does not change the result.
    Operator::new("LinearAttention", 6, attention_shapes)
        .with(&[LINEAR])
        .on_host(linear_attention),
    Operator::microsoft("LinearAttention", 6, attention_shapes)
        .with(&[LINEAR])
        .on_host(linear_attention),
];

fn causal_convolution(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    call.attributes.only("ndim", 1)?;
    let (x, weights) = (call.input(0)?, call.input(1)?);
    let dilation = call.attributes.int_or("dilation", 1)?;
    let ([batch, _, steps], &[channels, 1, taps @ (1..)]) =
        (&graph.shape(x)[..], &graph.fixed_shape(weights)?[..])
    else {
        bail!(
            InvalidShape,
            "weights {:?} do not fit an input of {:?}",
            graph.shape(weights),
            graph.shape(x)
        );
    };
    let history = graph.extent(
        Length::from(taps - 1) * length(dilation, "dilation")?,
        "its history",
    )?;
    let past = match call.optional(3) {
        Some(past) => graph.reshape(past, &shape![batch, channels, &history])?,
        None => graph.zeros(graph.element_type(x), &shape![batch, channels, &history])?,
    };
    let whole = graph.concat(&[past, x], 2)?;
    let present = graph.narrow(whole, 2, steps, history)?;
    if steps.is(0) {
        return Ok(vec![x, present]);
    }
    let layer = Standard::new(call, "Conv")
        .with("group", channels as i64)
        .with("dilations", vec![dilation]);
    let mut y = layer.emit(graph, [Some(whole), Some(weights), call.optional(2)])?;
    if call.attributes.choice(
        "activation",
        &[("none", false), ("silu", true), ("swish", true)],
    )? {
        y = Standard::new(call, "Swish").emit(graph, [y])?;
    }
    Ok(vec![y, present])
}

/// The numbers of heads of a linear attention.
struct Heads {
    queries: usize,
    /// Each head of values has a state.
    states: usize,
}

impl Heads {
    fn of(attributes: &crate::program::Attributes) -> Result<Self> {
        let [queries, keys, values] = ["q_num_heads", "kv_num_heads", "v_num_heads"]
            .map(|name| length(attributes.int_or(name, 0)?, name));
        let (queries, keys, values) = (queries?, keys?, values?);
        let states = if values == 0 { keys } else { values };
        ensure!(
            queries.min(keys) > 0
                && states.is_multiple_of(keys)
                && queries.max(states).is_multiple_of(queries.min(states)),
            InvalidModel,
            "{queries} heads of queries, {keys} of keys and {states} of values do not fit together"
        );
        Ok(Self { queries, states })
    }

    fn outputs(&self) -> usize {
        self.queries.max(self.states)
    }
}

fn attention_shapes(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let heads = Heads::of(call.attributes)?;
    let (queries, values) = (graph.shape(call.input(0)?), graph.shape(call.input(2)?));
    let ([batch, steps, query_width], [_, _, value_width]) = (&queries[..], &values[..]) else {
        bail!(
            InvalidShape,
            "it takes 3 axes, not shapes {queries:?} and {values:?}"
        );
    };
    let (rows, columns) = (
        query_width.floor_div(heads.queries),
        value_width.floor_div(heads.states),
    );
    let shapes = [
        shape![batch, steps, &columns * heads.outputs()].to_vec(),
        shape![batch, heads.states, &rows, &columns].to_vec(),
        shape![batch, steps, heads.states, rows, columns].to_vec(),
    ];
    shapes
        .into_iter()
        .map(|shape| graph.unknown(ElementType::F32, shape))
        .collect()
}

/// An input `[batch, steps, heads * depth]`.
struct PerToken {
    numbers: Constant,
    heads: usize,
    depth: usize,
}

impl PerToken {
    fn of(call: &HostCall, input: usize, heads: usize) -> Result<Self> {
        let (numbers, first) = (
            call.converted(input, ElementType::F32)?,
            call.input(0)?.shape(),
        );
        match *numbers.shape() {
            [batch, steps, width @ (1..)]
                if first.starts_with(&[batch, steps]) && width.is_multiple_of(heads) =>
            {
                Ok(Self {
                    numbers,
                    heads,
                    depth: width / heads,
                })
            }
            ref shape => bail!(
                InvalidShape,
                "its input {input} has shape {shape:?}, which does not fit {heads} heads and queries of {first:?}"
            ),
        }
    }

    /// The vector that `head` of `among` reads. Neighbouring heads share one, if there are fewer.
    fn at(&self, token: usize, head: usize, among: usize) -> &[f32] {
        let index = token * self.heads + head / (among / self.heads);
        &self.numbers.elements()[index * self.depth..][..self.depth]
    }
}

/// Adds `vector` times the matrix `state` to `sums`.
fn read_state(state: &[f32], vector: &[f32], sums: &mut [f32]) {
    for (row, factor) in state.chunks_exact(sums.len()).zip(vector) {
        sums.iter_mut()
            .zip(row)
            .for_each(|(sum, element)| *sum += factor * element);
    }
}

/// For each token, the state decays, learns the value under its key, and is read by the query.
fn linear_attention(call: &HostCall) -> Result<Vec<Tensor>> {
    let (attributes, heads) = (&call.step.attributes, Heads::of(&call.step.attributes)?);
    let rules = [
        ("gated_delta", [true, true]),
        ("linear", [false, false]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let [decays, corrects] = attributes.choice("update_rule", &rules)?;
    let queries = PerToken::of(call, 0, heads.queries)?;
    // The keys are as deep as the queries, and may have fewer heads than the values.
    let key_heads = call
        .input(1)?
        .shape()
        .last()
        .map_or(0, |width| width / queries.depth);
    ensure!(
        heads.states.is_multiple_of(key_heads),
        InvalidShape,
        "{key_heads} heads of keys do not divide {} of values",
        heads.states
    );
    let (keys, values) = (
        PerToken::of(call, 1, key_heads)?,
        PerToken::of(call, 2, heads.states)?,
    );
    let decay = decays
        .then(|| PerToken::of(call, 4, heads.states))
        .transpose()?;
    let rate_heads = call
        .optional(5)
        .and_then(|rates| rates.shape().last().copied())
        .filter(|&it| it == 1);
    let rates = corrects
        .then(|| PerToken::of(call, 5, rate_heads.unwrap_or(heads.states)))
        .transpose()?;

    let (&[batch, steps, _], rows, columns) = (
        queries
            .numbers
            .shape()
            .first_chunk()
            .expect("it has 3 axes"),
        queries.depth,
        values.depth,
    );
    let state_shape = [batch, heads.states, rows, columns];
    ensure!(
        keys.depth == rows
            && decay
                .as_ref()
                .is_none_or(|it| [1, rows].contains(&it.depth))
            && rates.as_ref().is_none_or(|it| it.depth == 1)
            && call
                .optional(3)
                .is_none_or(|past| past.shape() == state_shape),
        InvalidShape,
        "its keys, decay, beta or past_state do not fit a state of {state_shape:?}"
    );
    let scale = match attributes.float_or("scale", 0.0)? {
        0.0 => (rows as f32).sqrt().recip(),
        scale => scale,
    };
    let kept_steps = if matches!(call.step.outputs.get(2), Some(Some(_))) {
        steps
    } else {
        0
    };
    let shapes: [&[usize]; 3] = [
        &[batch, steps, heads.outputs() * columns],
        &state_shape,
        &[batch, kept_steps, heads.states, rows, columns],
    ];
    let [y, present, history] = shapes.map(|shape| call.workspace(shape));
    let (mut y, mut present, mut history) = (y?, present?, history?);
    if call.optional(3).is_some() {
        present
            .floats()
            .copy_from_slice(call.converted(3, ElementType::F32)?.elements());
    }

    let (mut update, readers) = (vec![0.0; columns], heads.outputs() / heads.states);
    for (index, state) in present
        .floats()
        .chunks_exact_mut(rows * columns)
        .enumerate()
    {
        let (sequence, head) = (index / heads.states, index % heads.states);
        for token in sequence * steps..(sequence + 1) * steps {
            call.check_cancelled()?;
            let (key, value) = (
                keys.at(token, head, heads.states),
                values.at(token, head, heads.states),
            );
            if let Some(logarithms) = decay.as_ref().map(|it| it.at(token, head, heads.states)) {
                for (part, logarithm) in state
                    .chunks_exact_mut(rows * columns / logarithms.len())
                    .zip(logarithms)
                {
                    let factor = logarithm.exp();
                    part.iter_mut().for_each(|element| *element *= factor);
                }
            }
            update.fill(0.0);
            let rate = rates.as_ref().map_or(1.0, |rates| {
                read_state(state, key, &mut update);
                rates.at(token, head, heads.states)[0]
            });
            update
                .iter_mut()
                .zip(value)
                .for_each(|(known, value)| *known = rate * (value - *known));
            for (row, factor) in state.chunks_exact_mut(columns).zip(key) {
                row.iter_mut()
                    .zip(&update)
                    .for_each(|(element, change)| *element += factor * change);
            }
            for reader in head * readers..(head + 1) * readers {
                let sums =
                    &mut y.floats()[(token * heads.outputs() + reader) * columns..][..columns];
                read_state(state, queries.at(token, reader, heads.outputs()), sums);
                sums.iter_mut().for_each(|sum| *sum *= scale);
            }
            if kept_steps > 0 {
                history.floats()[(token * heads.states + head) * state.len()..][..state.len()]
                    .copy_from_slice(state);
            }
        }
    }
    let labels = &call.input(0)?.labels;
    Ok(vec![
        y.finish(&labels[..2]),
        present.finish(&labels[..1]),
        history.finish(&labels[..2]),
    ])
}
