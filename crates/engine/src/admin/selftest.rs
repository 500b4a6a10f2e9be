//! Runs small built-in models on the back end, and compares it with the compiler's plain evaluator.

use std::sync::atomic::AtomicBool;

use microtome_abi::admin::{Failure, FailureKind};
use microtome_compiler::builder::ModelBuilder;
use microtome_compiler::evaluate::run_graph;
use microtome_compiler::{ImportOptions, Model};
use microtome_convert::ElementType::F32;
use microtome_os::wait::Backoff;
use zerocopy::{FromBytes, IntoBytes};

use super::replies::failure;
use crate::Engine;
use crate::backend::Outcome;

/// Every model takes one tensor of this shape, in sizes that no kernel's tiles divide.
const SHAPE: [usize; 3] = [1, 5, 19];
const ROWS: usize = 7;
const TOLERANCE: f32 = 1e-3;

pub(super) fn run(engine: &Engine) -> Result<(), Failure> {
    let models = [
        ("dense", dense()),
        ("int8", int8()),
        ("convolution", convolution()),
        ("recurrent", recurrent()),
        ("tree", trees()),
    ];
    for (name, model) in models {
        check(engine, model).map_err(|failure| Failure {
            message: format!(
                "the selftest of the {name} kernels failed: {}",
                failure.message
            ),
            ..failure
        })?;
    }
    Ok(())
}

impl Engine {
    /// Loads and runs a tiny model, so that the first client does not wait for the compiler's pages and tables.
    pub fn warm_up(&self) {
        // Only a quota that is too small for any model makes it fail.
        let _ = check(self, dense());
    }
}

fn check(engine: &Engine, model: ModelBuilder) -> Result<(), Failure> {
    let file = &model.input("x", F32, &[1, 5, 19]).output("y", F32).build();
    let wrong = |message: String| Failure::new(FailureKind::Internal, message);
    let Engine {
        backend, budget, ..
    } = engine;
    let model = Model::import(file, ImportOptions::default(), budget).map_err(failure)?;
    let bind = || model.bind(&[SHAPE.to_vec()]).map_err(failure);
    let plan = backend.program(budget).prepare(bind()?).map_err(failure)?;
    let mut lane = backend.lane(plan.lane_bytes(), budget).map_err(failure)?;

    let (rows, row_elements) = (ROWS.min(plan.max_rows()), SHAPE.iter().product());
    let inputs = wave(rows * row_elements);
    lane.input(&*plan, 0)[..inputs.as_bytes().len()].copy_from_slice(inputs.as_bytes());
    lane.submit(&*plan, rows, &AtomicBool::new(false));
    let mut backoff = Backoff::default();
    let outcome = loop {
        match lane.poll() {
            Some(outcome) => break outcome,
            None => backoff.pause_awake(),
        }
    };
    if outcome != Outcome::Done {
        return Err(wrong(format!("the batch ended as {outcome:?}")));
    }

    let (graph, mut outputs) = (bind()?, floats(lane.output(&*plan, 0)));
    for row in inputs.chunks(row_elements) {
        let reference =
            run_graph(&graph, &[row.as_bytes()]).map_err(|fault| wrong(format!("{fault:?}")))?;
        for expected in floats(&reference[0]) {
            let actual = outputs.next().unwrap_or(f32::NAN);
            let is_close = (actual - expected).abs() <= TOLERANCE * expected.abs().max(1.0);
            if !is_close {
                return Err(wrong(format!("it gave {actual} where {expected} is right")));
            }
        }
    }
    Ok(())
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes
        .chunks_exact(4)
        .filter_map(|word| f32::read_from_bytes(word).ok())
}

/// Varied values between -1 and 1.
fn wave(length: usize) -> Vec<f32> {
    (0..length)
        .map(|index| (index as f32 * 1.7).sin())
        .collect()
}

fn weights(model: ModelBuilder, name: &str, shape: &[usize]) -> ModelBuilder {
    model.initializer(name, shape, &wave(shape.iter().product()))
}

fn dense() -> ModelBuilder {
    weights(weights(ModelBuilder::new(17), "w", &[19, 43]), "b", &[43])
        .node("MatMul", &["x", "w"], &["product"], &[])
        .node("Add", &["product", "b"], &["sum"], &[])
        .node("Relu", &["sum"], &["y"], &[])
}

/// Weights over the whole range, which a kernel that saturates gets wrong.
fn int8() -> ModelBuilder {
    let integers: Vec<i8> = (i8::MIN..=i8::MAX)
        .rev()
        .cycle()
        .step_by(3)
        .take(19 * 21)
        .collect();
    ModelBuilder::new(17)
        .initializer("scale", &[], &[1.0_f32 / 128.0])
        .initializer("middle", &[], &[128_u8])
        .initializer("zero", &[], &[0_i8])
        .initializer("integers", &[19, 21], &integers)
        .node(
            "QuantizeLinear",
            &["x", "scale", "middle"],
            &["quantized"],
            &[],
        )
        .node(
            "DequantizeLinear",
            &["quantized", "scale", "middle"],
            &["rounded"],
            &[],
        )
        .node(
            "DequantizeLinear",
            &["integers", "scale", "zero"],
            &["w"],
            &[],
        )
        .node("MatMul", &["rounded", "w"], &["y"], &[])
}

fn convolution() -> ModelBuilder {
    let pool = [
        ("kernel_shape", [2_i64].into()),
        ("strides", [2_i64].into()),
    ];
    weights(ModelBuilder::new(17), "w", &[11, 5, 3])
        .node(
            "Conv",
            &["x", "w"],
            &["filtered"],
            &[("pads", [1_i64, 1].into())],
        )
        .node("MaxPool", &["filtered"], &["pooled"], &pool)
        .node("Softmax", &["pooled"], &["y"], &[])
}

fn recurrent() -> ModelBuilder {
    weights(
        weights(ModelBuilder::new(17), "w", &[1, 36, 19]),
        "r",
        &[1, 36, 9],
    )
    .node(
        "Transpose",
        &["x"],
        &["steps"],
        &[("perm", [1_i64, 0, 2].into())],
    )
    .node(
        "LSTM",
        &["steps", "w", "r"],
        &["y"],
        &[("hidden_size", 9_i64.into())],
    )
}

fn trees() -> ModelBuilder {
    let (branch, leaf) = ("BRANCH_LEQ", "LEAF");
    let attributes = [
        ("n_targets", 1_i64.into()),
        ("nodes_treeids", [0_i64, 0, 0, 1, 1, 1].into()),
        ("nodes_nodeids", [0_i64, 1, 2, 0, 1, 2].into()),
        (
            "nodes_modes",
            [branch, leaf, leaf, branch, leaf, leaf].into(),
        ),
        ("nodes_featureids", [3_i64, 0, 0, 90, 0, 0].into()),
        ("nodes_values", [0.25_f32, 0.0, 0.0, -0.25, 0.0, 0.0].into()),
        ("nodes_truenodeids", [1_i64, 0, 0, 1, 0, 0].into()),
        ("nodes_falsenodeids", [2_i64, 0, 0, 2, 0, 0].into()),
        ("target_treeids", [0_i64, 0, 1, 1].into()),
        ("target_nodeids", [1_i64, 2, 1, 2].into()),
        ("target_ids", [0_i64; 4].into()),
        ("target_weights", [1.0_f32, 2.0, 4.0, 8.0].into()),
    ];
    ModelBuilder::new(17)
        .opset("ai.onnx.ml", 3)
        .node("Flatten", &["x"], &["features"], &[])
        .node(
            "ai.onnx.ml.TreeEnsembleRegressor",
            &["features"],
            &["y"],
            &attributes,
        )
}
