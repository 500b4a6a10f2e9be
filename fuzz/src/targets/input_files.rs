//! The program's input files, and the sizes and core lists of its flags.

use std::fs;
use std::path::Path;

use microtome_convert::ElementType::{Bf16, Bool, F8E4M3Fn, F32, I64, U8};
use microtome_files::array::Array;
use microtome_files::csv::{Table, Words};
use microtome_files::{Contents, read_from};
use microtome_host::{CoreList, Size};

const TEXTS: [&str; 12] = [
    "1.5,-2,3\n4,5.25,6000\n",
    "a;b;c\r\n1,5;\u{2212}2;3\r\n4;5,25;6.000,0\r\n",
    "  1.5   -2  3\n  4   5.25  6e3\n",
    "\"a, x\",\"b\nb\"\n\"1,5\",\"-2\"\n",
    "sep=:\n1.5:nan:3\n4:-inf:6\u{a0}000\n",
    "Flows; March\nRows,2\n\na,b,c\nms,kB,s\n1.5,-2,3\n,,\n4,5%,$6\n",
    "# x y\n1\t0x1f\n# 7,8\ntrue\t(2)\n",
    ",0,1,2\nfirst,1.5,-2,3\nsecond,4,5.25,6,\n",
    "\u{feff}colour,size\nred,1\ngreen,2\n",
    "0,1,2\n1.5,-2.0,3\n",
    "512MiB",
    "2-5,8",
];

/// What NumPy and ONNX wrote for the program's tests, and tables as people spell them.
pub fn seeds() -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/cli/tests/samples");
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|it| it != "py"));
    paths.sort();

    let marked = format!("\u{feff}{}", TEXTS[1]);
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let samples = paths.iter().map(|path| fs::read(path).unwrap());
    samples.chain(TEXTS.map(Vec::from)).chain([utf16]).collect()
}

pub fn run(input: &[u8]) -> bool {
    if let Ok(text) = str::from_utf8(input) {
        if let Ok(cores) = text.parse::<CoreList>() {
            assert_eq!(cores.to_string().parse().ok(), Some(cores));
        }
        let _ = text.parse::<Size>().map(|size| size.to_string());
    }

    let words = Words {
        column_names: vec!["colour", "size"],
        is_value: &|text| matches!(text, "red" | "green"),
        is_free_text: false,
    };
    let mut is_read = false;
    for (name, words) in [("x.pb", None), ("x", None), ("x.csv", Some(&words))] {
        let Ok(contents) = read_from(input, Path::new(name), words) else {
            continue;
        };
        match contents {
            Contents::Array(_, array) => check(&array),
            Contents::Archive(members) => members.iter().flat_map(|it| &it.1).for_each(check),
            Contents::Table(table) => check_table(&table),
        }
        is_read = true;
    }
    is_read
}

fn check(array: &Array) {
    assert_eq!(
        array.elements(),
        array.shape.iter().product::<usize>(),
        "{:?}",
        array.shape
    );
    assert_eq!(array.cells(str::to_owned).count(), array.elements());
    for element_type in [F32, Bf16, F8E4M3Fn, I64, U8, Bool] {
        if let Ok(cast) = array.clone().cast(element_type) {
            assert_eq!(cast.elements(), array.elements());
        }
    }
}

fn check_table(table: &Table) {
    let (rows, columns) = (table.rows(), table.columns());
    assert!(rows > 0 && !columns.is_empty(), "an empty table is refused");
    if let Ok(texts) = table.to_texts(columns.clone(), &|text| text == " red") {
        assert_eq!(texts.len(), rows * columns.len());
    }
    let _ = table.column_named("size");

    for element_type in [F32, I64] {
        if let Ok(array) = table.to_array(columns.clone(), element_type) {
            check(&array);
        }
    }
}
