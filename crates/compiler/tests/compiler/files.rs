//! Files as people have them: other formats, cut short, or with their weights elsewhere.

use std::fs;
use std::path::Path;

use microtome_compiler::builder::ModelBuilder;
use microtome_compiler::{Error, ErrorKind};
use microtome_convert::ElementType;
use microtome_onnx::file;
use prost::encoding::{bytes, float, int32, int64};
use zerocopy::IntoBytes;

use crate::support::*;

#[test]
fn another_format_is_named() {
    let files: [(&[u8], &str); 11] = [
        (b"", "empty"),
        (
            b"version 1 git-lfs\noid sha256:0123\nsize 5\n",
            "Git LFS pointer",
        ),
        (b"\n<!DOCTYPE html><html></html>", "web page"),
        (b"PK\x03\x04\0\0\0\0archive/data.pkl", "PyTorch"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", "pickle"),
        (b"\x1c\0\0\0TFL3\x14\0", "TFLite"),
        (b"\x14\0\0\0ORTM\0\0", "ORT format"),
        (b"\x89HDF\r\n\x1a\n\0", "HDF5"),
        (b"\x40\0\0\0\0\0\0\0{\"weight\":", "safetensors"),
        (b"a,b\n1,2\n", "text file"),
        (b"\xff\xfe\x00\x01", "not an ONNX model"),
    ];
    for (bytes, phrase) in files {
        let error = import(bytes).unwrap_err();

        assert_eq!(error.kind(), ErrorKind::InvalidModel);
        assert_says(&error, phrase);
    }
}

#[test]
fn a_file_cut_anywhere_is_said_to_be_cut() {
    let builder = ModelBuilder::new(17).input("x", ElementType::F32, &[1, 8]);
    let file = builder
        .weight("w", &[8, 8])
        .op("y = MatMul x w", &[])
        .file();

    for length in 1..file.len() {
        assert_says(&import(&file[..length]).unwrap_err(), "cut short");
    }
}

pub fn field(number: u32, contents: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(number, &contents.to_vec(), &mut encoded);
    encoded
}

/// A model that adds to `x` a weight of two elements, whose type and data are the given fields.
fn with_weight(data_type: i32, data: &[u8]) -> Vec<u8> {
    let mut tensor = [&field(8, b"w"), data].concat();
    int64::encode(1, &2, &mut tensor);
    int32::encode(2, &data_type, &mut tensor);
    let rest = model(17, &[2])
        .op("real = Cast w", &[("to", 1.into())])
        .op("y = Add x real", &[]);
    // Protobuf merges a second graph field into the first.
    [rest.file(), field(7, &field(5, &tensor))].concat()
}

#[test]
fn weights_load_from_typed_fields() {
    let [mut singles, mut narrow, mut wide, mut halves] = [const { Vec::new() }; 4];
    float::encode_packed(4, &[-2.0, 1.0], &mut singles);
    int32::encode_packed(5, &[-2, 1], &mut narrow);
    int64::encode_repeated(7, &[-2, 1], &mut wide);
    int32::encode_packed(5, &[0xc000, 0x3c00], &mut halves);

    for (data_type, data) in [(1, singles), (3, narrow), (7, wide), (10, halves)] {
        assert_eq!(
            run(&bind(&with_weight(data_type, &data)), &[10.0, 10.0]),
            [8.0, 11.0]
        );
    }
}

#[test]
fn large_weights_keep_their_places_among_the_others() {
    // The last of two fields counts, whichever of them is large.
    let (large, small) = (
        field(9, &[0xff; 1 << 16]),
        field(9, [-2f32, 1.0].as_bytes()),
    );
    let table = wave(1 << 15);
    let mut unused = [field(8, b"unused"), small.clone()].concat();
    unused.extend(field(9, table.as_bytes()));
    int64::encode(1, &(1 << 15), &mut unused);
    int32::encode(2, &1, &mut unused);
    let file = with_weight(1, &[&large[..], &small].concat());
    let file = [file, field(7, &field(5, &unused))].concat();

    assert_eq!(run(&bind(&file), &[10.0, 10.0]), [8.0, 11.0]);
    let expected = [[-2f32, 1.0].as_bytes(), table.as_bytes()].concat();
    assert!(file::parameters(&file).unwrap() == expected);
    assert_says(
        &import(&with_weight(1, &large)).unwrap_err(),
        "holds 65536 bytes",
    );
}

fn external(location: &str) -> Vec<u8> {
    with_weight(1, &external_data(location))
}

fn external_data(location: &str) -> Vec<u8> {
    let entry = |key: &str, value: &str| {
        field(
            13,
            &[field(1, key.as_bytes()), field(2, value.as_bytes())].concat(),
        )
    };
    let mut data = [entry("location", location), entry("offset", "4")].concat();
    int32::encode(14, &1, &mut data);
    data
}

fn read_from(folder: &Path, location: &str) -> Result<Vec<u8>, Error> {
    let path = folder.join("model.onnx");
    fs::write(&path, external(location)).unwrap();
    Ok(file::read(&path)?)
}

#[test]
fn external_weights_are_inlined() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("weights")).unwrap();
    fs::write(
        folder.path().join("weights/all"),
        [9f32, -2.0, 1.0].as_bytes(),
    )
    .unwrap();

    let file = read_from(folder.path(), "weights/all").unwrap();

    assert_eq!(run(&bind(&file), &[10.0, 10.0]), [8.0, 11.0]);
}

#[test]
fn external_weights_count_towards_the_limit_before_they_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let weights = fs::File::create(folder.path().join("hollow")).unwrap();
    weights.set_len(33 << 30).unwrap();
    // A further axis makes the weight 32 GiB.
    let mut data = external_data("hollow");
    int64::encode(1, &(1 << 32), &mut data);
    let path = folder.path().join("model.onnx");
    fs::write(&path, with_weight(1, &data)).unwrap();

    assert_says(
        &file::read(&path).unwrap_err().into(),
        "the most is 34359738368",
    );
}

#[test]
fn external_weights_that_cannot_be_had_are_explained() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside"));
    fs::create_dir(&folder).unwrap();
    fs::write(&outside, [0; 12]).unwrap();
    fs::write(folder.join("short"), [0; 11]).unwrap();
    std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();

    let locations = [
        ("missing", "must be kept beside the model"),
        ("short", "cut short"),
        ("../outside", "inside the model's folder"),
        (outside.to_str().unwrap(), "inside the model's folder"),
        ("link", "inside the model's folder"),
    ];
    for (location, phrase) in locations {
        assert_says(&read_from(&folder, location).unwrap_err(), phrase);
    }
    assert_says(
        &import(&external("short")).unwrap_err(),
        "load the model by its path",
    );
}
