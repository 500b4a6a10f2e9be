//! A file's *skeleton*: the same model without the bytes of its large weights.
//!
//! Those are nearly all of a large file, and nothing that reads the rest needs to hold them.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

/// Anything smaller stays in the skeleton.
const MIN_BYTES: usize = 64 << 10;

/// A message on the way to a weight's bytes.
#[derive(Clone, Copy)]
enum Level {
    Model,
    Graph,
    /// With its position among the initializers.
    Tensor(usize),
}

const GRAPH: usize = 7;
const INITIALIZER: usize = 5;
const RAW_DATA: usize = 9;

/// Where the large weights of a file lie.
#[derive(Default)]
pub struct Layout {
    /// The bytes of each, by its position among the initializers, and so in file order.
    pub weights: BTreeMap<usize, Range<usize>>,
    /// The length of the skeleton.
    pub length: usize,
    edits: Vec<Edit>,
    initializers: usize,
}

/// A field that is shorter in the skeleton.
struct Edit {
    /// The varint that holds its length. It keeps its width.
    place: Range<usize>,
    length: usize,
    /// Bytes after the varint that are left out.
    skipped: usize,
}

impl Layout {
    /// Walks the `length` bytes of `file`, from its start, and steps over all that it can.
    pub fn find(file: impl Read + Seek, length: usize) -> io::Result<Self> {
        let mut layout = Self::default();
        let mut reader = Reader { file, position: 0 };
        layout.length = length - layout.message(&mut reader, Level::Model, length)?;
        layout.edits.sort_by_key(|edit| edit.place.start);
        Ok(layout)
    }

    /// Walks up to `end`, and says how many bytes the skeleton leaves out on the way.
    fn message(
        &mut self,
        reader: &mut Reader<impl Read + Seek>,
        level: Level,
        end: usize,
    ) -> io::Result<usize> {
        let mut total = 0;
        while reader.position < end {
            let key = reader.varint()?;
            let start = reader.position;
            let length = match key & 7 {
                0 => reader.varint().map(|_| 0)?,
                1 => 8,
                2 => reader.varint()?,
                5 => 4,
                _ => return Err(io::ErrorKind::InvalidData.into()),
            };
            let contents = reader.position..reader.position.saturating_add(length);
            if contents.end > end {
                return Err(io::ErrorKind::InvalidData.into());
            }

            let (removed, skipped) = match (level, key >> 3, key & 7) {
                (Level::Model, GRAPH, 2) => (self.message(reader, Level::Graph, contents.end)?, 0),
                (Level::Graph, INITIALIZER, 2) => {
                    let tensor = Level::Tensor(self.initializers);
                    self.initializers += 1;
                    (self.message(reader, tensor, contents.end)?, 0)
                }
                (Level::Tensor(index), RAW_DATA, 2) if length >= MIN_BYTES => {
                    self.weights.insert(index, contents.clone());
                    (length, length)
                }
                // Of a field that is given twice, the last counts.
                (Level::Tensor(index), RAW_DATA, 2) => {
                    self.weights.remove(&index);
                    (0, 0)
                }
                _ => (0, 0),
            };
            if removed > 0 {
                self.edits.push(Edit {
                    place: start..contents.start,
                    length: length - removed,
                    skipped,
                });
            }
            total += removed;
            reader.skip_to(contents.end)?;
        }
        Ok(total)
    }

    /// Fills [`Self::length`] bytes with the skeleton of the same file.
    pub fn write(&self, mut file: impl Read + Seek, mut skeleton: &mut [u8]) -> io::Result<()> {
        let mut position = 0;
        file.rewind()?;
        for edit in &self.edits {
            let part;
            (part, skeleton) = skeleton.split_at_mut(edit.place.end - position);
            file.read_exact(part)?;

            let mut rest = edit.length;
            for byte in &mut part[edit.place.start - position..] {
                *byte = *byte & 0x80 | rest.to_le_bytes()[0] & 0x7f;
                rest >>= 7;
            }
            position = edit.place.end + edit.skipped;
            file.seek(SeekFrom::Start(position as u64))?;
        }
        file.read_exact(skeleton)
    }
}

struct Reader<F> {
    file: F,
    position: usize,
}

impl<F: Read + Seek> Reader<F> {
    /// One that is too large for this machine saturates.
    fn varint(&mut self) -> io::Result<usize> {
        let mut value = 0_u128;
        for shift in (0..u64::BITS).step_by(7) {
            let mut byte = [0];
            self.file.read_exact(&mut byte)?;
            self.position += 1;
            value |= u128::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(usize::try_from(value).unwrap_or(usize::MAX));
            }
        }
        Err(io::ErrorKind::InvalidData.into())
    }

    fn skip_to(&mut self, position: usize) -> io::Result<()> {
        let distance = position - std::mem::replace(&mut self.position, position);
        self.file.seek_relative(distance as i64)
    }
}
