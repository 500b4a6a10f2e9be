//! Finds the table among a file's records: past its titles, under its header, beside its index.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::number::{is_missing, is_number};
use super::records::{Record, Records, Span};
use super::{Words, loosely};
use crate::memory;
use crate::wording::{counted, excerpt};

const NO_VALUES: &str = "the file has no rows of values";

pub struct Layout {
    records: Records,
    /// Rows of names. There may be several, such as one of names and one of units.
    headers: Vec<Span>,
    /// The index of the first record of data. Every later record is data too.
    first_row: usize,
    pub columns: Range<usize>,
    pub notes: Vec<String>,
}

impl Layout {
    pub fn find(records: Records, words: Option<&Words>) -> Result<Self> {
        let mut layout = Self {
            records,
            headers: Vec::new(),
            first_row: 0,
            columns: 0..0,
            notes: Vec::new(),
        };

        match words {
            Some(words) => layout.find_among_words(words)?,
            None => layout.find_among_numbers()?,
        }
        Ok(layout)
    }

    pub fn headers(&self) -> impl Iterator<Item = Record<'_>> {
        self.records.get_all(&self.headers)
    }

    pub fn rows(&self) -> impl DoubleEndedIterator<Item = Record<'_>> + ExactSizeIterator + Clone {
        self.records.get_all(&self.records.spans[self.first_row..])
    }

    fn filled_rows(&self) -> impl DoubleEndedIterator<Item = Record<'_>> + Clone {
        self.rows().filter(|row| row.has_content())
    }

    /// The records above the data that hold something.
    fn above(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        let above = self.records.iter().take(self.first_row);
        above.filter(|record| record.has_content())
    }

    /// The data starts at the first record that holds values, and is no remark.
    fn find_among_numbers(&mut self) -> Result<()> {
        let width = commonest_width(self.records.iter());
        let is_data = |record| has_values(record) && !is_remark(record, width);
        let Some(first_row) = self.records.iter().position(is_data) else {
            match self.records.iter().rfind(|record| record.has_content()) {
                Some(last) => bail!(
                    "the file has no rows of numbers; line {} starts with {}",
                    last.line(),
                    excerpt(last.filled().next().unwrap_or_default())
                ),
                None => bail!("the file has no rows of numbers"),
            }
        };
        (self.first_row, self.columns) = (first_row, 0..width);

        self.take_headers()?;
        self.take_numbered_header()?;
        self.check_widths(self.filled_rows())?;
        self.drop_index();
        self.drop_empty_rows();
        Ok(())
    }

    /// The header is the first line that names an input, or else a first line without any value.
    fn find_among_words(&mut self, words: &Words) -> Result<()> {
        let is_value = |cell: &str| is_number(cell) || (words.is_value)(cell);
        let is_name = |cell: &str| {
            let mut names = words.column_names.iter();
            (words.is_free_text || !is_value(cell))
                && names.any(|name| loosely(name).eq(loosely(cell)))
        };
        let holds = |record: Record, is_wanted: &dyn Fn(&str) -> bool| {
            let mut cells = (0..record.len()).map(|column| record.word(column, words.is_value));
            cells.any(|cell| !cell.is_empty() && is_wanted(cell))
        };

        let (named, first) = {
            let lines = (self.records.iter().enumerate()).filter(|(_, record)| !record.is_blank());
            let named = (lines.clone())
                .take_while(|&(_, record)| !holds(record, &is_value) || holds(record, &is_name))
                .find(|&(_, record)| holds(record, &is_name));
            (named, lines.clone().next())
        };
        let unnamed = first.filter(|&(_, record)| {
            named.is_none() && !holds(record, &is_value) && !record.is_one_empty_cell()
        });
        if let Some((_, record)) = unnamed {
            self.notes.push(format!(
                "line {} is taken as a header: the model knows none of its words",
                record.line()
            ));
        }

        if let Some((index, header)) = named.or(unnamed) {
            let titles = self.records.iter().take(index);
            let titles = titles.filter(|title| !title.is_blank());
            self.notes.extend(skip_note(titles, "above the table"));
            self.headers.push(header.span);
            self.first_row = index + 1;
        }

        let lines = || self.rows().filter(|row| !row.is_blank());
        ensure!(lines().next().is_some(), NO_VALUES);

        let header_width = self.headers().next().map(Record::width);
        let width = header_width.or_else(|| lines().map(Record::width).max());
        self.columns = 0..width.unwrap_or_default().max(1);

        self.check_widths(self.rows().filter(|row| !row.is_blank()))?;
        if !self.headers.is_empty() {
            self.drop_index();
        }
        self.drop_blank_lines(words)
    }

    fn take_headers(&mut self) -> Result<()> {
        // A header may be wider than the values, when the last column is empty in every row.
        let first_row_cells = self.rows().next().map_or(0, Record::len);
        let widths = self.columns.end..=self.columns.end.max(first_row_cells);
        let is_header = |record: &Record| widths.contains(&record.width()) && !has_values(*record);

        let mut headers = memory::collect(self.above().filter(is_header).map(|it| it.span))?;

        // Only the first header is expected. Any other may be a row of spoiled values.
        let first_header = headers.first().map(|header| header.line);
        let skipped = self.above().filter(|it| Some(it.line()) != first_header);
        self.notes.extend(skip_note(skipped, "above the table"));

        if headers.is_empty() {
            let comment = self.records.comment;
            headers.extend(comment.filter(|&span| is_header(&self.records.get(span))));
        }
        if let Some(&header) = headers.last() {
            self.columns.end = self.records.get(header).width();
        }
        self.headers = headers;
        Ok(())
    }

    /// pandas names the columns 0, 1, 2 when it has no names, and that looks like a row of data.
    fn take_numbered_header(&mut self) -> Result<()> {
        let first = self.records.get(self.records.spans[self.first_row]);
        let below = || self.filled_rows().skip(1);

        let has_index = first.cell(0).is_empty();
        let is_numbered = (usize::from(has_index)..first.width())
            .enumerate()
            .all(|(number, column)| first.cell(column) == number.to_string());
        if !is_numbered || below().next().is_none() || !self.headers.is_empty() {
            return Ok(());
        }

        // pandas writes a column's values all as floats or all as integers.
        let (mut has_floats, mut is_mixed) = (false, false);
        for column in 0..first.width() {
            let is_float = |row: Record| row.cell(column).parse::<i128>().is_err();
            let is_all_floats = below().all(is_float);
            has_floats |= is_all_floats;
            is_mixed |= !is_all_floats && below().any(is_float);
        }
        let is_long = first.width() >= 3;
        let (span, line) = (first.span, first.line());

        if has_index || (is_long && has_floats && !is_mixed) {
            self.notes
                .push(format!("line {line} is taken as pandas' column numbers"));
            self.headers.push(span);
            self.first_row += 1;
        } else if is_mixed || !(is_long || has_floats) {
            self.notes.push(format!(
                "line {line} is taken as data, not as column numbers"
            ));
        } else {
            bail!(
                "line {line} counts up from 0, so it could be data or pandas' column numbers; \
                 delete it if it is a header, or else put a line of column names above it"
            );
        }

        Ok(())
    }

    fn check_widths<'a>(&self, rows: impl Iterator<Item = Record<'a>>) -> Result<()> {
        let expected = self.columns.end;

        for row in rows {
            // Missing values at the end of a row are reported with their column, if it is used.
            ensure!(
                row.width() <= expected && row.len() >= expected,
                "line {} has {} and the table has {expected}; it starts with {}. \
                 Complete the line, or remove it",
                row.line(),
                counted(row.width(), "column"),
                excerpt(row.cell(0)),
            );
        }

        Ok(())
    }

    /// Drops leading columns that are empty, or that the header leaves without a name.
    fn drop_index(&mut self) {
        while self.columns.len() > 1 {
            let column = self.columns.start;
            let is_empty = self.rows().all(|row| row.cell(column).is_empty());
            let is_unnamed = self.headers().all(|header| {
                let name = header.cell(column);
                name.is_empty() || name.starts_with("Unnamed: ")
            });

            if !is_unnamed || (self.headers.is_empty() && !is_empty) {
                break;
            }

            let number = column + 1;
            let reason = if is_empty {
                "empty"
            } else {
                "an unnamed index"
            };
            self.notes
                .push(format!("column {number} is left out: it is {reason}"));
            self.columns.start += 1;
        }
    }

    /// Drops the rows of a table of numbers that hold nothing.
    ///
    /// In a table of one column such a row is a missing value. It stays, to be reported with its
    /// line, because dropping it would shift every later output.
    fn drop_empty_rows(&mut self) {
        let is_value = |record: &Record| record.has_content() || record.is_one_empty_cell();

        // Values may also be missing between the first number and the text above it.
        let text_above = self.above().last().map_or(0, Record::line);
        let is_under_header = self.headers.last().is_some_and(|it| it.line == text_above);
        let below_text = || self.records.iter().filter(|it| it.line() > text_above);
        let first = below_text().find(|record| is_under_header || is_value(record));
        let last = below_text().rfind(is_value);
        let table = lines_between(first, last);

        let (is_one_column, is_only_column) = (self.columns.len() == 1, self.columns.end == 1);
        if !is_one_column {
            let mut filled = self.filled_rows();
            let inside = lines_between(filled.next(), filled.next_back());
            let bare = self.rows().filter(|row| {
                inside.contains(&row.line()) && !row.has_content() && !row.is_blank()
            });
            drop(filled);
            self.notes.extend(skip_note(bare, "without values"));
        }

        self.keep_rows(|row| {
            let is_missing_value = is_one_column && (is_only_column || !row.is_blank());
            table.contains(&row.line()) && (row.has_content() || is_missing_value)
        });
    }

    /// Drops the blank lines of a table of words. Inside a table of one column a blank line is a
    /// missing value, which only a model that knows the empty string can take.
    fn drop_blank_lines(&mut self, words: &Words) -> Result<()> {
        let is_only_column = self.columns.end == 1;
        let has_header = !self.headers.is_empty();
        let first = self.rows().find(|row| has_header || !row.is_blank());
        // Spreadsheets leave rows of bare separators below a table.
        let is_padding = |row: &Record| {
            let is_bare = row.len() > 1 && !row.has_content();
            row.is_blank() || (is_bare && !(words.is_value)(""))
        };
        let table = lines_between(first, self.rows().rfind(|row| !is_padding(row)));
        ensure!(!table.is_empty(), NO_VALUES);

        self.keep_rows(|row| table.contains(&row.line()) && (is_only_column || !row.is_blank()));

        let is_missing =
            |row: &Record| row.is_blank() && !(words.is_value)(row.word(0, words.is_value));
        match self.rows().find(is_missing) {
            Some(row) => bail!(
                "line {} is blank, which in a table of one column is a missing value; \
                 fill it in, write \"\" for an empty string, or remove the line",
                row.line()
            ),
            None => Ok(()),
        }
    }

    /// Makes the records that `keep` accepts the rows of data, and forgets the others.
    fn keep_rows(&mut self, keep: impl FnMut(Record<'_>) -> bool) {
        self.records.retain(keep);
        self.first_row = 0;
    }
}

/// The numbers of the lines from one record to another, or none if either is absent.
fn lines_between(first: Option<Record>, last: Option<Record>) -> Range<usize> {
    let ends = first.zip(last);
    ends.map_or(0..0, |(first, last)| first.line()..last.line() + 1)
}

fn skip_note<'a>(mut skipped: impl Iterator<Item = Record<'a>>, kind: &str) -> Option<String> {
    let first = skipped.next()?.line();
    let lines = counted(1 + skipped.count(), "line");
    Some(format!("skipped {lines} {kind}, from line {first}"))
}

/// The commonest width of the records with values; of equally common ones, the greatest.
fn commonest_width<'a>(records: impl Iterator<Item = Record<'a>>) -> usize {
    let mut counts = BTreeMap::new();
    for record in records.filter(|&record| has_values(record)) {
        *counts.entry(record.width()).or_insert(0_usize) += 1;
    }

    let commonest = counts.into_iter().max_by_key(|&(_, count)| count);
    commonest.map_or(0, |(width, _)| width)
}

/// Whether a record was meant as data, even if spoiled, and so must not pass for a header.
fn has_values(record: Record) -> bool {
    record.has_content() && (record.filled().any(is_number) || record.filled().all(resembles_value))
}

fn resembles_value(cell: &str) -> bool {
    let unsigned = cell.trim_start_matches(['-', '+', '.', '(', '$', '€', '£', '<', '>', '~']);
    is_missing(cell) || unsigned.starts_with(char::is_numeric)
}

/// A line above the table such as `Rows,20`: it opens with text and has another width.
fn is_remark(record: Record, width: usize) -> bool {
    let is_text = |cell: &str| !is_number(cell) && !resembles_value(cell);
    let texts = record.filled().filter(|cell| is_text(cell)).count();

    record.width() != width && is_text(record.cell(0)) && 2 * texts >= record.filled().count()
}
