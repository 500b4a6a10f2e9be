//! Support vector machines.

use super::linear::{affine, float_rows, matrix, precise_rows, product};
use super::scores::{Transform, best_label};
use crate::operators::prelude::*;
use crate::operators::reduce::sum_of_squares;

const MACHINE: &str = "coefficients kernel_params kernel_type post_transform rho support_vectors";

pub const OPERATORS: &[Operator] = &[
    Operator::ml("SVMClassifier", 1, classifier)
        .with(&[MACHINE, "classlabels_ints prob_a prob_b vectors_per_class"]),
    Operator::ml("SVMRegressor", 1, regressor).with(&[MACHINE, "n_supports one_class"]),
];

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
    graph.dense_shape(x, vectors)?;
    if kernel == Kernel::Linear {
        return product(graph, x, vectors);
    }
    let &[gamma, offset, degree] = call.attributes.floats("kernel_params")? else {
        bail!(
            InvalidModel,
            "kernel_params must hold gamma, coef0 and degree"
        );
    };

    if kernel == Kernel::Radial {
        return radial(
            graph,
            x,
            (vectors, call.attributes.floats("support_vectors")?),
            gamma,
        );
    }
    let products = product(graph, x, vectors)?;
    let scaled = graph.with_number(Binary::Mul, products, gamma)?;
    let shifted = graph.with_number(Binary::Add, scaled, offset)?;
    match kernel {
        Kernel::Polynomial => graph.with_number(Binary::Pow, shifted, degree),
        _ => graph.unary(Unary::Tanh, shifted),
    }
}

/// `exp(-gamma * |x - v|²)` for each row `x` and each support vector `v`, given with their elements.
fn radial(
    graph: &mut Emitter,
    x: ValueId,
    (vectors, elements): (ValueId, &[f32]),
    gamma: f32,
) -> Result<ValueId> {
    /// `|x|² - 2 x·v + |v|²` is one product, but its terms cancel. An exponent this large then
    /// loses a few units in the last place.
    const MAX_EXPANDED_EXPONENT: f32 = 8.0;
    /// Anything further out has a kernel of zero too, and this keeps infinities from cancelling.
    const FAR: f32 = 1e15;

    let (shape, features) = (
        graph.dense_shape(x, vectors)?,
        graph.fixed_shape(vectors)?[1],
    );
    let rows = elements.chunks(features);
    let mean =
        |feature: usize| rows.clone().map(|row| row[feature]).sum::<f32>() / rows.len() as f32;
    let centre: Vec<f32> = (0..features).map(mean).collect();
    let centred = |row| {
        <[f32]>::iter(row)
            .zip(&centre)
            .map(|(element, centre)| element - centre)
    };
    let exponents = rows
        .clone()
        .map(|row| -gamma * centred(row).map(|it| it * it).sum::<f32>());

    let can_expand = graph.element_type(x) == ElementType::F32
        && exponents
            .clone()
            .all(|exponent| exponent.abs() <= MAX_EXPANDED_EXPONENT);
    let exponent = if can_expand {
        let weights = rows
            .clone()
            .flat_map(centred)
            .map(|element| 2.0 * gamma * element);
        let weights = graph.literal(&[rows.len(), features], weights)?;
        let (offsets, centre) = (
            graph.literal(&[rows.len()], exponents)?,
            graph.vector(&centre)?,
        );

        let x = graph.binary(Binary::Sub, x, centre)?;
        let x = graph.unary(
            Unary::Clip {
                min: -FAR,
                max: FAR,
            },
            x,
        )?;
        let size = sum_of_squares(graph, x, &[1])?;
        let size = graph.with_number(Binary::Mul, size, gamma)?;
        let products = graph.dense(x, weights)?;
        let shifted = graph.binary(Binary::Add, products, offsets)?;
        graph.binary(Binary::Sub, shifted, size)?
    } else {
        // The vectors lie along the last axis, which is the long one.
        let x = graph.reshape(x, &shape![&shape[0], features, 1])?;
        let vectors = graph.cast(vectors, graph.element_type(x))?;
        let vectors = graph.transpose(vectors, &[1, 0])?;
        let differences = graph.binary(Binary::Sub, x, vectors)?;
        let distances = sum_of_squares(graph, differences, &[1])?;
        let distances = graph.reshape(distances, &shape)?;
        graph.with_number(Binary::Mul, distances, -gamma)?
    };
    graph.unary(Unary::Exp, exponent)
}

fn regressor(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = precise_rows(graph, call)?;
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
    Ok(vec![graph.cast(y, ElementType::F32)?])
}

/// The label that wins the most pairs of classes, and each pair's score or each class's probability.
fn classifier(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let attributes = call.attributes;
    let x = float_rows(graph, call)?;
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
    let scores = if let Some(probabilities) = probabilities(graph, call, scores, classes)? {
        transform.apply(graph, probabilities)?
    } else if classes == 2 {
        transform.apply_to_pair(graph, scores, false)?
    } else {
        transform.apply(graph, scores)?
    };
    Ok(vec![best_label(graph, votes, labels)?, scores])
}

/// What Platt's scaling of each pair's score implies for each class, if the model was trained for that.
fn probabilities(
    graph: &mut Emitter,
    call: &Call,
    scores: ValueId,
    classes: usize,
) -> Result<Option<ValueId>> {
    const CERTAIN: Unary = Unary::Clip {
        min: 1e-7,
        max: 1.0 - 1e-7,
    };

    let (slopes, offsets) = (
        call.attributes.floats("prob_a")?,
        call.attributes.floats("prob_b")?,
    );
    if slopes.is_empty() && offsets.is_empty() {
        return Ok(None);
    }
    let pairs = classes * (classes - 1) / 2;
    ensure!(
        slopes.len() == pairs && offsets.len() == pairs,
        InvalidModel,
        "prob_a and prob_b need an entry for each of {pairs} pairs of classes"
    );

    let slopes = graph.literal(&[pairs], slopes.iter().map(|slope| -slope))?;
    let (scaled, offsets) = (
        graph.binary(Binary::Mul, scores, slopes)?,
        graph.vector(offsets)?,
    );
    let odds = graph.binary(Binary::Sub, scaled, offsets)?;
    let wins = graph.unary(Unary::Sigmoid, odds)?;
    let wins = graph.unary(CERTAIN, wins)?;
    let shape = shape![&graph.shape(scores)[0], classes];
    graph
        .emit(Op::Couple, &[wins], ElementType::F32, shape.into())
        .map(Some)
}
