//! An ONNX file: packed, imported, bound, planned for a GPU, and planned and run on the CPU.

use std::sync::atomic::AtomicBool;

use microtome_compiler::builder::{Attribute, ModelBuilder};
use microtome_compiler::evaluate::run_graph;
use microtome_compiler::ir::{Op, Unary};
use microtome_compiler::{
    Binding, Budget, Buffer, Dimension, Fault, Graph, ImportOptions, Model, Port, TensorType,
};
use microtome_conformance::models;
use microtome_convert::ElementType::{Bool, F32, I64};
use microtome_cpu::CpuBackend;
use microtome_cuda::Precision;
use microtome_engine::backend::{Backend, Lane, Outcome, Plan};
use microtome_onnx::file;
use zerocopy::IntoBytes;

use crate::support::{Shorthand, model, wave};
use crate::{cases, staged};

const QUOTA: usize = 4 << 20;

/// A graph with a larger tensor is planned and not run, since it may rightly take minutes.
const MAX_ELEMENTS: usize = 1 << 12;

/// The bytes of each input or output.
type Row = Vec<Vec<u8>>;

pub fn seeds() -> Vec<Vec<u8>> {
    let body = (ModelBuilder::new(17).input("turn", I64, &[]))
        .input("going", Bool, &[])
        .input("state", F32, &[-1, -2])
        .op("next = local.negate state", &[])
        .output("going", Bool)
        .output("next", F32);
    let negate = model(17, &[2]).op("y = Neg x", &[]).output("y", F32);
    let looping = model(17, &[-1, 2])
        .function("local.negate", negate)
        .initializer("turns", &[], &[3_i64])
        .op("y = Loop turns _ x", &[("body", Attribute::graph(body))]);

    // These reach the CPU's fused kernels.
    let padded = || [("pads", [1, 1, 1, 1].into())];
    let residual = model(17, &[-1, 8, 6, 6])
        .weight("w", &[8, 8, 3, 3])
        .op("a = Conv x w", &padded())
        .op("b = Add a x", &[])
        .op("c = Relu b", &[])
        .op("y = MaxPool c", &[("kernel_shape", [2, 2].into())]);
    let attention = model(17, &[-1, 2, 4, 8])
        .weight("scale", &[8])
        .op("q = LayerNormalization x scale", &[])
        .op("k = Transpose x", &[("perm", [0, 1, 3, 2].into())])
        .op("scores = MatMul q k", &[])
        .op("shares = Softmax scores", &[])
        .op("y = MatMul shares x", &[]);

    let others = [
        looping.file(),
        residual.file(),
        attention.file(),
        models::affine(1.0),
        models::lookup(),
        models::divide(),
        models::bytes_and_floats(),
        models::softmax_over_batch(),
        models::quantized(),
        models::recurrent(),
    ];
    let cases = cases::all().into_iter().map(|case| case.file);
    cases.chain(others).chain(staged::files()).collect()
}

pub fn run(file: &[u8]) -> bool {
    let budget = Budget::new(QUOTA);
    let has_run = exercise(file, &budget).is_some();
    assert_eq!(budget.used(), 0, "the quota leaks");
    has_run
}

/// The file's length makes the choices that a user would.
fn exercise(file: &[u8], budget: &Budget) -> Option<()> {
    let (open, choice) = (1 + file.len() % 3, file.len() / 3);
    let packed = pack(file, open, budget)?;
    let options = ImportOptions {
        quantized_io: choice % 2 == 1,
    };
    let mut model = Model::import(
        if choice % 3 == 0 { &packed } else { file },
        options,
        budget,
    )
    .or_else(|_| Model::import(&packed, options, budget))
    .ok()?;

    if choice % 11 == 0 {
        import_with_a_large_weight(file, options, budget);
    }
    if choice % 5 == 0 {
        let mut parameters = file::parameters(file).ok()?;
        parameters.reverse();
        model = model.with_parameters(&parameters).unwrap_or(model);
    }

    let shapes: Vec<_> = model.inputs().iter().map(|it| shape(it, open)).collect();
    let Binding::Graph { instance, .. } = model.binding(&shapes).ok()? else {
        let data = |input: &TensorType| sample(input, choice % 3);
        return staged::run_in_stages(&model, &shapes, budget, data).then_some(());
    };
    let graph = instance.graph().ok()?;
    let precision = [Precision::F32, Precision::F16][choice / 2 % 2];
    let _ = microtome_cuda::rehearse(&graph, precision, 16, budget);

    let backend = match choice % 7 {
        0 => CpuBackend::portable(),
        _ => CpuBackend::new(),
    };
    let mut program = backend.program(budget);
    let plan = program.prepare_instance(&instance).ok()?;
    plan.kernels();

    let mut sizes = graph.values().iter().map(|it| it.tensor_type.elements());
    if sizes.all(|elements| elements <= MAX_ELEMENTS) {
        let mut lane = backend.lane(plan.lane_bytes(), budget).ok()?;
        check_answers(&graph, &*plan, &mut *lane);
    }
    Some(())
}

/// A weight that is larger than any input is lifted out of its file by a parser of its own.
fn import_with_a_large_weight(file: &[u8], options: ImportOptions, budget: &Budget) {
    // A second graph in a file adds to the first.
    let ballast =
        ModelBuilder::without_opsets().initializer("ballast", &[1 << 16], &[1_u8; 1 << 16]);
    let both = [&ballast.build(), file].concat();
    let Ok(mut buffer) = Buffer::untouched(both.len(), budget, "a file") else {
        return;
    };
    buffer.part_mut(0..both.len()).copy_from_slice(&both);

    if Model::import_owned(buffer, options, budget).is_ok() {
        let expected = [vec![1; 1 << 16], file::parameters(file).unwrap()].concat();
        assert!(file::parameters(&both).unwrap() == expected);
    }
}

fn shape(port: &Port, open: usize) -> Vec<usize> {
    let length = |dimension: &Dimension| match dimension {
        Dimension::Fixed(length) => *length,
        Dimension::Open(_) => open,
    };
    port.shape.iter().flatten().map(length).collect()
}

/// What a client does to a file: `pack` fixes its shapes.
fn pack(file: &[u8], open: usize, budget: &Budget) -> Option<Vec<u8>> {
    let _ = microtome::ModelSource::from_bytes(file).vocabulary();
    let model = Model::import(file, ImportOptions::default(), budget).ok()?;
    let ports = model.inputs();
    let shapes = Vec::from_iter(ports.iter().map(|it| (it.name.as_str(), shape(it, open))));
    Some(file::with_input_shapes(file, &shapes).expect("a file that imports is whole"))
}

/// Ordinary numbers in the first two rows, and any bits at all in the third.
fn sample(tensor: &TensorType, row: usize) -> Vec<u8> {
    let (count, size) = (tensor.elements(), tensor.element_type.size());
    let small = |index: usize| ((index + row) % 2).to_le_bytes().into_iter().take(size);
    match (row, tensor.element_type) {
        (2, _) => {
            let random = &mut fastrand::Rng::with_seed(0);
            let byte = || [0, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..5)];
            std::iter::repeat_with(byte).take(tensor.bytes()).collect()
        }
        (_, F32) => wave(count + row)[row..].as_bytes().to_vec(),
        _ => (0..count).flat_map(small).collect(),
    }
}

fn check_answers(graph: &Graph, plan: &dyn Plan, lane: &mut dyn Lane) {
    let (inputs, outputs) = (graph.input_types(), graph.output_types());
    let row = |row| inputs.iter().map(|tensor| sample(tensor, row)).collect();
    let rows: Vec<Row> = (0..plan.max_rows().min(3)).map(row).collect();

    let together = run_rows(plan, lane, &outputs, &rows).swap_remove(0);
    let alone = run_rows(plan, lane, &outputs, &rows[..1]).swap_remove(0);
    let (Ok(together), Ok(alone)) = (&together, &alone) else {
        return assert_eq!(together.err(), alone.err(), "a fault depends on its batch");
    };
    for ((tensor, together), alone) in outputs.iter().zip(together).zip(alone) {
        let are_same = match tensor.element_type {
            F32 => (floats(together).zip(floats(alone)))
                .all(|(a, b)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())),
            other => other.is_float() || together == alone,
        };
        assert!(are_same, "a row depends on its batch: {:?}", plan.kernels());
    }

    let expected = run_graph(graph, &Vec::from_iter(rows[0].iter().map(Vec::as_slice)));
    if let Ok(expected) = expected
        && is_well_conditioned(graph)
    {
        for (actual, expected) in alone.iter().zip(&expected) {
            check_close(actual, expected, plan);
        }
    }
}

fn run_rows(
    plan: &dyn Plan,
    lane: &mut dyn Lane,
    outputs: &[TensorType],
    rows: &[Row],
) -> Vec<Result<Row, Fault>> {
    for index in 0..rows[0].len() {
        let bytes: Vec<u8> = rows.iter().flat_map(|row| &row[index]).copied().collect();
        lane.input(plan, index)[..bytes.len()].copy_from_slice(&bytes);
    }
    lane.submit(plan, rows.len(), &AtomicBool::new(false));
    let outcome = lane.poll();
    assert!(matches!(
        outcome,
        Some(Outcome::Done | Outcome::RowsFaulted)
    ));

    let result = |row: usize| {
        let output = |(index, tensor): (usize, &TensorType)| {
            lane.output(plan, index)[row * tensor.bytes()..][..tensor.bytes()].to_vec()
        };
        let all = || Ok(outputs.iter().enumerate().map(output).collect());
        lane.fault(row).map_or_else(all, Err)
    };
    (0..rows.len()).map(result).collect()
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes)
}

/// Whether another order of rounding can change the answer only a little.
fn is_well_conditioned(graph: &Graph) -> bool {
    let is_modest = |bytes: &[u8]| floats(bytes).all(|value| value.abs() <= 16.0);
    let is_smooth = |op: &Op| match op {
        Op::Dense(layer) => is_modest(layer.weights.bytes()),
        Op::Convolution(layer) | Op::TransposedConvolution(layer) => {
            is_modest(layer.weights.bytes())
        }
        Op::Unary(function) => matches!(function, Unary::Relu | Unary::Tanh | Unary::Neg),
        Op::Reshape | Op::Copy(_) | Op::Concat { .. } | Op::Pool(_) | Op::Reduce { .. } => true,
        Op::Binary(_) | Op::MatMul | Op::Softmax { .. } => true,
        _ => false,
    };
    graph.nodes().len() <= 8
        && graph.nodes().iter().all(|node| is_smooth(&node.op))
        && graph.values().iter().all(|value| {
            value.tensor_type.element_type == F32
                && (value.constant.as_ref()).is_none_or(|constant| is_modest(constant.bytes()))
        })
}

fn check_close(actual: &[u8], expected: &[u8], plan: &dyn Plan) {
    if !floats(expected).all(|value| value.abs() < 1e4) {
        return;
    }
    let scale = floats(expected).map(f32::abs).fold(1.0, f32::max);
    for (index, (actual, expected)) in floats(actual).zip(floats(expected)).enumerate() {
        assert!(
            (actual - expected).abs() <= 0.01 * scale,
            "element {index} is {actual}, and the reference has {expected}: {:?}",
            plan.kernels()
        );
    }
}
