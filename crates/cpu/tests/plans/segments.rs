//! Models with open lengths, whose plans share the segments that treat each token alone.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use microtome_compiler::evaluate::run_graph;
use microtome_compiler::{Binding, Fault, Instance, Model};
use microtome_convert::ElementType;
use microtome_cpu::CpuBackend;
use microtome_engine::backend::{Backend, Plan, Program};
use zerocopy::IntoBytes;

use crate::allocator::allocations_in;
use crate::support::{Case, Network, Row, THREADS, dirty_lane, run, unlimited, with_helpers};

const WIDTH: usize = 8;
const VOCABULARY: usize = 10;

/// Builds on tensors `[batch, tokens, WIDTH]`.
struct Encoder {
    network: Network,
    ids: String,
}

impl Encoder {
    /// With the embeddings of its input.
    fn new(seed: u64) -> (Self, String) {
        let mut network = Network::new(seed);
        let ids = network.open_input(ElementType::I64, &[-1, -1]);
        let table = network.weights(&[VOCABULARY, WIDTH]);
        let embedded = network.node("Gather", &[&table, &ids], &[]);
        (Self { network, ids }, embedded)
    }

    fn op(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.network.node(operator, inputs, &[])
    }

    fn list(&mut self, numbers: &[i64]) -> String {
        self.network.constant(&[numbers.len()], numbers)
    }

    fn product(&mut self, x: &str, depth: usize, columns: usize) -> String {
        let weights = self.network.weights(&[depth, columns]);
        self.op("MatMul", &[x, &weights])
    }

    fn reshape(&mut self, x: &str, shape: &[i64]) -> String {
        let shape = self.list(shape);
        self.op("Reshape", &[x, &shape])
    }

    fn transpose(&mut self, x: &str, order: &[i64]) -> String {
        (self.network).node("Transpose", &[x], &[("perm", order.to_vec().into())])
    }

    fn slice(&mut self, x: &str, numbers: [i64; 4]) -> String {
        let [start, end, axis, step] = numbers.map(|number| self.list(&[number]));
        self.op("Slice", &[x, &start, &end, &axis, &step])
    }

    fn attention(&mut self, x: &str) -> String {
        let [queries, keys, values] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|order| {
            let projected = self.product(x, WIDTH, WIDTH);
            let heads = self.reshape(&projected, &[0, 0, 2, 4]);
            self.transpose(&heads, &order)
        });
        let scores = self.op("MatMul", &[&queries, &keys]);
        let weights = self.op("Softmax", &[&scores]);
        let heads = self.op("MatMul", &[&weights, &values]);
        let heads = self.transpose(&heads, &[0, 2, 1, 3]);
        let joined = self.reshape(&heads, &[0, 0, 8]);
        let projected = self.product(&joined, WIDTH, WIDTH);
        self.op("Add", &[&projected, x])
    }

    fn positions(&mut self) -> String {
        let (zero, one) = (
            self.network.constant(&[], &[0_i64]),
            self.network.constant(&[], &[1_i64]),
        );
        let shape = self.network.node("Shape", &[&self.ids], &[]);
        let count = self.op("Gather", &[&shape, &one]);
        let range = self.op("Range", &[&zero, &count, &one]);
        let range = (self.network).node("Cast", &[&range], &[("to", 1.into())]);
        let column = self.reshape(&range, &[-1, 1]);
        self.op("Sin", &[&column])
    }

    /// Some step from `x`, and perhaps `other`, to a tensor of the same shape.
    fn random_step(&mut self, x: &str, other: &str) -> String {
        let through = |encoder: &mut Self, shape: &[i64], width: usize| {
            let flat = encoder.reshape(x, shape);
            let (product, shape) = (
                encoder.product(&flat, width, width),
                encoder.op("Shape", &[x]),
            );
            encoder.op("Reshape", &[&product, &shape])
        };
        match self.network.random.u8(..16) {
            0 => self.attention(x),
            1 => self.op("Tanh", &[x]),
            2 => self.op("Add", &[x, other]),
            3 => self.network.node("Softmax", &[x], &[("axis", 1.into())]),
            4 => self.op("Softmax", &[x]),
            5 => self.slice(x, [-1, i64::MIN, 1, -1]),
            6 => self.slice(x, [-1, i64::MIN, 2, -1]),
            7 => through(self, &[-1, 8], 8),
            8 => through(self, &[0, -1, 4], 4),
            9 => {
                let positions = self.positions();
                self.op("Add", &[x, &positions])
            }
            10 => {
                let axes = self.list(&[1]);
                let mean = self.op("ReduceMean", &[x, &axes]);
                let mean = self.product(&mean, WIDTH, WIDTH);
                self.op("Sub", &[x, &mean])
            }
            11 => {
                let time_major = self.transpose(x, &[1, 0, 2]);
                let product = self.product(&time_major, WIDTH, WIDTH);
                self.transpose(&product, &[1, 0, 2])
            }
            12 => {
                let both = (self.network).node("Concat", &[x, other], &[("axis", 2.into())]);
                let wide = self.product(&both, 2 * WIDTH, 3 * WIDTH);
                self.slice(&wide, [3, 19, 2, 2])
            }
            13 => {
                let table = self.network.weights(&[1, 12, WIDTH]);
                let axes = [("start", 1.into()), ("end", 2.into())];
                let count = self.network.node("Shape", &[x], &axes);
                let (zero, one) = (self.list(&[0]), self.list(&[1]));
                let positions = self.op("Slice", &[&table, &zero, &count, &one]);
                self.op("Mul", &[x, &positions])
            }
            14 => {
                let gain = self.network.weights(&[WIDTH]);
                self.op("LayerNormalization", &[x, &gain])
            }
            _ => self.product(x, WIDTH, WIDTH),
        }
    }
}

fn transformer(layers: usize) -> Case {
    let (mut encoder, mut x) = Encoder::new(1);
    for _ in 0..layers {
        x = encoder.attention(&x);
    }
    encoder.network.finish(&[&x])
}

fn instance(model: &Model, shape: [usize; 2]) -> Instance<'_> {
    match model.binding(&[shape.to_vec()]).unwrap() {
        Binding::Graph { instance, .. } => instance,
        Binding::Staged { .. } => panic!("no data decides a length"),
    }
}

fn prepare(program: &mut dyn Program, model: &Model, shape: [usize; 2]) -> Arc<dyn Plan> {
    program.prepare_instance(&instance(model, shape)).unwrap()
}

fn random_ids(random: &mut fastrand::Rng, count: usize) -> Row {
    let ids = Vec::from_iter((0..count).map(|_| random.i64(0..VOCABULARY as i64)));
    vec![ids.as_bytes().to_vec()]
}

#[test]
fn random_models_give_the_whole_graphs_answers_at_any_length() {
    let (backend, mut segmented) = (CpuBackend::new(), 0);
    for seed in 0..120 {
        let (mut encoder, embedded) = Encoder::new(seed);
        let mut values = vec![embedded];
        for _ in 0..7 {
            let other = encoder.network.random.choice(&values).unwrap().clone();
            values.push(encoder.random_step(values.last().unwrap(), &other));
        }
        let early = encoder.network.random.choice(&values).unwrap().clone();
        let early = encoder.op("Identity", &[&early]);
        let mut case = encoder.network.finish(&[values.last().unwrap(), &early]);

        let mut program = backend.program(&unlimited());
        for shape in [[1, 5], [1, 1], [3, 2], [2, 7]] {
            let instance = instance(&case.model, shape);
            segmented += usize::from(instance.segments().unwrap().is_some());
            let (graph, plan) = (
                instance.graph().unwrap(),
                prepare(&mut *program, &case.model, shape),
            );
            let rows = [(); 3].map(|()| random_ids(&mut case.random, shape[0] * shape[1]));
            let mut lane = dirty_lane(&backend, plan.lane_bytes());

            let context = format!("seed {seed} at {shape:?}: {:#?}", plan.kernels());
            let results = run(&mut *lane, &*plan, &graph.output_types(), &rows);
            for (actual, row) in results.iter().zip(&rows) {
                let expected = run_graph(&graph, &[&row[0]]);
                case.compare(&graph.output_types(), actual, &expected, &context);
            }
        }
    }
    assert!(segmented > 400, "only {segmented} plans had segments");
}

#[test]
fn a_new_length_costs_the_same_however_many_layers_there_are() {
    let allocations = |layers: usize| {
        let (case, mut program) = (transformer(layers), CpuBackend::new().program(&unlimited()));
        let _first = prepare(&mut *program, &case.model, [1, 5]);
        allocations_in(|| drop(prepare(&mut *program, &case.model, [1, 6])))
    };
    let (few, many) = (allocations(2), allocations(20));
    assert!(many < few + 10, "{few} allocations grew to {many}");
}

#[test]
fn each_layer_of_a_shared_body_names_its_own_nodes() {
    let case = transformer(3);
    let plan = prepare(
        &mut *CpuBackend::new().program(&unlimited()),
        &case.model,
        [1, 5],
    );
    let whole =
        crate::support::prepare(&CpuBackend::new(), case.model.bind(&[vec![1, 5]]).unwrap());

    let of_attention = |plan: &dyn Plan| {
        let layers = plan.layers().iter();
        let layers = layers.filter(|layer| layer.kernel.starts_with("attention"));
        Vec::from_iter(layers.map(|layer| layer.origins.clone()))
    };
    let operations = |plan: &dyn Plan| plan.layers().iter().map(|it| it.operations).sum::<u64>();
    assert_eq!(of_attention(&*plan).len(), 3);
    assert_eq!(of_attention(&*plan), of_attention(&*whole));
    assert_eq!(operations(&*plan), operations(&*whole));
    assert_eq!(plan.flow().unwrap().reads, whole.flow().unwrap().reads);
}

#[test]
fn a_sequence_has_the_same_bits_beside_any_others() {
    let mut case = transformer(2);
    let backend = CpuBackend::new().for_threads(THREADS).unwrap();
    let mut program = backend.program(&unlimited());
    // Together they have more tokens than one run of a segment takes.
    let lengths = [150, 97, 31, 200, 31, 64];
    let plans = lengths.map(|tokens| prepare(&mut *program, &case.model, [1, tokens]));
    let mut rows = lengths.map(|tokens| random_ids(&mut case.random, tokens));
    rows[3][0][8 * 170] = 99;

    let bytes = plans.iter().map(|plan| plan.lane_bytes()).max().unwrap();
    let mut lane = dirty_lane(&CpuBackend::new(), bytes);
    let mut alone = Vec::new();
    for ((plan, row), tokens) in plans.iter().zip(&rows).zip(lengths) {
        let types = instance(&case.model, [1, tokens]).output_types().unwrap();
        alone.extend(run(&mut *lane, &**plan, &types, std::slice::from_ref(row)));
    }
    let (index, size) = (99, VOCABULARY);
    assert_eq!(alone[3], Err(Fault::IndexOutOfRange { index, size }));

    assert!(plans.iter().all(|plan| lane.join(plan, 1)));
    for (member, (plan, row)) in plans.iter().zip(&rows).enumerate() {
        lane.select(member);
        lane.input(&**plan, 0).copy_from_slice(&row[0]);
    }
    let submit = || lane.submit(&*plans[0], 1, &AtomicBool::new(false));
    assert_eq!(with_helpers(|| allocations_in(submit)), 0);
    for (member, (plan, alone)) in plans.iter().zip(alone).enumerate() {
        lane.select(member);
        let output = || Ok(vec![lane.output(&**plan, 0).to_vec()]);
        assert!(
            lane.fault(0).map_or_else(output, Err) == alone,
            "member {member}"
        );
    }
}

#[test]
fn plans_of_different_models_share_no_batch() {
    let backend = CpuBackend::new();
    let [first, second] = [transformer(1), transformer(1)]
        .map(|case| prepare(&mut *backend.program(&unlimited()), &case.model, [1, 4]));
    let mut lane = backend.lane(first.lane_bytes(), &unlimited()).unwrap();
    assert!(lane.join(&first, 1) && lane.join(&first, 2) && !lane.join(&second, 1));
}

#[test]
fn a_lent_input_is_read_where_it_lies() {
    let (mut case, backend) = (transformer(1), CpuBackend::new());
    let instance = instance(&case.model, [1, 9]).lending(&[0]);
    let plan = (backend.program(&unlimited()).prepare_instance(&instance)).unwrap();
    assert!(plan.borrows(0));

    let ids = Vec::from_iter((0..9).map(|_| case.random.i64(0..10)));
    let mut lane = dirty_lane(&backend, plan.lane_bytes());
    // SAFETY: they outlive the batch.
    unsafe { lane.lend(&*plan, 0, ids.as_bytes()) };
    lane.submit(&*plan, 1, &AtomicBool::new(false));

    let graph = instance.graph().unwrap();
    let actual = Ok(vec![lane.output(&*plan, 0)[..9 * WIDTH * 4].to_vec()]);
    let expected = run_graph(&graph, &[ids.as_bytes()]);
    case.compare(&graph.output_types(), &actual, &expected, "a lent input");
}
