use microtome::ElementType::{F32, F64, I64};
use proptest::prelude::*;

use super::*;

fn read(text: &str, element_type: ElementType) -> Result<Array> {
    let table = Table::parse(text, None)?;
    table.to_array(table.columns(), element_type)
}

fn numbers(text: &str) -> (Vec<usize>, Vec<f64>) {
    let array = read(text, F64).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    (
        array.shape.clone(),
        array.values().map(Value::to_f64).collect(),
    )
}

#[test]
fn one_table_reads_the_same_however_it_was_saved() {
    let spellings = [
        "1.5,-2,3\n4,5.25,6000\n",
        "a,b,c\r\n1.5,-2,3\r\n4,5.25,6e3",
        "a,b,c\r1.5,-2,3\r4,5.25,6000\r",
        "a;b;c\n1,5;-2;3\n4;5,25;6000\n",
        "1,5;-2;3\n4;5,25;6.000,0\n",
        "1,500;\u{2212}2;3\n4;5,25;6\u{a0}000\n",
        "1.5\t-2\t3\n4\t5.25\t6,000.0\n",
        "  1.5   -2  3\n  4   5.25  6000\n",
        "1,5 -2 3\n4 5,25 6000\n",
        "1.5, -2, \"3\"\n4,\t5.25 ,6000\n",
        "\"a, x\",\"b\nb\",\"c\"\n\"1,5\",\"-2\",\"3\"\n\"4\",\"5,25\",\"6000\"\n",
        "sep=:\n1.5:-2:3\n4:5.25:6000\n",
        "\n1.5,-2,3,\n\n  \n4,5.25,6000,\n,,,\n",
        "Flows; March 2024\nRows,2\n\na,b,c\nms,kB,s\n1.5,-2,3\n4,5.25,6000\n",
        "######\n# made by hand\n1.5,-2,3\n# 7,8,9\n4,5.25,6000\n",
        ",a,b,c\n0,1.5,-2,3\n1,4,5.25,6000\n",
        ",0,1,2\nfirst,1.5,-2,3\nsecond,4,5.25,6000\n",
        "0,1,2\n1.5,-2.0,3\n4.0,5.25,6000\n",
        "1st,2nd,last\n1.5,-2,3\n4,5.25,6000\n",
    ];

    for text in spellings {
        let expected = (vec![2, 3], vec![1.5, -2.0, 3.0, 4.0, 5.25, 6000.0]);
        assert_eq!(numbers(text), expected, "{text:?}");
    }
}

#[test]
fn a_row_that_counts_from_zero_is_data_where_it_cannot_be_a_header() {
    assert_eq!(numbers("0,1,2\n").0, [1, 3]);
    assert_eq!(numbers("a,b,c\n0,1,2\n3,4,5\n").0, [2, 3]);
    assert_eq!(numbers("0,1,2\n0.5,4,5\n1,4,5\n").0, [3, 3]);
    assert_eq!(numbers("0\n1\n2\n").0, [3, 1]);
}

#[test]
fn other_cells_decide_whether_a_mark_is_decimal_or_between_thousands() {
    assert_eq!(numbers("25,000;1,234.5").1, [25_000.0, 1234.5]);
    assert_eq!(numbers("25.000;1.234.567").1, [25_000.0, 1_234_567.0]);
    assert_eq!(numbers("25,125;0,5").1, [25.125, 0.5]);
    assert_eq!(numbers("25.125;7").1, [25.125, 7.0]);
}

#[test]
fn a_bad_or_ambiguous_cell_is_named() {
    let cases = [
        (
            "a,b\n\n1,2\n3,x\n",
            "line 4, column 2 (\"b\"): \"x\" is not a number",
        ),
        ("x,2\n3,4\n", "line 1, column 1: \"x\" is not a number"),
        (
            "1 kg,2 kg\n3,4\n",
            "line 1, column 1: \"1 kg\" is not a number",
        ),
        (
            "NA,NA\n3,4\n",
            "line 1, column 1: \"NA\" is a missing value",
        ),
        (
            "1,2\n#N/A,4\n",
            "line 2, column 1: \"#N/A\" is a missing value",
        ),
        (
            "1,2\n####,4\n",
            "line 2, column 1: \"####\" is a missing value",
        ),
        ("1,,3\n4,5,6\n", "line 1, column 2: \"\" is a missing value"),
        (
            "a,b\n1,\n2,\n",
            "line 2, column 2 (\"b\"): \"\" is a missing value",
        ),
        ("1,234;5\n", "\"1,234\" could mean 1.234 or 1234"),
        ("1.234;5,5\n", "\"1.234\" could mean 1.234 or 1234"),
        ("1,23,4;5\n", "\"1,23,4\" is not a number"),
        ("1,2,3\n4,5\n", "line 2 has 2 columns and the table has 3"),
        (
            "1,2\n3,4\n5,6,7\n",
            "line 3 has 3 columns and the table has 2",
        ),
        ("0,1,2\n3,4,5\n", "line 1 counts up from 0"),
        ("a,b\n", "no rows of numbers"),
        ("1e39\n", "too large for float32"),
        ("1e999\n", "too large for any float"),
    ];

    for (text, expected) in cases {
        let message = read(text, F32).unwrap_err().to_string();
        assert!(message.contains(expected), "{text:?}: {message}");
    }
}

#[test]
fn integers_keep_every_digit() {
    let array = read(
        "9007199254740993,9007199254740993.0,9.007199254740993e15",
        I64,
    )
    .unwrap();

    assert_eq!(
        array.bytes,
        9_007_199_254_740_993_i64.to_le_bytes().repeat(3)
    );
    assert!(read("9007199254740993.5", I64).is_err());
    assert!(read("1e-400", I64).is_err());
}

#[test]
fn whatever_is_left_out_is_noted() {
    let table = Table::parse("Title\n,a,b\n0,1,2\n,,\n1,3,4\n", None).unwrap();

    assert_eq!(
        table.notes(),
        [
            "skipped 1 line above the table, from line 1",
            "column 1 is left out: it is an unnamed index",
            "skipped 1 line without values, from line 4",
        ]
    );
}

#[test]
fn columns_are_found_by_name() {
    let table = Table::parse("# Sepal Length,b,B,c,c\n1,2,3,4,5\n", None).unwrap();

    assert_eq!(table.column_named("sepal_length").unwrap(), Some(0));
    assert_eq!(table.column_named("B").unwrap(), Some(2));
    assert_eq!(table.column_named("d").unwrap(), None);
    assert!(table.column_named("c").is_err());
}

#[test]
fn a_missing_value_in_a_table_of_one_column_is_reported_with_its_line() {
    let cases = [
        ("1\n\n3\n", 2),
        ("x\r\n1\r\n  \r\n3\r\n", 3),
        ("x\n\n2\n3\n", 2),
        ("1,\n,\n3,\n", 2),
        (",1\n,\n,3\n", 2),
        // As pandas writes it, which also shows a missing value at either end.
        ("x\n1\n\"\"\n3\n", 3),
        ("\"\"\n2\n3\n", 1),
        ("x\n1\n2\n\"\"\n\n", 4),
    ];

    for (text, line) in cases {
        let message = read(text, F32).unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("line {line},")) && message.contains("missing value"),
            "{text:?}: {message}"
        );
    }
}

#[test]
fn blank_lines_around_a_table_of_one_column_are_harmless() {
    let spellings = [
        "\n\n5\n7\n\n \n",
        "\nx\n5\n7\n\n",
        "Title\n\nx\n5\n7\n",
        "# x\n\n5\n# note\n7\n",
        "x\r\r\n5\r\r\n7\r\r\n",
        "5,\n7,\n,\n,\n",
        ",x\n0,5\n\n1,7\n",
    ];

    for text in spellings {
        assert_eq!(numbers(text), (vec![2, 1], vec![5.0, 7.0]), "{text:?}");
    }
}

/// The strings of a table, for a model with the input `job` that knows `known`.
fn strings(text: &str, known: &[&str]) -> Result<Vec<String>> {
    let words = Words {
        column_names: vec!["job"],
        is_value: &|text| known.contains(&text),
        is_free_text: false,
    };
    let table = Table::parse(text, Some(&words))?;
    let texts = table.to_texts(table.columns(), words.is_value)?;
    Ok(texts.iter().map(str::to_owned).collect())
}

#[test]
fn a_string_keeps_its_white_space_where_the_model_knows_it_so() {
    let known = [
        " Private",
        "Private",
        " State-gov",
        "none",
        "a\r\n\r\nb",
        "\"c\"",
        " ",
    ];
    let cases: [(&str, &[&str]); 8] = [
        (
            " State-gov\nPrivate\n Private",
            &[" State-gov", "Private", " Private"],
        ),
        ("job\n\" State-gov\"\n", &[" State-gov"]),
        (
            "1, State-gov, none , \" Private\"",
            &["1", " State-gov", "none", " Private"],
        ),
        ("1,  State-gov", &["1", " State-gov"]),
        ("1, new ,\" new \"", &["1", "new", " new "]),
        ("job\r\n\"a\r\n\r\nb\"\r\n", &["a\r\n\r\nb"]),
        ("job\n\"\"\"c\"\"\"\n", &["\"c\""]),
        ("none\n \nnone\n", &["none", " ", "none"]),
    ];

    for (text, expected) in cases {
        assert_eq!(strings(text, &known).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn a_blank_line_among_strings_is_the_empty_string_or_an_error() {
    let text = "\njob\na\n\na\n\n";
    assert_eq!(strings(text, &["a", ""]).unwrap(), ["a", "", "a"]);

    let message = strings(text, &["a"]).unwrap_err().to_string();
    assert!(message.starts_with("line 4 is blank"), "{message}");

    assert_eq!(strings("a,a\n\na,a\n,\n", &["a"]).unwrap(), ["a"; 4]);
    assert_eq!(strings("a,a\n,\n", &["a", ""]).unwrap(), ["a", "a", "", ""]);
}

#[test]
fn a_quote_that_is_never_closed_swallows_no_rows() {
    let message = strings("a\n\"a\na\n", &["a"]).unwrap_err().to_string();
    assert_eq!(message, "line 2 opens a quote that is never closed");
}

#[test]
fn a_long_cell_is_read_whole() {
    for length in [255, 256, 257, 5000] {
        let word = "é".repeat(length / 2) + &"x".repeat(length % 2);
        let text = format!("1,{word}\n2,\"{word}\"");
        assert_eq!(strings(&text, &[]).unwrap(), ["1", &word, "2", &word]);
    }
}

#[test]
fn no_string_is_written_as_a_formula() {
    let formulas = [
        "=1+1",
        " =1+1",
        "\n=1",
        "\r\n @a",
        "\u{a0}-a",
        "\u{200b}+a",
        "＝1",
    ];
    let harmless = ["a=1", " Private", "-1.5", " -2"];

    let mut texts = Texts::default();
    for text in formulas.iter().chain(&harmless) {
        texts.push(text).unwrap();
    }
    let array = Array::of_texts(vec![texts.len()], texts).unwrap();
    let mut file = Vec::new();
    write(&[(" =y".to_owned(), array)], &mut file).unwrap();

    let mut reader = csv::Reader::from_reader(file.as_slice());
    assert_eq!(&reader.headers().unwrap()[0], "' =y");
    let cells = Vec::from_iter(reader.records().map(|row| row.unwrap()[0].to_owned()));
    assert_eq!(
        cells[..formulas.len()],
        formulas.map(|text| format!("'{text}"))
    );
    assert_eq!(cells[formulas.len()..], harmless);
}

#[test]
fn a_semicolon_in_a_name_is_not_read_back_as_the_separator() {
    let values = [1.5_f32, 2.5, 3.5].into_iter().flat_map(f32::to_le_bytes);
    let (array, mut text) = (Array::new(F32, vec![1, 3], values.collect()), Vec::new());

    write(&[("=;".to_owned(), array.clone())], &mut text).unwrap();

    assert_eq!(read(str::from_utf8(&text).unwrap(), F32).unwrap(), array);
}

proptest! {
    #[test]
    fn what_is_written_reads_back_bit_for_bit(
        values in prop::collection::vec(prop::num::f32::ANY, 6),
        name in "[=a-z][a-z,;\" ]{0,5}",
    ) {
        let values = values.iter().map(|value| if value.is_nan() { 0.0 } else { *value });
        let array = Array::new(F32, vec![2, 3], values.flat_map(f32::to_le_bytes).collect());

        let mut text = Vec::new();
        write(&[(name, array.clone())], &mut text).unwrap();

        prop_assert_eq!(read(str::from_utf8(&text).unwrap(), F32).unwrap(), array);
    }

    #[test]
    fn any_text_gives_a_full_table_or_an_error(text in "[-0-2,;.\"#ae \t\r\n\u{feff}\u{a0}]{0,30}") {
        if let Ok(array) = read(&text, I64) {
            prop_assert!(array.elements() > 0);
            prop_assert_eq!(array.elements(), array.shape[0] * array.shape[1]);
        }
    }
}
