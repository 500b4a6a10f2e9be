//! The strings of a model, which a device sees as numbers.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use hashbrown::HashTable;
use microtome_compiler::{Budget, Outline};

use crate::source::file_error;
use crate::{Error, ErrorKind, ModelSource, Result};

/// The labels and categories of a model whose file has inputs or outputs of strings.
///
/// On a device such a tensor is `int64` and holds a *code* for each string. A [`Codebook`] also has
/// codes for strings that the model does not know. Clones share their strings.
#[derive(Clone, Debug, Default)]
pub struct Vocabulary {
    tensors: Arc<[String]>,
    known: Arc<Table>,
}

/// Translates between strings and codes for one run, at a cost that does not depend on the size of
/// the [`Vocabulary`].
///
/// Each string that the model does not know gets a code of its own, since the model may compare it
/// with another or pass it on.
#[derive(Clone, Debug, Default)]
pub struct Codebook {
    known: Arc<Table>,
    unknown: Table,
}

/// Strings with consecutive codes.
#[derive(Clone, Debug, Default)]
struct Table {
    strings: Vec<String>,
    /// Positions in `strings`.
    index: HashTable<usize>,
    hasher: RandomState,
}

impl Table {
    fn find(&self, text: &str) -> Option<usize> {
        let is_it = |&position: &usize| self.strings[position] == text;
        self.index.find(self.hasher.hash_one(text), is_it).copied()
    }

    /// Adds a string, and returns its position.
    fn push(&mut self, text: &str) -> Result<usize> {
        let rehash = |&position: &usize| self.hasher.hash_one(&self.strings[position][..]);
        let (mut copy, position) = (String::new(), self.strings.len());
        let has_room =
            self.index.try_reserve(1, rehash).is_ok() && copy.try_reserve_exact(text.len()).is_ok();
        if !has_room || self.strings.try_reserve(1).is_err() {
            let message = "out of memory for the codes of strings";
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }

        copy.push_str(text);
        self.strings.push(copy);
        let hash = |&position: &usize| self.hasher.hash_one(&self.strings[position][..]);
        self.index.insert_unique(hash(&position), position, hash);
        Ok(position)
    }
}

impl ModelSource {
    /// The model's strings. It is empty if no input or output holds any.
    pub fn vocabulary(&self) -> Result<Vocabulary> {
        if !Outline::has_strings(self.skeleton()) {
            return Ok(Vocabulary::default());
        }
        let outline =
            Outline::read(self.as_bytes()?, &Budget::new(usize::MAX)).map_err(file_error)?;
        let mut known = Table::default();
        for text in outline.strings() {
            known.push(&String::from_utf8_lossy(text))?;
        }
        Ok(Vocabulary {
            tensors: outline.string_ports().into(),
            known: Arc::new(known),
        })
    }
}

impl Vocabulary {
    /// Whether the input or output of this name holds codes.
    pub fn covers(&self, tensor: &str) -> bool {
        self.tensors.iter().any(|name| name == tensor)
    }

    /// The code of a string, if the model knows it.
    pub fn code(&self, text: &str) -> Option<i64> {
        self.known.find(text).map(|code| code as i64)
    }

    /// Every string, each at the position of its code.
    pub fn strings(&self) -> &[String] {
        &self.known.strings
    }

    /// A codebook that has met no unknown string yet.
    pub fn codebook(&self) -> Codebook {
        Codebook {
            known: self.known.clone(),
            unknown: Table::default(),
        }
    }
}

impl Codebook {
    /// The code to give the device for a string. It fails only if there is no memory for a new one.
    pub fn encode(&mut self, text: &str) -> Result<i64> {
        let Self { known, unknown } = self;
        let code = match known.find(text) {
            Some(code) => code,
            None => {
                known.strings.len() + unknown.find(text).map_or_else(|| unknown.push(text), Ok)?
            }
        };
        Ok(code as i64)
    }

    /// The string of a code that the device gave. It is empty for a number that is no code.
    pub fn decode(&self, code: i64) -> &str {
        let (known, unknown) = (&self.known.strings, &self.unknown.strings);
        let find = |index: usize| {
            known
                .get(index)
                .or_else(|| unknown.get(index - known.len()))
        };
        usize::try_from(code)
            .ok()
            .and_then(find)
            .map_or("", |text| text)
    }

    /// The strings that were encoded and that the model does not know, with their codes, in order.
    pub fn unknown(&self) -> impl Iterator<Item = (&str, i64)> {
        let texts = self.unknown.strings.iter().map(String::as_str);
        texts.zip(self.known.strings.len() as i64..)
    }
}
