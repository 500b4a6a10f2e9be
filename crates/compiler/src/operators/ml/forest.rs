//! Checks a draft of linked tree nodes, and writes it in the IR's one form.

use std::ops::Range;

use crate::Budget;
use crate::error::{Result, bail, ensure};
use crate::ir::{Aggregate, Branch, Child, ConstantId, Forest, Test, Tree};

/// A node's comparison of a feature with its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    LessOrEqual,
    Less,
    GreaterOrEqual,
    Greater,
    Equal,
    NotEqual,
}

pub struct Vote {
    pub target: usize,
    pub weight: f64,
}

pub enum DraftNode {
    Branch {
        feature: i64,
        mode: Mode,
        value: f64,
        missing_passes: bool,
        /// Positions in [`Draft::nodes`]: where to go if the test passes, and where if not.
        children: [usize; 2],
    },
    /// A range of [`Draft::votes`].
    Leaf(Range<usize>),
}

/// An ensemble as a file links it. Positions of nodes and votes are in range; nothing else is checked.
#[derive(Default)]
pub struct Draft {
    pub roots: Vec<usize>,
    pub nodes: Vec<DraftNode>,
    pub votes: Vec<Vote>,
}

#[derive(Clone, Copy)]
enum Visit {
    Unseen,
    Open,
    Done { tree: usize, depth: usize },
}

impl Draft {
    /// `single` says that features are `f32`, so that thresholds and votes are too.
    pub fn finish(
        &self,
        id: ConstantId,
        base: &[f64],
        aggregate: Aggregate,
        single: bool,
        budget: &Budget,
    ) -> Result<Forest> {
        ensure!(!self.roots.is_empty(), InvalidModel, "it has no trees");
        for vote in &self.votes {
            ensure!(
                vote.target < base.len(),
                InvalidModel,
                "a leaf votes for target {} of {}",
                vote.target,
                base.len()
            );
        }
        let branches = self
            .nodes
            .iter()
            .filter(|node| matches!(node, DraftNode::Branch { .. }))
            .count();
        let bytes = branches * size_of::<Branch>()
            + self.roots.len() * size_of::<Tree>()
            + size_of_val(base);
        let charge = budget.charge(bytes, "a tree ensemble")?;
        let mut forest = Forest {
            id,
            trees: Vec::with_capacity(self.roots.len()),
            branches: Vec::with_capacity(branches),
            votes: Vec::new(),
            base: base.iter().map(|&base| rounded(base, single)).collect(),
            aggregate,
            charge,
        };

        let mut visits = vec![Visit::Unseen; self.nodes.len()];
        let mut places = vec![Child::Leaf(0); self.nodes.len()];
        for (tree, &root) in self.roots.iter().enumerate() {
            let (order, depth) = self.parents_first(tree, root, &mut visits)?;
            let targets = self.place_leaves(&order, &mut places, single, &mut forest)?;
            self.place_branches(&order, &mut places, single, &mut forest)?;
            forest.trees.push(Tree {
                root: places[root],
                depth,
                targets,
            });
        }
        Ok(forest)
    }

    /// The nodes of one tree, each before its children, and the tree's depth.
    fn parents_first(
        &self,
        tree: usize,
        root: usize,
        visits: &mut [Visit],
    ) -> Result<(Vec<usize>, usize)> {
        let depth_of = |visit: Visit| {
            if let Visit::Done { depth, .. } = visit {
                depth
            } else {
                0
            }
        };
        let mut order = Vec::new();
        let mut stack = vec![(root, false)];
        while let Some((node, children_done)) = stack.pop() {
            let children = match &self.nodes[node] {
                DraftNode::Branch { children, .. } => &children[..],
                DraftNode::Leaf(_) => &[],
            };
            match visits[node] {
                Visit::Open if children_done => {
                    let depth = children
                        .iter()
                        .map(|&child| 1 + depth_of(visits[child]))
                        .max()
                        .unwrap_or(0);
                    visits[node] = Visit::Done { tree, depth };
                    order.push(node);
                }
                Visit::Open => bail!(InvalidModel, "tree {tree} has a cycle"),
                Visit::Done { tree: owner, .. } if owner == tree => {}
                Visit::Done { .. } if !children.is_empty() => {
                    bail!(Unsupported, "tree {tree} shares a branch with another tree")
                }
                Visit::Unseen | Visit::Done { .. } => {
                    visits[node] = Visit::Open;
                    stack.push((node, true));
                    stack.extend(children.iter().map(|&child| (child, false)));
                }
            }
        }
        order.reverse();
        Ok((order, depth_of(visits[root])))
    }

    /// Writes the votes of one tree's leaves, and gives the targets that they span.
    fn place_leaves(
        &self,
        order: &[usize],
        places: &mut [Child],
        single: bool,
        forest: &mut Forest,
    ) -> Result<Range<usize>> {
        let leaves = order.iter().filter_map(|&node| match &self.nodes[node] {
            DraftNode::Leaf(votes) => Some((node, &self.votes[votes.clone()])),
            DraftNode::Branch { .. } => None,
        });
        let voted = leaves
            .clone()
            .flat_map(|(_, votes)| votes)
            .map(|vote| vote.target);
        let targets = voted.clone().min().unwrap_or(0)..voted.max().unwrap_or(0) + 1;
        // The vector of votes may double as it grows.
        let bytes = leaves
            .clone()
            .count()
            .saturating_mul(targets.len())
            .saturating_mul(2 * size_of::<f64>());
        forest.charge.grow(bytes, "a tree ensemble")?;

        for (node, votes) in leaves {
            let complete = votes
                .iter()
                .map(|vote| vote.target)
                .eq(0..forest.base.len());
            ensure!(
                complete || forest.aggregate == Aggregate::Sum,
                Unsupported,
                "MIN and MAX are supported only where every leaf votes for every target"
            );
            let start = forest.votes.len();
            places[node] = Child::Leaf(position(start)?);
            forest.votes.resize(start + targets.len(), 0.0);
            for vote in votes {
                let total = &mut forest.votes[start + vote.target - targets.start];
                *total = rounded(*total + vote.weight, single);
            }
        }
        Ok(targets)
    }

    fn place_branches(
        &self,
        order: &[usize],
        places: &mut [Child],
        single: bool,
        forest: &mut Forest,
    ) -> Result<()> {
        let branches = order
            .iter()
            .filter(|&&node| matches!(self.nodes[node], DraftNode::Branch { .. }));
        for (index, &node) in (forest.branches.len()..).zip(branches) {
            places[node] = Child::Branch(position(index)?);
        }
        for &node in order {
            let DraftNode::Branch {
                feature,
                mode,
                value,
                missing_passes,
                children,
            } = self.nodes[node]
            else {
                continue;
            };
            let Ok(feature) = u32::try_from(feature) else {
                bail!(InvalidModel, "a tree tests feature {feature}");
            };
            let [yes, no] = children.map(|child| places[child]);
            let nan_says_yes = missing_passes || mode == Mode::NotEqual;
            let (test, threshold, inverted) = normalise(mode, value, single);
            let (pass, fail) = if inverted { (no, yes) } else { (yes, no) };
            forest.branches.push(Branch {
                feature,
                test,
                nan_passes: nan_says_yes != inverted,
                threshold,
                pass,
                fail,
            });
        }
        Ok(())
    }
}

#[allow(clippy::cast_possible_truncation, reason = "rounding is the purpose")]
fn rounded(number: f64, single: bool) -> f64 {
    if single {
        (number as f32).into()
    } else {
        number
    }
}

fn position(index: usize) -> Result<u32> {
    u32::try_from(index).or_else(|_| bail!(Unsupported, "the ensemble is too large"))
}

/// A test and threshold that decide as `mode` does for every number, or the other way if the flag is set.
#[allow(clippy::cast_possible_truncation, reason = "the rounding is corrected")]
fn normalise(mode: Mode, value: f64, single: bool) -> (Test, f64, bool) {
    let at_most = |limit: f64| {
        let near = limit as f32;
        let rounded_down = if f64::from(near) > limit {
            near.next_down()
        } else {
            near
        };
        if single { rounded_down.into() } else { limit }
    };
    let inverted = matches!(mode, Mode::Greater | Mode::GreaterOrEqual | Mode::NotEqual);
    // Every number is at most infinity.
    let always = |answer: bool| (Test::LessOrEqual, f64::INFINITY, !answer);
    match mode {
        _ if value.is_nan() => always(mode == Mode::NotEqual),
        Mode::LessOrEqual | Mode::Greater => (Test::LessOrEqual, at_most(value), inverted),
        Mode::Less | Mode::GreaterOrEqual if value == f64::NEG_INFINITY => always(inverted),
        Mode::Less | Mode::GreaterOrEqual => {
            (Test::LessOrEqual, at_most(value.next_down()), inverted)
        }
        Mode::Equal | Mode::NotEqual if at_most(value) != value => always(inverted),
        Mode::Equal | Mode::NotEqual => (Test::Equal, value, inverted),
    }
}
