//! The elements of a tensor of strings.

use crate::{Error, ErrorKind, Result};

/// Strings that lie end to end, so that a million of them are two allocations.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Texts {
    buffer: String,
    /// Where each string ends in the buffer.
    ends: Vec<usize>,
}

impl Texts {
    pub fn collect(texts: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let mut all = Self::default();
        for text in texts {
            all.push(text.as_ref())?;
        }
        Ok(all)
    }

    #[inline]
    pub fn push(&mut self, text: &str) -> Result<()> {
        if self.buffer.try_reserve(text.len()).is_err() || self.ends.try_reserve(1).is_err() {
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                "no memory for a tensor of strings",
            ));
        }
        self.buffer.push_str(text);
        self.ends.push(self.buffer.len());
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.buffer[start..self.ends[index]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }
}
