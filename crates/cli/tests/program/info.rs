//! `microtome info`

use serde_json::json;

use crate::support::{Folder, lookup};

#[test]
fn json_describes_the_model() {
    let folder = Folder::with_model(lookup(&[-1, 4]).name("lookup"));

    assert_eq!(
        folder.json("info model.onnx --json"),
        json!({
            "name": "lookup",
            "inputs": [{ "name": "ids", "type": "int64", "shape": ["batch", 4] }],
            "outputs": [{ "name": "y", "type": "float32", "shape": ["batch", 4] }],
            "operators": { "Gather": 1 },
            "parameter_bytes": 12,
            "quota_bytes": 1 << 20,
            "quota_shapes": [[1, 4]],
        })
    );
}

#[test]
fn text_lists_tensors_and_operators() {
    let printed = Folder::with_model(lookup(&[-1, 4])).stdout("info model.onnx");

    assert!(
        printed.contains("inputs\n  ids     int64    [batch, 4]\n"),
        "{printed}"
    );
    assert!(
        printed.contains("quota       1 MiB to load it and run [1, 4]\n"),
        "{printed}"
    );
    assert!(printed.contains("operators\n  Gather  1\n"), "{printed}");
}

#[test]
fn a_file_that_is_no_model_is_named_with_its_cause() {
    let folder = Folder::with_digits();
    folder.write(
        "pointer.onnx",
        "version https://git-lfs.github.com/spec/v1\n",
    );

    folder.assert_fails("info pointer.onnx", "Git LFS");
    folder.assert_fails("info absent.onnx", "absent.onnx");
}
