//! The rule for open axes, and the choice between rows and a whole batch.

use microtome::ElementType::F32;
use microtome::ErrorKind::InvalidShape;
use microtome::{Batches, DeviceOptions, Shapes, Tensor};
use microtome_compiler::builder::ModelBuilder;

use crate::models::{self, wave};
use crate::rig::*;

pub fn a_stated_shape_settles_the_axes_of_the_same_names(options: &DeviceOptions) {
    let (device, [_queue]) = start(options, 8);
    let sum = ModelBuilder::new(17)
        .input("a", F32, &[-1, -1])
        .input("b", F32, &[-1])
        .node("Add", &["a", "b"], &["y"], &[])
        .output("y", F32);
    let model = load(&device, sum.build());
    let mut stated = Shapes::default();
    check_refused(
        model.prepare_row(&stated),
        InvalidShape,
        "axis 1 of input \"a\"",
    );

    stated.set_shape("b", vec![5]);
    stated.set_shape("c", vec![7]);

    assert_eq!(
        model.prepare_row(&stated).unwrap().inputs()[0].shape,
        [5, 5]
    );
    check_refused(
        stated.check_names(model.info()),
        InvalidShape,
        "no input \"c\"",
    );
}

pub fn samples_are_rows_unless_the_model_may_mix_them(options: &DeviceOptions) {
    let (device, [_queue]) = start(options, 8);
    let five_of = |file| {
        let batches = Batches::new(load(&device, file), &Shapes::default()).unwrap();
        let (plan, rows) = batches.plan(5).unwrap();
        (rows, plan.inputs()[0].shape[0])
    };

    assert_eq!(five_of(models::affine(1.0)), (5, 1));
    assert_eq!(five_of(models::affine_with_batch(1.0, 1)), (5, 1));
    assert_eq!(five_of(models::affine_with_batch(1.0, 3)), (5, 3));
    assert_eq!(five_of(models::softmax_over_batch()), (1, 5));
}

pub fn the_steps_of_a_time_major_lstm_are_refused_as_a_batch(options: &DeviceOptions) {
    let lstm = ModelBuilder::new(17)
        .input("x", F32, &[1, 1, 4])
        .initializer("w", &[1, 32, 4], &wave(128))
        .initializer("r", &[1, 32, 8], &wave(256))
        .node(
            "LSTM",
            &["x", "w", "r"],
            &["y"],
            &[("hidden_size", 8_i64.into())],
        )
        .output("y", F32);
    let file = lstm.build();
    let session = session(options, file.clone());
    let batches = Batches::new(load(session.device(), file), &Shapes::default()).unwrap();
    let steps = |count| [Tensor::new(&[count, 1, 4], &wave(4 * count)).unwrap()];

    check_refused(session.run(&steps(3)), InvalidShape, "no batch");
    check_refused(batches.plan(3), InvalidShape, "no batch");

    assert_eq!(session.run(&steps(1)).unwrap()[0].shape(), [1, 1, 1, 8]);
    assert_eq!(batches.plan(1).unwrap().1, 1);
}
