//! The budget bounds what is really allocated, and the evaluator allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicBool;

use microtome_compiler::builder::ModelBuilder;
use microtome_compiler::evaluate::Evaluator;
use microtome_compiler::{Budget, ErrorKind, ImportOptions, Model};
use zerocopy::IntoBytes;

use crate::cases;
use crate::control::{doubling_calls, repeated};
use crate::files::field;
use crate::support::*;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size().cast_signed());
        PEAK.set(PEAK.get().max(HELD.get()));
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size().cast_signed());
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        HELD.set(HELD.get() + size.cast_signed() - layout.size().cast_signed());
        PEAK.set(PEAK.get().max(HELD.get()));
        // SAFETY: the caller's promises are the same.
        unsafe { System.realloc(pointer, layout, size) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What `work` gives, and the most bytes that it held at once.
fn peak_of<T>(work: impl FnOnce() -> T) -> (T, usize) {
    HELD.set(0);
    PEAK.set(0);
    (work(), PEAK.get().cast_unsigned())
}

#[test]
fn no_file_takes_more_than_its_budget() {
    let plain = || model(17, &[1]).op("y = Neg x", &[]).file();
    let with_graph = |fields: Vec<u8>| [plain(), field(7, &fields)].concat();
    let chain = (0..2000).fold(model(17, &[1]).op("0 = Neg x", &[]), |model, index| {
        model.op(&format!("{} = Softsign {index}", index + 1), &[])
    });
    let words: Vec<_> = (0..10_000).map(|index| index.to_string()).collect();
    let files = [
        ("empty nodes", with_graph(field(1, &[]).repeat(20_000))),
        (
            "empty attributes",
            with_graph(field(1, &field(5, &[])).repeat(5_000)),
        ),
        ("empty weights", with_graph(field(5, &[]).repeat(20_000))),
        (
            "a packed list",
            with_graph(field(5, &field(7, &[1; 300_000]))),
        ),
        ("a long chain", chain.op("y = Neg 2000", &[]).file()),
        (
            "many operands",
            model(17, &[1])
                .op(
                    &format!("y = Concat{}", " x".repeat(20_000)),
                    &[("axis", 0.into())],
                )
                .file(),
        ),
        (
            "a large constant",
            model(17, &[1])
                .ints("size", &[1 << 20])
                .op("y = ConstantOfShape size", &[])
                .file(),
        ),
        (
            // From a huge page up, a buffer is mapped, and the allocator does not see it.
            "a constant below a huge page",
            model(17, &[1])
                .ints("size", &[1 << 18])
                .op("y = ConstantOfShape size", &[])
                .file(),
        ),
        ("calls that double", doubling_calls(12)),
        (
            "a long loop",
            repeated(
                model(17, &[1, 2]),
                4000,
                ModelBuilder::new(17).op("next = Softsign state", &[]),
            )
            .file(),
        ),
        (
            "many strings",
            model(17, &[1])
                .op(
                    "words = Constant",
                    &[(
                        "value_strings",
                        words.iter().map(String::as_str).collect::<Vec<_>>().into(),
                    )],
                )
                .op("y = Size words", &[])
                .file(),
        ),
        (
            "a long sequence",
            model(17, &[5000])
                .op("parts = SplitToSequence x", &[])
                .op("y = ConcatFromSequence parts", &[("axis", 0.into())])
                .file(),
        ),
        (
            "large weights",
            model(17, &[1, 400])
                .weight("w", &[400, 400])
                .op("y = MatMul x w", &[])
                .file(),
        ),
    ];

    for (name, file) in files {
        let mut refused = false;
        for limit in (18..27).map(|power| 1 << power) {
            let load = || {
                Model::import(&file, ImportOptions::default(), &Budget::new(limit))
                    .and_then(|model| model.bind(&shapes(&model, 1)))
            };
            let (outcome, peak) = peak_of(load);

            assert!(peak <= limit, "{name} took {peak} bytes of {limit}");
            refused |= outcome.is_err_and(|error| error.kind() == ErrorKind::OutOfMemory);
        }
        assert!(refused, "{name} fitted every budget");
    }
}

#[test]
fn the_evaluator_allocates_nothing() {
    for case in cases::all() {
        let graph = bind(&case.file);
        for node in graph.nodes() {
            let evaluator = Evaluator::new(&graph, node).unwrap();
            let (zeros, mut output, mut scratch) = ([0u64; 64], [0u64; 64], [u64::MAX; 64]);
            let input =
                |index: usize| &zeros.as_bytes()[..graph.tensor_type(node.inputs[index]).bytes()];
            let output = &mut output.as_mut_bytes()[..graph.tensor_type(node.output).bytes()];

            let (outcome, peak) = peak_of(|| {
                evaluator.run(
                    &input,
                    output,
                    scratch.as_mut_bytes(),
                    &AtomicBool::new(false),
                )
            });

            assert_eq!(
                (outcome, peak),
                (Ok(()), 0),
                "{} in {}",
                node.op.name(),
                case.name
            );
        }
    }
}
