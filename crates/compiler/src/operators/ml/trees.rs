//! Tree ensembles: the classifier, the regressor, and the operator that replaces both in opset 5.

use std::collections::{HashMap, HashSet};

use microtome_convert::Element;

use super::feature_rows;
use super::forest::{Draft, DraftNode, Mode, Vote};
use super::scores::{Transform, best_label, binary_label};
use crate::error::quoted;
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

/// In the order in which `TreeEnsemble` numbers them.
const MODES: [(&str, Mode); 6] = [
    ("BRANCH_LEQ", Mode::LessOrEqual),
    ("BRANCH_LT", Mode::Less),
    ("BRANCH_GTE", Mode::GreaterOrEqual),
    ("BRANCH_GT", Mode::Greater),
    ("BRANCH_EQ", Mode::Equal),
    ("BRANCH_NEQ", Mode::NotEqual),
];

/// The mode, after those above, that tests for membership of a set.
const MEMBER: usize = MODES.len();

/// The raw scores, in `F64` if `x` is and else in `F32`. `aggregate` is `None` for the mean of the trees.
fn scores(
    graph: &mut Emitter,
    call: &Call,
    x: ValueId,
    targets: usize,
    aggregate: Option<Aggregate>,
    draft: impl FnOnce(&mut Emitter) -> Result<Draft>,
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
        .charge(2 * targets * size_of::<f64>(), "a tree ensemble")?;
    let mut base: Vec<f64> = numbers(graph, call, "base_values")?;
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
    base.resize(targets, 0.0);

    let id = ConstantId::of((call.step.id, single));
    let (cache, budget) = (graph.cache, graph.budget);
    let forest = cache.get_or_make(id, || match aggregate {
        Some(aggregate) => draft(graph)?.finish(id, &base, aggregate, single, budget),
        None => draft(graph)?.finish(id, &vec![0.0; targets], Aggregate::Sum, single, budget),
    })?;
    let [rows, columns, _] = graph.tensor_type(x).around(1);
    if let Some(feature) = forest
        .branches
        .iter()
        .map(|branch| branch.feature as usize)
        .max()
    {
        ensure!(
            feature < columns,
            InvalidShape,
            "its input has {columns} columns, and a tree tests column {feature}"
        );
    }

    let trees = forest.trees.len();
    let total = graph.emit(
        Op::Forest(forest),
        &[x],
        graph.element_type(x),
        vec![rows, targets],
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

/// A tensor attribute, converted to `T`.
fn tensor<T: Element>(graph: &mut Emitter, call: &Call, name: &str) -> Result<Vec<T>> {
    let Some(tensor) = call.attributes.tensor(name)? else {
        return Ok(Vec::new());
    };
    let tensor = graph.constant(tensor.clone())?;
    let converted = graph.cast(tensor, T::TYPE)?;
    Ok(graph.known(converted, name)?.elements().to_vec())
}

/// A list of floats, which may be given as a tensor instead.
fn numbers<T: Element + From<f32>>(graph: &mut Emitter, call: &Call, name: &str) -> Result<Vec<T>> {
    match call.attributes.floats(name)? {
        [] => tensor(graph, call, &format!("{name}_as_tensor")),
        list => Ok(list.iter().map(|&number| number.into()).collect()),
    }
}

/// Lists of integers that each have `count` entries.
fn columns<'a, const N: usize>(
    call: &Call<'a>,
    names: [&str; N],
    count: usize,
) -> Result<[&'a [i64]; N]> {
    let mut lists = [&[][..]; N];
    for (list, name) in lists.iter_mut().zip(names) {
        *list = call.attributes.ints(name)?;
        ensure!(
            list.len() == count,
            InvalidModel,
            "{name} has {} entries, and needs {count}",
            list.len()
        );
    }
    Ok(lists)
}

/// Whether a missing feature passes the test of each of `count` nodes.
fn missing_passes<'a>(call: &Call<'a>, count: usize) -> Result<impl Fn(usize) -> bool + 'a> {
    const NAME: &str = "nodes_missing_value_tracks_true";
    let flags = call.attributes.ints(NAME)?;
    ensure!(
        [0, count].contains(&flags.len()),
        InvalidModel,
        "{NAME} has {} entries, and needs {count}",
        flags.len()
    );
    Ok(|node: usize| flags.get(node).is_some_and(|&flag| flag != 0))
}

/// The trees of the older operators, whose nodes and votes name each other by tree and node id.
fn listed_draft(graph: &mut Emitter, call: &Call, prefix: &str) -> Result<Draft> {
    let (modes, values) = (
        call.attributes.texts("nodes_modes")?,
        numbers::<f64>(graph, call, "nodes_values")?,
    );
    let count = modes.len();
    ensure!(
        values.len() == count,
        InvalidModel,
        "nodes_values has {} entries, and needs {count}",
        values.len()
    );
    let names = [
        "nodes_treeids",
        "nodes_nodeids",
        "nodes_featureids",
        "nodes_truenodeids",
        "nodes_falsenodeids",
    ];
    let [trees, ids, features, passes, fails] = columns(call, names, count)?;
    let missing_passes = missing_passes(call, count)?;

    let mut draft = Draft::default();
    let mut positions = HashMap::with_capacity(count);
    let mut rooted = HashSet::new();
    for (node, (&tree, &id)) in trees.iter().zip(ids).enumerate() {
        ensure!(
            positions.insert((tree, id), node).is_none(),
            InvalidModel,
            "tree {tree} has two nodes with id {id}"
        );
        if rooted.insert(tree) {
            draft.roots.push(node);
        }
    }
    let find = |tree: i64, id: i64| match positions.get(&(tree, id)) {
        Some(&node) => Ok(node),
        None => bail!(InvalidModel, "tree {tree} has no node {id}"),
    };

    let weights: Vec<f64> = numbers(graph, call, &format!("{prefix}_weights"))?;
    let names = ["treeids", "nodeids", "ids"].map(|name| format!("{prefix}_{name}"));
    let [vote_trees, vote_nodes, targets] =
        columns(call, names.each_ref().map(String::as_str), weights.len())?;
    let mut votes = Vec::with_capacity(weights.len());
    for (index, weight) in weights.into_iter().enumerate() {
        let target = length(targets[index], "a target")?;
        votes.push((
            find(vote_trees[index], vote_nodes[index])?,
            Vote { target, weight },
        ));
    }
    votes.sort_by_key(|(node, vote)| (*node, vote.target));

    draft.nodes.reserve_exact(count);
    let mut next_vote = 0;
    for (node, mode) in modes.iter().enumerate() {
        let first_vote = next_vote;
        next_vote += votes[first_vote..]
            .iter()
            .take_while(|(voter, _)| *voter == node)
            .count();
        draft.nodes.push(
            match MODES.iter().find(|(name, _)| name.as_bytes() == mode) {
                Some(&(_, mode)) => DraftNode::Branch {
                    feature: features[node],
                    mode,
                    value: values[node],
                    missing_passes: missing_passes(node),
                    children: [
                        find(trees[node], passes[node])?,
                        find(trees[node], fails[node])?,
                    ],
                },
                None if mode == b"LEAF" => DraftNode::Leaf(first_vote..next_vote),
                None => bail!(Unsupported, "node mode {} is not supported", quoted(mode)),
            },
        );
    }
    draft.votes = votes.into_iter().map(|(_, vote)| vote).collect();
    Ok(draft)
}

fn regressor(graph: &mut Emitter, call: &Call) -> Result<Lowered> {
    let (x, rule) = feature_rows(graph, call)?;
    let aggregates = [
        ("SUM", Some(Aggregate::Sum)),
        ("AVERAGE", None),
        ("MIN", Some(Aggregate::Min)),
        ("MAX", Some(Aggregate::Max)),
    ];
    let aggregate = call.attributes.choice("aggregate_function", &aggregates)?;
    let targets = length(call.attributes.int_or("n_targets", 1)?, "n_targets")?;
    let y = scores(graph, call, x, targets, aggregate, |graph| {
        listed_draft(graph, call, "target")
    })?;
    let y = Transform::of(call)?.apply(graph, y)?;
    Lowered::one(graph.cast(y, ElementType::F32)?, rule)
}

fn classifier(graph: &mut Emitter, call: &Call) -> Result<Lowered> {
    let (x, rule) = feature_rows(graph, call)?;
    let (labels, transform) = (
        call.attributes.ints("classlabels_int64s")?,
        Transform::of(call)?,
    );
    let voted = call.attributes.ints("class_ids")?;
    let draft = |graph: &mut Emitter| listed_draft(graph, call, "class");

    let mut outputs = match *labels {
        // Exporters store only the second class's score of a binary model, and store it as class 0.
        [first, second] if voted.iter().all(|&class| class == 0) => {
            let score = scores(graph, call, x, 1, Some(Aggregate::Sum), draft)?;
            let is_probability = numbers::<f64>(graph, call, "class_weights")?
                .iter()
                .all(|&weight| weight >= 0.0);
            let threshold = if is_probability { 0.5 } else { 0.0 };
            vec![
                binary_label(graph, score, threshold, [first, second])?,
                transform.apply_to_pair(graph, score, is_probability)?,
            ]
        }
        [_, _] if !voted.contains(&0) => bail!(
            Unsupported,
            "a binary classifier with votes for class 1 alone is not supported"
        ),
        [_, _]
            if numbers::<f64>(graph, call, "base_values")?
                .iter()
                .any(|&base| base != 0.0) =>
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
    Ok(Lowered { outputs, rule })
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

fn ensemble(graph: &mut Emitter, call: &Call) -> Result<Lowered> {
    let (x, rule) = feature_rows(graph, call)?;
    let aggregates = [
        None,
        Some(Aggregate::Sum),
        Some(Aggregate::Min),
        Some(Aggregate::Max),
    ];
    let aggregate = numbered(call, "aggregate_function", 1, &aggregates)?;
    let (_, transform) = numbered(call, "post_transform", 0, &Transform::NAMED)?;
    let targets = length(call.attributes.required_int("n_targets")?, "n_targets")?;
    let y = scores(graph, call, x, targets, aggregate, |graph| {
        indexed_draft(graph, call)
    })?;
    let y = transform.apply(graph, y)?;
    Lowered::one(graph.cast(y, graph.element_type(x))?, rule)
}

/// The trees of `TreeEnsemble`, which lists its branches and its leaves apart and links them by position.
fn indexed_draft(graph: &mut Emitter, call: &Call) -> Result<Draft> {
    let (modes, values) = (
        tensor::<u8>(graph, call, "nodes_modes")?,
        tensor::<f64>(graph, call, "nodes_splits")?,
    );
    let (weights, members) = (
        tensor::<f64>(graph, call, "leaf_weights")?,
        tensor::<f64>(graph, call, "membership_values")?,
    );
    let (count, leaves) = (modes.len(), weights.len());
    let _nodes = graph.budget.charge(
        (leaves + members.len()) * 4 * size_of::<DraftNode>(),
        "a tree ensemble",
    )?;
    ensure!(
        values.len() == count,
        InvalidModel,
        "nodes_splits has {} entries, and needs {count}",
        values.len()
    );
    let names = [
        "nodes_featureids",
        "nodes_truenodeids",
        "nodes_trueleafs",
        "nodes_falsenodeids",
        "nodes_falseleafs",
    ];
    let [features, passes, pass_leaves, fails, fail_leaves] = columns(call, names, count)?;
    let [targets] = columns(call, ["leaf_targetids"], leaves)?;
    let missing_passes = missing_passes(call, count)?;

    // The draft has the branches, then the leaves, then the further tests of each set.
    let link = |index: i64, is_leaf: i64| match usize::try_from(index) {
        Ok(index) if is_leaf == 0 && index < count => Ok(index),
        Ok(index) if is_leaf != 0 && index < leaves => Ok(count + index),
        _ => bail!(InvalidModel, "a tree has no node {index}"),
    };
    let mut draft = Draft::default();
    let mut further = Vec::new();
    let mut sets = members.split(|member| member.is_nan());
    for (node, &code) in modes.iter().enumerate() {
        let (pass, mut fail) = (
            link(passes[node], pass_leaves[node])?,
            link(fails[node], fail_leaves[node])?,
        );
        let test = |mode, value, fail| DraftNode::Branch {
            feature: features[node],
            mode,
            value,
            missing_passes: missing_passes(node),
            children: [pass, fail],
        };
        draft.nodes.push(match usize::from(code) {
            code @ ..MEMBER => test(MODES[code].1, values[node], fail),
            MEMBER => {
                let Some((&first, rest)) = sets.next().and_then(<[f64]>::split_first) else {
                    bail!(InvalidModel, "membership_values has no set for node {node}");
                };
                for &member in rest {
                    further.push(test(Mode::Equal, member, fail));
                    fail = count + leaves + further.len() - 1;
                }
                test(Mode::Equal, first, fail)
            }
            code => bail!(Unsupported, "node mode {code} is not supported"),
        });
    }

    for (leaf, (&target, weight)) in targets.iter().zip(weights).enumerate() {
        draft.votes.push(Vote {
            target: length(target, "a target")?,
            weight,
        });
        draft.nodes.push(DraftNode::Leaf(leaf..leaf + 1));
    }
    draft.nodes.extend(further);
    for &root in call.attributes.ints("tree_roots")? {
        draft.roots.push(link(root, 0)?);
    }
    Ok(draft)
}
