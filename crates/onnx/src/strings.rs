//! The codes that stand for a file's strings. A client and a device each work them out from the file.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;

use crate::proto::field::{attribute, function, graph, model, node, tensor};
use crate::wire::all;
use crate::{Error, ErrorKind, Result};

/// What a `LabelEncoder` of strings gives for an unknown key, unless it says otherwise.
pub const DEFAULT_LABEL: &[u8] = b"_Unused";

/// Distinct strings, whose codes count up from zero.
#[derive(Clone, Debug, Default)]
pub struct Table {
    strings: Vec<String>,
    /// Positions in `strings`.
    index: HashTable<usize>,
    hasher: RandomState,
}

impl Table {
    /// The most that it spends on a string, beside the string's bytes.
    pub const ENTRY_BYTES: usize = 128;

    /// The strings that the tensors of a checked file may hold, in the order of their first mention.
    /// `admit` sees each before it is added.
    pub fn of<E: From<Error>>(
        file: &[u8],
        mut admit: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut table = Self::default();
        let visit = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            if table.find(&text).is_none() {
                admit(&text)?;
                table.push(&text)?;
            }
            Ok(())
        };
        let names = all(file, model::FUNCTION).flat_map(|each| all(each, function::NAME));
        Walk {
            functions: names.collect(),
            visit,
        }
        .model(file)
        .map(|()| table)
    }

    /// Every string, each at the position of its code.
    pub fn strings(&self) -> &[String] {
        &self.strings
    }

    /// The code of a string.
    pub fn find(&self, text: &str) -> Option<usize> {
        let is_it = |&position: &usize| self.strings[position] == text;
        self.index.find(self.hasher.hash_one(text), is_it).copied()
    }

    /// The code of a string, which is added if it is new.
    pub fn intern(&mut self, text: &str) -> Result<usize> {
        self.find(text).map_or_else(|| self.push(text), Ok)
    }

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

/// Visits a file's strings without decoding it, since a forest is large and has only a few.
struct Walk<'a, F> {
    /// Any attribute of a call of one of these may become a string.
    functions: HashSet<&'a [u8]>,
    visit: F,
}

impl<E, F: FnMut(&[u8]) -> Result<(), E>> Walk<'_, F> {
    fn model(mut self, file: &[u8]) -> Result<(), E> {
        all(file, model::GRAPH).try_for_each(|each| self.graph(each))?;
        for each in all(file, model::FUNCTION) {
            all(each, function::DEFAULT).try_for_each(|default| self.any_strings(default))?;
            all(each, function::NODE).try_for_each(|each| self.node(each))?;
        }
        Ok(())
    }

    fn graph(&mut self, message: &[u8]) -> Result<(), E> {
        let tensors = all(message, graph::INITIALIZER);
        tensors
            .flat_map(|each| all(each, tensor::STRING_DATA))
            .try_for_each(&mut self.visit)?;
        all(message, graph::NODE).try_for_each(|each| self.node(each))
    }

    fn node(&mut self, message: &[u8]) -> Result<(), E> {
        let operator = all(message, node::OPERATOR).last().unwrap_or_default();
        let is_call = self.functions.contains(operator);
        let (mut gives_strings, mut default) = (false, None);

        for each in all(message, node::ATTRIBUTE) {
            let name = all(each, attribute::NAME).next().unwrap_or_default();
            match name {
                _ if is_call => self.any_strings(each)?,
                b"default_string" => {
                    default = Some(all(each, attribute::STRING).last().unwrap_or_default())
                }
                b"value_string" => {
                    (self.visit)(all(each, attribute::STRING).last().unwrap_or_default())?
                }
                _ if name.ends_with(b"_strings") => {
                    gives_strings |= name == b"values_strings";
                    all(each, attribute::STRINGS).try_for_each(&mut self.visit)?;
                }
                _ if name == b"value" || name.ends_with(b"_tensor") => {
                    gives_strings |=
                        name == b"values_tensor" && tensor_strings(each).next().is_some();
                    tensor_strings(each).try_for_each(&mut self.visit)?;
                }
                b"body" | b"then_branch" | b"else_branch" => {
                    all(each, attribute::GRAPH).try_for_each(|each| self.graph(each))?;
                }
                _ => {}
            }
        }
        match gives_strings {
            true => (self.visit)(default.unwrap_or(DEFAULT_LABEL)),
            false => Ok(()),
        }
    }

    fn any_strings(&mut self, message: &[u8]) -> Result<(), E> {
        let plain = all(message, attribute::STRING).chain(all(message, attribute::STRINGS));
        plain
            .chain(tensor_strings(message))
            .try_for_each(&mut self.visit)
    }
}

fn tensor_strings(message: &[u8]) -> impl Iterator<Item = &[u8]> {
    all(message, attribute::TENSOR).flat_map(|each| all(each, tensor::STRING_DATA))
}
