//! A session takes and gives strings, and still takes their codes.

use microtome::{Device, DeviceOptions, ElementType, ErrorKind, ModelSource, Session, Tensor};
use microtome_compiler::builder::ModelBuilder;

fn open(model: ModelBuilder) -> Session {
    let device = Device::open(&DeviceOptions::embedded().inline(true)).unwrap();
    Session::new(device, &ModelSource::from_bytes(model.build())).unwrap()
}

fn translator(input: &str) -> ModelBuilder {
    let table = [
        ("keys_strings", ["one", "two"].into()),
        ("values_strings", ["eins", "zwei"].into()),
        ("default_string", "?".into()),
    ];
    ModelBuilder::new(17)
        .opset("ai.onnx.ml", 3)
        .string_input("x", &[-1])
        .node("ai.onnx.ml.LabelEncoder", &[input], &["y"], &table)
        .string_output("y")
}

fn strings(outputs: &[Tensor]) -> Vec<&str> {
    outputs[0].strings().unwrap().collect()
}

#[test]
fn strings_and_their_codes_give_the_same_answer() {
    let session = open(translator("x"));
    let code = |text| session.vocabulary().code(text).unwrap();

    let words = Tensor::from_strings(&[2], ["two", "three"]).unwrap();
    let outputs = session.run(&[words]).unwrap();
    assert_eq!(strings(&outputs), ["zwei", "?"]);
    assert_eq!(
        outputs[0].as_slice::<i64>().unwrap(),
        [code("zwei"), code("?")]
    );

    let codes = Tensor::new(&[2], &[code("two"), -1]).unwrap();
    assert_eq!(session.run(&[codes]).unwrap(), outputs);
}

#[test]
fn what_the_client_makes_of_a_string_is_looked_up_on_the_device() {
    let lower = [("case_change_action", "LOWER".into())];
    let session = open(translator("lower").node("StringNormalizer", &["x"], &["lower"], &lower));
    assert_eq!(session.info().inputs[0].name, "x");

    let words = Tensor::from_strings(&[2], ["ONE", "Two"]).unwrap();
    assert_eq!(strings(&session.run(&[words]).unwrap()), ["eins", "zwei"]);

    let codes = Tensor::new(&[1], &[0_i64]).unwrap();
    assert_eq!(
        session.run(&[codes]).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
}

#[test]
fn strings_do_not_pass_for_numbers() {
    let model = ModelBuilder::new(17)
        .input("x", ElementType::I64, &[-1])
        .node("Neg", &["x"], &["y"], &[]);
    let session = open(model.output("y", ElementType::I64));

    let error = session
        .run(&[Tensor::from_strings(&[1], ["7"]).unwrap()])
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "input \"x\" holds strings, and the model takes int64"
    );
}
