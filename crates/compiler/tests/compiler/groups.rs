//! Which nodes a back end is given together.

use microtome_compiler::builder::ModelBuilder;
use microtome_compiler::group::{Kernels, group};
use microtome_compiler::ir::Node;

use crate::support::*;

/// A back end that absorbs anything, three maps at a time.
struct Anything;

impl Kernels for Anything {
    const MAX_MAPS: usize = 3;

    fn fuses(&self, _: &Node) -> bool {
        true
    }

    fn has_epilogue(&self, _: &Node) -> bool {
        true
    }
}

/// The groups of a model on a 3 by 3 input, each as the outputs of its ONNX nodes.
fn groups(lines: &[&str]) -> Vec<String> {
    let add = |model: ModelBuilder, line: &&str| model.op(line, &[]);
    let start = model(17, &[3, 3]).initializer("w", &[3, 3], &[0.5_f32; 9]);
    let graph = bind(&lines.iter().fold(start, add).file());

    let names = |positions: Vec<usize>| {
        let name = |position: usize| &*graph.nodes()[position].origins[0].name;
        positions
            .into_iter()
            .map(name)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let groups = group(&graph, &Anything).into_iter();
    groups
        .map(|it| names([it.moves, it.head.into_iter().collect(), it.maps].concat()))
        .collect()
}

#[test]
fn maps_that_branch_and_meet_join_the_last_anchor_before_them() {
    let lines = [
        "a = MatMul x w",
        "b = MatMul x x",
        "c = Sigmoid b",
        "d = Mul b c",
        "y = Add a d",
    ];
    assert_eq!(groups(&lines), ["a", "b c d y"]);
}

#[test]
fn a_value_that_an_anchor_reads_too_ends_its_group() {
    let lines = ["a = Tanh x", "b = MatMul a w", "y = Add a b"];
    assert_eq!(groups(&lines), ["a", "b y"]);
}

#[test]
fn a_broadcast_value_is_computed_once_and_a_move_is_read_through() {
    let lines = [
        "a = ReduceMax x",
        "b = Exp a",
        "c = Transpose x",
        "y = Mul b c",
    ];
    assert_eq!(groups(&lines), ["a b", "c y"]);
}

#[test]
fn a_group_has_no_more_maps_than_the_back_end_takes() {
    let lines = [
        "a = Sin x",
        "b = Cos a",
        "c = Exp b",
        "d = Erf c",
        "y = Tanh d",
    ];
    assert_eq!(groups(&lines), ["a b", "c d y"]);
}
