//! The parsed cells of a file, and views of one record or one cell.

use crate::texts::Texts;

/// Marks the stored text of a cell that was in quotes. No other cell can start with it.
pub const QUOTE: char = '"';

/// Every record of a file but its comments. A blank line is a record too.
#[derive(Default)]
pub struct Records {
    pub cells: Texts,
    pub spans: Vec<Span>,
    /// A comment just above the first record, which is where `numpy.savetxt` puts a header.
    pub comment: Option<Span>,
}

/// Where a record's cells are in [`Records::cells`].
#[derive(Clone, Copy)]
pub struct Span {
    /// The line that the record starts on, counted from 1.
    pub line: usize,
    pub start: usize,
    pub end: usize,
}

impl Records {
    pub fn get(&self, span: Span) -> Record<'_> {
        let cells = &self.cells;
        Record { span, cells }
    }

    pub fn get_all<'a>(
        &'a self,
        spans: &'a [Span],
    ) -> impl DoubleEndedIterator<Item = Record<'a>> + ExactSizeIterator + Clone {
        spans.iter().map(|&span| self.get(span))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Record<'_>> + ExactSizeIterator + Clone {
        self.get_all(&self.spans)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(Record<'_>) -> bool) {
        let cells = &self.cells;
        self.spans.retain(|&span| keep(Record { span, cells }));
    }
}

/// One row of cells.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub span: Span,
    cells: &'a Texts,
}

impl<'a> Record<'a> {
    pub fn line(self) -> usize {
        self.span.line
    }

    /// The number of cells, empty ones included.
    pub fn len(self) -> usize {
        self.span.end - self.span.start
    }

    /// The number of cells up to the last that holds something.
    pub fn width(self) -> usize {
        let last = self.cells().rposition(|cell| !cell.is_empty());
        last.map_or(0, |column| column + 1)
    }

    /// Whether it has a cell that holds something.
    pub fn has_content(self) -> bool {
        self.filled().next().is_some()
    }

    /// Whether it is a line of nothing but white space.
    pub fn is_blank(self) -> bool {
        self.len() == 1 && self.stored(0).trim().is_empty()
    }

    /// Whether it is `""`, as pandas writes a missing value in a table of one column.
    pub fn is_one_empty_cell(self) -> bool {
        self.len() == 1 && !self.is_blank() && !self.has_content()
    }

    /// A cell without the white space around it. It is empty beyond the end of the record.
    pub fn cell(self, column: usize) -> &'a str {
        let stored = self.stored(column);
        stored.strip_prefix(QUOTE).unwrap_or(stored).trim()
    }

    /// A cell as a string value, where white space may be part of the value or only padding.
    ///
    /// The spelling that the model knows decides. If it knows neither, quotes keep the white space.
    pub fn word(self, column: usize, is_known: &dyn Fn(&str) -> bool) -> &'a str {
        let stored = self.stored(column);
        let quoted = stored.strip_prefix(QUOTE);
        let exact = quoted.unwrap_or(stored);
        let trimmed = exact.trim();

        if exact == trimmed {
            return exact;
        }

        // A file may put a space after each separator, before a value that starts with its own.
        let unpadded = exact.strip_prefix(' ').unwrap_or(exact);
        let known = [exact, unpadded, trimmed]
            .into_iter()
            .find(|word| is_known(word));
        known.unwrap_or(if quoted.is_some() { exact } else { trimmed })
    }

    /// Each cell, as [`Self::cell`] gives it.
    pub fn cells(self) -> impl DoubleEndedIterator<Item = &'a str> + ExactSizeIterator + Clone {
        (0..self.len()).map(move |column| self.cell(column))
    }

    /// The cells that are not empty.
    pub fn filled(self) -> impl Iterator<Item = &'a str> {
        self.cells().filter(|cell| !cell.is_empty())
    }

    fn stored(self, column: usize) -> &'a str {
        if column < self.len() {
            &self.cells[self.span.start + column]
        } else {
            ""
        }
    }
}
