//! Losses, with which a model scores given labels.

use super::indexing::take_along;
use super::prelude::*;

const SHARED: &[&str] = &["ignore_index reduction"];

pub const OPERATORS: &[Operator] = &[
    Operator::new("NegativeLogLikelihoodLoss", 3, |graph, call| {
        let scores = scores(graph, call)?;
        loss(graph, call, scores)
    })
    .with(SHARED),
    Operator::new("SoftmaxCrossEntropyLoss", 3, cross_entropy).with(SHARED),
];

#[derive(Clone, Copy, PartialEq)]
enum Total {
    Mean,
    Sum,
    None,
}

fn scores(graph: &mut Emitter, call: &Call) -> Result<ValueId> {
    let (scores, labels) = (call.input(0)?, call.input(1)?);
    let (shape, given) = (graph.shape(scores), graph.shape(labels));
    ensure!(
        shape.len() >= 2 && graph.same_shape(&[&shape[..1], &shape[2..]].concat(), &given),
        InvalidShape,
        "labels of shape {given:?} do not fit scores of {shape:?}"
    );
    graph.widen_float(scores)
}

fn cross_entropy(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let scores = scores(graph, call)?;
    let logarithms = graph.on_floats(Op::Softmax { axis: 1, log: true }, scores)?;
    let mut outputs = loss(graph, call, logarithms)?;
    let element_type = graph.element_type(call.input(0)?);
    outputs.push(graph.cast(logarithms, element_type)?);
    Ok(outputs)
}

fn loss(graph: &mut Emitter, call: &Call, logarithms: ValueId) -> Result<Vec<ValueId>> {
    let totals = [
        ("mean", Total::Mean),
        ("sum", Total::Sum),
        ("none", Total::None),
    ];
    let total = call.attributes.choice("reduction", &totals)?;
    let mut shape = graph.shape(logarithms);
    let classes = std::mem::replace(&mut shape[1], 1.into());

    let labels = graph.as_bits(call.input(1)?)?;
    let mut labels = graph.reshape(labels, &shape)?;
    let mut ignored = None;
    if let Some(index) = call.attributes.int("ignore_index")? {
        let index = graph.literal(&[], [index])?;
        let mask = graph.compare(Comparison::Equal, labels, index)?;
        (labels, ignored) = (graph.replace(mask, 0, labels)?, Some(mask));
    }

    let real = graph.element_type(logarithms);
    let mut weights = match call.optional(2) {
        Some(weights) => {
            let weights = graph.reshape(weights, &[classes])?;
            let weights = graph.cast(weights, real)?;
            graph.gather(weights, labels, 0)?
        }
        None => graph.filled(1, real, &shape)?,
    };
    let picked = take_along(graph, logarithms, labels, 1)?;
    let weighted = graph.binary(Binary::Mul, picked, weights)?;
    let mut y = graph.unary(Unary::Neg, weighted)?;
    if let Some(ignored) = ignored {
        (y, weights) = (
            graph.replace(ignored, 0, y)?,
            graph.replace(ignored, 0, weights)?,
        );
    }

    let axes = Vec::from_iter(0..shape.len());
    if total == Total::None {
        y = graph.reshape(y, &graph.shape(call.input(1)?))?;
    } else {
        y = graph.reduce(Reduction::Sum, y, &axes)?;
        if total == Total::Mean {
            let weight = graph.reduce(Reduction::Sum, weights, &axes)?;
            y = graph.binary(Binary::Div, y, weight)?;
        }
        y = graph.as_scalar(y)?;
    }
    Ok(vec![graph.cast(y, graph.element_type(call.input(0)?))?])
}
