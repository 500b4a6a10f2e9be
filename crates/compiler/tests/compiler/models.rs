//! A model's ports, shapes and parameters.

use microtome_compiler::evaluate::run_graph;
use microtome_compiler::{Budget, Dimension, ErrorKind, ImportOptions, Model, Quantization};
use microtome_convert::ElementType;
use microtome_onnx::file;
use zerocopy::IntoBytes;

use crate::cases::through_bytes;
use crate::support::*;

#[test]
fn outputs_are_inferred_and_not_trusted() {
    let file = model(17, &[-1, 3])
        .weight("w", &[3, 2])
        .op("y = MatMul x w", &[])
        .shaped_output("y", ElementType::I64, &[7, 7, 7])
        .build();

    let model = import(&file).unwrap();

    let shape = vec![Dimension::Open("batch".to_owned()), Dimension::Fixed(2)];
    assert_eq!(model.outputs()[0].shape, Some(shape));
    assert_eq!(model.outputs()[0].element_type, ElementType::F32);
}

#[test]
fn an_output_axis_that_follows_an_open_one_is_open() {
    let file = model(17, &[1, 1, -2])
        .weight("w", &[4, 1, 3])
        .op("y = Conv x w", &[])
        .file();

    let model = import(&file).unwrap();

    let shape = vec![
        Dimension::Fixed(1),
        Dimension::Fixed(4),
        Dimension::Open(String::new()),
    ];
    assert_eq!(model.outputs()[0].shape, Some(shape));
    assert_eq!(
        model.bind(&[vec![1, 1, 10]]).unwrap().output_types()[0].shape,
        [1, 4, 8]
    );
}

#[test]
fn an_untidy_file_loads() {
    let file = model(17, &[])
        .opset("com.example", 1)
        .input("w", ElementType::F32, &[])
        .initializer("w", &[], &[3f32])
        .op("y = Neg product", &[])
        .op("product = Mul x w", &[])
        .file();

    let model = import(&file).unwrap();

    assert_eq!(model.inputs().len(), 1);
    assert_eq!(
        model.operators(),
        [("Mul".to_owned(), 1), ("Neg".to_owned(), 1)]
    );
    assert_eq!(run(&model.bind(&[vec![]]).unwrap(), &[2.0]), [-6.0]);
}

#[test]
fn a_zip_map_gives_its_tensor() {
    let labels = [("classlabels_strings", ["cat", "dog"].into())];
    let file = model(17, &[-1, 2])
        .op("y = ai.onnx.ml.ZipMap x", &labels)
        .file();

    assert_eq!(run(&bind(&file), &[0.25, 0.75]), [0.25, 0.75]);
}

#[test]
fn a_graph_that_is_not_whole_is_refused() {
    let broken = [
        (
            model(17, &[1]).op("y = Add x ghost", &[]),
            "nothing computes its input \"ghost\"",
        ),
        (
            model(17, &[1]).op("z = Neg x", &[]),
            "nothing computes output \"y\"",
        ),
        (
            model(17, &[1]).op("a = Neg y", &[]).op("y = Neg a", &[]),
            "depends on its own output",
        ),
        (
            model(17, &[1]).op("y = Neg x", &[]).op("y = Abs x", &[]),
            "defines \"y\" twice",
        ),
        (
            model(17, &[1]).initializer("y", &[1000, 1000], &[0f32]),
            "holds 4 bytes",
        ),
        (model(17, &[1]).op("y = Add x \u{1b}[2J", &[]), "\\u{1b}[2J"),
    ];
    for (builder, phrase) in broken {
        let error = import(&builder.file()).unwrap_err();

        assert_eq!(error.kind(), ErrorKind::InvalidModel);
        assert_says(&error, phrase);
    }
}

#[test]
fn a_wrong_shape_is_named() {
    let model = import(&model(17, &[-1, 32]).op("y = Relu x", &[]).file()).unwrap();
    let wrong = [
        (
            vec![vec![1, 31]],
            "input \"x\" has 31 columns, the model takes 32",
        ),
        (
            vec![vec![32]],
            "input \"x\" has shape [32], the model takes [any, 32]",
        ),
        (vec![vec![usize::MAX, 32]], "too large"),
        (vec![], "got 0 input shapes, the model takes 1"),
    ];
    for (shapes, phrase) in wrong {
        let error = model.bind(&shapes).unwrap_err();

        assert_eq!(error.kind(), ErrorKind::InvalidShape);
        assert_says(&error, phrase);
    }
}

#[test]
fn the_parameter_buffer_is_every_initializer_in_file_order() {
    let line = |offset: f32, slope: f32| {
        model(17, &[1])
            .initializer("offset", &[], &[offset])
            .initializer("slope", &[], &[slope])
            .op("scaled = Mul x slope", &[])
            .op("y = Add scaled offset", &[])
            .file()
    };
    let old = import(&line(1.0, 2.0)).unwrap();
    let buffer = file::parameters(&line(10.0, 20.0)).unwrap();
    assert_eq!(buffer, [10f32, 20.0].as_bytes());

    let new = old.with_parameters(&buffer).unwrap();

    assert_eq!(run(&new.bind(&[vec![1]]).unwrap(), &[3.0]), [70.0]);
    assert_eq!(run(&old.bind(&[vec![1]]).unwrap(), &[3.0]), [7.0]);
}

#[test]
fn parameters_that_do_not_fit_are_refused() {
    let model = import(
        &model(17, &[6])
            .ints("size", &[2, 3])
            .op("y = Reshape x size", &[])
            .file(),
    )
    .unwrap();
    let buffers: [(&[i64], &str); 3] = [
        (&[6], "has 8 bytes, the model takes 16"),
        (&[3, 2], "change the shape of output \"y\""),
        (&[4, 4], "cannot reshape"),
    ];
    for (buffer, phrase) in buffers {
        let error = model.with_parameters(buffer.as_bytes()).unwrap_err();

        assert_eq!(error.kind(), ErrorKind::InvalidParameters);
        assert_says(&error, phrase);
    }
}

#[test]
fn quantized_io_shows_the_integers() {
    let negated = through_bytes(model(13, &[-1, 2]), "x", "a", 0.5, 100).op("b = Neg a", &[]);
    let file = through_bytes(negated, "b", "y", 0.25, 50).file();
    let options = ImportOptions { quantized_io: true };

    let model = Model::import(&file, options, &Budget::new(1 << 20)).unwrap();

    let (input, output) = (&model.inputs()[0], &model.outputs()[0]);
    assert_eq!(
        [input.element_type, output.element_type],
        [ElementType::U8; 2]
    );
    assert_eq!(
        input.quantization,
        Some(Quantization {
            scale: 0.5,
            zero_point: 100
        })
    );
    assert_eq!(
        output.quantization,
        Some(Quantization {
            scale: 0.25,
            zero_point: 50
        })
    );
    let graph = model.bind(&[vec![1, 2]]).unwrap();
    assert_eq!(run_graph(&graph, &[&[103, 90]]).unwrap(), [[44, 70]]);
    assert_eq!(import(&file).unwrap().inputs()[0].quantization, None);
}

#[test]
fn an_output_axis_takes_the_name_of_the_axis_that_it_is() {
    let file = model(17, &[-1, -2])
        .input("other", ElementType::F32, &[-2])
        .op("y = Relu x", &[])
        .file();

    let model = import(&file).unwrap();

    let names = ["batch", ""].map(|name| Dimension::Open(name.to_owned()));
    assert_eq!(model.outputs()[0].shape, Some(names.to_vec()));
}
