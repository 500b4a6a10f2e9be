//! One loaded model at any batch and sequence length.

use microtome::ElementType::{F32, I64};
use microtome::ErrorKind::InvalidShape;
use microtome::{DeviceOptions, OpError, Session, Tensor};
use microtome_compiler::builder::ModelBuilder;

use crate::rig::*;

const WORDS: usize = 5;
const POSITIONS: usize = 40;

fn word(token: usize) -> [f32; 2] {
    [token as f32 / 4.0, 0.5 - token as f32 / 8.0]
}

fn place(position: usize) -> [f32; 2] {
    [(position as f32).sin(), (position as f32).cos()]
}

/// Embeds tokens and their positions, lets each attend to all of its sequence, and swaps its numbers.
fn encoder() -> Vec<u8> {
    let words: Vec<_> = (0..WORDS).flat_map(word).collect();
    let places: Vec<_> = (0..POSITIONS).flat_map(place).collect();
    let second_axis = [("start", 1.into())];
    let swap = [("perm", [0, 2, 1].into())];

    ModelBuilder::new(17)
        .input("tokens", I64, &[-1, -2])
        .initializer("words", &[WORDS, 2], &words)
        .initializer("places", &[POSITIONS, 2], &places)
        .initializer("zero", &[1], &[0_i64])
        .node("Shape", &["tokens"], &["length"], &second_axis)
        .node("Slice", &["places", "zero", "length"], &["placed"], &[])
        .node("Gather", &["words", "tokens"], &["embedded"], &[])
        .node("Add", &["embedded", "placed"], &["x"], &[])
        .node("Transpose", &["x"], &["keys"], &swap)
        .node("MatMul", &["x", "keys"], &["scores"], &[])
        .node("Softmax", &["scores"], &["weights"], &[])
        .node("MatMul", &["weights", "x"], &["mixed"], &[])
        .initializer("swap", &[2, 2], &[0.0_f32, 1.0, 1.0, 0.0])
        .node("MatMul", &["mixed", "swap"], &["y"], &[])
        .output("y", F32)
        .build()
}

/// What the encoder gives for one sequence.
fn attend(tokens: &[usize]) -> Vec<f32> {
    let embed = |(position, &token)| [0, 1].map(|axis| word(token)[axis] + place(position)[axis]);
    let x: Vec<_> = tokens.iter().enumerate().map(embed).collect();

    let mix = |query: &[f32; 2]| {
        let weight = |key: &[f32; 2]| (query[0] * key[0] + query[1] * key[1]).exp();
        let total: f32 = x.iter().map(weight).sum();
        [1, 0].map(|axis| x.iter().map(|key| weight(key) * key[axis]).sum::<f32>() / total)
    };
    x.iter().flat_map(mix).collect()
}

fn tokens(rows: usize, length: usize) -> (Vec<usize>, Tensor) {
    let tokens: Vec<_> = (0..rows * length).map(|at| at * at / 3 % WORDS).collect();
    let wide: Vec<_> = tokens.iter().map(|&token| token as i64).collect();
    (tokens, Tensor::new(&[rows, length], &wide).unwrap())
}

fn check(session: &Session, rows: usize, length: usize) {
    let (tokens, input) = tokens(rows, length);

    let outputs = session.run(&[input]).unwrap();

    assert_eq!(outputs[0].shape(), [rows, length, 2]);
    check_answer(outputs[0].as_slice().unwrap(), &tokens, length);
}

fn check_answer(actual: &[f32], tokens: &[usize], length: usize) {
    let (rows, expected) = (
        tokens.len() / length,
        tokens.chunks(length).flat_map(attend),
    );
    assert_eq!(actual.len(), 2 * tokens.len());
    for (actual, expected) in actual.iter().zip(expected) {
        assert!(
            (actual - expected).abs() < 1e-4,
            "{rows} rows of {length}: got {actual}, expected {expected}"
        );
    }
}

pub fn one_model_takes_any_batch_and_length_up_to_its_positions(options: &DeviceOptions) {
    let session = session(options, encoder());

    for length in (1..=POSITIONS).chain([1, 17]) {
        check(&session, [1, 2, 7, 33][length % 4], length);
    }

    let (_, too_long) = tokens(2, POSITIONS + 1);
    check_refused(session.run(&[too_long]), InvalidShape, "41, 2] and [40, 2]");
    check(&session, 3, POSITIONS);
}

pub fn texts_of_different_lengths_wait_together_and_keep_their_answers(options: &DeviceOptions) {
    batches_for_mixed_lengths(options);
}

/// Checks the answers to a burst of 30 ops whose lengths differ, and counts the batches that they took.
pub fn batches_for_mixed_lengths(options: &DeviceOptions) -> u64 {
    const BAD: usize = 7;
    let (device, [mut queue]) = start(options, 64);
    let (_slow, slow_plan) = serve(&device, crate::models::slow());
    let model = load(&device, encoder());
    model.start().unwrap();
    let sizes = Vec::from_iter((0..30).map(|it| (1 + it % 3, 10 + it * it % 13)));

    let mut burst = ops(&slow_plan, 1, 4);
    for &(rows, length) in &sizes {
        let mut op = ops(&model.prepare(&[[1, length]]).unwrap(), 1, rows).remove(0);
        (op.input_bytes_mut(0).unwrap()).copy_from_slice(tokens(rows, length).1.as_bytes());
        burst.push(op);
    }
    burst[1 + BAD].input_mut::<i64>(0).unwrap()[3] = 99;
    let burst = run(&mut queue, burst).split_off(1);

    for (number, (op, &(rows, length))) in burst.iter().zip(&sizes).enumerate() {
        let (index, size) = (99, WORDS as _);
        match number {
            BAD => assert_eq!(op.result(), Err(OpError::IndexOutOfRange { index, size })),
            _ => check_answer(op.output(0).unwrap(), &tokens(rows, length).0, length),
        }
    }
    assert_eq!(model.xstat("rows").unwrap(), 60);
    model.xstat("batches").unwrap()
}
