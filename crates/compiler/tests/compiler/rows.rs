//! The proof that a batch is its rows, stacked.

use microtome_compiler::builder::ModelBuilder;

use crate::cases::quantized_layer;
use crate::support::*;

/// A model on `[N, 2, 3]` in which `n` is the list `[N]`.
fn batch() -> ModelBuilder {
    model(17, &[-1, 2, 3])
        .ints("0", &[0])
        .ints("1", &[1])
        .ints("2", &[2])
        .ints("3", &[3])
        .ints("-1", &[-1])
        .ints("end", &[i64::MAX])
        .op("shape = Shape x", &[])
        .op("n = Gather shape 0", &[])
}

fn join(model: ModelBuilder, line: &str) -> ModelBuilder {
    model.op(line, &[("axis", 0.into())])
}

fn swap(model: ModelBuilder, line: &str) -> ModelBuilder {
    model.op(line, &[("perm", [1, 0, 2].into())])
}

fn time_major_lstm() -> ModelBuilder {
    swap(join(batch(), "size = Concat 1 n 2"), "steps = Transpose x")
        .weight("w", &[1, 8, 3])
        .weight("r", &[1, 8, 2])
        .op("zeros = ConstantOfShape size", &[])
        .op("_ last = LSTM steps w r _ _ zeros zeros", &[])
        .op("y = Squeeze last 0", &[])
}

fn dense_on_merged_steps() -> ModelBuilder {
    let model = join(
        join(batch(), "merged = Concat -1 3"),
        "apart = Concat 2 n -1",
    );
    let model = swap(model, "steps = Transpose x")
        .weight("w", &[3, 4])
        .op("rows = Reshape steps merged", &[])
        .op("product = MatMul rows w", &[])
        .op("back = Reshape product apart", &[]);
    swap(model, "y = Transpose back")
}

/// How PyTorch exports `token.expand(n, -1, -1)`.
fn class_token() -> ModelBuilder {
    join(batch(), "size = Concat n -1 -1")
        .weight("token", &[1, 1, 3])
        .op("keeps = Equal size -1", &[])
        .op("target = Where keeps 1 size", &[])
        .op("tokens = Expand token target", &[])
        .op("y = Concat tokens x", &[("axis", 1.into())])
}

#[test]
fn ordinary_models_are_proved_and_do_stack() {
    let models = [
        (
            "view(size(0), -1)",
            join(batch(), "size = Concat n -1").op("y = Reshape x size", &[]),
        ),
        (
            "reshape(-1, 3)",
            join(batch(), "size = Concat -1 3").op("y = Reshape x size", &[]),
        ),
        ("a time-major LSTM", time_major_lstm()),
        ("a dense layer on merged steps", dense_on_merged_steps()),
        ("a class token", class_token()),
        (
            "a slice of all rows",
            batch().op("y = Slice x 0 end 0", &[]),
        ),
        (
            "softmax within a row",
            batch().op("y = Softmax x", &[("axis", 1.into())]),
        ),
        ("the best of each row", batch().op("y _ = TopK x 2", &[])),
        (
            "a gather within each row",
            batch()
                .op("best = ArgMax x", &[("axis", 1.into())])
                .op("first = Slice best 0 1 2", &[])
                .op("y = GatherND x first", &[("batch_dims", 1.into())]),
        ),
        ("running sums", batch().op("y = CumSum x 1", &[])),
        (
            "a resize to sizes",
            join(batch(), "size = Concat n 3 2").op("y = Resize x _ _ size", &[]),
        ),
        (
            "a spectrum",
            batch()
                .ints("last", &[3])
                .op("a = Unsqueeze x last", &[])
                .op("y = DFT a", &[]),
        ),
        (
            "static quantization",
            quantized_layer(&[-1, 3], &[2, 3], "Gemm", &[("transB", 1.into())]),
        ),
    ];
    for (name, builder) in models {
        let model = import(&builder.file()).unwrap();
        assert!(rows_stack(&model, &shapes(&model, 1)), "{name}");

        let [one, five] = [1, 5].map(|rows| model.bind(&shapes(&model, rows)).unwrap());
        let x = wave(five.input_types()[0].elements());
        let stacked: Vec<f32> = x
            .chunks(x.len() / 5)
            .flat_map(|row| run(&one, row))
            .collect();
        assert_close(&stacked, &run(&five, &x), name);
    }
}

#[test]
fn models_that_mix_rows_or_count_them_are_not_proved() {
    let count = || batch().op("count = Cast n", &[("to", 1.into())]);
    let models = [
        (
            "softmax across rows",
            batch().op("y = Softmax x", &[("axis", 0.into())]),
        ),
        ("a sum of rows", batch().op("y = ReduceSum x 0", &[])),
        (
            "the first rows",
            batch()
                .ints("many", &[100_000])
                .op("y = Slice x 0 many 0", &[]),
        ),
        ("running sums of rows", batch().op("y = CumSum x 0", &[])),
        (
            "a gather across rows",
            batch()
                .op("zeros = Sub x x", &[])
                .op("first = Cast zeros", &[("to", 7.into())])
                .op("y = GatherElements x first", &[]),
        ),
        ("the first row", batch().op("y = Gather x 0", &[])),
        ("rows twice over", join(batch(), "y = Concat x x")),
        ("rows on axis 1", swap(batch(), "y = Transpose x")),
        (
            "all rows in one",
            join(batch(), "size = Concat 1 -1").op("y = Reshape x size", &[]),
        ),
        (
            "steps cut as rows",
            swap(join(batch(), "size = Concat n -1"), "steps = Transpose x")
                .op("y = Reshape steps size", &[]),
        ),
        (
            "a division by the count",
            count().op("y = Div x count", &[]),
        ),
        (
            "a squeeze of whatever is 1",
            batch()
                .op("a = Squeeze x", &[])
                .op("y = Unsqueeze a 0", &[]),
        ),
        (
            "rows against rows",
            batch()
                .op("a = Flatten x", &[])
                .op("y = Gemm a a", &[("transB", 1.into())]),
        ),
        (
            "dynamic quantization",
            batch()
                .op("q s z = DynamicQuantizeLinear x", &[])
                .op("y = DequantizeLinear q s z", &[]),
        ),
        (
            "a constant output",
            batch().weight("w", &[1, 2]).op("y = Identity w", &[]),
        ),
        ("a fixed batch", model(17, &[1, 2]).op("y = Relu x", &[])),
    ];
    for (name, builder) in models {
        let model = import(&builder.file()).unwrap();
        let row = shapes(&model, 1);

        assert!(model.bind(&row).is_ok(), "{name}");
        assert!(!rows_stack(&model, &row), "{name}");
    }
}

#[test]
fn a_fixed_first_axis_that_an_operator_works_along_is_no_batch() {
    for (axis, is_along) in [(0, true), (-2, true), (1, false)] {
        let fixed = || model(17, &[1, 4]).ints("axis", &[axis]).ints("1", &[1]);
        for (line, attributes) in [
            ("y = CumSum x axis", vec![]),
            ("y = ReduceSum x axis", vec![]),
            ("y = Softmax x", vec![("axis", axis.into())]),
            ("y _ = TopK x 1", vec![("axis", axis.into())]),
        ] {
            let model = import(&fixed().op(line, &attributes).file()).unwrap();
            assert_eq!(model.works_along_first_axes(), is_along, "{line}, {axis}");
        }
    }
}

#[test]
fn a_sum_over_all_axes_does_not_show_that_a_fixed_first_axis_is_no_batch() {
    for line in ["y = ReduceMean x", "y = ReduceL2 x"] {
        let model = import(&model(17, &[1, 4]).op(line, &[]).file()).unwrap();
        assert!(!model.works_along_first_axes(), "{line}");
    }
}
