//! The one form that every ONNX tree ensemble takes.

use std::fmt;
use std::ops::Range;

use super::ConstantId;
use crate::Charge;

/// Decision trees whose leaves vote for targets.
///
/// A target's score is its votes, combined in the order of the trees, plus its base, all in the
/// input's type. If that is `F32`, every threshold, vote and base converts to `f32` exactly.
/// Averaging, post-transforms and labels are separate nodes.
pub struct Forest {
    /// Equal for equal forests of one model, as a constant's is.
    pub id: ConstantId,
    /// At least one tree.
    pub trees: Vec<Tree>,
    /// Every tree's branches. A branch comes before its children, so there is no cycle, but
    /// branches of one tree may share a child.
    pub branches: Vec<Branch>,
    /// Every leaf's votes.
    pub votes: Vec<f64>,
    /// One for each target.
    pub base: Vec<f64>,
    /// How votes combine.
    pub aggregate: Aggregate,
    pub(crate) charge: Charge,
}

/// One tree of a [`Forest`].
#[derive(Clone, Debug)]
pub struct Tree {
    /// Where every walk starts. It may be a leaf.
    pub root: Child,
    /// The most branches on a walk from the root to a leaf.
    pub depth: usize,
    /// The targets that each of its leaves votes for; never empty.
    pub targets: Range<usize>,
}

/// A test of one feature.
#[derive(Clone, Copy, Debug)]
pub struct Branch {
    /// A column of the input.
    pub feature: u32,
    /// How the feature is compared with the threshold.
    pub test: Test,
    /// The outcome when the feature is NaN.
    pub nan_passes: bool,
    /// Never NaN.
    pub threshold: f64,
    /// Where to go if the test passes.
    pub pass: Child,
    /// Where to go if it fails.
    pub fail: Child,
}

/// The comparison in a [`Branch`]. ONNX's other modes are rewritten to these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    /// `feature <= threshold`.
    LessOrEqual,
    /// `feature == threshold`.
    Equal,
}

/// The next stop on a walk down a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Child {
    /// A position in [`Forest::branches`].
    Branch(u32),
    /// The position in [`Forest::votes`] of the first of this leaf's votes, one for each of
    /// [`Tree::targets`].
    Leaf(u32),
}

/// How the votes for a target combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    /// Their sum, starting from zero.
    Sum,
    /// The least. Every tree votes for every target.
    Min,
    /// The greatest. Every tree votes for every target.
    Max,
}

impl fmt::Debug for Forest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} trees {:?}", self.trees.len(), self.id)
    }
}
