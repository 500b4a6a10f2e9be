//! Files as NumPy, ONNX and spreadsheets save them, and files passed by mistake.

use std::io::{Cursor, Write};

use microtome::ElementType::{Bool, F32, U8};

use crate::support::{Folder, identity, sample};

const RUN: &str = "run model.onnx --input data";

pub fn npy_with_header(header: &str) -> Vec<u8> {
    let length = u16::try_from(header.len()).unwrap().to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes()].concat()
}

fn archive_with(member: &str) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive
        .start_file(member, zip::write::SimpleFileOptions::default())
        .unwrap();
    archive.write_all(b"contents").unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn every_encoding_of_an_array_gives_the_file_that_numpy_writes() {
    let folder = Folder::with_model(identity(F32, &[-1, 3, 4]));
    let names = [
        "float32.npy",
        "float16-version-2.npy",
        "int16-version-3.npy",
        "float64-big-endian-fortran.npy",
        "unnamed.npz",
        "compressed.npz",
        "raw.pb",
        "float.pb",
        "double.pb",
        "float16.pb",
        "int8.pb",
        "int64.pb",
        "uint32.pb",
    ];

    for name in names {
        folder.write("data", sample(name));
        folder.stdout("run model.onnx --input data --output y.npy");

        assert_eq!(folder.read("y.npy"), sample("float32.npy"), "{name}");
    }
}

#[test]
fn booleans_and_scalars_are_read() {
    let folder = Folder::with_model(identity(Bool, &[3]));
    folder.write("data", sample("bool.npy"));
    assert_eq!(folder.stdout(RUN), "y: bool [3]\n true\nfalse\n true\n");

    let folder = Folder::with_model(identity(F32, &[]));
    folder.write("data", sample("scalar.npy"));
    assert_eq!(folder.stdout(RUN), "y: float32 []\n2.5\n");
}

#[test]
fn text_is_read_in_any_common_encoding() {
    let folder = Folder::with_model(identity(F32, &[-1, 2]));
    let text = "größe;b\r\n1,5;2\r\n";
    let units = || "\u{feff}".encode_utf16().chain(text.encode_utf16());

    let files: [Vec<u8>; 4] = [
        "\u{feff}1.5,2".into(),
        units().flat_map(u16::to_le_bytes).collect(),
        units().flat_map(u16::to_be_bytes).collect(),
        b"gr\xf6\xdfe;b\r\n1,5;2\r\n".into(),
    ];

    for file in files {
        folder.write("data", file);
        assert_eq!(folder.stdout(RUN), "y: float32 [1, 2]\n1.5  2.0\n");
    }

    let unmarked = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    folder.write("data", unmarked);
    folder.assert_fails(RUN, "text must be UTF-8");

    // A Windows-1252 no-break space between thousands, and UTF-16 that is cut inside a digit.
    let cut = Vec::from_iter("\u{feff}1,25".encode_utf16().flat_map(u16::to_le_bytes));
    for file in [b"1;6\xa0000\n", &cut[..cut.len() - 1]] {
        folder.write("data", file);
        folder.assert_fails(RUN, "is not valid UTF-8");
    }
}

#[test]
fn a_file_of_the_wrong_kind_is_named_for_what_it_is() {
    let folder = Folder::with_model(identity(F32, &[-1, 3, 4]));
    let cases: [(Vec<u8>, &str); 11] = [
        ("".into(), "the file is empty"),
        (
            "version https://git-lfs.github.com/spec/v1\nsize 12\n".into(),
            "Git LFS pointer",
        ),
        ("\n<!DOCTYPE html><html>".into(), "a web page"),
        ("[[1, 2], [3, 4]]".into(), "JSON"),
        (b"\x1f\x8b\x08\x00".into(), "compressed"),
        (b"\x00\x00\x80\x3f".into(), "binary data of an unknown kind"),
        (sample("list.pickle"), "a Python pickle"),
        (sample("objects.npy"), "pickled Python objects"),
        (sample("fields.npy"), "named fields"),
        (archive_with("tensor/data.pkl"), "a PyTorch file"),
        (archive_with("[Content_Types].xml"), "export it as CSV"),
    ];

    for (contents, cause) in cases {
        folder.write("data", contents);
        folder.assert_fails(RUN, cause);
    }

    folder.assert_fails(
        "run model.onnx --input model.onnx",
        "an ONNX model, not a tensor",
    );
    folder.assert_fails(
        "run model.onnx --input absent.npy",
        "cannot read absent.npy",
    );
}

#[test]
fn a_cut_file_is_reported_as_cut() {
    let folder = Folder::with_model(identity(F32, &[-1, 3, 4]));

    for name in ["float32.npy", "compressed.npz", "raw.pb"] {
        let whole = sample(name);

        for length in [4, 8, 40, whole.len() - 1] {
            folder.write("data", &whole[..length]);
            folder.assert_fails(RUN, "cut short");
        }
    }
}

#[test]
fn a_flipped_bit_in_an_archive_is_noticed() {
    let folder = Folder::with_model(identity(F32, &[-1, 3, 4]));
    let mut archive = sample("unnamed.npz");
    let five = archive
        .windows(4)
        .position(|bytes| bytes == 5_f32.to_le_bytes())
        .unwrap();

    archive[five] ^= 1;
    folder.write("data", archive);

    folder.assert_fails(RUN, "checksum");
}

#[test]
fn the_sizes_in_a_header_are_not_trusted() {
    let folder = Folder::with_model(identity(F32, &[-1, 3, 4]));
    let shaped = |shape| {
        npy_with_header(&format!(
            "{{'descr': '<f4', 'fortran_order': True, 'shape': {shape}}}"
        ))
    };

    let cases = [
        (
            shaped("(1000000000000, 3, 4)"),
            "needs 48000000000000 bytes and 0 are left",
        ),
        (shaped("(4611686018427387904, 3, 4)"), "implausibly large"),
        (shaped("(1000000000000, 0)"), "implausibly large"),
        (shaped("(-1, 3, 4)"), "no valid 'shape'"),
        (
            b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into(),
            "4294967295 bytes long",
        ),
        (
            b"\x08\x80\x80\x80\x80\x80\x01\x10\x01".into(),
            "and it holds 0",
        ),
    ];

    for (contents, cause) in cases {
        folder.write("data", contents);
        folder.assert_fails(RUN, cause);
    }
}

#[test]
fn a_value_that_the_input_cannot_hold_is_refused_with_its_place() {
    let folder = Folder::with_model(identity(U8, &[-1, 1]));

    folder.write("data", "level\n255\n256\n");
    folder.assert_fails(
        RUN,
        "line 3, column 1 (\"level\"): \"256\" does not fit uint8",
    );

    folder.write("data", sample("scalar.npy"));
    folder.assert_fails(RUN, "2.5 at [0, 0] is not a whole number");
}
