//! Subgraphs and local functions: what they compile to, and the bounds on them.

use microtome_compiler::builder::{Attribute, ModelBuilder};
use microtome_compiler::{Binding, ErrorKind};
use microtome_convert::ElementType::{Bool, F32, I64};

use crate::support::*;

/// Runs `body`, which makes `next` of `state`, `turns` times on `x`.
pub fn repeated(model: ModelBuilder, turns: i64, body: ModelBuilder) -> ModelBuilder {
    let body = body
        .input("turn", I64, &[])
        .input("going", Bool, &[])
        .input("state", F32, &[-1, -2])
        .output("going", Bool)
        .output("next", F32);
    model
        .initializer("turns", &[], &[turns])
        .op("y = Loop turns _ x", &[("body", Attribute::graph(body))])
}

fn empty() -> ModelBuilder {
    ModelBuilder::new(17)
}

#[track_caller]
fn assert_unsupported(file: &[u8], phrase: &str) {
    let error = import(file).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert_says(&error, phrase);
}

/// A model that calls the last of `count` functions, each of which calls the one before it twice.
pub fn doubling_calls(count: usize) -> Vec<u8> {
    let function = |callee: &str| {
        (model(17, &[2]).output("y", F32))
            .op(&format!("half = {callee} x"), &[])
            .op(&format!("y = {callee} half"), &[])
    };
    let mut file = model(17, &[2]).function("local.f0", function("Neg"));
    for index in 1..count {
        let callee = format!("local.f{}", index - 1);
        file = file.function(&format!("local.f{index}"), function(&callee));
    }
    file.op(&format!("y = local.f{} x", count - 1), &[]).file()
}

#[test]
fn a_loop_within_each_row_is_unrolled_and_its_rows_stack() {
    let body = empty().op("next = Add state x", &[]);
    let model = import(&repeated(model(17, &[-1, 2]), 3, body).file()).unwrap();

    let graph = model.bind(&[vec![1, 2]]).unwrap();

    assert_eq!(op_names(&graph), ["binary"; 3]);
    assert_eq!(run(&graph, &[1.0, -2.0]), [4.0, -8.0]);
    assert!(rows_stack(&model, &[vec![1, 2]]));
}

#[test]
fn a_branch_that_is_not_taken_need_not_fit() {
    let branch = |line| Attribute::graph(empty().op(line, &[]).output("out", F32));
    let branches = [
        ("then_branch", branch("out = Reshape x seven")),
        ("else_branch", branch("out = Neg x")),
    ];
    let file = model(17, &[2])
        .ints("seven", &[7])
        .op("never = Less seven seven", &[])
        .op("y = If never", &branches)
        .file();

    assert_eq!(run(&bind(&file), &[1.0, 2.0]), [-1.0, -2.0]);
}

#[test]
fn functions_are_inlined() {
    assert_eq!(op_names(&bind(&doubling_calls(3))), ["unary"; 8]);
}

#[test]
fn a_long_loop_is_not_unrolled_and_its_shape_is_still_derived() {
    let body = empty().op("next = Neg state", &[]);
    let model = import(&repeated(model(17, &[-1, 2]), i64::MAX, body).file()).unwrap();

    let binding = model.binding(&[vec![3, 2]]).unwrap();

    assert!(matches!(binding, Binding::Staged { outputs } if outputs == [Some(vec![3, 2])]));
}

#[test]
fn a_function_that_calls_itself_is_refused() {
    let calling = || model(17, &[2]).op("y = local.again x", &[]);
    let file = calling().function("local.again", calling().output("y", F32));

    assert_unsupported(&file.file(), "calls itself");
}

#[test]
fn subgraphs_nest_only_so_deep() {
    let nested = |depth| {
        let innermost = empty().op("next = Neg state", &[]);
        let wrap = |body, _| repeated(empty(), 1, body).op("next = Identity y", &[]);
        repeated(model(17, &[1, 2]), 1, (1..depth).fold(innermost, wrap)).file()
    };

    assert_eq!(run(&bind(&nested(24)), &[1.0, 2.0]), [-1.0, -2.0]);
    assert_unsupported(&nested(25), "nested more than 24 deep");
}

#[test]
fn an_unknown_operator_is_found_in_a_subgraph_and_in_a_function() {
    let function = model(17, &[2]).op("y = Magic x", &[]).output("y", F32);
    let body = (empty().op("half = local.f state", &[])).op("next = Unheard half", &[]);
    let file = repeated(model(17, &[1, 2]), 1, body).function("local.f", function);

    assert_unsupported(&file.file(), "\"Magic\", \"Unheard\"");
}

#[test]
fn a_sequence_never_passes_for_a_tensor() {
    let listed = || model(17, &[2]).op("list = SequenceConstruct x x", &[]);

    assert_unsupported(
        &listed().op("y = Shape list", &[]).file(),
        "cannot take a sequence",
    );
    assert_unsupported(
        &listed().op("y = Identity list", &[]).file(),
        "is a sequence",
    );
}
