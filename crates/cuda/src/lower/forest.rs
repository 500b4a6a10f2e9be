//! Tree ensembles.

use std::sync::Arc;

use microtome_compiler::ir::{Aggregate, Child, Forest, Node, Test, Tree};
use microtome_convert::ElementType;
use zerocopy::{Immutable, IntoBytes};

use super::{Lowering, Result, require_small};
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Call, Place, WeightKey, narrow};

/// As in `forest.cu`.
const THREADS: u32 = 128;
const LEAF: u32 = 1 << 31;
/// A branch is two loads, the second of which waits for the first, and then a comparison.
const BRANCH_TURNS: usize = 4;

/// As in `forest.cu`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Branch {
    threshold: f64,
    feature: u32,
    tests_equality: u16,
    nan_passes: u16,
    pass: u32,
    fail: u32,
}

#[allow(
    clippy::cast_possible_truncation,
    reason = "the votes of an `f32` input are exact"
)]
fn single(vote: f64) -> f32 {
    vote as f32
}

fn child(child: Child) -> u32 {
    match child {
        Child::Branch(position) => position,
        Child::Leaf(position) => position | LEAF,
    }
}

fn branch(forest: &Forest, index: usize) -> Branch {
    let branch = &forest.branches[index];
    Branch {
        threshold: branch.threshold,
        feature: branch.feature,
        tests_equality: (branch.test == Test::Equal).into(),
        nan_passes: branch.nan_passes.into(),
        pass: child(branch.pass),
        fail: child(branch.fail),
    }
}

fn tree(forest: &Forest, index: usize) -> [u32; 3] {
    let tree = &forest.trees[index];
    [
        child(tree.root),
        narrow(tree.targets.start),
        narrow(tree.targets.len()),
    ]
}

impl Lowering<'_> {
    pub(super) fn forest(&mut self, node: &Node, forest: &Arc<Forest>) -> Result {
        let [trees, branches] = [forest.trees.len(), forest.branches.len()];
        let [votes, targets] = [forest.votes.len(), forest.base.len()];
        require_small(trees.max(branches).max(votes), "a tree ensemble")?;

        let [samples, features, _] = self.graph.tensor_type(node.inputs[0]).around(1);
        let input = self.plain_as_stored(node.inputs[0]);
        let element_type = self.graph.tensor_type(node.output).element_type;
        let output = self.define(node.output, element_type, None);
        let (kernel, vote_table, base_table) = match element_type {
            ElementType::F64 => (
                Kernel::ForestF64,
                self.table("votes", forest, votes, |it, at| it.votes[at]),
                self.table("base", forest, targets, |it, at| it.base[at]),
            ),
            _ => (
                Kernel::ForestF32,
                self.table("votes", forest, votes, |it, at| single(it.votes[at])),
                self.table("base", forest, targets, |it, at| single(it.base[at])),
            ),
        };
        let aggregate = match forest.aggregate {
            Aggregate::Sum => 0,
            Aggregate::Min => 1,
            Aggregate::Max => 2,
        };

        let arguments = Arguments::default()
            .tensors([input, output])
            .address(self.table("trees", forest, trees, tree))
            .address(self.table("branches", forest, branches, branch))
            .address(vote_table)
            .address(base_table)
            .counts([trees, features, targets, aggregate]);
        let call = Call {
            kernel,
            arguments,
            blocks: narrow(samples),
            threads: THREADS,
            live_threads: samples * trees.max(targets).min(THREADS as usize),
            shared_bytes: 0,
        };

        let steps: usize = forest.trees.iter().map(|tree| tree.depth + targets).sum();
        let launch = self.launch("forest", call, steps.saturating_mul(samples));

        // A block waits for the deepest tree of each round, and one thread adds up a target's votes.
        let round = |trees: &[Tree]| {
            let deepest = trees.iter().map(|tree| tree.depth).max().unwrap_or(0);
            BRANCH_TURNS * deepest + trees.len() * targets.div_ceil(THREADS as usize)
        };
        launch.turns = forest.trees.chunks(THREADS as usize).map(round).sum();
        Ok(())
    }

    fn table<T: IntoBytes + Immutable + 'static>(
        &mut self,
        form: &'static str,
        forest: &Arc<Forest>,
        count: usize,
        entry: fn(&Forest, usize) -> T,
    ) -> Place {
        let key = WeightKey {
            form,
            sources: vec![forest.id],
            recipe: Vec::new(),
        };
        let (forest, bytes) = (forest.clone(), count * size_of::<T>());
        let pack = move || {
            let mut table = Vec::with_capacity(bytes);
            (0..count).for_each(|at| table.extend_from_slice(entry(&forest, at).as_bytes()));
            Ok(table)
        };
        self.weight(key, (ElementType::U8, bytes), pack).place
    }
}
