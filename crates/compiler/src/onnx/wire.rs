//! The fields of a protobuf message, read without decoding them.

use prost::encoding::decode_varint;

/// Why bytes are not an ONNX model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A field runs past the end, by at least so many bytes.
    Cut(u64),
    Malformed,
    NoGraph,
    /// Its subgraphs lie too deep within each other.
    TooDeep,
}

/// One field of a message.
pub struct Field<'a> {
    pub number: u64,
    /// The contents, if the field is a message, a string or a packed list.
    pub delimited: Option<&'a [u8]>,
    /// The same, or else the bytes of its one number. A list has the same ones, packed or not.
    pub payload: &'a [u8],
    /// The field as it stands in the file, key included.
    pub encoded: &'a [u8],
}

/// A message that can hold a tensor.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
}

impl Holder {
    /// The number and the kind of a field that is such a message too.
    pub fn child(self, field: u64) -> Option<(u32, Self)> {
        match (self, field) {
            (Self::Model, 7) => Some((7, Self::Graph)),
            (Self::Model, 25) => Some((25, Self::Function)),
            (Self::Function, 7) => Some((7, Self::Node)),
            (Self::Attribute, 6) => Some((6, Self::Graph)),
            (Self::Graph, 1) => Some((1, Self::Node)),
            (Self::Node, 5) => Some((5, Self::Attribute)),
            (Self::Graph | Self::Attribute, 5) => Some((5, Self::Tensor)),
            _ => None,
        }
    }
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
    let (number, wire_type) = (key >> 3, key & 7);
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
