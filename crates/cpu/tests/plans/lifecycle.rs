//! Memory, batch sizes and cancellation.

use std::sync::atomic::AtomicBool;

use half::f16;
use microtome_compiler::builder::ModelBuilder;
use microtome_compiler::ir::Op;
use microtome_compiler::{Budget, ErrorKind, Graph, ImportOptions, Model};
use microtome_convert::ElementType;
use microtome_cpu::CpuBackend;
use microtome_engine::backend::{Backend, Outcome};

use crate::support::{Network, prepare, unlimited};

const WEIGHT_BYTES: usize = 176 * 176 * 4;

fn model() -> Model {
    let file = ModelBuilder::new(17)
        .input("x", ElementType::F32, &[-1, 176])
        .initializer("w", &[176, 176], &vec![0.5_f32; 176 * 176])
        .node("MatMul", &["x", "w"], &["y"], &[])
        .output("y", ElementType::F32)
        .build();
    Model::import(&file, ImportOptions::default(), &unlimited()).unwrap()
}

fn graph(model: &Model, batch: usize) -> Graph {
    model.bind(&[vec![batch, 176]]).unwrap()
}

#[test]
fn plans_share_packed_weights_and_the_last_one_frees_them() {
    let (model, budget) = (model(), unlimited());
    let mut program = CpuBackend::new().program(&budget);

    let first = program.prepare(graph(&model, 1)).unwrap();
    let second = program.prepare(graph(&model, 3)).unwrap();
    assert!((WEIGHT_BYTES..WEIGHT_BYTES * 3 / 2).contains(&budget.used()));

    drop(first);
    assert!(budget.used() >= WEIGHT_BYTES);
    drop(second);
    assert_eq!(budget.used(), 0);
}

#[test]
fn large_weights_come_back_from_their_packed_copies() {
    for kind in 0..4 {
        let mut network = Network::new(kind);
        let x = network.input(&[1, 64, 3, 3]);
        let image = network.convolution(&x, &[64, 64, 1, 1], &[]);
        let flat = network.node("Flatten", &[&image], &[]);
        let y = match kind {
            0 => network.convolution(&x, &[1000, 32, 3, 3], &[("group", 2.into())]),
            1 => {
                let weights = network.weights(&[576, 500]);
                network.node("MatMul", &[&flat, &weights], &[])
            }
            2 => {
                let halves: Vec<_> = (0..576 * 500)
                    .map(|_| f16::from_f32(network.random.f32()))
                    .collect();
                let halves = network.constant(&[2, 576, 250], &halves);
                let turned = network.node("Transpose", &[&halves], &[("perm", [1, 2, 0].into())]);
                let shape = network.constant(&[2], &[576_i64, 500]);
                let matrix = network.node("Reshape", &[&turned, &shape], &[]);
                let weights = network.node("Cast", &[&matrix], &[("to", 1.into())]);
                network.node("MatMul", &[&flat, &weights], &[])
            }
            _ => {
                let weights = network.weights(&[500, 576]);
                network.node("Gemm", &[&flat, &weights], &[("transB", 1.into())])
            }
        };
        let case = network.finish(&[&y]);
        let weights = |graph: Graph| match &graph.nodes().last().unwrap().op {
            Op::Dense(layer) => layer.weights.passing().unwrap(),
            Op::Convolution(layer) => layer.weights.passing().unwrap(),
            other => panic!("{other:?}"),
        };
        let (before, budget) = (weights(case.graph()), unlimited());

        drop(CpuBackend::new().program(&budget).prepare(case.graph()));

        // Weights that were `f16` are packed as that.
        assert!(budget.used() >= before.bytes().len() >> u8::from(kind == 2));
        assert!(weights(case.graph()).bytes() == before.bytes());
        drop(case);
        assert_eq!(budget.used(), 0);
    }
}

#[test]
fn what_does_not_fit_the_budget_is_refused_and_leaves_no_charge() {
    let (backend, budget) = (CpuBackend::new(), Budget::new(WEIGHT_BYTES - 1));

    let plan = backend.program(&budget).prepare(graph(&model(), 1));
    assert_eq!(plan.err().unwrap().kind(), ErrorKind::OutOfMemory);
    for bytes in [WEIGHT_BYTES, usize::MAX] {
        assert_eq!(
            backend.lane(bytes, &budget).err().unwrap().kind(),
            ErrorKind::OutOfMemory
        );
    }
    assert_eq!(budget.used(), 0);
}

#[test]
fn small_rows_come_in_large_batches_and_huge_rows_alone() {
    let (backend, model) = (CpuBackend::new(), model());

    assert!(prepare(&backend, graph(&model, 1)).max_rows() >= 32);
    assert_eq!(prepare(&backend, graph(&model, 20_000)).max_rows(), 1);
}

#[test]
fn a_new_lane_is_aligned_and_zero() {
    let backend = CpuBackend::new();
    let plan = prepare(&backend, graph(&model(), 1));
    let mut lane = backend.lane(plan.lane_bytes(), &unlimited()).unwrap();

    assert!(lane.output(&*plan, 0).iter().all(|&byte| byte == 0));
    assert_eq!(lane.input(&*plan, 0).as_ptr().addr() % 64, 0);
}

#[test]
fn a_cancelled_batch_does_no_work_and_the_lane_runs_the_next() {
    let backend = CpuBackend::new();
    let plan = prepare(&backend, graph(&model(), 1));
    let mut lane = backend.lane(plan.lane_bytes(), &unlimited()).unwrap();
    lane.input(&*plan, 0)[..4].copy_from_slice(&3.0_f32.to_ne_bytes());

    lane.submit(&*plan, 1, &AtomicBool::new(true));
    assert_eq!(lane.poll(), Some(Outcome::Cancelled));
    assert_eq!(lane.output(&*plan, 0)[..4], [0; 4]);

    lane.submit(&*plan, 1, &AtomicBool::new(false));
    assert_eq!(lane.poll(), Some(Outcome::Done));
    assert_eq!(lane.output(&*plan, 0)[..4], 1.5_f32.to_ne_bytes());
}
