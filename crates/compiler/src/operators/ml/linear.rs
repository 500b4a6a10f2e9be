//! Linear models.

use super::feature_rows;
use super::scores::{Transform, best_label, binary_label};
use crate::operators::matmul::matmul;
use crate::operators::prelude::*;

pub const OPERATORS: &[Operator] = &[
    // `multi_class` records how the model was trained, and does not change what it computes.
    Operator::ml("LinearClassifier", 1, classifier)
        .with(&["classlabels_ints coefficients intercepts multi_class post_transform"]),
    Operator::ml("LinearRegressor", 1, regressor)
        .with(&["coefficients intercepts post_transform targets"]),
];

/// A classifier computes in `F32` whatever its input is, as in ONNX Runtime.
pub(super) fn float_rows(graph: &mut Emitter, call: &Call) -> Result<ValueId> {
    let x = feature_rows(graph, call)?;
    graph.cast(x, ElementType::F32)
}

/// The input of a regressor, which keeps `F64`.
pub(super) fn precise_rows(graph: &mut Emitter, call: &Call) -> Result<ValueId> {
    let x = feature_rows(graph, call)?;
    match graph.element_type(x) {
        ElementType::F64 => Ok(x),
        _ => graph.cast(x, ElementType::F32),
    }
}

/// `x` times the transpose of constant `F32` weights, in the type of `x`.
pub(super) fn product(graph: &mut Emitter, x: ValueId, weights: ValueId) -> Result<ValueId> {
    if graph.element_type(x) == ElementType::F32 {
        return graph.dense(x, weights);
    }
    graph.dense_shape(x, weights)?;
    let weights = graph.cast(weights, graph.element_type(x))?;
    let weights = graph.transpose(weights, &[1, 0])?;
    matmul(graph, x, weights)
}

pub(super) fn matrix(
    graph: &mut Emitter,
    elements: &[f32],
    rows: usize,
    what: &str,
) -> Result<ValueId> {
    let count = elements.len();
    ensure!(
        count > 0 && count.is_multiple_of(rows),
        InvalidModel,
        "{count} {what} do not make {rows} rows"
    );
    graph.literal(&[rows, count / rows], elements.iter().copied())
}

/// `x` times `outputs` rows of coefficients, plus any intercepts.
pub(super) fn affine(
    graph: &mut Emitter,
    x: ValueId,
    coefficients: &[f32],
    intercepts: &[f32],
    outputs: usize,
) -> Result<ValueId> {
    let weights = matrix(graph, coefficients, outputs, "coefficients")?;
    let y = product(graph, x, weights)?;
    if intercepts.is_empty() {
        return Ok(y);
    }
    ensure!(
        intercepts.len() == outputs,
        InvalidModel,
        "it has {} intercepts for {outputs} scores",
        intercepts.len()
    );
    let intercepts = graph.vector(intercepts)?;
    let intercepts = graph.cast(intercepts, graph.element_type(x))?;
    graph.binary(Binary::Add, y, intercepts)
}

fn regressor(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = precise_rows(graph, call)?;
    let targets = length(call.attributes.int_or("targets", 1)?, "targets")?;
    let y = affine(
        graph,
        x,
        call.attributes.floats("coefficients")?,
        call.attributes.floats("intercepts")?,
        targets,
    )?;
    let y = Transform::of(call)?.apply(graph, y)?;
    Ok(vec![graph.cast(y, ElementType::F32)?])
}

fn classifier(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = float_rows(graph, call)?;
    let (labels, intercepts) = (
        call.attributes.ints("classlabels_ints")?,
        call.attributes.floats("intercepts")?,
    );
    let columns = if intercepts.is_empty() {
        labels.len()
    } else {
        intercepts.len()
    };
    let scores = affine(
        graph,
        x,
        call.attributes.floats("coefficients")?,
        intercepts,
        columns,
    )?;
    let transform = Transform::of(call)?;
    let outputs = match *labels {
        [first, second] if columns == 1 => {
            vec![
                binary_label(graph, scores, 0.0, [first, second])?,
                transform.apply_to_pair(graph, scores, true)?,
            ]
        }
        [_, _, ..] if columns == labels.len() => vec![
            best_label(graph, scores, labels)?,
            transform.apply(graph, scores)?,
        ],
        _ => bail!(
            InvalidModel,
            "it has {} labels for {columns} scores",
            labels.len()
        ),
    };
    Ok(outputs)
}
