//! A list of strings in one buffer.

use crate::memory::{self, OutOfMemory};

/// Strings that lie end to end. A file may hold millions of short ones, and a `String` for each
/// would take several times the memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Texts {
    buffer: String,
    /// Where each string ends in the buffer.
    ends: Vec<usize>,
}

impl Texts {
    /// Appends a string.
    pub fn push(&mut self, text: &str) -> Result<(), OutOfMemory> {
        memory::reserve_text(&mut self.buffer, text.len())?;
        memory::push(&mut self.ends, self.buffer.len() + text.len())?;
        self.buffer.push_str(text);
        Ok(())
    }

    /// The number of strings.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are no strings.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Each string, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|index| &self[index])
    }
}

impl std::ops::Index<usize> for Texts {
    type Output = str;

    fn index(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.buffer[start..self.ends[index]]
    }
}
