//! Tree ensembles: the classifier, the regressor, and the operator that replaces both in opset 5.

use super::columns::{Integers, Reals};
use super::drafts::{add_indexed, add_listed};
use super::feature_rows;
use super::forest::ForestBuilder;
use super::scores::{Transform, best_label, binary_label};
use crate::ir::{Aggregate, ConstantId};
use crate::operators::prelude::*;

/// Hit rates are only a hint for speed.
const NODES: &str = "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true \
                     nodes_modes nodes_truenodeids post_transform";
const LISTED: &str = "base_values base_values_as_tensor nodes_hitrates_as_tensor nodes_nodeids nodes_treeids \
                      nodes_values nodes_values_as_tensor";

pub const OPERATORS: &[Operator] = &[
    Operator::ml("TreeEnsemble", 1, ensemble).with(&[
        NODES,
        "aggregate_function leaf_targetids leaf_weights membership_values n_targets",
        "nodes_falseleafs nodes_splits nodes_trueleafs tree_roots",
    ]),
    Operator::ml("TreeEnsembleClassifier", 1, classifier).with(&[
        NODES,
        LISTED,
        "class_ids class_nodeids class_treeids class_weights class_weights_as_tensor classlabels_int64s",
    ]),
    Operator::ml("TreeEnsembleRegressor", 1, regressor).with(&[
        NODES,
        LISTED,
        "aggregate_function n_targets",
        "target_ids target_nodeids target_treeids target_weights target_weights_as_tensor",
    ]),
];

/// The raw scores, in `F64` if `x` is and else in `F32`. `aggregate` is `None` for the mean of the trees.
fn scores(
    graph: &mut Emitter,
    call: &Call,
    x: ValueId,
    targets: usize,
    aggregate: Option<Aggregate>,
    add_trees: impl FnOnce(&mut ForestBuilder) -> Result<()>,
) -> Result<ValueId> {
    let single = graph.element_type(x) != ElementType::F64;
    let x = if single {
        graph.cast(x, ElementType::F32)?
    } else {
        x
    };
    ensure!(
        (1..=1 << 20).contains(&targets),
        InvalidModel,
        "it cannot have {targets} targets"
    );
    let _base = graph
        .budget
        .charge_heap(2 * targets * size_of::<f64>(), "a tree ensemble")?;
    let base = Reals::of(call, "base_values")?;
    let is_binary = targets == 1 && call.attributes.has("classlabels_int64s");
    ensure!(
        !is_binary || base.len() <= 1,
        Unsupported,
        "two base values for one score are not supported"
    );
    ensure!(
        [0, targets].contains(&base.len()),
        InvalidModel,
        "it has {} base values for {targets} targets",
        base.len()
    );
    let mut base: Vec<f64> = base.iter().collect();
    base.resize(targets, 0.0);

    let id = ConstantId::of((call.step.id, single));
    let (cache, budget) = (graph.cache, graph.budget);
    let forest = cache.get_or_make(id, || {
        let mut builder = match aggregate {
            Some(aggregate) => ForestBuilder::new(id, &base, aggregate, single, budget),
            None => ForestBuilder::new(id, &vec![0.0; targets], Aggregate::Sum, single, budget),
        }?;
        add_trees(&mut builder)?;
        builder.finish()
    })?;
    let [rows, columns, _] = graph.around(x, 1);
    if let Some(feature) = forest
        .branches
        .iter()
        .map(|branch| branch.feature as usize)
        .max()
    {
        ensure!(
            graph.at_most(feature + 1, &columns),
            InvalidShape,
            "its input has {columns} columns, and a tree tests column {feature}"
        );
    }

    graph.spend(forest.branches.len() + forest.votes.len())?;
    let trees = forest.trees.len();
    let total = graph.emit(
        Op::Forest(forest),
        &[x],
        graph.element_type(x),
        vec![rows, targets.into()],
    )?;
    if aggregate.is_some() {
        return Ok(total);
    }
    let (mean, base) = (
        graph.with_number(Binary::Div, total, trees as f64)?,
        graph.vector(&base)?,
    );
    let base = graph.cast(base, graph.element_type(x))?;
    graph.binary(Binary::Add, mean, base)
}

fn regressor(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = feature_rows(graph, call)?;
    let aggregates = [
        ("SUM", Some(Aggregate::Sum)),
        ("AVERAGE", None),
        ("MIN", Some(Aggregate::Min)),
        ("MAX", Some(Aggregate::Max)),
    ];
    let aggregate = call.attributes.choice("aggregate_function", &aggregates)?;
    let targets = length(call.attributes.int_or("n_targets", 1)?, "n_targets")?;
    let budget = graph.budget;
    let y = scores(graph, call, x, targets, aggregate, |forest| {
        add_listed(forest, call, "target", budget)
    })?;
    let y = Transform::of(call)?.apply(graph, y)?;
    Ok(vec![graph.cast(y, ElementType::F32)?])
}

fn classifier(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = feature_rows(graph, call)?;
    let (labels, transform) = (
        call.attributes.ints("classlabels_int64s")?,
        Transform::of(call)?,
    );
    let (voted, budget) = (Integers::of(call, "class_ids")?, graph.budget);
    let draft = |forest: &mut ForestBuilder| add_listed(forest, call, "class", budget);

    let mut outputs = match *labels {
        // Exporters store only the second class's score of a binary model, and store it as class 0.
        [first, second] if voted.iter().all(|class| class == 0) => {
            let score = scores(graph, call, x, 1, Some(Aggregate::Sum), draft)?;
            let is_probability = Reals::of(call, "class_weights")?
                .iter()
                .all(|weight| weight >= 0.0);
            let threshold = if is_probability { 0.5 } else { 0.0 };
            vec![
                binary_label(graph, score, threshold, [first, second])?,
                transform.apply_to_pair(graph, score, is_probability)?,
            ]
        }
        [_, _] if voted.iter().all(|class| class != 0) => bail!(
            Unsupported,
            "a binary classifier with votes for class 1 alone is not supported"
        ),
        [_, _]
            if Reals::of(call, "base_values")?
                .iter()
                .any(|base| base != 0.0) =>
        {
            bail!(
                Unsupported,
                "a binary classifier with base values and votes for both classes is not supported"
            )
        }
        _ => {
            let scores = scores(graph, call, x, labels.len(), Some(Aggregate::Sum), draft)?;
            vec![
                best_label(graph, scores, labels)?,
                transform.apply(graph, scores)?,
            ]
        }
    };
    outputs[1] = graph.cast(outputs[1], ElementType::F32)?;
    Ok(outputs)
}

/// The entry of `choices` that an integer attribute selects.
fn numbered<T: Copy>(call: &Call, name: &str, default: i64, choices: &[T]) -> Result<T> {
    let number = call.attributes.int_or(name, default)?;
    match usize::try_from(number)
        .ok()
        .and_then(|index| choices.get(index))
    {
        Some(&choice) => Ok(choice),
        None => bail!(Unsupported, "{name} = {number} is not supported"),
    }
}

fn ensemble(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = feature_rows(graph, call)?;
    let aggregates = [
        None,
        Some(Aggregate::Sum),
        Some(Aggregate::Min),
        Some(Aggregate::Max),
    ];
    let aggregate = numbered(call, "aggregate_function", 1, &aggregates)?;
    let (_, transform) = numbered(call, "post_transform", 0, &Transform::NAMED)?;
    let targets = length(call.attributes.required_int("n_targets")?, "n_targets")?;
    let budget = graph.budget;
    let y = scores(graph, call, x, targets, aggregate, |forest| {
        add_indexed(forest, call, budget)
    })?;
    let y = transform.apply(graph, y)?;
    Ok(vec![graph.cast(y, graph.element_type(x))?])
}
