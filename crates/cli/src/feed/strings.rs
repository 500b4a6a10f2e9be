//! The mapping between the strings in files and the codes that a device sees.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use hashbrown::HashTable;
use microtome::Vocabulary;

use crate::array::Array;
use crate::files::memory::OutOfMemory;
use crate::files::texts::Texts;
use crate::terminal::excerpt;

#[derive(Debug, Default)]
pub struct Strings {
    vocabulary: Vocabulary,
    /// Strings that the model does not know. Each gets a code of its own, after the vocabulary's,
    /// since the model may compare or return them.
    unknown: RefCell<Interner>,
}

/// Numbers distinct strings in the order in which they come.
#[derive(Debug, Default)]
struct Interner {
    texts: Texts,
    /// Indices into `texts`.
    table: HashTable<usize>,
    hasher: RandomState,
}

impl Interner {
    fn intern(&mut self, text: &str) -> Result<usize, OutOfMemory> {
        let hash = self.hasher.hash_one(text);
        if let Some(&index) = self.table.find(hash, |&index| &self.texts[index] == text) {
            return Ok(index);
        }

        let index = self.texts.len();
        self.texts.push(text)?;
        let rehash = |&index: &usize| self.hasher.hash_one(&self.texts[index]);
        self.table.try_reserve(1, rehash).or(Err(OutOfMemory))?;
        self.table.insert_unique(hash, index, rehash);
        Ok(index)
    }
}

impl Strings {
    pub fn new(vocabulary: Vocabulary) -> Self {
        Self {
            vocabulary,
            ..Self::default()
        }
    }

    pub fn covers(&self, tensor: &str) -> bool {
        self.vocabulary.covers(tensor)
    }

    pub fn is_known(&self, text: &str) -> bool {
        self.vocabulary.code(text).is_some()
    }

    /// The `int64` array of the codes of `texts`.
    pub fn encode(&self, texts: &Texts, shape: Vec<usize>) -> Result<Array> {
        let mut unknown = self.unknown.borrow_mut();
        let code = |text| match self.vocabulary.code(text) {
            Some(code) => Ok(code),
            None => Ok((self.vocabulary.strings().len() + unknown.intern(text)?).try_into()?),
        };
        Array::of_integers(shape, texts.iter().map(code))
    }

    /// Turns the codes of an output back into strings, if the model declares it as strings.
    pub fn decode(&self, name: &str, array: Array) -> Result<Array> {
        if !self.covers(name) {
            return Ok(array);
        }

        let (known, unknown) = (self.vocabulary.strings(), &self.unknown.borrow().texts);
        let mut texts = Texts::default();
        for code in array.integers() {
            texts.push(match usize::try_from(code) {
                Ok(code) if code < known.len() => &known[code],
                Ok(code) if code - known.len() < unknown.len() => &unknown[code - known.len()],
                _ => "",
            })?;
        }
        Array::of_texts(array.shape, texts)
    }

    /// Names the strings that the model does not know, since a device's errors show only codes.
    pub fn explain_unknown(&self) -> Option<String> {
        const MAX_SHOWN: usize = 5;

        let unknown = &self.unknown.borrow().texts;
        let shown: Vec<_> = (self.vocabulary.strings().len()..)
            .zip(unknown.iter().take(MAX_SHOWN))
            .map(|(code, text)| format!("{} (sent as {code})", excerpt(text)))
            .collect();
        (!shown.is_empty()).then(|| format!("the model does not know {}", shown.join(", ")))
    }
}
