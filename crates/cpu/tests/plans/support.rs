//! Builds small models, and holds the back end to the reference on them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use microtome_compiler::builder::{Attribute, ModelBuilder};
use microtome_compiler::evaluate::run_graph;
use microtome_compiler::{Budget, Dimension, Fault, Graph, ImportOptions, Model, TensorType};
use microtome_convert::{Element, ElementType};
use microtome_cpu::CpuBackend;
use microtome_engine::backend::{Backend, Lane, Outcome, Plan};
use microtome_engine::crew::{self, Crew};
use zerocopy::IntoBytes;

use crate::allocator::allocations_in;

/// The bytes of each input or output of one row.
pub type Row = Vec<Vec<u8>>;

pub type Attributes<'a> = &'a [(&'a str, Attribute)];

/// A model in the making, which names its own values.
pub struct Network {
    builder: Option<ModelBuilder>,
    names: usize,
    pub random: fastrand::Rng,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self::with_opset(seed, 20)
    }

    pub fn with_opset(seed: u64, opset: i64) -> Self {
        Self {
            builder: Some(
                ModelBuilder::new(opset)
                    .opset("ai.onnx.ml", 3)
                    .opset("com.microsoft", 1),
            ),
            names: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn add(&mut self, change: impl FnOnce(ModelBuilder, &str) -> ModelBuilder) -> String {
        self.names += 1;
        let name = format!("value{}", self.names);
        self.builder = self.builder.take().map(|builder| change(builder, &name));
        name
    }

    pub fn typed_input(&mut self, element_type: ElementType, shape: &[usize]) -> String {
        self.open_input(element_type, &signed(shape))
    }

    /// A negative length is open.
    pub fn open_input(&mut self, element_type: ElementType, shape: &[i64]) -> String {
        self.add(|builder, name| builder.input(name, element_type, shape))
    }

    pub fn input(&mut self, shape: &[usize]) -> String {
        self.typed_input(ElementType::F32, shape)
    }

    pub fn constant<T: Element>(&mut self, shape: &[usize], elements: &[T]) -> String {
        self.add(|builder, name| builder.initializer(name, shape, elements))
    }

    pub fn weights(&mut self, shape: &[usize]) -> String {
        let elements: Vec<f32> = (0..shape.iter().product())
            .map(|_| (self.random.f32() - 0.5) * 0.6)
            .collect();
        self.constant(shape, &elements)
    }

    pub fn node(&mut self, operator: &str, inputs: &[&str], attributes: Attributes) -> String {
        let [output] = self.node_with_outputs(operator, inputs, attributes);
        output
    }

    pub fn node_with_outputs<const COUNT: usize>(
        &mut self,
        operator: &str,
        inputs: &[&str],
        attributes: Attributes,
    ) -> [String; COUNT] {
        let names = [(); COUNT].map(|()| self.add(|builder, _| builder));
        let outputs = names.each_ref().map(String::as_str);
        self.add(|builder, _| builder.node(operator, inputs, &outputs, attributes));
        names
    }

    pub fn dense(&mut self, input: &str, depth: usize, columns: usize) -> String {
        let (weights, bias) = (self.weights(&[depth, columns]), self.weights(&[columns]));
        self.node("Gemm", &[input, &weights, &bias], &[])
    }

    pub fn convolution(&mut self, input: &str, shape: &[usize], attributes: Attributes) -> String {
        let (weights, bias) = (self.weights(shape), self.weights(&shape[..1]));
        self.node("Conv", &[input, &weights, &bias], attributes)
    }

    pub fn finish_typed(self, outputs: &[(&str, ElementType)]) -> Case {
        let add = |builder: ModelBuilder, &(name, element_type): &(&str, _)| {
            builder.output(name, element_type)
        };
        let file = outputs.iter().fold(self.builder.unwrap(), add).build();
        let model = Model::import(&file, ImportOptions::default(), &unlimited()).unwrap();
        Case {
            model,
            random: self.random,
            tolerance: 5e-5,
            bfloat16: false,
        }
    }

    pub fn finish(self, outputs: &[&str]) -> Case {
        let outputs: Vec<_> = outputs
            .iter()
            .map(|&name| (name, ElementType::F32))
            .collect();
        self.finish_typed(&outputs)
    }
}

pub fn signed(lengths: &[usize]) -> Vec<i64> {
    lengths.iter().map(|&length| length as i64).collect()
}

pub fn unlimited() -> Budget {
    Budget::new(usize::MAX)
}

pub fn prepare(backend: &CpuBackend, graph: Graph) -> Arc<dyn Plan> {
    backend.program(&unlimited()).prepare(graph).unwrap()
}

/// A model whose inputs have fixed shapes.
pub struct Case {
    pub model: Model,
    pub random: fastrand::Rng,
    /// For floats: relative to the expected value, or to 1 if that is more.
    pub tolerance: f32,
    /// Whether the back end may round to `bfloat16`.
    pub bfloat16: bool,
}

impl Case {
    pub fn exact(self) -> Self {
        Self {
            tolerance: 0.0,
            ..self
        }
    }

    pub fn graph(&self) -> Graph {
        let length = |dimension: &Dimension| match dimension {
            Dimension::Fixed(length) => *length,
            Dimension::Open(_) => 1,
        };
        let ports = self.model.inputs().iter();
        let shapes: Vec<_> = ports
            .map(|port| port.shape.iter().flatten().map(length).collect())
            .collect();
        self.model.bind(&shapes).unwrap()
    }

    /// The plan's launches, without their output types.
    pub fn kernels(&self) -> Vec<String> {
        let kernels = prepare(&CpuBackend::new(), self.graph()).kernels();
        kernels
            .iter()
            .map(|line| line.split(" -> ").next().unwrap().to_owned())
            .collect()
    }

    /// Checks a batch of floats between -2 and 2, or of random bytes.
    pub fn check(&mut self) {
        self.check_with(|random, tensor| match tensor.element_type {
            ElementType::F32 => floats(tensor, || random.f32() * 4.0 - 2.0),
            _ => (0..tensor.bytes()).map(|_| random.u8(..)).collect(),
        });
    }

    /// Checks that every row agrees with the reference, and has the same bits in any batch or team.
    pub fn check_with(&mut self, mut draw: impl FnMut(&mut fastrand::Rng, &TensorType) -> Vec<u8>) {
        let graph = self.graph();
        let mut row = || {
            graph
                .input_types()
                .iter()
                .map(|tensor| draw(&mut self.random, tensor))
                .collect()
        };
        let rows: Vec<Row> = (0..23).map(|_| row()).collect();
        let reference =
            |row: &Row| run_graph(&graph, &row.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let expected: Vec<_> = rows.iter().map(reference).collect();

        for backend in CpuBackend::all().map(|it| it.bfloat16(self.bfloat16)) {
            let plan = prepare(&backend, self.graph());
            let context = format!("{} running {:#?}", backend.name(), plan.kernels());
            let mut lane = dirty_lane(&backend, plan.lane_bytes());
            let mut in_batches_of = |size: usize| -> Vec<_> {
                let batches = rows.chunks(size.min(plan.max_rows()));
                batches
                    .flat_map(|rows| run(&mut *lane, &*plan, &graph.output_types(), rows))
                    .collect()
            };

            let together = in_batches_of(rows.len());
            for (actual, expected) in together.iter().zip(&expected) {
                self.compare(&graph.output_types(), actual, expected, &context);
            }
            for size in [1, 2, 5] {
                assert!(
                    in_batches_of(size) == together,
                    "batches of {size} differ on {context}"
                );
            }

            let shared = backend.for_threads(THREADS).unwrap();
            let plan = shared.program(&unlimited()).prepare(self.graph()).unwrap();
            let mut lane = dirty_lane(&backend, plan.lane_bytes());
            let batches = rows.chunks(plan.max_rows());
            let results =
                batches.flat_map(|rows| run(&mut *lane, &*plan, &graph.output_types(), rows));
            let results: Vec<_> = with_helpers(|| results.collect());
            assert!(results == together, "threads differ on {context}");
        }
    }

    pub fn compare(
        &self,
        types: &[TensorType],
        actual: &Result<Row, Fault>,
        expected: &Result<Row, Fault>,
        context: &str,
    ) {
        let (Ok(actual), Ok(expected)) = (actual, expected) else {
            return assert_eq!(actual.as_ref().err(), expected.as_ref().err(), "{context}");
        };
        for ((tensor, actual), expected) in types.iter().zip(actual).zip(expected) {
            if tensor.element_type != ElementType::F32 {
                assert_eq!(actual, expected, "{context}");
                continue;
            }
            for (index, (actual, expected)) in
                to_floats(actual).zip(to_floats(expected)).enumerate()
            {
                let same = actual == expected || (actual.is_nan() && expected.is_nan());
                let close = expected.is_finite()
                    && (actual - expected).abs() <= self.tolerance * expected.abs().max(1.0);
                assert!(
                    same || close,
                    "element {index} of {tensor:?} is {actual}, not {expected}, on {context}"
                );
            }
        }
    }
}

pub fn floats(tensor: &TensorType, draw: impl FnMut() -> f32) -> Vec<u8> {
    let values: Vec<f32> = std::iter::repeat_with(draw)
        .take(tensor.elements())
        .collect();
    values.as_bytes().to_vec()
}

fn to_floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes)
}

pub const THREADS: usize = 3;

/// Runs `work` as an engine thread would, beside others that take parts of its launches.
pub fn with_helpers<R>(work: impl FnOnce() -> R) -> R {
    let (crew, done) = (&Crew::new(THREADS), &AtomicBool::new(false));
    let assist = || {
        while !done.load(Ordering::Relaxed) {
            if !crew::help(|part| assert_eq!(allocations_in(part), 0)) {
                crew::sleep();
            }
        }
    };

    thread::scope(|scope| {
        let start = |seat| scope.spawn(move || crew.serve(seat, assist));
        let helpers: Vec<_> = (1..THREADS).map(start).collect();
        let result = catch_unwind(AssertUnwindSafe(|| crew.serve(0, work)));
        done.store(true, Ordering::Relaxed);
        helpers.iter().for_each(|helper| helper.thread().unpark());
        result.unwrap()
    })
}

/// A lane that another plan has filled with NaN.
pub fn dirty_lane(backend: &CpuBackend, bytes: usize) -> Box<dyn Lane> {
    let mut network = Network::new(0);
    let input = network.input(&[bytes / 64 + 1]);
    let output = network.node("Relu", &[&input], &[]);
    let plan = prepare(backend, network.finish(&[&output]).graph());

    let mut lane = backend
        .lane(bytes.max(plan.lane_bytes()), &unlimited())
        .unwrap();
    lane.input(&*plan, 0).fill(0xff);
    lane.submit(&*plan, plan.max_rows(), &AtomicBool::new(false));
    lane
}

pub fn run(
    lane: &mut dyn Lane,
    plan: &dyn Plan,
    outputs: &[TensorType],
    rows: &[Row],
) -> Vec<Result<Row, Fault>> {
    for index in 0..rows[0].len() {
        let bytes: Vec<u8> = rows.iter().flat_map(|row| &row[index]).copied().collect();
        lane.input(plan, index)[..bytes.len()].copy_from_slice(&bytes);
    }
    let submit = || lane.submit(plan, rows.len(), &AtomicBool::new(false));
    assert_eq!(allocations_in(submit), 0);

    let faulted = (0..rows.len()).any(|row| lane.fault(row).is_some());
    assert_eq!(
        lane.poll(),
        Some(if faulted {
            Outcome::RowsFaulted
        } else {
            Outcome::Done
        })
    );

    let result = |row: usize| {
        let output = |(index, tensor): (usize, &TensorType)| {
            lane.output(plan, index)[row * tensor.bytes()..][..tensor.bytes()].to_vec()
        };
        lane.fault(row)
            .map_or_else(|| Ok(outputs.iter().enumerate().map(output).collect()), Err)
    };
    (0..rows.len()).map(result).collect()
}

/// The sizes and attributes of a random convolution in up to three dimensions.
pub struct RandomConvolution {
    pub input: Vec<usize>,
    pub weights: Vec<usize>,
    pub attributes: Vec<(&'static str, Attribute)>,
}

impl RandomConvolution {
    /// One with a filter for each channel of an image.
    pub fn depthwise(random: &mut fastrand::Rng, channels: usize) -> Self {
        let kernel = [random.usize(1..4), random.usize(2..9)];
        let pads = [0, 1, 0, 1].map(|axis| random.usize(..kernel[axis]));
        Self {
            input: vec![2, channels, 3, kernel[1] + random.usize(5..20)],
            weights: vec![channels, 1, kernel[0], kernel[1]],
            attributes: vec![
                ("group", (channels as i64).into()),
                (
                    "strides",
                    signed(&[(); 2].map(|()| random.usize(1..3))).into(),
                ),
                ("pads", signed(&pads).into()),
            ],
        }
    }

    pub fn new(random: &mut fastrand::Rng) -> Self {
        let (groups, channels, filters) = match random.u8(..4) {
            0 => (random.usize(2..20), 1, random.usize(0..3).max(1)),
            1 => (random.usize(2..4), random.usize(1..6), random.usize(1..10)),
            _ => (1, random.usize(1..7), random.usize(1..20)),
        };
        let (batch, axes) = (random.usize(1..3), [1, 1, 2, 2, 2, 3][random.usize(..6)]);
        let mut draw = |count: usize, range: std::ops::Range<usize>| -> Vec<usize> {
            (0..count).map(|_| random.usize(range.clone())).collect()
        };

        Self {
            input: [
                vec![batch, groups * channels],
                draw(axes, 5..if axes < 3 { 9 } else { 6 }),
            ]
            .concat(),
            weights: [vec![groups * filters, channels], draw(axes, 1..4)].concat(),
            attributes: vec![
                ("group", (groups as i64).into()),
                ("strides", signed(&draw(axes, 1..3)).into()),
                ("dilations", signed(&draw(axes, 1..3)).into()),
                ("pads", signed(&draw(2 * axes, 0..3)).into()),
            ],
        }
    }
}
