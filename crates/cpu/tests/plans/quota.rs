//! How much of the quota a model takes, beside the size of its file.

use half::f16;
use microtome_compiler::builder::ModelBuilder;
use microtome_compiler::{Budget, Buffer, Error, ImportOptions, Model};
use microtome_convert::{Element, ElementType};
use microtome_cpu::CpuBackend;
use microtome_engine::backend::Backend;

const WIDTH: usize = 512;

/// Loads a file as a device does, within `times` its size, and says how many times it then takes.
fn load_within(file: &[u8], times: f64) -> Result<f64, Error> {
    #[allow(clippy::cast_possible_truncation, reason = "a size")]
    let budget = Budget::new((file.len() as f64 * times) as usize);
    let mut staged = Buffer::untouched(file.len(), &budget, "the file")?;
    staged.part_mut(0..file.len()).copy_from_slice(file);

    let model = Model::import_owned(staged, ImportOptions::default(), &budget)?;
    let mut program = CpuBackend::new().program(&budget);
    let mut prepare = |rows| program.prepare(model.bind(&[vec![rows, WIDTH]])?);
    let _plans = [prepare(1)?, prepare(2)?];
    Ok(budget.used() as f64 / file.len() as f64)
}

fn layers<T: Element>(weight: T) -> Vec<u8> {
    let mut model = ModelBuilder::new(17).input("0", T::TYPE, &[-1, WIDTH as i64]);
    for layer in 0..16 {
        let (x, w, y) = (
            format!("{layer}"),
            format!("w{layer}"),
            format!("{}", layer + 1),
        );
        model = model.initializer(&w, &[WIDTH, WIDTH], &[weight; WIDTH].repeat(WIDTH));
        model = model.node("MatMul", &[&x, &w], &[&y], &[]);
    }
    model.output("16", T::TYPE).build()
}

#[test]
fn dense_layers_take_little_more_than_their_file() {
    assert!(load_within(&layers(0.5_f32), 1.25).unwrap() < 1.1);
}

#[test]
fn half_precision_layers_take_only_their_packed_floats() {
    assert!(load_within(&layers(f16::ONE), 2.6).unwrap() < 2.2);
}

#[test]
fn a_forest_takes_about_twice_its_file() {
    const NODES: i64 = 1023;
    let is_leaf = |node: i64| node % NODES >= NODES / 2;
    let nodes = |entry: fn(i64) -> i64| Vec::from_iter((0..100 * NODES).map(entry)).into();
    let leaves = || (0..100 * NODES).filter(|&node| is_leaf(node));
    let mode = |node| if is_leaf(node) { "LEAF" } else { "BRANCH_LEQ" };
    let attributes = [
        ("nodes_treeids", nodes(|node| node / NODES)),
        ("nodes_nodeids", nodes(|node| node % NODES)),
        ("nodes_featureids", nodes(|node| node % 300)),
        ("nodes_truenodeids", nodes(|node| node % NODES * 2 + 1)),
        ("nodes_falsenodeids", nodes(|node| node % NODES * 2 + 2)),
        (
            "nodes_modes",
            Vec::from_iter((0..100 * NODES).map(mode)).into(),
        ),
        ("nodes_values", vec![0.5_f32; 102_300].into()),
        ("nodes_hitrates", vec![1.0_f32; 102_300].into()),
        (
            "target_treeids",
            Vec::from_iter(leaves().map(|node| node / NODES)).into(),
        ),
        (
            "target_nodeids",
            Vec::from_iter(leaves().map(|node| node % NODES)).into(),
        ),
        ("target_ids", Vec::from_iter(leaves().map(|_| 0_i64)).into()),
        (
            "target_weights",
            Vec::from_iter(leaves().map(|_| 1.0_f32)).into(),
        ),
    ];
    let file = ModelBuilder::new(17)
        .opset("ai.onnx.ml", 3)
        .input("x", ElementType::F32, &[-1, WIDTH as i64])
        .node(
            "ai.onnx.ml.TreeEnsembleRegressor",
            &["x"],
            &["y"],
            &attributes,
        )
        .output("y", ElementType::F32)
        .build();

    assert!(load_within(&file, 2.0).unwrap() < 1.8);
}
