//! No file makes the compiler panic, and any graph that it does give runs.

use std::panic::catch_unwind;

use fastrand::Rng;
use microtome_compiler::builder::{Attribute, ModelBuilder};
use microtome_compiler::evaluate::run_graph;
use microtome_compiler::{Binding, Budget, ImportOptions, Model, TensorType, supported_operators};
use microtome_convert::ElementType;

use crate::cases;
use crate::control::{doubling_calls, repeated};
use crate::staged::{self, run_in_stages};
use crate::support::{Shorthand, import, model, shapes};

/// Raise it with `MICROTOME_FUZZ_ROUNDS` for a longer search.
fn rounds() -> u64 {
    std::env::var("MICROTOME_FUZZ_ROUNDS").map_or(5_000, |rounds| rounds.parse().unwrap())
}

/// Whether the file bound. It takes the model as far as it will go, on random data.
fn exercise(file: &[u8], random: &mut Rng) -> bool {
    let budget = Budget::new(1 << 19);
    let options = ImportOptions {
        quantized_io: random.bool(),
    };
    let did_bind = Model::import(file, options, &budget).is_ok_and(|model| {
        // The second set of lengths meets the import of the first.
        [0, 1]
            .map(|_| bind_and_run(&model, &budget, random))
            .contains(&true)
    });
    assert_eq!(budget.used(), 0);
    did_bind
}

fn bind_and_run(model: &Model, budget: &Budget, random: &mut Rng) -> bool {
    let shapes = shapes(model, random.usize(0..4));
    let mut data = |input: &TensorType| -> Vec<u8> {
        let (size, is_small) = (input.element_type.size(), random.bool());
        let byte = |at: usize| match is_small {
            true => random.u8(..4) * u8::from(at.is_multiple_of(size)),
            false => random.u8(..) * u8::from(random.bool()),
        };
        (0..input.bytes()).map(byte).collect()
    };
    match model.binding(&shapes) {
        Ok(Binding::Graph { instance, .. }) => {
            let Ok(graph) = instance.graph() else {
                return false;
            };
            let mut sizes = graph.values().iter().map(|it| it.tensor_type.elements());
            if sizes.all(|elements| elements < 1 << 10) {
                let inputs: Vec<_> = graph.input_types().iter().map(&mut data).collect();
                let outputs = run_graph(&graph, &Vec::from_iter(inputs.iter().map(Vec::as_slice)));
                assert!(outputs.is_err() || outputs.unwrap().len() == graph.outputs().len());
            }
            true
        }
        Ok(Binding::Staged { .. }) => run_in_stages(model, &shapes, budget, data),
        Err(_) => false,
    }
}

fn search(make: impl Fn(&mut Rng) -> Vec<u8>) {
    let mut bound = 0;
    for seed in 0..rounds() {
        let mut random = Rng::with_seed(seed);
        let file = make(&mut random);
        let outcome = catch_unwind(move || exercise(&file, &mut random));
        bound += u64::from(outcome.unwrap_or_else(|_| panic!("seed {seed} panicked")));
    }
    assert!(
        bound > rounds() / 50,
        "only {bound} files got past the checks"
    );
}

#[test]
fn the_files_that_run_in_stages_do_so_to_their_end() {
    for file in staged::files() {
        let model = import(&file).unwrap();
        let (shapes, budget) = (shapes(&model, 3), Budget::new(1 << 20));

        assert!(matches!(model.binding(&shapes), Ok(Binding::Staged { .. })));
        assert!(run_in_stages(&model, &shapes, &budget, |input| vec![
            1;
            input
                .bytes(
                )
        ]));
    }
}

#[test]
fn no_mutation_of_a_good_file_panics() {
    let body = ModelBuilder::new(17)
        .op("parts = SplitToSequence state", &[("axis", 1.into())])
        .op("next = ConcatFromSequence parts", &[("axis", 1.into())]);
    let structured = [
        repeated(model(17, &[-1, 2]), 3, body).file(),
        doubling_calls(2),
    ];
    let cases = cases::all().into_iter().map(|case| case.file);
    let files: Vec<_> = cases.chain(structured).chain(staged::files()).collect();
    search(|random| {
        let mut file = files[random.usize(..files.len())].clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..file.len());
            file[at] = match random.u8(..4) {
                0 => random.u8(..),
                1 => random.u8(..8),
                2 => file[at].wrapping_add(1),
                _ => file[at].wrapping_sub(1),
            };
        }
        file
    });
}

fn awkward_integer(random: &mut Rng) -> i64 {
    let extremes = [
        i64::MIN,
        i64::MAX,
        i32::MAX.into(),
        1 << 40,
        1 << 20,
        -(1 << 40),
    ];
    if random.u8(..8) == 0 {
        extremes[random.usize(..extremes.len())]
    } else {
        random.i64(-2..4)
    }
}

fn awkward_shape(random: &mut Rng) -> Vec<usize> {
    (0..random.usize(..5))
        .map(|_| [0, 1, 1, 1, 2, 2, 2, 3][random.usize(..8)])
        .collect()
}

#[test]
fn no_operator_panics_on_arbitrary_operands() {
    use ElementType::{Bool, F16, F32, F64, I8, I32, I64, U8};
    const NUMBERS: [&str; 8] = [
        "axis",
        "to",
        "group",
        "keepdims",
        "start",
        "num_groups",
        "transA",
        "layout",
    ];
    const LISTS: [&str; 8] = [
        "axes",
        "perm",
        "pads",
        "strides",
        "kernel_shape",
        "dilations",
        "output_shape",
        "split",
    ];
    let operators = supported_operators();

    search(|random| {
        let element_type =
            [F32, F32, F32, F32, F64, F16, I64, I32, I8, U8, Bool][random.usize(..11)];
        let shape: Vec<_> = awkward_shape(random)
            .iter()
            .map(|&length| {
                if random.u8(..3) == 0 {
                    -2
                } else {
                    length as i64
                }
            })
            .collect();
        let [lists, attribute_list] = [(); 2].map(|()| {
            (0..random.usize(..5))
                .map(|_| awkward_integer(random))
                .collect::<Vec<_>>()
        });
        let model = ModelBuilder::new(random.i64(7..=29))
            .input("x", element_type, &shape)
            .weight("w", &awkward_shape(random))
            .weight("v", &awkward_shape(random))
            .ints("list", &lists)
            .ints("one", &[awkward_integer(random)])
            .op("shape = Shape x", &[]);

        let operands = ["x", "x", "w", "v", "list", "one", "shape", ""];
        let mut inputs: Vec<_> = (0..random.usize(1..4))
            .map(|_| operands[random.usize(..operands.len())])
            .collect();
        if random.bool() {
            inputs[0] = "x";
        }
        let attributes: Vec<(&str, Attribute)> = match random.u8(..4) {
            0 => vec![(
                NUMBERS[random.usize(..NUMBERS.len())],
                awkward_integer(random).into(),
            )],
            1 => vec![(LISTS[random.usize(..LISTS.len())], attribute_list.into())],
            _ => Vec::new(),
        };
        let outputs = &["y", "z"][..random.usize(1..3)];
        model
            .node(
                &operators[random.usize(..operators.len())],
                &inputs,
                outputs,
                &attributes,
            )
            .file()
    });
}
