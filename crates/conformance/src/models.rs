//! Small ONNX files, and their answers by plain arithmetic.
//!
//! The values are small integers, so every back end gives them exactly, whatever its order of sums.

use microtome::ElementType::{Bool, F32, I64, U8};
use microtome_compiler::builder::{Attribute, ModelBuilder};

const WEIGHTS: [[f32; 3]; 4] = [
    [1.0, 0.0, -2.0],
    [0.0, 1.0, 3.0],
    [2.0, -1.0, 1.0],
    [-1.0, 4.0, 2.0],
];
const BIAS: [f32; 3] = [10.0, 20.0, 30.0];

/// `y = gain * x W + b`, from 4 columns to 3, with an open batch.
pub fn affine(gain: f32) -> Vec<u8> {
    affine_with_batch(gain, -1)
}

/// [`affine`] with this length of batch.
pub fn affine_with_batch(gain: f32, batch: i64) -> Vec<u8> {
    let weights = WEIGHTS.map(|row| row.map(|weight| gain * weight));
    ModelBuilder::new(17)
        .name("affine")
        .input("x", F32, &[batch, 4])
        .initializer("w", &[4, 3], weights.as_flattened())
        .initializer("b", &[3], &BIAS)
        .node("MatMul", &["x", "w"], &["product"], &[])
        .node("Add", &["product", "b"], &["y"], &[])
        .output("y", F32)
        .build()
}

/// Inputs for [`affine`]: `rows` rows of an endless table with no near repeats, from row `first`.
pub fn affine_input(first: usize, rows: usize) -> Vec<f32> {
    (first..first + rows)
        .flat_map(|row| [row % 251, row / 251 % 251, row % 7, 1])
        .map(|value| value as f32)
        .collect()
}

/// What [`affine`] gives for [`affine_input`].
pub fn affine_output(gain: f32, first: usize, rows: usize) -> Vec<f32> {
    let mut output = Vec::new();
    for row in affine_input(first, rows).chunks(4) {
        for (column, bias) in BIAS.into_iter().enumerate() {
            let product: f32 = row.iter().zip(WEIGHTS).map(|(x, w)| x * w[column]).sum();
            output.push(gain * product + bias);
        }
    }
    output
}

/// An embedding of 10 entries: index `i` gives `[2i, 2i + 1]`.
pub fn lookup() -> Vec<u8> {
    let table: Vec<_> = (0..20_u8).map(f32::from).collect();
    ModelBuilder::new(17)
        .name("lookup")
        .input("index", I64, &[-1])
        .initializer("table", &[10, 2], &table)
        .node("Gather", &["table", "index"], &["entry"], &[])
        .output("entry", F32)
        .build()
}

/// Entries in each table of [`tables`], which makes it more than a huge page and than one piece.
pub const TABLE_ENTRIES: u32 = 600_000;

/// Index `i` gives `first + i` from one large table, plus `2i` from another.
pub fn tables(first: f32) -> Vec<u8> {
    let table = |first: f32, step: f32| -> Vec<f32> {
        let entries = 0..TABLE_ENTRIES;
        entries.map(|index| first + step * index as f32).collect()
    };
    let shape = [TABLE_ENTRIES as usize];
    ModelBuilder::new(17)
        .input("index", I64, &[-1])
        .initializer("a", &shape, &table(first, 1.0))
        .initializer("one", &[], &[1.0_f32])
        .initializer("b", &shape, &table(0.0, 2.0))
        .node("Gather", &["a", "index"], &["from_a"], &[])
        .node("Gather", &["b", "index"], &["from_b"], &[])
        .node("Add", &["from_a", "from_b"], &["sum"], &[])
        .node("Mul", &["sum", "one"], &["y"], &[])
        .output("y", F32)
        .build()
}

/// `60 / divisor`, in integers.
pub fn divide() -> Vec<u8> {
    ModelBuilder::new(17)
        .input("divisor", I64, &[-1])
        .initializer("sixty", &[], &[60_i64])
        .node("Div", &["sixty", "divisor"], &["quotient"], &[])
        .output("quotient", I64)
        .build()
}

/// Takes 3 bytes and 2 floats, and gives each byte plus one and each float doubled. When they are
/// packed, the floats are not aligned.
pub fn bytes_and_floats() -> Vec<u8> {
    let to = |code: i32| [("to", i64::from(code).into())];
    ModelBuilder::new(17)
        .input("bytes", U8, &[-1, 3])
        .input("floats", F32, &[-1, 2])
        .initializer("one", &[], &[1.0_f32])
        .node("Cast", &["bytes"], &["wide"], &to(F32.to_onnx()))
        .node("Add", &["wide", "one"], &["sum"], &[])
        .node("Cast", &["sum"], &["next"], &to(U8.to_onnx()))
        .node("Add", &["floats", "floats"], &["doubled"], &[])
        .output("next", U8)
        .output("doubled", F32)
        .build()
}

/// A softmax down each of 2 columns, which mixes the batch.
pub fn softmax_over_batch() -> Vec<u8> {
    ModelBuilder::new(17)
        .input("x", F32, &[-1, 2])
        .node("Softmax", &["x"], &["y"], &[("axis", 0_i64.into())])
        .output("y", F32)
        .build()
}

/// Negates a matrix of any size.
pub fn negate() -> Vec<u8> {
    ModelBuilder::new(17)
        .input("x", F32, &[-1, -2])
        .node("Neg", &["x"], &["y"], &[])
        .output("y", F32)
        .build()
}

/// [`affine`] with no bias, in int8: the input has scale 0.5 and zero point 100, and the output
/// has scale 0.5 and zero point -3.
pub fn quantized() -> Vec<u8> {
    let weights: [i8; 12] = [1, 0, -2, 0, 1, 3, 2, -1, 1, -1, 4, 2];
    let (quantize, dequantize) = ("QuantizeLinear", "DequantizeLinear");
    ModelBuilder::new(17)
        .input("x", F32, &[-1, 4])
        .initializer("half", &[], &[0.5_f32])
        .initializer("one", &[], &[1.0_f32])
        .initializer("x0", &[], &[100_u8])
        .initializer("w0", &[], &[0_i8])
        .initializer("y0", &[], &[-3_i8])
        .initializer("wq", &[4, 3], &weights)
        .node(quantize, &["x", "half", "x0"], &["xq"], &[])
        .node(dequantize, &["xq", "half", "x0"], &["xr"], &[])
        .node(dequantize, &["wq", "one", "w0"], &["w"], &[])
        .node("MatMul", &["xr", "w"], &["yr"], &[])
        .node(quantize, &["yr", "half", "y0"], &["yq"], &[])
        .node(dequantize, &["yq", "half", "y0"], &["y"], &[])
        .output("y", F32)
        .build()
}

/// So many rows of [`slow`] that an op of them ends only by being cancelled.
pub const ENDLESS_ROWS: usize = 1 << 22;

/// One float to one float, by way of 33 million multiplications.
pub fn slow() -> Vec<u8> {
    let mut model = ModelBuilder::new(17)
        .name("slow")
        .input("x", F32, &[-1, 1, 1])
        .initializer("start", &[128, 256], &vec![1.0_f32; 128 * 256])
        .initializer("w", &[256, 256], &vec![1.0_f32 / 256.0; 256 * 256])
        .node("Add", &["x", "start"], &["layer0"], &[]);
    for layer in 0..4 {
        let (input, output) = (format!("layer{layer}"), format!("layer{}", layer + 1));
        let product = format!("product{layer}");
        model = model.node("MatMul", &[&input, "w"], &[&product], &[]).node(
            "Relu",
            &[&product],
            &[&output],
            &[],
        );
    }
    model
        .node(
            "ReduceMax",
            &["layer4"],
            &["y"],
            &[("axes", [1_i64, 2].into())],
        )
        .output("y", F32)
        .build()
}

/// An LSTM of 8 cells over 3 steps of 4 columns.
pub fn recurrent() -> Vec<u8> {
    ModelBuilder::new(17)
        .input("x", F32, &[-1, 3, 4])
        .initializer("w", &[1, 32, 4], &wave(128))
        .initializer("r", &[1, 32, 8], &wave(256))
        .node(
            "Transpose",
            &["x"],
            &["steps"],
            &[("perm", [1_i64, 0, 2].into())],
        )
        .node(
            "LSTM",
            &["steps", "w", "r"],
            &["", "y"],
            &[("hidden_size", 8_i64.into())],
        )
        .output("y", F32)
        .build()
}

/// Varied values between -1 and 1, for tests that compare a device with itself.
pub fn wave(length: usize) -> Vec<f32> {
    (0..length)
        .map(|index| (index as f32 * 1.7).sin())
        .collect()
}

/// Adds `step` to one float.
pub fn add(step: f32) -> Vec<u8> {
    ModelBuilder::new(17)
        .name("add")
        .input("x", F32, &[-1, 1])
        .initializer("step", &[], &[step])
        .node("Add", &["x", "step"], &["y"], &[])
        .output("y", F32)
        .build()
}

/// Of 6 floats, gives those above `threshold` as `kept`, their positions as `[1, count]` in `places`,
/// and all of them negated.
pub fn above(threshold: f32) -> Vec<u8> {
    ModelBuilder::new(17)
        .input("x", F32, &[6])
        .initializer("threshold", &[], &[threshold])
        .node("Greater", &["x", "threshold"], &["mask"], &[])
        .node("Compress", &["x", "mask"], &["kept"], &[])
        .node("NonZero", &["mask"], &["places"], &[])
        .node("Neg", &["x"], &["negated"], &[])
        .output("kept", F32)
        .output("places", I64)
        .output("negated", F32)
        .build()
}

/// The integers from 0 up to `count`.
pub fn count_to() -> Vec<u8> {
    ModelBuilder::new(17)
        .input("count", I64, &[])
        .initializer("zero", &[], &[0_i64])
        .initializer("one", &[], &[1_i64])
        .node("Range", &["zero", "count", "one"], &["numbers"], &[])
        .output("numbers", I64)
        .build()
}

/// Gives the number of `turns` as a float, by a loop whose turns take 16 million multiplications each.
pub fn slow_loop() -> Vec<u8> {
    let body = ModelBuilder::new(17)
        .input("turn", I64, &[])
        .input("going", Bool, &[])
        .input("before", F32, &[256, 256])
        .node("MatMul", &["before", "w"], &["mean"], &[])
        .node("Add", &["mean", "one"], &["after"], &[])
        .node("Identity", &["going"], &["still_going"], &[])
        .output("still_going", Bool)
        .output("after", F32);
    let body = [("body", Attribute::graph(body))];
    ModelBuilder::new(17)
        .input("turns", I64, &[])
        .initializer("start", &[256, 256], &vec![0.0_f32; 256 * 256])
        .initializer("w", &[256, 256], &vec![1.0_f32 / 256.0; 256 * 256])
        .initializer("one", &[], &[1.0_f32])
        .node("Loop", &["turns", "", "start"], &["end"], &body)
        .node("ReduceMax", &["end"], &["y"], &[("keepdims", 0_i64.into())])
        .output("y", F32)
        .build()
}

/// Gives twice the number of `turns`, by a loop, and then their negative.
pub fn loop_and_negation() -> Vec<u8> {
    let body = ModelBuilder::new(17)
        .input("turn", I64, &[])
        .input("going", Bool, &[])
        .input("before", I64, &[])
        .node("Add", &["before", "two"], &["after"], &[])
        .node("Identity", &["going"], &["still_going"], &[])
        .output("still_going", Bool)
        .output("after", I64);
    let body = [("body", Attribute::graph(body))];
    ModelBuilder::new(17)
        .input("turns", I64, &[])
        .initializer("zero", &[], &[0_i64])
        .initializer("two", &[], &[2_i64])
        .node("Loop", &["turns", "", "zero"], &["twice"], &body)
        .node("Neg", &["turns"], &["negative"], &[])
        .output("twice", I64)
        .output("negative", I64)
        .build()
}

/// Appends a `new` entry to the `past` of each of 2 heads, and gives that cache and its sum.
///
/// The entry first passes through a product that leaves it as it is, if it is 4 wide.
pub fn remember(width: usize) -> Vec<u8> {
    let shape = |length| [2, length, i64::try_from(width).unwrap()];
    let identity = Vec::from_iter((0..16).map(|place| f32::from(place % 5 == 0)));
    let model = ModelBuilder::new(17)
        .input("past", F32, &shape(-2))
        .input("new", F32, &shape(-3))
        .initializer("axes", &[1], &[1_i64]);
    let model = match width {
        4 => (model.initializer("identity", &[4, 4], &identity)).node(
            "MatMul",
            &["new", "identity"],
            &["entry"],
            &[],
        ),
        _ => model.node("Identity", &["new"], &["entry"], &[]),
    };
    model
        .node(
            "Concat",
            &["past", "entry"],
            &["present"],
            &[("axis", 1_i64.into())],
        )
        .node("ReduceSum", &["present", "axes"], &["sum"], &[])
        .output("present", F32)
        .output("sum", F32)
        .build()
}

/// A matrix, negated if a second input says so.
pub fn negate_if() -> Vec<u8> {
    let branch = |operator, name| {
        let nodes = ModelBuilder::new(17).node(operator, &["x"], &[name], &[]);
        Attribute::graph(nodes.output(name, F32))
    };
    let branches = [
        ("then_branch", branch("Neg", "negated")),
        ("else_branch", branch("Identity", "kept")),
    ];
    ModelBuilder::new(17)
        .input("x", F32, &[-2, -3])
        .input("negates", Bool, &[1])
        .node("If", &["negates"], &["y"], &branches)
        .output("y", F32)
        .build()
}
