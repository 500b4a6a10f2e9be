//! Results as Markdown.

use std::fmt;

/// A table whose first column names the row and whose others hold figures.
pub struct Table {
    /// The first holds the headings.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self {
            rows: vec![headings.iter().map(ToString::to_string).collect()],
        }
    }

    pub fn push(&mut self, cells: impl Into<Vec<String>>) {
        self.rows.push(cells.into());
    }

    fn width(&self, column: usize) -> usize {
        let widths = self.rows.iter().map(|row| row[column].chars().count());
        widths.max().unwrap_or(0)
    }
}

/// Pads the cells, so that the table also reads well in a terminal.
impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, row) in self.rows.iter().enumerate() {
            write!(formatter, "| {:<1$} |", row[0], self.width(0))?;
            for (column, cell) in row.iter().enumerate().skip(1) {
                write!(formatter, " {cell:>0$} |", self.width(column))?;
            }
            writeln!(formatter)?;

            if index == 0 {
                write!(formatter, "|-{}-|", "-".repeat(self.width(0)))?;
                for column in 1..row.len() {
                    write!(formatter, "-{}:|", "-".repeat(self.width(column)))?;
                }
                writeln!(formatter)?;
            }
        }
        Ok(())
    }
}
