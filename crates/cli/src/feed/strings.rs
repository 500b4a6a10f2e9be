//! The mapping between the strings in files and the codes that a device sees.

use std::cell::RefCell;

use anyhow::Result;
use microtome::{Codebook, Vocabulary};

use crate::array::Array;
use crate::files::texts::Texts;
use crate::terminal::excerpt;

#[derive(Debug, Default)]
pub struct Strings {
    vocabulary: Vocabulary,
    codebook: RefCell<Codebook>,
}

impl Strings {
    pub fn new(vocabulary: Vocabulary) -> Self {
        Self {
            codebook: vocabulary.codebook().into(),
            vocabulary,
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
        let mut codebook = self.codebook.borrow_mut();
        let code = |text| Ok(codebook.encode(text)?);
        Array::of_integers(shape, texts.iter().map(code))
    }

    /// Turns the codes of an output back into strings, if the model declares it as strings.
    pub fn decode(&self, name: &str, array: Array) -> Result<Array> {
        if !self.covers(name) {
            return Ok(array);
        }

        let codebook = self.codebook.borrow();
        let mut texts = Texts::default();
        for code in array.integers() {
            texts.push(codebook.decode(code))?;
        }
        Array::of_texts(array.shape, texts)
    }

    /// Names the strings that the model does not know, since a device's errors show only codes.
    pub fn explain_unknown(&self) -> Option<String> {
        const MAX_SHOWN: usize = 5;

        let codebook = self.codebook.borrow();
        let shown: Vec<_> = (codebook.unknown().take(MAX_SHOWN))
            .map(|(text, code)| format!("{} (sent as {code})", excerpt(text)))
            .collect();
        (!shown.is_empty()).then(|| format!("the model does not know {}", shown.join(", ")))
    }
}
