//! Linear models and support vector machines.

use super::feature_rows;
use super::scores::{Transform, best_label, binary_label};
use crate::operators::prelude::*;
use crate::operators::reduce::sum_of_squares;

const MACHINE: &str = "coefficients kernel_params kernel_type post_transform rho support_vectors";

pub const OPERATORS: &[Operator] = &[
    // `multi_class` records how the model was trained, and does not change what it computes.
    Operator::ml("LinearClassifier", 1, classifier)
        .with(&["classlabels_ints coefficients intercepts multi_class post_transform"]),
    Operator::ml("LinearRegressor", 1, regressor)
        .with(&["coefficients intercepts post_transform targets"]),
    Operator::ml("SVMClassifier", 1, machine_classifier)
        .with(&[MACHINE, "classlabels_ints prob_a prob_b vectors_per_class"]),
    Operator::ml("SVMRegressor", 1, machine_regressor).with(&[MACHINE, "n_supports one_class"]),
];

fn float_rows(graph: &mut Emitter, call: &Call) -> Result<ValueId> {
    let x = feature_rows(graph, call)?;
    graph.cast(x, ElementType::F32)
}

fn matrix(graph: &mut Emitter, elements: &[f32], rows: usize, what: &str) -> Result<ValueId> {
    let count = elements.len();
    ensure!(
        count > 0 && count.is_multiple_of(rows),
        InvalidModel,
        "{count} {what} do not make {rows} rows"
    );
    graph.literal(&[rows, count / rows], elements.iter().copied())
}

/// `x` times `outputs` rows of coefficients, plus any intercepts.
fn affine(
    graph: &mut Emitter,
    x: ValueId,
    coefficients: &[f32],
    intercepts: &[f32],
    outputs: usize,
) -> Result<ValueId> {
    let weights = matrix(graph, coefficients, outputs, "coefficients")?;
    let y = graph.dense(x, weights)?;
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
    graph.binary(Binary::Add, y, intercepts)
}

fn regressor(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = float_rows(graph, call)?;
    let targets = length(call.attributes.int_or("targets", 1)?, "targets")?;
    let y = affine(
        graph,
        x,
        call.attributes.floats("coefficients")?,
        call.attributes.floats("intercepts")?,
        targets,
    )?;
    Ok(vec![Transform::of(call)?.apply(graph, y)?])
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

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

/// The kernel between each row of `x` and each of the `count` support vectors.
fn similarities(graph: &mut Emitter, call: &Call, x: ValueId, count: usize) -> Result<ValueId> {
    let kernels = [
        ("LINEAR", Kernel::Linear),
        ("POLY", Kernel::Polynomial),
        ("RBF", Kernel::Radial),
        ("SIGMOID", Kernel::Sigmoid),
    ];
    let kernel = call.attributes.choice("kernel_type", &kernels)?;
    let vectors = matrix(
        graph,
        call.attributes.floats("support_vectors")?,
        count,
        "support vector entries",
    )?;
    let shape = graph.dense_shape(x, vectors)?;
    if kernel == Kernel::Linear {
        return graph.dense(x, vectors);
    }
    let &[gamma, offset, degree] = call.attributes.floats("kernel_params")? else {
        bail!(
            InvalidModel,
            "kernel_params must hold gamma, coef0 and degree"
        );
    };

    if kernel == Kernel::Radial {
        let x = graph.reshape(x, &shape![&shape[0], 1, &graph.shape(x)[1]])?;
        let differences = graph.binary(Binary::Sub, x, vectors)?;
        let distances = sum_of_squares(graph, differences, &[2])?;
        let distances = graph.reshape(distances, &shape)?;
        let exponents = graph.with_number(Binary::Mul, distances, -gamma)?;
        return graph.unary(Unary::Exp, exponents);
    }
    let products = graph.dense(x, vectors)?;
    let scaled = graph.with_number(Binary::Mul, products, gamma)?;
    let shifted = graph.with_number(Binary::Add, scaled, offset)?;
    match kernel {
        Kernel::Polynomial => graph.with_number(Binary::Pow, shifted, degree),
        _ => graph.unary(Unary::Tanh, shifted),
    }
}

fn machine_regressor(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = float_rows(graph, call)?;
    call.attributes.choice("post_transform", &[("NONE", ())])?;
    let basis = match length(call.attributes.int_or("n_supports", 0)?, "n_supports")? {
        0 => x,
        count => similarities(graph, call, x, count)?,
    };
    let mut y = affine(
        graph,
        basis,
        call.attributes.floats("coefficients")?,
        call.attributes.floats("rho")?,
        1,
    )?;
    if call.attributes.flag("one_class", false)? {
        let inside = graph.exceeds(y, 0)?;
        let (yes, no) = (graph.vector(&[1f32])?, graph.vector(&[-1f32])?);
        y = graph.select(inside, yes, no)?;
    }
    Ok(vec![y])
}

/// One score for each pair of classes, and the label that wins the most pairs.
fn machine_classifier(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let attributes = call.attributes;
    let x = float_rows(graph, call)?;
    ensure!(
        attributes.floats("prob_a")?.is_empty() && attributes.floats("prob_b")?.is_empty(),
        Unsupported,
        "probability estimates (prob_a and prob_b) are not supported; train with probability=False"
    );
    let (labels, counts) = (
        attributes.ints("classlabels_ints")?,
        attributes.ints("vectors_per_class")?,
    );
    let (coefficients, intercepts) = (
        attributes.floats("coefficients")?,
        attributes.floats("rho")?,
    );
    let classes = labels.len();
    ensure!(
        classes > 1 && counts.len() == classes,
        Unsupported,
        "it needs vectors_per_class for each of two or more classes"
    );
    let mut owners = Vec::new();
    for (class, &count) in counts.iter().enumerate() {
        owners.extend(std::iter::repeat_n(
            class,
            length(count, "vectors_per_class")?.min(coefficients.len() + 1 - owners.len()),
        ));
    }
    let (vectors, pair_count) = (owners.len(), classes * (classes - 1) / 2);
    let fits = coefficients.len() == vectors * (classes - 1) && intercepts.len() == pair_count;
    ensure!(
        fits,
        InvalidModel,
        "its coefficients and rho do not fit {classes} classes and {vectors} support vectors"
    );

    let pairs =
        || (0..classes).flat_map(|first| (first + 1..classes).map(move |second| (first, second)));
    let weights = pairs().flat_map(|(first, second)| {
        owners
            .iter()
            .enumerate()
            .map(move |(vector, &owner)| match owner {
                _ if owner == first => coefficients[(second - 1) * vectors + vector],
                _ if owner == second => coefficients[first * vectors + vector],
                _ => 0.0,
            })
    });
    let basis = similarities(graph, call, x, vectors)?;
    let (weights, intercepts) = (
        graph.literal(&[pair_count, vectors], weights)?,
        graph.vector(intercepts)?,
    );
    let scores = graph.dense(basis, weights)?;
    let scores = graph.binary(Binary::Add, scores, intercepts)?;

    // Class c wins its c pairs with earlier classes unless their scores are positive.
    let first_wins = graph.exceeds(scores, 0)?;
    let first_wins = graph.cast(first_wins, ElementType::F32)?;
    let effects = (0..classes).flat_map(|class| {
        pairs().map(move |(first, second)| f32::from(class == first) - f32::from(class == second))
    });
    let effects = graph.literal(&[classes, pair_count], effects)?;
    let (votes, defaults) = (
        graph.dense(first_wins, effects)?,
        graph.literal(&[classes], (0..classes).map(|class| class as f32))?,
    );
    let votes = graph.binary(Binary::Add, votes, defaults)?;

    let transform = Transform::of(call)?;
    let scores = if classes == 2 {
        transform.apply_to_pair(graph, scores, false)?
    } else {
        transform.apply(graph, scores)?
    };
    Ok(vec![best_label(graph, votes, labels)?, scores])
}
