//! Tree ensembles, which must match the reference to the bit.

use microtome_convert::ElementType;
use zerocopy::IntoBytes;

use crate::support::{Case, Network, floats};

const FEATURES: usize = 5;

/// Thresholds and features come from one short list, so that they often tie.
const VALUES: [f32; 9] = [
    f32::NEG_INFINITY,
    -1.0,
    -0.0,
    0.0,
    0.5,
    0.500_000_06,
    2.0,
    f32::INFINITY,
    f32::NAN,
];

const MODES: [&str; 6] = [
    "BRANCH_LEQ",
    "BRANCH_LT",
    "BRANCH_GTE",
    "BRANCH_GT",
    "BRANCH_EQ",
    "BRANCH_NEQ",
];

#[derive(Clone, Copy)]
struct Recipe {
    trees: i64,
    depth: usize,
    /// Whether one child of every branch is a leaf.
    lopsided: bool,
    modes: usize,
    targets: i64,
    /// Whether a tree votes for all targets rather than one.
    shared: bool,
    aggregate: &'static str,
    features: ElementType,
}

const PLAIN: Recipe = Recipe {
    trees: 19,
    depth: 5,
    lopsided: false,
    modes: 1,
    targets: 1,
    shared: true,
    aggregate: "SUM",
    features: ElementType::F32,
};

struct Node {
    tree: i64,
    id: i64,
    children: Option<[i64; 2]>,
}

fn grow(recipe: Recipe, random: &mut fastrand::Rng) -> Vec<Node> {
    let mut nodes = Vec::new();
    for tree in 0..recipe.trees {
        // The levels that may still grow below each node.
        let mut room = vec![random.usize(..=recipe.depth)];
        let mut id = 0;
        while let Some(&levels) = room.get(id) {
            let first = room.len() as i64;
            if levels > 0 {
                room.extend([
                    levels - 1,
                    if recipe.lopsided {
                        0
                    } else {
                        random.usize(..levels)
                    },
                ]);
            }
            let children = if random.bool() {
                [first, first + 1]
            } else {
                [first + 1, first]
            };
            nodes.push(Node {
                tree,
                id: id as i64,
                children: (levels > 0).then_some(children),
            });
            id += 1;
        }
    }
    nodes
}

fn forest(recipe: Recipe) -> Case {
    let mut network = Network::new(7);
    let x = network.typed_input(recipe.features, &[2, FEATURES]);
    let random = &mut network.random;
    let nodes = grow(recipe, random);

    let targets = |node: &Node| match recipe.shared {
        true => 0..recipe.targets,
        false => node.tree % recipe.targets..node.tree % recipe.targets + 1,
    };
    let leaves = nodes.iter().filter(|node| node.children.is_none());
    let votes: Vec<_> = leaves
        .flat_map(|node| targets(node).map(move |target| (node, target)))
        .collect();

    macro_rules! each {
        ($list:ident, $item:pat => $value:expr) => {
            $list.iter().map(|$item| $value).collect::<Vec<_>>().into()
        };
    }
    let attributes = [
        ("nodes_treeids", each!(nodes, node => node.tree)),
        ("nodes_nodeids", each!(nodes, node => node.id)),
        (
            "nodes_modes",
            each!(nodes, node => node.children.map_or("LEAF", |_| MODES[random.usize(..recipe.modes)])),
        ),
        (
            "nodes_featureids",
            each!(nodes, _ => random.i64(0..FEATURES as i64)),
        ),
        (
            "nodes_values",
            each!(nodes, _ => VALUES[random.usize(..VALUES.len() - 1)]),
        ),
        (
            "nodes_missing_value_tracks_true",
            each!(nodes, _ => random.i64(0..2)),
        ),
        (
            "nodes_truenodeids",
            each!(nodes, node => node.children.unwrap_or_default()[0]),
        ),
        (
            "nodes_falsenodeids",
            each!(nodes, node => node.children.unwrap_or_default()[1]),
        ),
        ("target_treeids", each!(votes, vote => vote.0.tree)),
        ("target_nodeids", each!(votes, vote => vote.0.id)),
        ("target_ids", each!(votes, vote => vote.1)),
        ("target_weights", each!(votes, _ => random.f32() - 0.5)),
        (
            "base_values",
            (0..recipe.targets)
                .map(|_| random.f32())
                .collect::<Vec<_>>()
                .into(),
        ),
        ("n_targets", recipe.targets.into()),
        ("aggregate_function", recipe.aggregate.into()),
    ];
    let y = network.node("ai.onnx.ml.TreeEnsembleRegressor", &[&x], &attributes);
    network.finish(&[&y]).exact()
}

fn check(recipe: Recipe) {
    let draw = |random: &mut fastrand::Rng| VALUES[random.usize(..VALUES.len())];
    let mut case = forest(recipe);
    for _ in 0..4 {
        case.check_with(|random, tensor| floats(tensor, || draw(random)));
    }

    // Some of these differ from a threshold by less than an `f32` can show.
    let features = ElementType::F64;
    forest(Recipe { features, ..recipe }).check_with(|random, tensor| {
        let nudged = |_| f64::from(draw(random)) + f64::from(random.i8(-1..=1)) * 1e-12;
        let values: Vec<f64> = (0..tensor.elements()).map(nudged).collect();
        values.as_bytes().to_vec()
    });
}

#[test]
fn every_mode_takes_ties_zeros_infinities_and_nan_the_right_way() {
    for modes in 1..=MODES.len() {
        check(Recipe { modes, ..PLAIN });
    }
    assert_eq!(
        forest(Recipe { modes: 6, ..PLAIN }).kernels(),
        ["forest of 19 trees"]
    );
}

#[test]
fn deep_and_lopsided_trees_are_walked_to_their_leaves() {
    check(Recipe {
        depth: 13,
        modes: 6,
        ..PLAIN
    });
    check(Recipe {
        depth: 200,
        lopsided: true,
        modes: 6,
        ..PLAIN
    });
}

#[test]
fn trees_vote_for_one_target_each_or_for_all() {
    for targets in [2, 8, 11] {
        check(Recipe { targets, ..PLAIN });
        check(Recipe {
            targets,
            shared: false,
            trees: 40,
            ..PLAIN
        });
    }
}

#[test]
fn a_large_forest_has_the_same_bits_on_any_number_of_threads() {
    check(Recipe {
        trees: 400,
        ..PLAIN
    });
}

#[test]
fn votes_are_combined_in_every_way() {
    for aggregate in ["AVERAGE", "MIN", "MAX"] {
        check(Recipe {
            aggregate,
            targets: 3,
            ..PLAIN
        });
    }
}
