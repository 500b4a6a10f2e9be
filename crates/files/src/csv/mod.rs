//! Tables of numbers, and of categories, as text.
//!
//! Reading finds the file's `dialect`, has the `parser` make `records`, finds the `layout` of the
//! table among them, and then reads each `number`. What can be read in two ways is an error, and
//! what is left out is noted.

mod dialect;
mod layout;
mod number;
mod parser;
mod records;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt::Display;
use std::ops::Range;

use anyhow::{Result, anyhow, bail};
use microtome::ElementType;

use dialect::Dialect;
use layout::Layout;
use number::DecimalMarks;
use records::Record;
pub(crate) use writer::write;

use crate::array::{Array, byte_count};
use crate::memory;
use crate::texts::Texts;
use crate::value::Value;
use crate::wording::excerpt;

const NOT_UTF8: &str = "is not valid UTF-8; save the file as UTF-8";

/// The rows of a file, and the names above them.
pub struct Table {
    layout: Layout,
    marks: DecimalMarks,
}

/// What is needed to tell a header from data, in a table whose values may be words.
pub struct Words<'a> {
    /// The names that a header may have.
    pub column_names: Vec<&'a str>,
    /// Whether the model knows this word.
    pub is_value: &'a dyn Fn(&str) -> bool,
    /// The model knows every word, so a column's name is a header although it is a value too.
    pub is_free_text: bool,
}

impl Table {
    pub(crate) fn parse(text: &str, words: Option<&Words>) -> Result<Self> {
        let records = parser::parse(text, &Dialect::find(text, words.is_some()))?;
        let layout = Layout::find(records, words)?;
        let marks = DecimalMarks::seen_in(layout.rows().flat_map(Record::cells));
        Ok(Self { layout, marks })
    }

    /// What was left out or assumed, for the user to see.
    pub fn notes(&self) -> &[String] {
        &self.layout.notes
    }

    /// The number of rows of data.
    pub fn rows(&self) -> usize {
        self.layout.rows().len()
    }

    /// The columns of data, numbered from 0 as in the file.
    pub fn columns(&self) -> Range<usize> {
        self.layout.columns.clone()
    }

    /// A column's name, quoted for a message.
    pub fn column_name(&self, column: usize) -> Option<String> {
        self.names(column).next().map(excerpt)
    }

    /// A column's number as a person counts it, and its name if it has one.
    pub fn describe_column(&self, column: usize) -> String {
        match self.column_name(column) {
            Some(name) => format!("column {} ({name})", column + 1),
            None => format!("column {}", column + 1),
        }
    }

    /// The column called `name`: exactly, or else but for case, spaces and underscores.
    pub fn column_named(&self, name: &str) -> Result<Option<usize>> {
        let matching = |is_match: &dyn Fn(&str) -> bool| -> Vec<usize> {
            let columns = self.columns();
            columns
                .filter(|&column| self.names(column).any(is_match))
                .take(2)
                .collect()
        };

        let mut found = matching(&|other| other == name);
        if found.is_empty() {
            found = matching(&|other| loosely(other).eq(loosely(name)));
        }

        match found[..] {
            [first, second] => bail!(
                "columns {} and {} are both named {name:?}; rename one",
                first + 1,
                second + 1
            ),
            _ => Ok(found.first().copied()),
        }
    }

    /// The cells of `columns`, as an array of rows by columns.
    pub fn to_array(&self, columns: Range<usize>, element_type: ElementType) -> Result<Array> {
        let shape = vec![self.rows(), columns.len()];
        let mut bytes = memory::with_capacity(byte_count(element_type, &shape)?)?;

        for row in self.layout.rows() {
            for column in columns.clone() {
                write_cell(row.cell(column), self.marks, element_type, &mut bytes)
                    .map_err(|reason| self.bad_cell(row, column, reason))?;
            }
        }

        Ok(Array::new(element_type, shape, bytes))
    }

    /// The same cells as strings, row by row. `is_known` says whether the model knows a string,
    /// which decides whether the white space around a cell is part of it.
    pub fn to_texts(
        &self,
        columns: Range<usize>,
        is_known: &dyn Fn(&str) -> bool,
    ) -> Result<Texts> {
        let mut texts = Texts::default();

        for row in self.layout.rows() {
            for column in columns.clone() {
                let word = row.word(column, is_known);
                if word.contains(char::REPLACEMENT_CHARACTER) && !is_known(word) {
                    return Err(self.bad_cell(row, column, NOT_UTF8));
                }
                texts.push(word)?;
            }
        }

        Ok(texts)
    }

    fn bad_cell(&self, row: Record, column: usize, reason: impl Display) -> anyhow::Error {
        let (place, cell) = (self.describe_column(column), excerpt(row.cell(column)));
        anyhow!("line {}, {place}: {cell} {reason}", row.line())
    }

    fn names(&self, column: usize) -> impl Iterator<Item = &str> {
        let names = self.layout.headers().map(move |header| header.cell(column));
        names.filter(|name| !name.is_empty())
    }
}

fn write_cell(
    cell: &str,
    marks: DecimalMarks,
    element_type: ElementType,
    bytes: &mut Vec<u8>,
) -> Result<()> {
    // Text has no type, so for a float input 16777217 is a decimal like any other.
    let value = if element_type.is_float() {
        Value::Double(number::read_float(cell, marks)?)
    } else {
        number::read_exact(cell, marks)?
    };

    value.write(element_type, bytes)
}

/// The letters and digits of a name, in lower case. Exporters turn the spaces and punctuation of
/// a column's name into underscores, so only these are compared.
fn loosely(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|character| character.is_alphanumeric())
        .flat_map(char::to_lowercase)
}
