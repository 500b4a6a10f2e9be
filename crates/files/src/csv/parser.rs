//! From text to records.
//!
//! `csv_core` does the parsing. Unlike `csv`'s reader it allocates nothing, so a file that does
//! not fit in memory is an error, and it can be fed a line at a time, so blank lines are seen.

use anyhow::{Result, ensure};
use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};

use super::dialect::{Dialect, LineKind, WHITE_SPACE, without_file_marks};
use super::records::{QUOTE, Records, Span};
use crate::memory;
use crate::texts::Texts;

pub fn parse(text: &str, dialect: &Dialect) -> Result<Records> {
    let mut lines = lines(text);
    let mut parser = Parser::new(dialect.separator);
    let mut records = Records::default();
    let (mut comment, mut has_records) = (None, false);

    while let Some(line) = lines.next() {
        let start = records.cells.len();

        match dialect.kind(line.text) {
            LineKind::Comment(text) if !has_records => {
                comment = Some(Line { text, ..line });
                continue;
            }
            LineKind::Separator(_) if !has_records => continue,
            LineKind::Comment(_) | LineKind::Fence => continue,
            LineKind::Blank => records.cells.push(line.text)?,
            LineKind::Record | LineKind::Separator(_) => {
                has_records = true;
                let is_whole = parser.read_record(line, &mut lines, &mut records.cells)?;
                ensure!(
                    is_whole,
                    "line {} opens a quote that is never closed",
                    line.number
                );
            }
        }

        let span = line.span(start, &records.cells);
        memory::push(&mut records.spans, span)?;
    }

    if let Some(line) = comment.filter(|line| !line.text.trim().is_empty()) {
        let start = records.cells.len();
        if parser.read_record(line, std::iter::empty(), &mut records.cells)? {
            records.comment = Some(line.span(start, &records.cells));
        }
    }

    Ok(records)
}

#[derive(Clone, Copy)]
struct Line<'a> {
    /// Counted from 1.
    number: usize,
    text: &'a str,
    /// The line break after the text.
    ending: &'a str,
}

impl Line<'_> {
    /// The record that starts on this line, and has the last of `cells` from `start` on.
    fn span(&self, start: usize, cells: &Texts) -> Span {
        Span {
            line: self.number,
            start,
            end: cells.len(),
        }
    }
}

fn lines(mut rest: &str) -> impl Iterator<Item = Line<'_>> {
    // Python's `csv` module writes the first on Windows, unless it is told not to.
    const ENDINGS: [&str; 4] = ["\r\r\n", "\r\n", "\r", "\n"];

    (1..).map_while(move |number| {
        if rest.is_empty() {
            return None;
        }
        let length = rest.bytes().position(|byte| matches!(byte, b'\r' | b'\n'));
        let (text, tail) = rest.split_at(length.unwrap_or(rest.len()));
        let ending = ENDINGS.into_iter().find(|ending| tail.starts_with(ending));
        let ending = ending.unwrap_or_default();

        rest = &tail[ending.len()..];
        Some(Line {
            number,
            text: without_file_marks(text),
            ending,
        })
    })
}

struct Parser {
    reader: Reader,
    separator: u8,
    /// What has been read of the current cell.
    cell: Vec<u8>,
}

impl Parser {
    fn new(separator: u8) -> Self {
        Self {
            reader: ReaderBuilder::new()
                .delimiter(separator)
                .terminator(Terminator::Any(b'\n'))
                .build(),
            separator,
            cell: Vec::new(),
        }
    }

    /// Appends the cells of the record that starts on `first`, and takes more lines from `rest`
    /// while a quote is open. Returns false if the lines end inside that quote.
    fn read_record<'a>(
        &mut self,
        first: Line<'a>,
        rest: impl Iterator<Item = Line<'a>>,
        cells: &mut Texts,
    ) -> Result<bool> {
        for line in std::iter::once(first).chain(rest) {
            if self.separator == WHITE_SPACE {
                for (index, word) in line.text.split_ascii_whitespace().enumerate() {
                    self.feed(if index == 0 { "" } else { " " }, cells)?;
                    self.feed(word, cells)?;
                }
            } else {
                self.feed(line.text, cells)?;
            }

            self.feed("\n", cells)?;
            if self.cell.is_empty() {
                return Ok(true);
            }

            // The line break is part of a quoted cell, which keeps the file's own spelling of it.
            self.cell.pop();
            memory::reserve(&mut self.cell, line.ending.len())?;
            self.cell.extend(line.ending.bytes());
        }

        Ok(false)
    }

    /// Parses `input`, and appends the cells that end in it.
    fn feed(&mut self, mut input: &str, cells: &mut Texts) -> Result<()> {
        let separator = char::from(self.separator);
        let is_padding = |character| matches!(character, ' ' | '\t') && character != separator;
        let mut output = [0; 256];

        while !input.is_empty() {
            // People write `1, "a"`, and a quote counts only at the very start of a cell.
            let unpadded = input.trim_start_matches(is_padding);
            if self.cell.is_empty() && unpadded.starts_with(QUOTE) {
                input = unpadded;
                self.cell.push(QUOTE as u8);
            }

            let mut bytes = input.as_bytes();
            let result = loop {
                let (result, read, written) = self.reader.read_field(bytes, &mut output);
                bytes = &bytes[read..];
                memory::reserve(&mut self.cell, written)?;
                self.cell.extend_from_slice(&output[..written]);

                if result != ReadFieldResult::OutputFull {
                    break result;
                }
            };
            input = &input[input.len() - bytes.len()..];

            if matches!(result, ReadFieldResult::Field { .. }) {
                cells.push(str::from_utf8(&self.cell)?)?;
                self.cell.clear();
            }
        }

        Ok(())
    }
}
