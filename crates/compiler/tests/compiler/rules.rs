//! What the rules recognise, and that it computes what the file says.

use microtome_compiler::builder::ModelBuilder;
use microtome_compiler::evaluate::run_graph;
use microtome_compiler::ir::Op;
use microtome_compiler::{Graph, decompose};
use microtome_convert::ElementType::{Bool, F32};
use zerocopy::IntoBytes;

use crate::support::*;

/// A model of lines such as `y = Mul x 0.5`. A word may be a number, or a list such as `[1,-1]`, and
/// after a `|` comes an attribute.
fn script(inputs: &[(&str, &[i64])], lines: &str) -> ModelBuilder {
    let list = |word: &str| {
        Vec::from_iter(
            word.trim_matches(['[', ']'])
                .split(',')
                .map(|it| it.parse().unwrap()),
        )
    };
    let mut builder = ModelBuilder::new(17);
    for &(name, shape) in inputs {
        builder = builder.input(name, if name == "flags" { Bool } else { F32 }, shape);
    }
    let mut literals = Vec::new();
    for line in lines.split(';').map(str::trim) {
        let (node, attribute) = line.split_once(" | ").unwrap_or((line, ""));
        for word in node.split(' ') {
            builder = match word.parse::<f32>() {
                _ if literals.contains(&word) => builder,
                Ok(number) => builder.initializer(word, &[], &[number]),
                Err(_) if word.starts_with('[') => builder.ints(word, &list(word)),
                Err(_) => builder,
            };
            literals.push(word);
        }
        let attribute = attribute
            .split_once(' ')
            .map(|(name, value)| match value.parse::<i64>() {
                Ok(number) => (name, number.into()),
                Err(_) => (name, list(value).into()),
            });
        builder = builder.op(node, attribute.as_slice());
    }
    builder
}

/// The graph at three for each open axis.
fn graph(builder: ModelBuilder) -> Graph {
    let model = import(&builder.file()).unwrap();
    model.bind(&shapes(&model, 3)).unwrap()
}

fn result(graph: &Graph) -> Vec<f32> {
    let fill = |(index, tensor): (usize, microtome_compiler::TensorType)| {
        let values = wave(index + tensor.elements()).split_off(index);
        match tensor.element_type {
            Bool => values.iter().map(|&it| u8::from(it > -0.5)).collect(),
            _ => values.as_bytes().to_vec(),
        }
    };
    let inputs = Vec::from_iter(graph.input_types().into_iter().enumerate().map(fill));
    let outputs = run_graph(graph, &Vec::from_iter(inputs.iter().map(Vec::as_slice)));
    floats(outputs.unwrap().last().unwrap())
}

/// The operations that need a kernel.
fn work(graph: &Graph) -> Vec<&'static str> {
    let mut names = op_names(graph);
    names.retain(|&name| name != "reshape");
    names
}

#[test]
fn attention_is_recognised_in_each_spelling_and_gives_what_its_parts_give() {
    let heads: &[_] = &[
        ("q", &[-1_i64, 4, 5, 2][..]),
        ("k", &[-1, 4, 2, 6]),
        ("v", &[-1, 4, 6, 3]),
    ];
    let with = |more: &[(&'static str, &'static [i64])]| [heads, more].concat();
    let cases = [
        (
            with(&[]),
            "a = Mul q 0.7; b = Div k 2; s = MatMul a b; w = Softmax s; y = MatMul w v",
        ),
        (
            with(&[("bias", &[4, 5, 6]), ("flags", &[-1, 1, 1, 6])]),
            "a = MatMul q k; b = Sub a bias; c = Mul 3 b; s = Where flags c -1e4; w = Softmax s; y = MatMul w v",
        ),
        (
            with(&[("flags", &[5, 1])]),
            "a = MatMul q k; s = Where flags a -inf; w = Softmax s; n = IsNaN w; g = Where n 0 w; y = MatMul g v",
        ),
        (
            with(&[]),
            "a = MatMul q k; b = Div a 0.25; c = Tanh b; s = Mul c 2; w = Softmax s; y = MatMul w v",
        ),
        // Windows, whose mask applies under another cut of the leading axes.
        (
            with(&[("bias", &[1, 4, 5, 6]), ("mask", &[2, 1, 5, 6])]),
            "a = MatMul q k; b = Add bias a; c = Reshape b [-1,2,2,5,6]; d = Add c mask; \
             s = Reshape d [-1,4,5,6]; w = Softmax s; y = MatMul w v",
        ),
        (
            vec![("q", &[5, 2]), ("k", &[2, 6]), ("v", &[6, 3])],
            "s = MatMul q k; w = Softmax s; y = MatMul w v",
        ),
        (
            vec![heads[0], ("k", &[-1, 1, 2, 6]), ("v", &[1, 1, 6, 3])],
            "s = MatMul q k; w = Softmax s; y = MatMul w v",
        ),
    ];
    for (inputs, lines) in cases {
        let whole = graph(script(&inputs, lines));
        // Weights that are an output keep the parts apart.
        let parts = graph(script(&inputs, lines).output("w", F32));
        let spelled_out = decompose(&whole, |node| matches!(node.op, Op::Attention(_)));
        let spelled_out = spelled_out.unwrap().expect(lines);

        assert!(!work(&whole).contains(&"softmax"), "{lines}");
        for apart in [&parts, &spelled_out] {
            assert!(work(apart).contains(&"softmax"), "{lines}");
            assert_close(&result(&whole), &result(apart), lines);
        }
    }
}

#[test]
fn heads_that_share_a_cache_read_it_without_repeating_it() {
    let inputs: &[(_, &[i64])] = &[
        ("q", &[-1, 6, 1, 4]),
        ("past", &[-1, 2, -2, 4]),
        ("new", &[-1, 2, 1, 4]),
    ];
    let lines = "c = Concat past new | axis 2; u = Unsqueeze c [2]; e = Expand u [1,1,3,1,1]; \
                 r = Reshape e [0,6,-1,4]; k = Transpose r | perm [0,1,3,2]; s = MatMul q k; \
                 w = Softmax s; y = MatMul w r";
    let whole = graph(script(inputs, lines));

    assert_eq!(work(&whole), ["concat", "attention"]);
    let parts = graph(script(inputs, lines).output("w", F32));
    assert_close(&result(&whole), &result(&parts), lines);
}

#[test]
fn norms_are_recognised_in_each_spelling() {
    let centred = "m = ReduceMean x | axes [1,2]; c = Sub x m";
    let variance = "s = Mul c c; v = ReduceMean s | axes [1,2]";
    let moments =
        "s = Pow x 2; a = ReduceMean s | axes [1,2]; b = Mul m m; f = Sub a b; v = Max f 0";
    let root = "p = Add 0.25 v; d = Sqrt p";
    let cases = [
        (
            true,
            format!("{centred}; {variance}; {root}; n = Div c d; y = Mul n gain"),
        ),
        (
            true,
            format!("{centred}; {moments}; {root}; r = Reciprocal d; g = Mul r gain; y = Mul c g"),
        ),
        (
            true,
            format!(
                "{centred}; {variance}; {root}; r = Reciprocal d; g = Mul r gain; \
                     t = Mul x g; u = Mul m g; w = Sub 0 u; y = Add t w"
            ),
        ),
        (
            false,
            format!("c = Identity x; {variance}; {root}; r = Div 1 d; n = Mul r x; y = Mul gain n"),
        ),
    ];
    for (centres, lines) in cases {
        let graph = graph(script(&[("x", &[-1, 2, 4])], &lines).weight("gain", &[4]));

        let mut expected = wave(24);
        for line in expected.chunks_mut(8) {
            let mean = if centres {
                line.iter().sum::<f32>() / 8.0
            } else {
                0.0
            };
            let variance = line.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / 8.0;
            for (x, gain) in line.iter_mut().zip(wave(4).repeat(2)) {
                *x = (*x - mean) / (variance + 0.25).sqrt() * gain;
            }
        }
        assert_eq!(
            work(&graph)[0],
            if centres { "standardize" } else { "rms norm" },
            "{lines}"
        );
        assert!(!work(&graph).contains(&"reduce"), "{lines}");
        assert_close(&result(&graph), &expected, &lines);
    }
}

#[test]
fn a_mean_that_broadcasts_along_another_axis_makes_no_norm() {
    let lines = "s = Mul x x; m = ReduceMean s | axes [1]; t = Reshape m [1,3]; p = Add t 0.5; \
                 d = Sqrt p; y = Div x d";

    assert!(work(&graph(script(&[("x", &[3, 3])], lines))).contains(&"reduce"));
}

#[test]
fn gelu_by_a_tangent_is_recognised_however_its_cube_is_written() {
    let end = "t = Tanh u; p = Add t 1; h = Mul x p; y = Mul h 0.5";
    for start in [
        "c = Pow x 3; s = Mul c 0.044715; a = Add x s; u = Mul a 0.7978846",
        "c = Mul x 0.044715; s = Mul c x; a = Add 1 s; k = Mul x 0.7978846; u = Mul k a",
    ] {
        let graph = graph(script(&[("x", &[17])], &format!("{start}; {end}")));

        let gelu = |x: f32| 0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044715 * x.powi(3))).tanh());
        assert_eq!(work(&graph).len(), 6, "{start}");
        assert_close(
            &result(&graph),
            &Vec::from_iter(wave(17).into_iter().map(gelu)),
            start,
        );
    }
}

#[test]
fn gelu_by_the_complementary_error_function_is_one_function() {
    let lines =
        "n = Neg x; u = Mul n 0.70710677; e = Erf u; c = Sub 1 e; h = Mul 0.5 x; y = Mul h c";
    let graph = graph(script(&[("x", &[2])], lines));

    // The normal distribution gives 0.8413447 to the left of 1.
    assert_eq!(work(&graph), ["unary"]);
    assert_close(
        &run(&graph, &[1.0, -1.0]),
        &[0.841_344_7, -0.158_655_3],
        lines,
    );
}

#[test]
fn rotary_positions_need_no_concat() {
    let lines = "a b = Split x | axis 1; n = Neg b; r = Concat n a | axis 1; \
                 c = Mul x cos; s = Mul sin r; y = Add c s";
    let graph = graph(script(
        &[("x", &[-1, 4]), ("cos", &[4]), ("sin", &[4])],
        lines,
    ));

    let (x, factors) = (wave(12), wave(6));
    let expected = (0..12).map(|at| {
        let other = if at % 4 < 2 { -x[at + 2] } else { x[at - 2] };
        x[at] * factors[1 + at % 4] + other * factors[2 + at % 4]
    });
    assert!(!work(&graph).contains(&"concat"));
    assert_close(&result(&graph), &Vec::from_iter(expected), lines);
}

#[test]
fn a_chain_of_views_is_one_copy() {
    let lines = "t = Transpose x | perm [2,0,1]; r = Reshape t [2,3,-1,2]; s = Slice r [1] [3] [1]; \
                 y = Transpose s | perm [2,3,0,1]";
    let graph = graph(script(&[("x", &[-1, 2, 6])], lines));

    // NumPy: `arange(36).reshape(3, 2, 2, 3)[..., 1:]`.
    let kept = wave(36)
        .into_iter()
        .enumerate()
        .filter(|(at, _)| at % 3 > 0);
    assert_eq!(work(&graph), ["copy"]);
    assert_eq!(result(&graph), Vec::from_iter(kept.map(|(_, value)| value)));
}

#[test]
fn what_is_computed_twice_or_changes_nothing_goes() {
    let lines = "a = Mul x 1; b = Exp a; c = Add 0 x; d = Exp c; y = Mul b d";
    let graph = graph(script(&[("x", &[-1])], lines));

    let expected = Vec::from_iter(wave(3).iter().map(|x| (2.0 * x).exp()));
    assert_eq!(work(&graph), ["unary", "binary"]);
    assert_close(&result(&graph), &expected, lines);
}

#[test]
fn a_convolution_takes_a_pad_of_zeros_and_no_other() {
    for (filler, height, pads, is_taken) in [
        (0.0_f32, 5, [0, 0, 0, 1, 0, 0, 1, 2], true),
        (0.0, -1, [0, 0, 2, 1, 0, 0, 1, 0], true),
        (1.0, 5, [0, 0, 0, 1, 0, 0, 1, 2], false),
        (0.0, 5, [0, 0, 0, 3, 0, 0, 0, 0], false),
    ] {
        let padded = |output: &str| {
            model(17, &[1, 2, height, 4])
                .ints("pads", &pads)
                .initializer("filler", &[], &[filler])
                .op(&format!("{output} = Pad x pads filler"), &[])
        };
        let convolve = |model: ModelBuilder, input: &str| {
            let model = model.weight("w", &[3, 2, 3, 3]).weight("b", &[3]);
            model
                .op(
                    &format!("y = Conv {input} w b"),
                    &[("strides", [2, 1].into())],
                )
                .file()
        };
        let [whole, pad] =
            [convolve(padded("p"), "p"), padded("y").file()].map(|it| import(&it).unwrap());

        for length in if height < 0 { vec![5, 0] } else { vec![5] } {
            let [whole, pad] = [&whole, &pad].map(|it| it.bind(&[vec![1, 2, length, 4]]).unwrap());
            assert!(length == 0 || (op_names(&whole) == ["convolution"]) == is_taken);

            let shape: Vec<_> = pad.output_types()[0]
                .shape
                .iter()
                .map(|&it| it as i64)
                .collect();
            let (x, alone) = (wave(8 * length), bind(&convolve(model(17, &shape), "x")));
            assert_eq!(run(&whole, &x), run(&alone, &run(&pad, &x)));
        }
    }
}
