//! NumPy's `.npy` format.
//!
//! The header is parsed here because a general reader allocates and multiplies the sizes that it
//! finds there unchecked. In this one, memory grows only as data arrives.

use std::io::{Read, Write};
use std::iter::repeat;

use anyhow::{Context, Result, bail, ensure};
use microtome::ElementType;

use crate::array::{Array, byte_count};
use crate::memory::{self, read_all};
use crate::texts::Texts;

pub const MAGIC: &[u8] = b"\x93NUMPY";

const TYPE_CODES: [(&str, ElementType); 12] = [
    ("b1", ElementType::Bool),
    ("f2", ElementType::F16),
    ("f4", ElementType::F32),
    ("f8", ElementType::F64),
    ("i1", ElementType::I8),
    ("i2", ElementType::I16),
    ("i4", ElementType::I32),
    ("i8", ElementType::I64),
    ("u1", ElementType::U8),
    ("u2", ElementType::U16),
    ("u4", ElementType::U32),
    ("u8", ElementType::U64),
];

/// NumPy's own limit.
const MAX_AXES: usize = 64;
const MAX_HEADER_BYTES: usize = 1 << 20;

pub fn read(mut reader: impl Read) -> Result<Array> {
    let header = Header::read(&mut reader)?;
    let (word, words) = match header.dtype {
        Dtype::Numbers(element_type) => (element_type, 1),
        Dtype::Text { unit, length } => (unit, length),
    };

    let length = byte_count(word, &[&header.shape[..], &[words]].concat())?;
    let what = format!("{word} {:?}", header.shape);
    let mut bytes = read_exactly(&mut reader, length, &what)?;

    ensure!(
        reader.read(&mut [0])? == 0,
        "more data follows the array ({what}); save several arrays with numpy.savez"
    );

    if header.big_endian {
        bytes
            .chunks_exact_mut(word.size())
            .for_each(<[u8]>::reverse);
    }

    if header.fortran_order {
        bytes = to_row_major(&bytes, &header.shape, word.size() * words)?;
    }

    if let Dtype::Numbers(element_type) = header.dtype {
        return Ok(Array::new(element_type, header.shape, bytes));
    }

    let (mut texts, mut scratch) = (Texts::default(), String::new());
    for padded in bytes.chunks_exact(word.size() * words) {
        let text = decode_text(padded, word, &mut scratch)?;
        texts.push(text.trim_end_matches('\0'))?;
    }
    Array::of_texts(header.shape, texts)
}

/// One string of UTF-8 bytes, or of whole code points, which are decoded into `scratch`.
fn decode_text<'a>(bytes: &'a [u8], unit: ElementType, scratch: &'a mut String) -> Result<&'a str> {
    const INVALID: &str = "the array's text is not valid Unicode";

    if unit == ElementType::U8 {
        return str::from_utf8(bytes).context(INVALID);
    }

    scratch.clear();
    memory::reserve_text(scratch, bytes.len())?;
    for &point in bytes.as_chunks().0 {
        scratch.push(char::from_u32(u32::from_le_bytes(point)).context(INVALID)?);
    }
    Ok(scratch)
}

/// Writes `array`. A float type that NumPy lacks is widened to float32, which is exact.
pub fn write(array: &Array, writer: &mut impl Write) -> Result<()> {
    if let Some(texts) = &array.texts {
        let lengths = texts.iter().map(|text| text.chars().count());
        let length = lengths.max().unwrap_or_default().max(1);
        write_header(&format!("<U{length}"), &array.shape, writer)?;
        for text in texts.iter() {
            for character in text.chars().chain(repeat('\0')).take(length) {
                writer.write_all(&u32::from(character).to_le_bytes())?;
            }
        }
        return Ok(());
    }

    let known = TYPE_CODES
        .iter()
        .find(|(_, element_type)| *element_type == array.element_type);
    let Some((code, _)) = known else {
        return write(&array.converted(ElementType::F32)?, writer);
    };
    let order = if array.element_type.size() == 1 {
        '|'
    } else {
        '<'
    };
    write_header(&format!("{order}{code}"), &array.shape, writer)?;
    Ok(writer.write_all(&array.bytes)?)
}

fn write_header(description: &str, shape: &[usize], writer: &mut impl Write) -> Result<()> {
    const ALIGNMENT: usize = 64;
    const VERSION: [u8; 2] = [1, 0];

    let lengths: Vec<_> = shape.iter().map(usize::to_string).collect();
    let shape = lengths.join(", ") + if lengths.len() == 1 { "," } else { "" };
    let header =
        format!("{{'descr': '{description}', 'fortran_order': False, 'shape': ({shape}), }}");

    let prefix = MAGIC.len() + VERSION.len() + size_of::<u16>();
    let length = (prefix + header.len() + 1).next_multiple_of(ALIGNMENT) - prefix;

    writer.write_all(MAGIC)?;
    writer.write_all(&VERSION)?;
    writer.write_all(&u16::try_from(length)?.to_le_bytes())?;
    writeln!(writer, "{header:width$}", width = length - 1)?;
    Ok(())
}

/// What an array holds.
#[derive(Clone, Copy)]
enum Dtype {
    Numbers(ElementType),
    /// Strings that are each padded to `length` units.
    Text {
        unit: ElementType,
        length: usize,
    },
}

struct Header {
    dtype: Dtype,
    big_endian: bool,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    fn read(reader: &mut impl Read) -> Result<Self> {
        let opening = read_exactly(reader, MAGIC.len() + 2, "the signature")?;
        let length_bytes = match opening.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            Some([major, minor]) => {
                bail!(".npy version {major}.{minor} is unknown; 1 to 3 are read")
            }
            _ => bail!("this is not a NumPy array"),
        };

        let length = read_exactly(reader, length_bytes, "the header's length")?
            .iter()
            .rfold(0, |length, &byte| length << 8 | usize::from(byte));
        ensure!(
            length <= MAX_HEADER_BYTES,
            "the file is damaged: its header claims to be {length} bytes long"
        );

        Self::parse(&String::from_utf8_lossy(&read_exactly(
            reader,
            length,
            "the header",
        )?))
    }

    /// Parses a Python literal such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}`.
    fn parse(text: &str) -> Result<Self> {
        let text = text.replace('"', "'").replace(char::is_whitespace, "");
        let damaged = |key: &str| format!("the file is damaged: its header has no valid '{key}'");
        let value_of = |key: &str| match text.split_once(&format!("'{key}':")) {
            Some((_, rest)) => Ok(rest),
            None => bail!(damaged(key)),
        };

        let description = value_of("descr")?;
        ensure!(
            !description.starts_with('['),
            "the array has named fields; save a plain numeric array, or each field with numpy.savez"
        );
        let description = between(description, '\'', '\'').with_context(|| damaged("descr"))?;

        let fortran_order = match value_of("fortran_order")? {
            rest if rest.starts_with("True") => true,
            rest if rest.starts_with("False") => false,
            _ => bail!(damaged("fortran_order")),
        };

        // Python 2 wrote long integers with a suffix.
        let shape: Vec<usize> = between(value_of("shape")?, '(', ')')
            .and_then(|lengths| {
                let lengths = lengths.split_terminator(',');
                lengths
                    .map(|length| length.trim_end_matches('L').parse().ok())
                    .collect()
            })
            .with_context(|| damaged("shape"))?;
        ensure!(shape.len() <= MAX_AXES, damaged("shape"));

        Ok(Self {
            dtype: parse_dtype(description)?,
            big_endian: description.starts_with('>'),
            fortran_order,
            shape,
        })
    }
}

fn between(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.strip_prefix(open)?.split_once(close)?.0)
}

fn parse_dtype(description: &str) -> Result<Dtype> {
    let code = description.trim_start_matches(['<', '>', '|', '=']);
    if let Some(&(_, element_type)) = TYPE_CODES.iter().find(|(known, _)| *known == code) {
        return Ok(Dtype::Numbers(element_type));
    }
    for (letter, unit) in [('U', ElementType::U32), ('S', ElementType::U8)] {
        if let Some(Ok(length @ 1..)) = code.strip_prefix(letter).map(str::parse) {
            return Ok(Dtype::Text { unit, length });
        }
    }

    let held = match code.chars().next() {
        Some('O') => "pickled Python objects, which are never loaded because they can run code",
        Some('c') => "complex numbers",
        Some('M' | 'm') => "dates or times",
        _ => "a type that no model takes",
    };

    bail!(
        "the array holds {held} (dtype {description:?}); \
         convert it first, for example with array.astype(\"float32\") or array.astype(str)"
    )
}

fn read_exactly(reader: &mut impl Read, length: usize, what: &str) -> Result<Vec<u8>> {
    let bytes = read_all(reader.take(length as u64))?;
    let found = bytes.len();

    ensure!(
        found == length,
        "the file is cut short: {what} needs {length} bytes and {found} are left; copy it again"
    );
    Ok(bytes)
}

fn to_row_major(bytes: &[u8], shape: &[usize], size: usize) -> Result<Vec<u8>> {
    let mut reordered = memory::copy(bytes)?;

    for (mut offset, element) in reordered.chunks_exact_mut(size).enumerate() {
        // The last axis varies fastest in row-major order, and slowest in Fortran order.
        let mut source = 0;
        for length in shape.iter().rev() {
            source = source * length + offset % length;
            offset /= length;
        }

        element.copy_from_slice(&bytes[source * size..][..size]);
    }

    Ok(reordered)
}
