//! Rewrites the long lists of tree ensembles as tensors of the narrowest type.
//!
//! A file spends two or three bytes on a node's id and a few on its mode. Decoded as lists, those
//! would take 8 and about 60, and a forest would need many times the size of its file.

use microtome_convert::ElementType;
use microtome_onnx::proto;
use microtome_onnx::proto::field::attribute::{FLOATS, INTS, KIND, NAME, STRINGS, TENSOR};
use microtome_onnx::proto::field::{node::OPERATOR, tensor::RAW_DATA};
use microtome_onnx::wire::{self, Field, Holder};
use prost::Message;
use prost::encoding::decode_varint;

use crate::error::Result;
use crate::{Budget, Buffer, Charge};

/// The modes of tree nodes, each at the position of its code. `TreeEnsemble` has the same codes.
pub const NODE_MODES: [&str; 8] = [
    "BRANCH_LEQ",
    "BRANCH_LT",
    "BRANCH_GTE",
    "BRANCH_GT",
    "BRANCH_EQ",
    "BRANCH_NEQ",
    "BRANCH_MEMBER",
    "LEAF",
];

/// A shorter message is left as it is.
const MIN_BYTES: usize = 256;

const PURPOSE: &str = "parsing the model";

/// The code of a node's mode.
pub fn mode_code(name: &[u8]) -> Option<i64> {
    (0..)
        .zip(NODE_MODES)
        .find_map(|(code, known)| (known.as_bytes() == name).then_some(code))
}

/// A checked file with its lists rewritten, or `None` if it has none to rewrite.
pub fn narrow(file: &[u8], budget: &Budget) -> Result<Option<Buffer>> {
    let mut plan = Plan {
        file,
        edits: Vec::new(),
        charge: budget.charge(0, PURPOSE)?,
    };
    let Some(length) = plan.message(Holder::Model, file)? else {
        return Ok(None);
    };
    plan.edits.sort_unstable_by_key(|edit| edit.start);

    let mut narrowed = Buffer::zeroed(length, budget, PURPOSE)?;
    let (mut rest, mut position) = (narrowed.bytes_mut(), 0);
    let mut put = |bytes: &[u8]| {
        let place = rest.split_off_mut(..bytes.len());
        place
            .expect("the plan has measured it")
            .copy_from_slice(bytes);
    };
    for Edit {
        start,
        field,
        prefix,
        column,
    } in &plan.edits
    {
        put(&file[position..*start]);
        put(prefix);
        position = start + field.encoded.len() - field.payload.len();

        if let Some(column) = column {
            put(&column.header);
            let size = column.element_type.size();
            let numbers = numbers(field.payload).flatten().take(column.count);
            numbers.for_each(|number| put(&number.to_le_bytes()[..size]));
            position += field.payload.len();
        }
    }
    put(&file[position..]);
    Ok(Some(narrowed))
}

struct Plan<'a> {
    file: &'a [u8],
    edits: Vec<Edit<'a>>,
    charge: Charge,
}

/// An attribute that becomes a column, or a message around one.
struct Edit<'a> {
    start: usize,
    field: Field<'a>,
    /// Its key and its new length.
    prefix: Vec<u8>,
    column: Option<Column>,
}

impl<'a> Plan<'a> {
    /// Notes the edits within a message, and gives its new length if there are any.
    fn message(&mut self, holder: Holder, message: &'a [u8]) -> Result<Option<usize>> {
        let fields = || wire::fields(message).flatten();
        let is_forest = holder == Holder::Node
            && (fields().filter(|field| field.number == OPERATOR).last())
                .is_some_and(|field| field.payload.starts_with(b"TreeEnsemble"));

        let mut total = None;
        for field in fields().filter(|field| field.payload.len() >= MIN_BYTES) {
            let (length, column) = match holder.child(field.number) {
                None | Some(Holder::Tensor) => continue,
                Some(_) if is_forest => {
                    let column = Column::of(field.payload);
                    (column.as_ref().map(Column::length), column)
                }
                Some(child) => (self.message(child, field.payload)?, None),
            };
            let Some(length) = length else { continue };

            let prefix = wire::prefix(field.number, length);
            total =
                Some(total.unwrap_or(message.len()) - field.encoded.len() + prefix.len() + length);
            self.charge
                .grow(2 * (size_of::<Edit>() + MIN_BYTES), PURPOSE)?;
            let start = field.encoded.as_ptr().addr() - self.file.as_ptr().addr();
            self.edits.push(Edit {
                start,
                field,
                prefix,
                column,
            });
        }
        Ok(total)
    }
}

/// An attribute that is a tensor.
struct Column {
    /// All that comes before its elements.
    header: Vec<u8>,
    element_type: ElementType,
    count: usize,
}

impl Column {
    /// `None` unless the attribute is a plain list with an entry for each node, leaf or vote.
    fn of(attribute: &[u8]) -> Option<Self> {
        let mut fields = wire::fields(attribute).flatten();
        let name = fields
            .next()
            .filter(|field| field.number == NAME && field.encoded.len() < MIN_BYTES)?;
        let prefixes = ["nodes_", "leaf_", "class_", "target_"];
        prefixes
            .iter()
            .find(|prefix| name.payload.starts_with(prefix.as_bytes()))?;
        let list = fields.find(|field| field.number != KIND)?.number;
        (list != STRINGS || name.payload == b"nodes_modes").then_some(())?;

        let (mut count, mut widest) = (0, 0);
        for number in numbers(attribute) {
            let number = number?;
            (count, widest) = (count + 1, widest | (number ^ number >> 63));
        }
        let element_type = match widest {
            _ if list == FLOATS => ElementType::F32,
            ..0x80 => ElementType::I8,
            0x80..0x8000 => ElementType::I16,
            0x8000..0x8000_0000 => ElementType::I32,
            _ => ElementType::I64,
        };
        // Hit rates are only a hint for speed.
        let count = if name.payload == b"nodes_hitrates" {
            0
        } else {
            count
        };

        let bytes = count * element_type.size();
        let mut tensor = proto::Tensor {
            dimensions: vec![count as i64],
            data_type: element_type.to_onnx(),
            ..Default::default()
        }
        .encode_to_vec();
        tensor.extend(wire::prefix(RAW_DATA, bytes));
        let mut header = name.encoded.to_vec();
        header.extend(wire::prefix(TENSOR, tensor.len() + bytes));
        header.extend(tensor);
        Some(Self {
            header,
            element_type,
            count,
        })
    }

    fn length(&self) -> usize {
        self.header.len() + self.count * self.element_type.size()
    }
}

/// The entries of the list that follows an attribute's name: integers, the bits of floats, or the
/// codes of modes. `None` stands for anything else, and for an entry of another list.
fn numbers(attribute: &[u8]) -> impl Iterator<Item = Option<i64>> {
    let mut fields = wire::fields(attribute)
        .flatten()
        .skip(1)
        .filter(|field| field.number != KIND);
    let (mut list, mut rest) = (None, &[][..]);
    std::iter::from_fn(move || {
        if rest.is_empty() {
            let field = fields.next()?;
            if *list.get_or_insert(field.number) != field.number {
                return Some(None);
            }
            rest = field.payload;
        }
        Some(match list {
            Some(INTS) => decode_varint(&mut rest).ok().map(u64::cast_signed),
            Some(FLOATS) => rest.split_first_chunk().map(|(bits, later)| {
                rest = later;
                i32::from_le_bytes(*bits).into()
            }),
            Some(STRINGS) => mode_code(std::mem::take(&mut rest)),
            _ => None,
        })
    })
}
