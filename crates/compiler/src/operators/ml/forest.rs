//! Checks drafts of linked tree nodes, and writes them in the IR's one form.

use std::ops::Range;

use crate::error::{Result, bail, ensure};
use crate::ir::{Aggregate, Branch, Child, ConstantId, Forest, Test, Tree};
use crate::{Budget, Charge};

pub const PURPOSE: &str = "a tree ensemble";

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

impl Mode {
    /// The mode that `TreeEnsemble` numbers `code`.
    pub fn numbered(code: i64) -> Result<Self> {
        Ok(match code {
            0 => Self::LessOrEqual,
            1 => Self::Less,
            2 => Self::GreaterOrEqual,
            3 => Self::Greater,
            4 => Self::Equal,
            5 => Self::NotEqual,
            _ => bail!(Unsupported, "node mode {code} is not supported"),
        })
    }
}

pub struct Vote {
    pub target: usize,
    pub weight: f64,
}

pub enum DraftNode {
    Branch {
        feature: u32,
        mode: Mode,
        value: f64,
        missing_passes: bool,
        /// Positions in [`Draft::nodes`]: where to go if the test passes, and where if not.
        children: [u32; 2],
    },
    /// A range of [`Draft::votes`].
    Leaf(Range<u32>),
}

/// Trees as a file links them. Positions of nodes and votes are in range; nothing else is checked.
pub struct Draft {
    pub roots: Vec<u32>,
    pub nodes: Vec<DraftNode>,
    pub votes: Vec<Vote>,
    _charge: Charge,
}

impl Draft {
    /// With room for so many of each, and for what [`ForestBuilder::add`] needs to walk them.
    pub fn with_capacity([roots, nodes, votes]: [usize; 3], budget: &Budget) -> Result<Self> {
        position(nodes.max(votes))?;
        // A node's visit, its place, its entry in the order, and its entries on a stack that doubles.
        let walking = size_of::<Visit>() + size_of::<Child>() + 4 + 24;
        let bytes =
            4 * roots + nodes * (size_of::<DraftNode>() + walking) + votes * size_of::<Vote>();
        let charge = budget.charge_heap(bytes, PURPOSE)?;
        Ok(Self {
            roots: Vec::with_capacity(roots),
            nodes: Vec::with_capacity(nodes),
            votes: Vec::with_capacity(votes),
            _charge: charge,
        })
    }

    fn node(&self, position: u32) -> &DraftNode {
        &self.nodes[position as usize]
    }

    /// The nodes of one tree, each before its children, and the tree's depth.
    fn parents_first(
        &self,
        tree: u32,
        root: u32,
        visits: &mut [Visit],
    ) -> Result<(Vec<u32>, usize)> {
        let depth_of = |visit: Visit| match visit {
            Visit::Done { depth, .. } => depth,
            _ => 0,
        };
        let mut order = Vec::new();
        let mut stack = vec![(root, false)];
        while let Some((node, children_done)) = stack.pop() {
            let children = match self.node(node) {
                DraftNode::Branch { children, .. } => &children[..],
                DraftNode::Leaf(_) => &[],
            };
            match visits[node as usize] {
                Visit::Open if children_done => {
                    let depths = children
                        .iter()
                        .map(|&child| 1 + depth_of(visits[child as usize]));
                    let depth = depths.max().unwrap_or(0);
                    visits[node as usize] = Visit::Done { tree, depth };
                    order.push(node);
                }
                Visit::Open => bail!(InvalidModel, "tree {tree} has a cycle"),
                Visit::Done { tree: owner, .. } if owner == tree => {}
                Visit::Done { .. } if !children.is_empty() => {
                    bail!(Unsupported, "tree {tree} shares a branch with another tree")
                }
                Visit::Unseen | Visit::Done { .. } => {
                    visits[node as usize] = Visit::Open;
                    stack.push((node, true));
                    stack.extend(children.iter().map(|&child| (child, false)));
                }
            }
        }
        order.reverse();
        Ok((order, depth_of(visits[root as usize]) as usize))
    }
}

#[derive(Clone, Copy)]
enum Visit {
    Unseen,
    Open,
    Done { tree: u32, depth: u32 },
}

/// A forest that takes its trees a few at a time, so that no draft of them all need exist.
pub struct ForestBuilder {
    forest: Forest,
    /// Whether the features are `f32`, so that thresholds and votes are too.
    single: bool,
}

impl ForestBuilder {
    pub fn new(
        id: ConstantId,
        base: &[f64],
        aggregate: Aggregate,
        single: bool,
        budget: &Budget,
    ) -> Result<Self> {
        let charge = budget.charge_heap(size_of_val(base), PURPOSE)?;
        let forest = Forest {
            id,
            trees: Vec::new(),
            branches: Vec::new(),
            votes: Vec::new(),
            base: base.iter().map(|&base| rounded(base, single)).collect(),
            aggregate,
            charge,
        };
        Ok(Self { forest, single })
    }

    pub fn add(&mut self, draft: &Draft) -> Result<()> {
        let targets = self.forest.base.len();
        if let Some(Vote { target, .. }) = draft.votes.iter().find(|vote| vote.target >= targets) {
            bail!(
                InvalidModel,
                "a leaf votes for target {target} of {targets}"
            );
        }
        reserve(
            &mut self.forest.trees,
            draft.roots.len(),
            &mut self.forest.charge,
        )?;

        let mut visits = vec![Visit::Unseen; draft.nodes.len()];
        let mut places = vec![Child::Leaf(0); draft.nodes.len()];
        for &root in &draft.roots {
            let tree = position(self.forest.trees.len())?;
            let (order, depth) = draft.parents_first(tree, root, &mut visits)?;
            let targets = self.place_leaves(draft, &order, &mut places)?;
            self.place_branches(draft, &order, &mut places)?;
            let root = places[root as usize];
            self.forest.trees.push(Tree {
                root,
                depth,
                targets,
            });
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Forest> {
        let mut forest = self.forest;
        ensure!(!forest.trees.is_empty(), InvalidModel, "it has no trees");
        trim(&mut forest.branches, &mut forest.charge);
        trim(&mut forest.votes, &mut forest.charge);
        Ok(forest)
    }

    /// Writes the votes of one tree's leaves, and gives the targets that they span.
    fn place_leaves(
        &mut self,
        draft: &Draft,
        order: &[u32],
        places: &mut [Child],
    ) -> Result<Range<usize>> {
        let forest = &mut self.forest;
        let leaves = order.iter().filter_map(|&node| match draft.node(node) {
            DraftNode::Leaf(votes) => {
                Some((node, &draft.votes[votes.start as usize..votes.end as usize]))
            }
            DraftNode::Branch { .. } => None,
        });
        let voted = leaves
            .clone()
            .flat_map(|(_, votes)| votes)
            .map(|vote| vote.target);
        let targets = voted.clone().min().unwrap_or(0)..voted.max().unwrap_or(0) + 1;
        reserve(
            &mut forest.votes,
            leaves.clone().count() * targets.len(),
            &mut forest.charge,
        )?;

        for (node, votes) in leaves {
            let complete = || {
                votes
                    .iter()
                    .map(|vote| vote.target)
                    .eq(0..forest.base.len())
            };
            ensure!(
                forest.aggregate == Aggregate::Sum || complete(),
                Unsupported,
                "MIN and MAX are supported only where every leaf votes for every target"
            );
            let start = forest.votes.len();
            places[node as usize] = Child::Leaf(position(start)?);
            forest.votes.resize(start + targets.len(), 0.0);
            for vote in votes {
                let total = &mut forest.votes[start + vote.target - targets.start];
                *total = rounded(*total + vote.weight, self.single);
            }
        }
        Ok(targets)
    }

    fn place_branches(&mut self, draft: &Draft, order: &[u32], places: &mut [Child]) -> Result<()> {
        let forest = &mut self.forest;
        let branches = order
            .iter()
            .filter(|&&node| matches!(draft.node(node), DraftNode::Branch { .. }));
        reserve(
            &mut forest.branches,
            branches.clone().count(),
            &mut forest.charge,
        )?;
        for (index, &node) in (forest.branches.len()..).zip(branches) {
            places[node as usize] = Child::Branch(position(index)?);
        }
        for &node in order {
            let &DraftNode::Branch {
                feature,
                mode,
                value,
                missing_passes,
                children,
            } = draft.node(node)
            else {
                continue;
            };
            let [yes, no] = children.map(|child| places[child as usize]);
            let nan_says_yes = missing_passes || mode == Mode::NotEqual;
            let (test, threshold, inverted) = normalise(mode, value, self.single);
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

/// Makes room for `more`. The list grows in small steps, since it is most of the model.
fn reserve<T>(list: &mut Vec<T>, more: usize, charge: &mut Charge) -> Result<()> {
    let (length, capacity) = (list.len(), list.capacity());
    if length + more > capacity {
        let wanted = (length + more).max(capacity + capacity / 8);
        let bytes = (wanted - capacity) * size_of::<T>();
        charge.grow(bytes, PURPOSE)?;
        list.try_reserve_exact(wanted - length)
            .map_err(|_| charge.budget().refused(bytes, PURPOSE))?;
    }
    Ok(())
}

fn trim<T>(list: &mut Vec<T>, charge: &mut Charge) {
    charge.shrink((list.capacity() - list.len()) * size_of::<T>());
    list.shrink_to_fit();
}

#[allow(clippy::cast_possible_truncation, reason = "rounding is the purpose")]
fn rounded(number: f64, single: bool) -> f64 {
    if single {
        (number as f32).into()
    } else {
        number
    }
}

pub fn position(index: usize) -> Result<u32> {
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
