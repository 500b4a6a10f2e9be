//! Input files that do not fit in memory.

use std::process::Command;

use microtome::ElementType::F64;
use microtome_compiler::builder::ModelBuilder;

use crate::input_files::npy_with_header;
use crate::support::Folder;

const MIB: usize = 1 << 20;
const COLUMNS: usize = 1024;

/// What `run` says of the file `data`, if it fails when it may allocate only `limit` bytes.
fn failure_within(folder: &Folder, limit: usize) -> Option<String> {
    let output = Command::new("sh")
        .args(["-c", "ulimit -d $0 && exec \"$@\""])
        .arg((limit >> 10).to_string())
        .arg(env!("CARGO_BIN_EXE_microtome"))
        .args("run model.onnx --inline --input data --output y.npy".split(' '))
        .current_dir(folder.path(""))
        .output()
        .unwrap();

    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{message}");
    (!output.status.success()).then_some(message)
}

fn tensor_proto(data_type: u8, field: u32, rows: usize, data: Vec<u8>) -> Vec<u8> {
    let mut file = Vec::new();
    prost::encoding::uint64::encode_repeated(1, &[rows as u64, COLUMNS as u64], &mut file);
    prost::encoding::uint32::encode(2, &data_type.into(), &mut file);
    prost::encoding::bytes::encode(field, &data, &mut file);
    file
}

#[test]
fn a_file_that_does_not_fit_in_memory_is_an_error() {
    const ELEMENTS: usize = 4 * MIB;
    const ROWS: usize = ELEMENTS / COLUMNS;

    let model = ModelBuilder::new(17)
        .input("x", F64, &[-1, COLUMNS as i64])
        .node("Neg", &["x"], &["y"], &[])
        .output("y", F64);
    let folder = Folder::with_model(model);
    let row = "1,".repeat(COLUMNS) + "\n";

    // The least in which the program runs at all, which depends on the machine.
    folder.write("data", &row);
    let mut limits = (2..).map(|steps| steps * 4 * MIB);
    let least = limits.find(|&limit| failure_within(&folder, limit).is_none());
    let limit = least.unwrap() + 12 * MIB;

    let npy = |dtype: &str, order: &str, size: usize| {
        let shape = format!("({ROWS}, {COLUMNS})");
        let header = format!("{{'descr': '{dtype}', 'fortran_order': {order}, 'shape': {shape}}}");
        [npy_with_header(&header), vec![0; size * ELEMENTS]].concat()
    };
    let files = [
        ("rows", row.repeat(ROWS).into()),
        ("one line", "1,".repeat(ELEMENTS).into()),
        ("blank lines", (row + &"\n".repeat(ELEMENTS)).into()),
        ("doubles", npy("<f8", "False", 8)),
        ("bytes to widen", npy("|u1", "False", 1)),
        ("Fortran order", npy("<i2", "True", 2)),
        ("strings", npy("|S1", "False", 1)),
        ("varints", tensor_proto(7, 7, ROWS, vec![1; ELEMENTS])),
        ("raw data", tensor_proto(5, 9, ROWS, vec![1; 2 * ELEMENTS])),
    ];

    for (name, contents) in files {
        folder.write("data", contents);
        let message = failure_within(&folder, limit).unwrap_or_default();
        assert!(message.contains("out of memory"), "{name}: {message}");
    }
}
