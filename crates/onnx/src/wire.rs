//! The fields of a protobuf message, read without decoding them.

use prost::encoding::{decode_varint, encode_varint};

use crate::Result;
use crate::proto::field::{attribute, function, graph, model, node};

/// Why bytes are not an ONNX model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A field runs past the end, by at least so many bytes.
    Cut(u64),
    /// They are no protobuf message.
    Malformed,
    /// They are some other message.
    NoGraph,
    /// Its subgraphs lie too deep within each other.
    TooDeep,
}

/// One field of a message.
pub struct Field<'a> {
    /// Which field it is.
    pub number: u32,
    /// The contents, if the field is a message, a string or a packed list.
    pub delimited: Option<&'a [u8]>,
    /// The same, or else the bytes of its one number. A list has the same ones, packed or not.
    pub payload: &'a [u8],
    /// The field as it stands in the file, key included.
    pub encoded: &'a [u8],
}

/// A message that can hold a tensor.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs, reason = "ONNX names them")]
pub enum Holder {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
}

impl Holder {
    /// What a field holds, if that is such a message too.
    pub fn child(self, field: u32) -> Option<Self> {
        match (self, field) {
            (Self::Model, model::GRAPH) | (Self::Attribute, attribute::GRAPH) => Some(Self::Graph),
            (Self::Model, model::FUNCTION) => Some(Self::Function),
            (Self::Function, function::NODE) | (Self::Graph, graph::NODE) => Some(Self::Node),
            (Self::Node, node::ATTRIBUTE) => Some(Self::Attribute),
            (Self::Graph, graph::INITIALIZER) | (Self::Attribute, attribute::TENSOR) => {
                Some(Self::Tensor)
            }
            _ => None,
        }
    }
}

/// The contents of each field `number` of a message, up to any flaw.
pub fn all(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    let fields = fields(message).flatten();
    fields.filter_map(move |field| field.delimited.filter(|_| field.number == number))
}

/// The same for a model's graph.
pub fn in_graph(file: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    all(file, model::GRAPH).flat_map(move |graph| all(graph, number))
}

/// The fields of `message`, in order. The first flaw ends them.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<Field<'_>, Flaw>> {
    std::iter::from_fn(move || {
        let field = (!message.is_empty()).then(|| first_field(message))?;
        message = field
            .as_ref()
            .map_or(&[], |field| &message[field.encoded.len()..]);
        Some(field)
    })
}

fn first_field(message: &[u8]) -> Result<Field<'_>, Flaw> {
    let mut rest = message;
    let key = varint(&mut rest)?;
    let (number, wire_type) = (u32::try_from(key >> 3).unwrap_or(0), key & 7);
    let after_key = rest;
    let length = match wire_type {
        _ if number == 0 => return Err(Flaw::Malformed),
        0 => varint(&mut rest).map(|_| 0)?,
        1 => 8,
        2 => varint(&mut rest)?,
        5 => 4,
        _ => return Err(Flaw::Malformed),
    };
    let contents = usize::try_from(length)
        .ok()
        .and_then(|length| rest.get(..length));
    let contents = contents.ok_or_else(|| Flaw::Cut(length - rest.len() as u64))?;
    Ok(Field {
        number,
        delimited: (wire_type == 2).then_some(contents),
        payload: match wire_type {
            0 => &after_key[..after_key.len() - rest.len()],
            _ => contents,
        },
        encoded: &message[..message.len() - rest.len() + contents.len()],
    })
}

fn varint(bytes: &mut &[u8]) -> Result<u64, Flaw> {
    let flaw = if bytes.len() < 10 {
        Flaw::Cut(1)
    } else {
        Flaw::Malformed
    };
    decode_varint(bytes).map_err(|_| flaw)
}

/// What comes before the `length` bytes of a message, a string or a packed list.
pub fn prefix(number: u32, length: usize) -> Vec<u8> {
    let mut prefix = Vec::new();
    encode_varint(u64::from(number) << 3 | 2, &mut prefix);
    encode_varint(length as u64, &mut prefix);
    prefix
}

/// Adds such a field to a message.
pub fn append(message: &mut Vec<u8>, number: u32, contents: &[u8]) {
    message.extend(prefix(number, contents.len()));
    message.extend(contents);
}

/// The message with the contents of each field `number` passed through `change`.
pub fn rewrite(
    message: &[u8],
    number: u32,
    change: impl Fn(&[u8]) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let mut rewritten = Vec::new();
    rewritten.try_reserve(message.len())?;
    for field in fields(message) {
        let field = field?;
        match field.delimited.filter(|_| field.number == number) {
            Some(contents) => append(&mut rewritten, number, &change(contents)?),
            None => rewritten.extend(field.encoded),
        }
    }
    Ok(rewritten)
}
