//! Reading a request's JSON, in memory that is proportional to its size.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::compute;
use crate::failure::{Kind, Result};

pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    compute(bytes.len(), || serde_json::from_slice(bytes)).map_err(|error| {
        // The message may quote a string of any length.
        let (text, place) = (
            error.to_string(),
            format!("line {} column {}", error.line(), error.column()),
        );
        let text = match text.floor_char_boundary(300) {
            end if end < text.len() => format!("{}... at {place}", &text[..end]),
            _ => text,
        };
        Kind::Invalid.because(format_args!("cannot read the request's JSON: {text}"))
    })
}

/// A list of at most `MAX` items.
pub struct List<T, const MAX: usize>(pub Vec<T>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T, const MAX: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for ListVisitor<T, MAX> {
    type Value = List<T, MAX>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element()? {
            if items.len() == MAX {
                return Err(Error::custom(format_args!(
                    "a list is longer than the limit of {MAX}"
                )));
            }
            items.push(item);
        }
        Ok(List(items))
    }
}

/// Python writes `NaN` and `Infinity` bare, and Triton reads them. This gives the text with those
/// in quotes, if it has any.
pub fn quote_non_finite(json: &[u8]) -> Option<Vec<u8>> {
    const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];

    let (mut quoted, mut rest, mut is_in_string) = (Vec::new(), json, false);
    while let [first, ..] = rest {
        let word = WORDS
            .into_iter()
            .find(|it| !is_in_string && rest.starts_with(it));
        let length = word.map_or(if *first == b'\\' { 2 } else { 1 }, <[u8]>::len);
        let (token, after) = rest.split_at(length.min(rest.len()));
        let quote = word.map(|_| b'"');
        quoted.extend(quote.iter().chain(token).chain(&quote));
        is_in_string ^= *first == b'"';
        rest = after;
    }
    (quoted.len() > json.len()).then_some(quoted)
}
