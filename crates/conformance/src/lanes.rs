//! What a back end that offloads, as a GPU does, promises about its activations.

use microtome::ElementType::F32;
use microtome::{DeviceOptions, ModelSource, Session, Tensor};
use microtome_compiler::builder::ModelBuilder;

use crate::rig;

const WIDTH: usize = 2048;
const ACTIVATION_BYTES: usize = WIDTH * WIDTH * size_of::<f32>();
const QUEUE_PAIRS: usize = 16;

/// The greatest sum of two inputs less the least, by way of a matrix of all sums that is read twice.
fn range_of_sums() -> Vec<u8> {
    let width = WIDTH.cast_signed() as i64;
    ModelBuilder::new(17)
        .input("x", F32, &[1, width])
        .node("Transpose", &["x"], &["column"], &[])
        .node("Add", &["x", "column"], &["sums"], &[])
        .node(
            "ReduceMax",
            &["sums"],
            &["rows"],
            &[("axes", [1_i64].into())],
        )
        .node(
            "ReduceMin",
            &["sums"],
            &["columns"],
            &[("axes", [0_i64].into())],
        )
        .node("ReduceMax", &["rows"], &["greatest"], &[])
        .node("ReduceMin", &["columns"], &["least"], &[])
        .node("Sub", &["greatest", "least"], &["y"], &[])
        .output("y", F32)
        .build()
}

/// The quota has room for the model's activations once, and not twice.
pub fn a_model_that_fits_once_serves_every_queue_pair(options: &DeviceOptions) {
    let quota = 2 * ACTIVATION_BYTES as u64;
    let device = rig::open(&options.clone().memory(quota));
    let source = ModelSource::from_bytes(range_of_sums());
    let session = &Session::with_queue_pairs(device, &source, QUEUE_PAIRS).unwrap();

    std::thread::scope(|scope| {
        for caller in 1..=4_u8 {
            scope.spawn(move || {
                let mut x = vec![0.0_f32; WIDTH];
                x[usize::from(caller)] = caller.into();
                let y = session
                    .run(&[Tensor::new(&[1, WIDTH], &x).unwrap()])
                    .unwrap();
                assert_eq!(y[0].as_slice::<f32>().unwrap(), [2.0 * f32::from(caller)]);
            });
        }
    });
}
