//! Reads trees from the two forms in which operators list them.

use super::columns::{Integers, Reals};
use super::forest::{Draft, DraftNode, ForestBuilder, Mode, PURPOSE, Vote, position};
use crate::Budget;
use crate::error::quoted;
use crate::onnx::columns::mode_code;
use crate::operators::prelude::*;

// The codes of the modes that compare with no one number.
const MEMBER: i64 = 6;
const LEAF: i64 = 7;

/// What both forms say of each node's test.
struct Tests<'a> {
    features: Integers<'a>,
    values: Reals<'a>,
    /// It may be empty.
    missing_passes: Integers<'a>,
}

impl<'a> Tests<'a> {
    fn of(call: &Call<'a>, values: &str, count: usize) -> Result<Self> {
        const MISSING: &str = "nodes_missing_value_tracks_true";
        let flags = if Integers::of(call, MISSING)?.len() == 0 {
            0
        } else {
            count
        };
        Ok(Self {
            values: Reals::with_length(call, values, count)?,
            features: Integers::with_length(call, "nodes_featureids", count)?,
            missing_passes: Integers::with_length(call, MISSING, flags)?,
        })
    }

    fn branch(&self, node: usize, mode: Mode, value: f64, children: [u32; 2]) -> Result<DraftNode> {
        let feature = self.features.get(node);
        let Ok(feature) = u32::try_from(feature) else {
            bail!(InvalidModel, "a tree tests feature {feature}");
        };
        let missing_passes = node < self.missing_passes.len() && self.missing_passes.get(node) != 0;
        Ok(DraftNode::Branch {
            feature,
            mode,
            value,
            missing_passes,
            children,
        })
    }
}

/// The positions below `count`, in the order of their keys.
fn sorted<K: Ord>(count: usize, key: impl Fn(usize) -> K) -> Result<Vec<u32>> {
    let mut order: Vec<u32> = (0..position(count)?).collect();
    order.sort_unstable_by_key(|&entry| (key(entry as usize), entry));
    Ok(order)
}

/// Adds the trees of the older operators, whose nodes and votes name each other by tree and node id.
pub fn add_listed(
    forest: &mut ForestBuilder,
    call: &Call,
    prefix: &str,
    budget: &Budget,
) -> Result<()> {
    let listed = Listed::of(call, prefix)?;
    let (count, vote_count) = (listed.ids.len(), listed.weights.len());
    let mut charge = budget.charge_heap((count + vote_count) * size_of::<u32>(), PURPOSE)?;
    let nodes = sorted(count, |node| (listed.trees.get(node), listed.ids.get(node)))?;
    let votes = sorted(vote_count, |vote| {
        [listed.vote_trees, listed.vote_nodes, listed.targets].map(|list| list.get(vote))
    })?;

    // A tree's root is its first node in the file, and votes add up in the order of the roots.
    let tree_of = |&node: &u32| listed.trees.get(node as usize);
    let (mut trees, mut rest) = (Vec::new(), &votes[..]);
    for nodes in nodes.chunk_by(|one, other| tree_of(one) == tree_of(other)) {
        let (tree, votes) = (tree_of(&nodes[0]), rest);
        let own = votes
            .iter()
            .take_while(|&&vote| listed.vote_trees.get(vote as usize) == tree)
            .count();
        rest = &votes[own..];
        let entry = (
            nodes.iter().fold(nodes[0], |first, &node| first.min(node)),
            nodes,
            &votes[..own],
        );
        charge.grow(2 * size_of_val(&entry), PURPOSE)?;
        trees.push(entry);
    }
    if let Some(&vote) = rest.first() {
        let [tree, id] = [listed.vote_trees, listed.vote_nodes].map(|list| list.get(vote as usize));
        bail!(InvalidModel, "tree {tree} has no node {id}");
    }
    trees.sort_unstable_by_key(|&(root, ..)| root);

    for (root, nodes, votes) in trees {
        forest.add(&listed.draft(root as usize, nodes, votes, budget)?)?;
    }
    Ok(())
}

enum Modes<'a> {
    Names(&'a [Vec<u8>]),
    Codes(Integers<'a>),
}

struct Listed<'a> {
    modes: Modes<'a>,
    tests: Tests<'a>,
    trees: Integers<'a>,
    ids: Integers<'a>,
    passes: Integers<'a>,
    fails: Integers<'a>,
    vote_trees: Integers<'a>,
    vote_nodes: Integers<'a>,
    targets: Integers<'a>,
    weights: Reals<'a>,
}

impl<'a> Listed<'a> {
    fn of(call: &Call<'a>, prefix: &str) -> Result<Self> {
        let (modes, count) = match call.attributes.texts("nodes_modes") {
            Ok(names) => (Modes::Names(names), names.len()),
            Err(_) => {
                Integers::of(call, "nodes_modes").map(|codes| (Modes::Codes(codes), codes.len()))?
            }
        };
        let weights = Reals::of(call, &format!("{prefix}_weights"))?;
        let of_nodes = |name| Integers::with_length(call, name, count);
        let of_votes =
            |name| Integers::with_length(call, &format!("{prefix}_{name}"), weights.len());
        Ok(Self {
            modes,
            tests: Tests::of(call, "nodes_values", count)?,
            trees: of_nodes("nodes_treeids")?,
            ids: of_nodes("nodes_nodeids")?,
            passes: of_nodes("nodes_truenodeids")?,
            fails: of_nodes("nodes_falsenodeids")?,
            vote_trees: of_votes("treeids")?,
            vote_nodes: of_votes("nodeids")?,
            targets: of_votes("ids")?,
            weights,
        })
    }

    fn mode(&self, node: usize) -> Result<i64> {
        match self.modes {
            Modes::Codes(codes) => Ok(codes.get(node)),
            Modes::Names(names) => match mode_code(&names[node]) {
                Some(code) => Ok(code),
                None => bail!(
                    Unsupported,
                    "node mode {} is not supported",
                    quoted(&names[node])
                ),
            },
        }
    }

    /// One tree. Its `nodes` and its `votes` are in the order of the nodes' ids.
    fn draft(
        &self,
        root: usize,
        nodes: &[u32],
        mut votes: &[u32],
        budget: &Budget,
    ) -> Result<Draft> {
        let (tree, id_of) = (self.trees.get(root), |&node: &u32| {
            self.ids.get(node as usize)
        });
        if let Some(pair) = nodes
            .windows(2)
            .find(|pair| id_of(&pair[0]) == id_of(&pair[1]))
        {
            bail!(
                InvalidModel,
                "tree {tree} has two nodes with id {}",
                id_of(&pair[0])
            );
        }
        let find = |id: i64| match u32::try_from(id) {
            // Most files number a tree's nodes from zero.
            Ok(place) if nodes.get(place as usize).map(id_of) == Some(id) => Ok(place),
            _ => match nodes.binary_search_by_key(&id, id_of) {
                Ok(place) => position(place),
                Err(_) => bail!(InvalidModel, "tree {tree} has no node {id}"),
            },
        };

        let mut draft = Draft::with_capacity([1, nodes.len(), votes.len()], budget)?;
        draft.roots.push(find(self.ids.get(root))?);
        for node in nodes.iter().map(|&node| node as usize) {
            let first_vote = position(draft.votes.len())?;
            while let [vote, later @ ..] = votes
                && self.vote_nodes.get(*vote as usize) == self.ids.get(node)
            {
                draft.votes.push(Vote {
                    target: length(self.targets.get(*vote as usize), "a target")?,
                    weight: self.weights.get(*vote as usize),
                });
                votes = later;
            }
            draft.nodes.push(match self.mode(node)? {
                LEAF => DraftNode::Leaf(first_vote..position(draft.votes.len())?),
                MEMBER => bail!(Unsupported, "node mode \"BRANCH_MEMBER\" is not supported"),
                code => {
                    let children = [find(self.passes.get(node))?, find(self.fails.get(node))?];
                    self.tests.branch(
                        node,
                        Mode::numbered(code)?,
                        self.tests.values.get(node),
                        children,
                    )?
                }
            });
        }
        // A vote that is left over names no node.
        if let Some(&vote) = votes.first() {
            find(self.vote_nodes.get(vote as usize))?;
        }
        Ok(draft)
    }
}

/// Adds the trees of `TreeEnsemble`, which lists branches and leaves apart and links them by position.
pub fn add_indexed(forest: &mut ForestBuilder, call: &Call, budget: &Budget) -> Result<()> {
    let (modes, roots) = (
        Integers::of(call, "nodes_modes")?,
        Integers::of(call, "tree_roots")?,
    );
    let (weights, members) = (
        Reals::of(call, "leaf_weights")?,
        Reals::of(call, "membership_values")?,
    );
    let (count, leaves) = (modes.len(), weights.len());
    let tests = Tests::of(call, "nodes_splits", count)?;
    let of_nodes = |name| Integers::with_length(call, name, count);
    let sides = [
        (of_nodes("nodes_truenodeids")?, of_nodes("nodes_trueleafs")?),
        (
            of_nodes("nodes_falsenodeids")?,
            of_nodes("nodes_falseleafs")?,
        ),
    ];
    let targets = Integers::with_length(call, "leaf_targetids", leaves)?;

    // The draft has the branches, then the leaves, then the further tests of each set.
    let mut draft = Draft::with_capacity(
        [roots.len(), count + leaves + members.len(), leaves],
        budget,
    )?;
    let link = |index: i64, is_leaf: i64| match usize::try_from(index) {
        Ok(index) if is_leaf == 0 && index < count => position(index),
        Ok(index) if is_leaf != 0 && index < leaves => position(count + index),
        _ => bail!(InvalidModel, "a tree has no node {index}"),
    };
    draft.nodes.resize_with(count, || DraftNode::Leaf(0..0));
    for (leaf, (target, weight)) in (0..).zip(targets.iter().zip(weights.iter())) {
        let target = length(target, "a target")?;
        draft.votes.push(Vote { target, weight });
        draft.nodes.push(DraftNode::Leaf(leaf..leaf + 1));
    }

    let mut members = members.iter();
    for (node, code) in modes.iter().enumerate() {
        let [pass, fail] = sides.map(|(ids, is_leaf)| link(ids.get(node), is_leaf.get(node)));
        let (pass, mut fail) = (pass?, fail?);
        if code != MEMBER {
            draft.nodes[node] = tests.branch(
                node,
                Mode::numbered(code)?,
                tests.values.get(node),
                [pass, fail],
            )?;
            continue;
        }
        let mut set = members.by_ref().take_while(|member| !member.is_nan());
        let Some(first) = set.next() else {
            bail!(InvalidModel, "membership_values has no set for node {node}");
        };
        for member in set {
            draft
                .nodes
                .push(tests.branch(node, Mode::Equal, member, [pass, fail])?);
            fail = position(draft.nodes.len() - 1)?;
        }
        draft.nodes[node] = tests.branch(node, Mode::Equal, first, [pass, fail])?;
    }
    for root in roots.iter() {
        draft.roots.push(link(root, 0)?);
    }
    forest.add(&draft)
}
