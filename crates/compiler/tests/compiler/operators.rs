//! What the operators compute, and what they refuse.

use std::sync::atomic::AtomicBool;

use microtome_compiler::builder::{Attribute, ModelBuilder};
use microtome_compiler::evaluate::{Evaluator, Stop, run_graph};
use microtome_compiler::{ErrorKind, Fault, supported_operators};
use microtome_convert::ElementType;
use zerocopy::IntoBytes;

use crate::cases::{self, stump};
use crate::support::*;

#[test]
fn every_family_gives_onnx_runtimes_answer() {
    for case in cases::all() {
        let graph = bind(&case.file);
        let x = wave(graph.input_types()[0].elements());
        assert_close(&run(&graph, &x), case.expected, case.name);
    }
}

#[test]
fn the_documented_operators_are_the_supported_ones() {
    let page = include_str!("../../../../docs/operators.md");
    let rows = page.lines().filter(|line| line.starts_with("| `"));
    let mut listed: Vec<_> = rows.filter_map(|row| row.split('`').nth(1)).collect();
    // The client computes these.
    let elsewhere = "DictVectorizer RegexFullMatch StringConcat StringNormalizer StringSplit \
                     TfIdfVectorizer com.microsoft.MurmurHash3 com.microsoft.Tokenizer";
    listed.retain(|name| !elsewhere.split(' ').any(|it| it == *name));

    assert_eq!(listed, supported_operators());
}

/// A regressor that gives 1 where its one test passes, and 0 where it fails.
fn decision(element_type: ElementType, mut attributes: Vec<(&'static str, Attribute)>) -> Vec<u8> {
    attributes.extend([
        ("target_treeids", [0].into()),
        ("target_nodeids", [1].into()),
        ("target_ids", [0].into()),
        ("target_weights", [1.0].into()),
    ]);
    let model =
        ModelBuilder::without_opsets()
            .opset("ai.onnx.ml", 3)
            .input("x", element_type, &[1, 1]);
    model
        .op("y = ai.onnx.ml.TreeEnsembleRegressor x", &attributes)
        .file()
}

#[test]
fn every_tree_mode_decides_as_its_comparison_does() {
    type Holds = fn(&f32, &f32) -> bool;
    let modes: [(&str, Holds); 6] = [
        ("BRANCH_LEQ", f32::le),
        ("BRANCH_LT", f32::lt),
        ("BRANCH_GTE", f32::ge),
        ("BRANCH_GT", f32::gt),
        ("BRANCH_EQ", f32::eq),
        ("BRANCH_NEQ", f32::ne),
    ];
    let numbers = [
        f32::NEG_INFINITY,
        -0.0,
        0.0,
        0.1f32.next_down(),
        0.1,
        f32::INFINITY,
        f32::NAN,
    ];

    for (mode, holds) in modes {
        for (threshold, missing_passes) in numbers
            .into_iter()
            .flat_map(|number| [(number, false), (number, true)])
        {
            let mut attributes = stump(mode, threshold);
            attributes.push((
                "nodes_missing_value_tracks_true",
                [i64::from(missing_passes), 0, 0].into(),
            ));
            let single = bind(&decision(ElementType::F32, attributes.clone()));
            let double = bind(&decision(ElementType::F64, attributes));

            for x in numbers {
                let expected = [f32::from(
                    holds(&x, &threshold) || (missing_passes && x.is_nan()),
                )];
                let from_double = run_graph(&double, &[f64::from(x).as_bytes()]).unwrap();
                assert_eq!(run(&single, &[x]), expected, "{x} {mode} {threshold}");
                assert_eq!(floats(&from_double[0]), expected, "{x} {mode} {threshold}");
            }
        }
    }
}

#[test]
fn a_binary_classifier_that_votes_for_both_classes_gives_the_likelier_label() {
    let mut attributes = stump("BRANCH_LEQ", 0.0);
    attributes.extend([
        ("classlabels_int64s", [5, 7].into()),
        ("class_treeids", [0, 0, 0, 0].into()),
        ("class_nodeids", [1, 1, 2, 2].into()),
        ("class_ids", [0, 1, 0, 1].into()),
        ("class_weights", [0.8, 0.2, 0.3, 0.7].into()),
    ]);
    let file = model(17, &[2, 1])
        .op("label _ = ai.onnx.ml.TreeEnsembleClassifier x", &attributes)
        .op("y = Cast label", &[("to", 1.into())])
        .file();

    // As ONNX's reference evaluator. ONNX Runtime gives 1, which is not a label.
    assert_eq!(run(&bind(&file), &[-1.0, 1.0]), [5.0, 7.0]);
}

#[test]
fn a_broken_tree_is_refused() {
    let faults: [(&str, Attribute, &str); 4] = [
        ("nodes_truenodeids", [0, 0, 0].into(), "cycle"),
        ("nodes_truenodeids", [7, 0, 0].into(), "no node 7"),
        ("nodes_featureids", [4, 0, 0].into(), "tests column 4"),
        (
            "nodes_treeids",
            [0, 0].into(),
            "nodes_treeids has 2 entries",
        ),
    ];
    for (name, value, phrase) in faults {
        let mut attributes = stump("BRANCH_LEQ", 0.0);
        attributes.retain(|(known, _)| *known != name);
        attributes.push((name, value));

        assert_says(
            &import(&decision(ElementType::F32, attributes)).unwrap_err(),
            phrase,
        );
    }
}

#[test]
fn all_unknown_operators_are_listed_at_once() {
    let file = model(17, &[2])
        .op("a = Abracadabra x", &[])
        .op("b = com.example.Magic a", &[])
        .op("y = Unheard b", &[])
        .file();

    let error = import(&file).unwrap_err();

    assert_eq!(error.kind(), ErrorKind::Unsupported);
    for name in ["Abracadabra", "com.example.Magic", "Unheard"] {
        assert_says(&error, name);
    }
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let image = || model(19, &[-1, 1, 4]);
    let dilated = [
        ("kernel_shape", [2].into()),
        ("dilations", [2].into()),
        ("auto_pad", "SAME_UPPER".into()),
    ];
    let refusals = [
        (
            image().op("y = Relu x", &[("slope", 2.0.into())]),
            "attribute \"slope\"",
        ),
        (
            image().op(
                "y = Resize x",
                &[("coordinate_transformation_mode", "quarter_pixel".into())],
            ),
            "quarter_pixel",
        ),
        (
            image().op("y = Pad x", &[("mode", "mirror".into())]),
            "mode \"mirror\"",
        ),
        (
            image().op("y = Cast x", &[("to", 8.into())]),
            "string tensors",
        ),
        (image().op("y = MaxPool x", &dilated), "auto_pad"),
        (image().op("_ y = Relu x", &[]), "output 1"),
        (
            image()
                .op("word = Constant", &[("value_string", "7".into())])
                .op("y = Cast word", &[("to", 1.into())]),
            "string tensors can only be moved",
        ),
        (model(6, &[1]).op("y = Relu x", &[]), "opset 6"),
        (model(99, &[1]).op("y = Relu x", &[]), "opset 99"),
    ];
    for (model, phrase) in refusals {
        let error = import(&model.file()).unwrap_err();

        assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
        assert_says(&error, phrase);
    }
}

#[test]
fn bad_data_is_a_fault() {
    let integers = || {
        ModelBuilder::new(17)
            .opset("ai.onnx.ml", 3)
            .input("x", ElementType::I32, &[1])
    };
    let lookup = || {
        integers()
            .weight("table", &[3, 2])
            .op("y = Gather table x", &[])
    };
    let quotient = integers()
        .op("q = Div x x", &[])
        .op("y = Cast q", &[("to", 1.into())]);
    let category = integers().op(
        "y = ai.onnx.ml.OneHotEncoder x",
        &[("cats_int64s", [1].into()), ("zeros", 0.into())],
    );
    let sequence = integers()
        .weight("w", &[1, 1, 1])
        .op("y = RNN w w w _ x", &[]);

    // The flat position 2 exists, but lies in the next row.
    let element = integers()
        .weight("table", &[3, 2])
        .op("column = Flatten x", &[])
        .op("y = GatherElements table column", &[("axis", 1.into())]);

    let faults = [
        (element, 2, Fault::IndexOutOfRange { index: 2, size: 2 }),
        (lookup(), 3, Fault::IndexOutOfRange { index: 3, size: 3 }),
        (lookup(), -4, Fault::IndexOutOfRange { index: -4, size: 3 }),
        (quotient, 0, Fault::InvalidValue { value: 0 }),
        (category, 5, Fault::InvalidValue { value: 5 }),
        (sequence, 2i32, Fault::InvalidValue { value: 2 }),
    ];
    for (model, x, fault) in faults {
        assert_eq!(run_graph(&bind(&model.file()), &[x.as_bytes()]), Err(fault));
    }
}

#[test]
fn a_long_kernel_gives_up_when_cancelled() {
    let graph = bind(&model(17, &[2, 2]).op("y = MatMul x x", &[]).file());
    let evaluator = Evaluator::new(&graph, &graph.nodes()[0]).unwrap();
    let (x, mut y) = (wave(4), [0f32; 4]);

    let outcome = evaluator.run(
        &|_| x.as_bytes(),
        y.as_mut_bytes(),
        &mut [],
        &AtomicBool::new(true),
    );

    assert_eq!(outcome, Err(Stop::Cancelled));
}
