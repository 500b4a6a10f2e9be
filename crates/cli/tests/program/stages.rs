//! Every command takes a model whose data decides its shapes, with no further flag.

use microtome::ElementType::I64;
use microtome_compiler::builder::ModelBuilder;

use crate::support::Folder;

/// The integers from 0 up to `count`.
fn count_to() -> Folder {
    let model = ModelBuilder::new(17)
        .input("count", I64, &[-1])
        .initializer("zero", &[], &[0_i64])
        .initializer("one", &[], &[1_i64])
        .node("ReduceSum", &["count"], &["n"], &[("keepdims", 0.into())])
        .node("Range", &["zero", "n", "one"], &["numbers"], &[])
        .output("numbers", I64);
    Folder::with_model(model)
}

#[test]
fn bench_finds_the_room_that_its_rows_need() {
    let folder = count_to();
    folder.write("large.csv", "100000\n3\n");
    folder.write("vast.csv", "100000000000\n");
    let bench = "bench model.onnx --seconds 0.02 --json --batch 2 --burst 2";

    for flags in ["", "--input large.csv"] {
        assert!(folder.json(&format!("{bench} {flags}"))["ops"].as_u64() > Some(0));
    }
    folder.assert_fails(&format!("{bench} --input vast.csv"), "quota");
}

#[test]
fn profile_and_graph_say_that_they_show_the_model_as_a_whole() {
    let folder = count_to();

    for command in ["profile model.onnx --runs 1", "graph model.onnx -o g.dot"] {
        let output = folder.command(command).output().unwrap();
        let note = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{note}");
        assert!(note.contains("data decides which kernels"), "{note}");
    }
    assert!(folder.read_text("g.dot").contains("stages"));
}

#[test]
fn pack_fixes_its_inputs_and_info_shows_the_output_as_open() {
    let folder = count_to();

    folder.stdout("pack model.onnx --output packed.onnx --shape count=2");

    let info = folder.json("info packed.onnx --json");
    assert_eq!(info["inputs"][0]["shape"], serde_json::json!([2]));
    assert_eq!(info["outputs"][0]["shape"], serde_json::json!(["?"]));
}

#[test]
fn a_profile_says_how_much_of_the_time_is_in_the_stages() {
    let folder = count_to();
    folder.write("count.csv", "3\n");

    let profile = folder.json("profile model.onnx --input count.csv --groups layers --json");
    let layers = profile["layers"].as_array().unwrap();
    let is_used = Vec::from_iter(layers.iter().map(|it| it["time_ns"].as_f64() > Some(0.0)));
    assert_eq!(is_used, [true, false, true], "{profile}");
    assert_eq!(layers[1]["kernel"], "launches of the stages (generic)");
}
