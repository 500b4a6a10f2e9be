//! Bounds the memory that decoding will take, before it takes any.
//!
//! Two bytes of a file can become a message of two hundred. The tables here mirror `proto`.

use crate::proto;
use crate::wire::{self, Flaw};

/// What the allocator adds to each allocation.
const HEADER: usize = 24;

/// How deep subgraphs and calls of functions may lie within each other.
pub const MAX_DEPTH: usize = 24;

/// An upper bound on the memory of a decoded file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// The nodes and names, which the model keeps.
    pub kept: usize,
    /// Tensors as the file stores them and the decoder's own copies, which importing frees.
    pub passing: usize,
}

/// A kind of message.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs, reason = "ONNX names them")]
pub enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    /// Holds at most a few strings.
    Leaf,
}

/// How a field is stored once decoded.
enum Stored {
    Nothing,
    Text,
    Texts,
    /// A list of varints that take 8 bytes each at most.
    Integers,
    /// A list of floats, as large in memory as in the file.
    Floats,
    One(Message),
    Many(Message, usize),
}

fn stored(message: Message, field: u32) -> Stored {
    use Message::*;
    use Stored::*;

    match (message, field) {
        (Model, 7) => One(Graph),
        (Model, 8) | (Function, 9) | (Graph, 15) | (Tensor, 13) | (Shape, 1) => {
            Many(Leaf, size_of::<proto::Entry>())
        }
        // The importer also keeps a table of functions.
        (Model, 25) => Many(Function, 2 * size_of::<proto::Function>()),
        (Attribute, 6) => Many(Graph, size_of::<proto::Graph>()),
        (Graph, 1) | (Function, 7) => Many(Node, size_of::<proto::Node>()),
        (Graph, 5) => Many(Tensor, size_of::<proto::Tensor>()),
        (Graph, 11 | 12) => Many(ValueInfo, size_of::<proto::ValueInfo>()),
        (Node, 5) | (Function, 11) => Many(Attribute, size_of::<proto::Attribute>()),
        (Attribute, 5) => Many(Tensor, size_of::<proto::Tensor>()),
        (ValueInfo, 2) => One(Type),
        (Type, 1) => One(TensorType),
        (TensorType, 2) => One(Shape),
        (Graph, 2) | (Node, 3 | 4 | 7 | 8) | (Attribute, 1 | 4 | 21) | (Tensor, 8 | 9) => Text,
        (ValueInfo, 1) | (Leaf, 1 | 2) | (Function, 1 | 10 | 13) => Text,
        (Node, 1 | 2) | (Attribute, 9) | (Function, 4 | 5) | (Tensor, 6) => Texts,
        (Attribute, 8) | (Tensor, 1 | 5 | 7 | 11) => Integers,
        (Attribute, 7) | (Tensor, 4 | 10) => Floats,
        _ => Nothing,
    }
}

pub(crate) fn measure(file: &[u8]) -> Result<Footprint, Flaw> {
    let mut has_graph = false;
    for field in wire::fields(file) {
        let field = field?;
        has_graph |= field.number == 7 && field.delimited.is_some();
    }
    if !has_graph {
        return Err(Flaw::NoGraph);
    }

    let mut scan = Scan::default();
    // The outer fields are whole, so a field that overruns one of them is damage and not a cut.
    scan.message(Message::Model, file)
        .map_err(|flaw| match flaw {
            Flaw::TooDeep => flaw,
            _ => Flaw::Malformed,
        })?;
    scan.footprint.passing += scan.longest_text;
    Ok(scan.footprint)
}

/// An upper bound on the memory of one decoded message.
pub fn measure_part(message: Message, bytes: &[u8]) -> Result<usize, Flaw> {
    let mut scan = Scan::default();
    scan.message(message, bytes)?;
    Ok(scan.footprint.kept + scan.footprint.passing)
}

#[derive(Default)]
struct Scan {
    /// The number of graphs around the message that is being read.
    depth: usize,
    footprint: Footprint,
    /// The decoder holds a second copy of one string at a time.
    longest_text: usize,
}

impl Scan {
    fn message(&mut self, message: Message, bytes: &[u8]) -> Result<(), Flaw> {
        let mut seen = 0u32;
        for field in wire::fields(bytes) {
            let field = field?;
            let contents = field.delimited.unwrap_or_default();
            let (count, size, text) = match stored(message, field.number) {
                Stored::Nothing => continue,
                Stored::Text => (0, 0, contents.len() + HEADER),
                Stored::Texts => (1, size_of::<String>(), contents.len() + HEADER),
                Stored::Integers => (
                    contents.iter().filter(|&&byte| byte < 0x80).count().max(1),
                    8,
                    0,
                ),
                Stored::Floats => (field.encoded.len() / 4, 4, 0),
                Stored::One(inner) => {
                    self.message(inner, contents)?;
                    continue;
                }
                Stored::Many(inner, size) => {
                    let step = usize::from(inner == Message::Graph);
                    self.depth += step;
                    if self.depth > MAX_DEPTH {
                        return Err(Flaw::TooDeep);
                    }
                    self.message(inner, contents)?;
                    self.depth -= step;
                    (1, size, 0)
                }
            };

            // A vector starts with room for four, and then doubles.
            let first = seen & (1 << field.number) == 0;
            seen |= 1 << field.number;
            let cost = text + 2 * count * size + if first { 2 * size + HEADER } else { 0 };
            self.longest_text = self.longest_text.max(text);
            match message {
                Message::Tensor => self.footprint.passing += cost,
                _ => self.footprint.kept += cost,
            }
        }
        Ok(())
    }
}
