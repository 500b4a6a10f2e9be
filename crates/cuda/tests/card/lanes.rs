//! What happens in a lane, beyond right answers to valid rows.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use microtome::DeviceOptions;
use microtome_compiler::{Budget, ErrorKind, Fault, Graph};
use microtome_convert::ElementType::F32;
use microtome_cuda::Precision;
use microtome_engine::backend::Outcome;
use zerocopy::IntoBytes;

use crate::bench::{Bench, evaluate, random_rows};
use crate::{Gpu, zoo};

pub fn agrees_with_the_evaluator(gpu: &Gpu, recipe: zoo::Recipe, precision: Precision) {
    let graph = zoo::graph(recipe);
    let rows = random_rows(&graph, 11);
    let expected = evaluate(&graph, &rows);

    let mut bench = Bench::new(&gpu.slice, precision, graph);
    for count in [1, 11, 3] {
        bench.check(&rows[11 - count..], &expected[11 - count..]);
    }
}

pub fn bad_data_fails_its_own_row_alone(gpu: &Gpu) {
    let far = Fault::IndexOutOfRange {
        index: 1 << 40,
        size: 11,
    };
    let below = Fault::IndexOutOfRange {
        index: -12,
        size: 11,
    };
    let past_nine = Fault::IndexOutOfRange { index: 9, size: 9 };
    let invalid = |value| Fault::InvalidValue { value };

    for (name, input, bytes, fault) in [
        ("embedding", 0, (1_i64 << 40).as_bytes(), far),
        ("embedding", 0, (-12_i64).as_bytes(), below),
        ("scatters", 0, 9_i64.as_bytes(), past_nine),
        ("roi_aligns", 0, 9_i64.as_bytes(), past_nine),
        ("lstm", 1, 10_i32.as_bytes(), invalid(10)),
        ("gru", 1, (-1_i32).as_bytes(), invalid(-1)),
        ("categories", 0, 9_i64.as_bytes(), invalid(9)),
        ("integers", 0, 0_i32.as_bytes(), invalid(0)),
    ] {
        let graph = zoo::graph(zoo::named(name));
        let mut rows = random_rows(&graph, 4);
        rows[3][input][..bytes.len()].copy_from_slice(bytes);
        let expected = evaluate(&graph, &rows);
        assert_eq!(expected[3], Err(fault));

        // The second time, the bad row is still in the lane, as a spare row of the batch.
        let mut bench = Bench::new(&gpu.slice, Precision::F32, graph);
        bench.check(&rows, &expected);
        bench.check(&rows[..3], &expected);
    }
}

pub fn a_query_with_every_key_masked_is_treated_as_the_model_says(gpu: &Gpu) {
    for name in ["eager_encoder", "short_encoder"] {
        let graph = zoo::graph(zoo::named(name));
        let mut rows = random_rows(&graph, 1);
        rows[0][1] = (-1.0_f32).as_bytes().repeat(rows[0][1].len() / 4);
        let expected = evaluate(&graph, &rows);

        Bench::new(&gpu.slice, Precision::F16, graph).check(&rows, &expected);
    }
}

/// Pauses around the kernel's idle time make it leave just as work arrives.
pub fn the_resident_kernel_loses_no_batch_as_it_comes_and_goes(gpu: &Gpu) {
    let [
        (mut bench, rows, expected),
        (mut other, other_rows, other_expected),
    ] = ["tiny_mlp", "classifier"].map(|name| {
        let graph = zoo::graph(zoo::named(name));
        let rows = random_rows(&graph, 12);
        let expected = evaluate(&graph, &rows);
        (
            Bench::new(&gpu.slice, Precision::F32, graph),
            rows,
            expected,
        )
    });
    let lane_bytes = bench.plan.lane_bytes().max(other.plan.lane_bytes());
    bench.lane = gpu
        .slice
        .backend(Precision::F32)
        .lane(lane_bytes, &bench.budget)
        .unwrap();

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let first = random.usize(..12);
        bench.check(&rows[first..], &expected[first..]);
        match random.u8(..8) {
            0..4 => std::thread::sleep(Duration::from_micros(random.u64(..200))),
            4 => {
                std::mem::swap(&mut bench.lane, &mut other.lane);
                other.check(&other_rows[first..], &other_expected[first..]);
                std::mem::swap(&mut bench.lane, &mut other.lane);
            }
            _ => {}
        }
    }
}

pub fn what_would_harm_the_card_or_the_answer_is_refused(gpu: &Gpu) {
    let slow: zoo::Recipe = |net| {
        let x = net.input(&[1, 1, 2000, 2000]);
        (
            net.node("MaxPool", &[&x], &[("kernel_shape", [1000_i64; 2].into())]),
            F32,
        )
    };
    let large_weight: zoo::Recipe = |net| {
        let (x, weights) = (net.input(&[1, 2]), net.constant(&[2, 1], &[1e5_f32, 1.0]));
        (net.node("MatMul", &[&x, &weights], &[]), F32)
    };

    let (backend, budget) = (gpu.slice.backend(Precision::F16), Budget::new(200_000));
    for (recipe, kind, cause) in [
        (slow, ErrorKind::Unsupported, "most of all in a pool"),
        (large_weight, ErrorKind::Unsupported, "the range of float16"),
        (
            zoo::named("wide_mlp"),
            ErrorKind::OutOfMemory,
            "the model's weights",
        ),
    ] {
        let error = backend
            .program(&budget)
            .prepare(zoo::graph(recipe))
            .err()
            .unwrap();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(budget.used(), 0);
    }
}

/// The watchdog and the card's own deadline judge it.
pub fn the_longest_serial_work_that_is_admitted_meets_the_deadline(gpu: &Gpu) {
    let backend = gpu.slice.backend(Precision::F32);
    let is_admitted = |graph: Graph| {
        let mut program = backend.program(&Budget::new(crate::ARENA_BYTES));
        program.prepare(graph).is_ok()
    };

    for build in [zoo::serial::narrow_rnn, zoo::serial::dot_product] {
        let mut lengths = (20..28).rev().map(|power| 1 << power);
        let graph = build(lengths.find(|&length| is_admitted(build(length))).unwrap());
        let mut bench = Bench::new(&gpu.slice, Precision::F32, graph);

        // Whatever the lane holds takes as long as any other input.
        let (plan, cancelled) = (&*bench.plan, AtomicBool::new(false));
        bench.lane.submit(plan, plan.max_rows(), &cancelled);
        assert_eq!(bench.wait(), Outcome::Done);
    }
}

pub fn a_model_that_fits_once_serves_every_queue_pair(_: &Gpu) {
    for inline in [false, true] {
        let options = DeviceOptions::cuda(0).inline(inline);
        microtome_conformance::lanes::a_model_that_fits_once_serves_every_queue_pair(&options);
    }
}
