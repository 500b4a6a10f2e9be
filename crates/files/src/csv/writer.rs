//! Results as one table.

use std::io::Write;

use anyhow::{Result, bail};
use csv::{QuoteStyle, WriterBuilder};

use crate::array::{Array, index_of};

/// Writes a header, then one line for each index of the first axis, with the outputs side by side.
pub fn write(outputs: &[(String, Array)], mut writer: impl Write) -> Result<()> {
    let Some((first_name, first)) = outputs.first() else {
        bail!("the model has no outputs");
    };

    if let Some((name, other)) = outputs
        .iter()
        .find(|(_, other)| other.rows() != first.rows())
    {
        bail!(
            "outputs {first_name:?} {:?} and {name:?} {:?} differ in their number of rows, \
             so they make no table; write a .npz file",
            first.shape,
            other.shape
        );
    }

    // Outside quotes, a reader might take these for the file's separator.
    let has_separator = (outputs.iter()).any(|(name, _)| name.contains([';', '\t', '|']));
    let mut header = WriterBuilder::new()
        .quote_style(match has_separator {
            true => QuoteStyle::Always,
            false => QuoteStyle::Necessary,
        })
        .from_writer(&mut writer);
    header.write_record(
        outputs
            .iter()
            .flat_map(|(name, array)| column_names(name, array)),
    )?;
    header.flush()?;
    drop(header);

    let mut table = csv::Writer::from_writer(writer);
    let mut sources: Vec<_> = outputs
        .iter()
        .map(|(_, array)| (row_shape(array).iter().product(), array.cells(guarded)))
        .collect();

    for _ in 0..first.rows() {
        let row = sources
            .iter_mut()
            .flat_map(|(width, values)| values.take(*width));
        table.write_record(row)?;
    }

    Ok(table.flush()?)
}

/// Puts `'` before text that a spreadsheet would run as a formula.
fn guarded(text: &str) -> String {
    // Spreadsheets may skip what is invisible, and those for East Asia take full-width signs too.
    const SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let is_invisible = |character: char| {
        character.is_whitespace()
            || character.is_control()
            || matches!(character, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
    };

    let visible = text.trim_start_matches(is_invisible);
    let is_formula = visible.starts_with(SIGNS) || text.starts_with(['\t', '\r', '\n']);
    let is_number = visible.parse::<f64>().is_ok_and(f64::is_finite);
    let guard = if is_formula && !is_number { "'" } else { "" };
    format!("{guard}{text}")
}

fn row_shape(array: &Array) -> &[usize] {
    array.shape.get(1..).unwrap_or_default()
}

fn column_names(name: &str, array: &Array) -> impl Iterator<Item = String> {
    let shape = row_shape(array);
    let width = shape.iter().product();

    (0..width).map(move |offset| {
        let mut column = guarded(name);
        if width > 1 {
            column.extend(
                index_of(offset, shape)
                    .iter()
                    .map(|index| format!("[{index}]")),
            );
        }
        column
    })
}
