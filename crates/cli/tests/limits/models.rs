//! Limits on a model, its tensors and its operators.

use std::io::Write;

use microtome::ElementType::{Bool, F32, I64, U8};
use microtome::{Device, ModelSource, Result, Session, Tensor};
use microtome_compiler::builder::{Attribute, ModelBuilder};
use microtome_compiler::{Budget, Error, Graph, ImportOptions, Model};
use microtome_conformance::{models, rig};
use microtome_cuda::Precision;

use crate::trial::{assert_edge, assert_holds, assert_names, options};

fn taking(shape: &[usize]) -> ModelBuilder {
    let shape = Vec::from_iter(shape.iter().map(|&length| length as i64));
    ModelBuilder::new(20).input("x", F32, &shape)
}

fn negation(shape: &[usize]) -> ModelBuilder {
    taking(shape).node("Neg", &["x"], &["y"], &[])
}

/// Loads a model whose output is `y`, and prepares a plan.
fn prepare(model: ModelBuilder) -> Result<()> {
    let (device, [_]) = rig::start(&options(), 1);
    let source = ModelSource::from_bytes(model.output("y", F32).build());
    device.load(&source)?.prepare_one_row().map(drop)
}

/// The compiler alone, for a model whose plan would not fit in memory.
fn bind(model: ModelBuilder, shape: &[usize]) -> Result<Graph, Error> {
    let (file, budget) = (model.build(), Budget::new(usize::MAX));
    Model::import(&file, ImportOptions::default(), &budget)?.bind(&[shape.to_vec()])
}

pub fn model_bytes(limit: usize) {
    // A small model, and then an unknown field of zeros, which take no room on the disk.
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let mut head = [&models::affine(1.0)[..], &[0x7a]].concat();
    let zeros = limit + 1 - head.len() - 6;
    head.extend((0..6).map(|at| (zeros >> (7 * at)).to_le_bytes()[0] | 0x80));
    *head.last_mut().unwrap() &= 0x7f;
    file.write_all(&head).unwrap();
    file.as_file().set_len(limit as u64 + 1).unwrap();

    assert_names(limit, ModelSource::from_file(file.path()));
}

pub fn nodes(limit: usize) {
    // No output needs these, so they are counted and cost little more.
    let with_nodes = |count| {
        let idle = |model: ModelBuilder, _| model.node("Neg", &["x"], &[], &[]);
        (1..count).fold(negation(&[1]), idle)
    };
    assert_edge(limit, |count| prepare(with_nodes(count)));

    let function = with_nodes(limit / 4).output("y", F32);
    let call = |model: ModelBuilder, _| model.node("local.f", &["x"], &[], &[]);
    let calling = (0..1000).fold(negation(&[1]).function("local.f", function), call);
    assert_names(limit, prepare(calling));
}

/// Runs `body`, which makes `next` of `state`, `turns` times on `x`.
fn repeated(model: ModelBuilder, turns: usize, body: ModelBuilder) -> ModelBuilder {
    let body = (body.input("turn", I64, &[]).input("going", Bool, &[]))
        .input("state", F32, &[1])
        .output("going", Bool)
        .output("next", F32);
    let body = [("body", Attribute::graph(body))];
    (model.initializer("turns", &[], &[turns as i64])).node(
        "Loop",
        &["turns", "", "x"],
        &["y"],
        &body,
    )
}

fn step() -> ModelBuilder {
    ModelBuilder::new(20).node("Neg", &["state"], &["next"], &[])
}

pub fn nesting(limit: usize) {
    assert_edge(limit, |depth| {
        let wrap =
            |body, _| repeated(ModelBuilder::new(20), 1, body).node("Neg", &["y"], &["next"], &[]);
        prepare(repeated(taking(&[1]), 1, (1..depth).fold(step(), wrap)))
    });
    assert_edge(limit, |depth| {
        let calling =
            |level: usize| taking(&[1]).node(&format!("local.f{level}"), &["x"], &["y"], &[]);
        let model = calling(depth).function("local.f1", negation(&[1]).output("y", F32));
        prepare((2..=depth).fold(model, |model, level| {
            model.function(
                &format!("local.f{level}"),
                calling(level - 1).output("y", F32),
            )
        }))
    });
}

pub fn turns(limit: usize) {
    let idle = ModelBuilder::new(20).node("Identity", &["state"], &["next"], &[]);
    let model = repeated(taking(&[1]), usize::MAX >> 1, idle).output("y", F32);
    let source = ModelSource::from_bytes(model.build());
    let session = Session::new(Device::open(&options()).unwrap(), &source).unwrap();

    assert_names(
        limit,
        session.run(&[Tensor::new(&[1], &[0.0_f32]).unwrap()]),
    );
}

pub fn ports(limit: usize) {
    let names = |count| (1..count).map(|number| format!("port{number}"));
    assert_edge(limit, |count| {
        prepare(names(count).fold(negation(&[1]), |model, name| model.input(&name, F32, &[1])))
    });
    assert_edge(limit, |count| {
        prepare(names(count).fold(negation(&[1]), |model, name| {
            model.node("Neg", &["x"], &[&name], &[]).output(&name, F32)
        }))
    });
}

pub fn folding(limit: usize) {
    // The product of two constant squares takes the cube of their side.
    let side = (1..).find(|side: &usize| side.pow(3) > limit).unwrap() as i64;
    let model = (taking(&[1]).initializer("shape", &[2], &[side, side]))
        .node("ConstantOfShape", &["shape"], &["square"], &[])
        .node("MatMul", &["square", "square"], &["y"], &[]);
    assert_names(limit, prepare(model));
}

pub fn plans(limit: usize) {
    let (device, [_]) = rig::start(&options(), 1);
    let (model, mut columns) = (rig::load(&device, models::negate()), 0);
    assert_holds(limit, || {
        columns += 1;
        model.prepare(&[[1, columns]])
    });
}

pub fn axes(limit: usize) {
    assert_edge(limit, |rank| prepare(negation(&vec![2; rank])));
}

pub fn elements(limit: usize) {
    assert_edge(limit, |count| {
        bind(negation(&[count]).output("y", F32), &[count])
    });
}

pub fn elements_on_a_gpu(limit: usize) {
    assert_edge(limit, |count| {
        let model = (ModelBuilder::new(20).input("x", U8, &[count as i64]))
            .node("Identity", &["x"], &["y"], &[])
            .output("y", U8);
        microtome_cuda::lower(&bind(model, &[count])?, Precision::default())
    });
}

pub fn stride(limit: usize) {
    assert_edge(limit, |stride| {
        let window = [
            ("kernel_shape", [1].into()),
            ("strides", [stride as i64].into()),
        ];
        prepare(taking(&[1, 1, 4]).node("MaxPool", &["x"], &["y"], &window))
    });
}

pub fn list_entries(limit: usize) {
    assert_edge(limit, |count| {
        let parts = Vec::from_iter((1..count).map(|number| format!("part{number}")));
        let outputs = Vec::from_iter(parts.iter().map(String::as_str).chain(["y"]));
        let model = taking(&[count]).initializer("sizes", &[count], &vec![1_i64; count]);
        prepare(model.node("Split", &["x", "sizes"], &outputs, &[]))
    });
}

pub fn sampling_ratio(limit: usize) {
    assert_edge(limit, |ratio| {
        let model = taking(&[1, 1, 2, 2])
            .initializer("boxes", &[1, 4], &[0_f32, 0.0, 1.0, 1.0])
            .initializer("images", &[1], &[0_i64]);
        let ratio = [("sampling_ratio", (ratio as i64).into())];
        prepare(model.node("RoiAlign", &["x", "boxes", "images"], &["y"], &ratio))
    });
}
