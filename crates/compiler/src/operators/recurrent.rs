//! Recurrent layers. Each direction becomes a node of its own.

use super::prelude::*;
use crate::error::quoted;
use crate::ir::{Cell, Constant, Recurrent};

const SHARED: &str =
    "activation_alpha activation_beta activations clip direction hidden_size layout";

pub const OPERATORS: &[Operator] = &[
    Operator::new("GRU", 6, gru).with(&[SHARED, "linear_before_reset"]),
    Operator::new("LSTM", 8, lstm).with(&[SHARED, "input_forget"]),
    Operator::new("RNN", 6, |graph, call| {
        recurrent(graph, call, Cell::Simple, &[Unary::Tanh])
    })
    .with(&[SHARED]),
];

// The positions of the inputs.
const INPUT_WEIGHTS: usize = 1;
const HIDDEN_WEIGHTS: usize = 2;
const BIASES: usize = 3;
const LENGTHS: usize = 4;
const INITIAL_STATE: usize = 5;
const PEEPHOLES: usize = 7;
/// No file has this one and the next. `DynamicQuantizeLSTM` adds them for the rows of W and R.
const SCALES: usize = 8;

fn gru(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let linear_before_reset = call.attributes.int_or("linear_before_reset", 0)? != 0;
    recurrent(
        graph,
        call,
        Cell::Gru {
            linear_before_reset,
        },
        &[Unary::Sigmoid, Unary::Tanh],
    )
}

fn lstm(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    call.attributes.only("input_forget", 0)?;
    recurrent(
        graph,
        call,
        Cell::Lstm { peepholes: None },
        &[Unary::Sigmoid, Unary::Tanh, Unary::Tanh],
    )
}

fn recurrent(
    graph: &mut Emitter,
    call: &Call,
    cell: Cell,
    defaults: &[Unary],
) -> Result<Vec<ValueId>> {
    let directions: [(&str, &[bool]); 3] = [
        ("forward", &[false]),
        ("reverse", &[true]),
        ("bidirectional", &[false, true]),
    ];
    let reversals = call.attributes.choice("direction", &directions)?;
    let activations = activations(call, defaults, reversals.len())?;
    let layer = Layer::new(graph, call, cell, reversals.len())?;

    let mut directions = Vec::new();
    for (index, (&reverse, activations)) in reversals
        .iter()
        .zip(activations.chunks(defaults.len()))
        .enumerate()
    {
        directions.push(layer.direction(graph, index, reverse, activations)?);
    }

    let mut outputs = Vec::new();
    for output in 0..=layer.cell.states() {
        let parts: Vec<_> = directions.iter().map(|outputs| outputs[output]).collect();
        let mut y = graph.concat(&parts, usize::from(output == 0))?;
        if layer.batch_first {
            y = graph.transpose(
                y,
                if output == 0 {
                    &[2, 0, 1, 3]
                } else {
                    &[1, 0, 2]
                },
            )?;
        }
        outputs.push(graph.cast(y, graph.element_type(call.input(0)?))?);
    }
    Ok(outputs)
}

/// The activations of all directions, in order.
fn activations(call: &Call, defaults: &[Unary], directions: usize) -> Result<Vec<Unary>> {
    let names = call.attributes.texts("activations")?;
    if names.is_empty() {
        return Ok(defaults.repeat(directions));
    }
    let needed = defaults.len() * directions;
    ensure!(
        names.len() >= needed,
        InvalidModel,
        "it names {} activations, and needs {needed}",
        names.len()
    );

    // Only the functions that have a parameter take one from these lists.
    let mut alphas = call.attributes.floats("activation_alpha")?.iter().copied();
    let mut betas = call.attributes.floats("activation_beta")?.iter().copied();
    let function = |name: &Vec<u8>| {
        Ok(match &name.to_ascii_lowercase()[..] {
            b"sigmoid" => Unary::Sigmoid,
            b"tanh" => Unary::Tanh,
            b"relu" => Unary::Relu,
            b"softplus" => Unary::Softplus,
            b"leakyrelu" => Unary::LeakyRelu {
                alpha: alphas.next().unwrap_or(0.01),
            },
            b"elu" => Unary::Elu {
                alpha: alphas.next().unwrap_or(1.0),
            },
            b"hardsigmoid" => Unary::HardSigmoid {
                alpha: alphas.next().unwrap_or(0.2),
                beta: betas.next().unwrap_or(0.5),
            },
            _ => bail!(Unsupported, "activation {} is not supported", quoted(name)),
        })
    };
    names[..needed].iter().map(function).collect()
}

/// What the directions of one layer share.
struct Layer<'a> {
    call: &'a Call<'a>,
    cell: Cell,
    batch_first: bool,
    directions: usize,
    /// Time-major.
    x: ValueId,
    width: usize,
}

impl<'a> Layer<'a> {
    fn new(graph: &mut Emitter, call: &'a Call, cell: Cell, directions: usize) -> Result<Self> {
        let batch_first = call.attributes.flag("layout", false)?;
        let x = graph.single(call.input(0)?)?;
        let shape = graph.shape(x);
        ensure!(
            shape.len() == 3,
            InvalidShape,
            "its input has shape {shape:?}, and needs 3 axes"
        );
        let x = if batch_first {
            graph.transpose(x, &[1, 0, 2])?
        } else {
            x
        };
        let width = graph
            .fixed_shape(call.input(HIDDEN_WEIGHTS)?)?
            .last()
            .copied()
            .unwrap_or(0);
        let declared = call.attributes.int_or("hidden_size", width as i64)?;
        ensure!(
            declared == width as i64,
            InvalidModel,
            "hidden_size is {declared}, and its weights have {width}"
        );
        Ok(Self {
            call,
            cell,
            batch_first,
            directions,
            x,
            width,
        })
    }

    /// One direction's part of an input that is `[directions, shape..]`, or zeros if it is omitted.
    fn part(
        &self,
        graph: &mut Emitter,
        input: Option<ValueId>,
        direction: usize,
        shape: &[Length],
        what: &str,
    ) -> Result<ValueId> {
        let Some(input) = input else {
            return graph.zeros(ElementType::F32, shape);
        };
        let (given, needed) = (
            graph.shape(input),
            [&shape![self.directions], shape].concat(),
        );
        ensure!(
            graph.same_shape(&given, &needed),
            InvalidShape,
            "its {what} has shape {given:?}, and must have {needed:?}"
        );
        let input = graph.single(input)?;
        let part = graph.narrow(input, 0, direction, 1)?;
        graph.reshape(part, shape)
    }

    fn weights(
        &self,
        graph: &mut Emitter,
        input: ValueId,
        direction: usize,
        shape: &[usize],
        what: &str,
    ) -> Result<Constant> {
        let part = self.part(graph, Some(input), direction, &to_shape(shape), what)?;
        graph.weights(part, shape, what)
    }

    fn initial_state(
        &self,
        graph: &mut Emitter,
        direction: usize,
        sequences: &Length,
    ) -> Result<ValueId> {
        let mut states = Vec::new();
        for index in 0..self.cell.states() {
            let mut given = self.call.optional(INITIAL_STATE + index);
            if let Some(state) = given
                .as_mut()
                .filter(|state| self.batch_first && graph.rank(**state) == 3)
            {
                *state = graph.transpose(*state, &[1, 0, 2])?;
            }
            let state = self.part(
                graph,
                given,
                direction,
                &shape![sequences, self.width],
                "initial state",
            )?;
            states.push(graph.raise_rank(state, 3)?);
        }
        graph.concat(&states, 0)
    }

    /// One direction's outputs: every step as `[T, 1, B, H]`, then each final state as `[1, B, H]`.
    fn direction(
        &self,
        graph: &mut Emitter,
        direction: usize,
        reverse: bool,
        activations: &[Unary],
    ) -> Result<Vec<ValueId>> {
        let (call, width) = (self.call, self.width);
        let [steps, sequences, features] = &graph.around(self.x, 1);
        let features = graph.fixed(features)?;
        let rows = self.cell.gates() * width;
        let input_weights = self.weights(
            graph,
            call.input(INPUT_WEIGHTS)?,
            direction,
            &[rows, features],
            "input W",
        )?;
        let hidden_weights = self.weights(
            graph,
            call.input(HIDDEN_WEIGHTS)?,
            direction,
            &[rows, width],
            "input R",
        )?;
        let biases = self.part(
            graph,
            call.optional(BIASES),
            direction,
            &shape![2 * rows],
            "bias",
        )?;
        let (input_bias, hidden_bias) = (
            graph.narrow(biases, 0, 0, rows)?,
            graph.narrow(biases, 0, rows, rows)?,
        );
        let cell = match call.optional(PEEPHOLES) {
            Some(input) => Cell::Lstm {
                peepholes: Some(self.weights(graph, input, direction, &[3 * width], "input P")?),
            },
            None => self.cell.clone(),
        };
        let mut scales_at = |index| {
            let scales = |input| self.weights(graph, input, direction, &[rows], "scales");
            call.optional(index).map(scales).transpose()
        };
        let scales = scales_at(SCALES)?.zip(scales_at(SCALES + 1)?);
        let clip = call.attributes.float("clip")?;
        ensure!(
            clip.is_none_or(|clip| clip > 0.0),
            InvalidModel,
            "clip must be above zero"
        );

        let mut inputs = vec![self.x, self.initial_state(graph, direction, sequences)?];
        if let Some(lengths) = call.optional(LENGTHS) {
            let given = graph.element_type(lengths);
            ensure!(
                given == ElementType::I32,
                InvalidModel,
                "its sequence lengths must be int32, not {given}"
            );
            inputs.push(graph.reshape(lengths, &[sequences])?);
        }

        let keep_sequence = call.wants(0);
        let layer = Recurrent {
            cell,
            input_weights,
            hidden_weights,
            input_bias: graph.known(input_bias)?,
            hidden_bias: graph.known(hidden_bias)?,
            scales: scales.map(Into::into),
            activations: activations.to_vec(),
            clip,
            reverse,
            keep_sequence,
        };
        let (kept, states) = (
            &if keep_sequence {
                steps.clone()
            } else {
                0.into()
            },
            self.cell.states(),
        );
        let packed = graph.emit(
            Op::Recurrent(layer),
            &inputs,
            ElementType::F32,
            shape![kept + states, sequences, width].into(),
        )?;

        let sequence = graph.narrow(packed, 0, 0, kept)?;
        let mut outputs = vec![graph.reshape(sequence, &shape![kept, 1, sequences, width])?];
        for state in 0..states {
            outputs.push(graph.narrow(packed, 0, kept + state, 1)?);
        }
        Ok(outputs)
    }
}
