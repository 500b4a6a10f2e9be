//! One tensor, and the device memory that holds it.
//!
//! A tensor that grows is a *cache*. Its memory has room to spare along one axis, and the longer
//! tensors that come of it share that memory. None of them sees another's entries, since each knows
//! how many are its own, and only the newest may add more.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use microtome_compiler::{Append, Budget, Error, TensorType};

use crate::backend::{Backend, DeviceFailed, Memory};

/// Entries move to new memory in pieces that stay in the L2 cache.
const PIECE_BYTES: usize = 256 << 10;

/// Why a tensor could not be made or read.
#[derive(Debug)]
pub(crate) enum TensorError {
    Refused(Error),
    DeviceFailed,
}

impl From<Error> for TensorError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<DeviceFailed> for TensorError {
    fn from(_: DeviceFailed) -> Self {
        Self::DeviceFailed
    }
}

/// Where the memory of tensors comes from.
pub(super) struct Allocator {
    pub backend: Arc<dyn Backend>,
    pub budget: Budget,
}

impl Allocator {
    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>, TensorError> {
        let memory = self.backend.allocate(bytes.max(1), &self.budget);
        memory.map_err(|error| match self.backend.failure() {
            Some(_) => TensorError::DeviceFailed,
            None => error.into(),
        })
    }
}

/// Clones share their memory.
#[derive(Clone)]
pub(crate) struct Tensor {
    pub tensor_type: TensorType,
    memory: Arc<dyn Memory>,
    /// Without one, its elements lie in row-major order.
    cache: Option<Cache>,
}

/// A *line* is the entries along the axis, for one index of each axis before it.
#[derive(Clone)]
struct Cache {
    axis: usize,
    /// The entries that each line has room for.
    capacity: usize,
    /// How many entries of the memory are this tensor's. Any that it has after them are zeros.
    filled: PerSequence,
    /// Counts the tensors that have shared the memory before this one.
    generation: u64,
    /// The generation that may append. They all share this.
    newest: Arc<AtomicU64>,
}

/// A number for each of some equal groups of lines.
#[derive(Clone)]
pub(super) struct PerSequence(pub Arc<[usize]>);

impl PerSequence {
    pub(super) fn all(number: usize) -> Self {
        Self(Arc::new([number]))
    }

    fn at(&self, line: usize, lines: usize) -> usize {
        self.0[line / (lines / self.0.len())]
    }
}

impl Tensor {
    /// A tensor of zeros, to be filled before anything else can see it.
    pub(super) fn zeroed(
        tensor_type: TensorType,
        allocator: &Allocator,
    ) -> Result<Self, TensorError> {
        Ok(Self {
            memory: allocator.allocate(tensor_type.bytes())?,
            tensor_type,
            cache: None,
        })
    }

    /// Gives a [new](Self::zeroed) tensor the elements at the start of `bytes`.
    pub(super) fn fill(&self, bytes: &[u8]) -> Result<(), DeviceFailed> {
        match self.tensor_type.bytes() {
            0 => Ok(()),
            length => self.memory.write(0, &bytes[..length]),
        }
    }

    pub(super) fn memory(&self) -> &dyn Memory {
        &*self.memory
    }

    /// The number of lines along `axis`, the entries in each, and the bytes of an entry.
    fn lines(&self, axis: usize) -> [usize; 3] {
        let [lines, length, inner] = self.tensor_type.around(axis);
        [lines, length, inner * self.tensor_type.element_type.size()]
    }

    /// Fills `target` with its bytes in row-major order, from `offset` on. It must have so many.
    pub(crate) fn read(
        &self,
        mut offset: usize,
        mut target: &mut [u8],
    ) -> Result<(), DeviceFailed> {
        let Some(cache) = &self.cache else {
            return read(&*self.memory, offset, target);
        };
        let [lines, length, entry] = self.lines(cache.axis);
        while !target.is_empty() {
            let (line, skipped) = (offset / (length * entry), offset % (length * entry));
            let piece;
            (piece, target) = target.split_at_mut(target.len().min(length * entry - skipped));
            offset += piece.len();

            let filled = (cache.filled.at(line, lines) * entry).saturating_sub(skipped);
            let (own, zeros) = piece.split_at_mut(filled.min(piece.len()));
            read(&*self.memory, line * cache.capacity * entry + skipped, own)?;
            zeros.fill(0);
        }
        Ok(())
    }

    /// Itself in row-major order.
    pub(super) fn dense(self, allocator: &Allocator) -> Result<Self, TensorError> {
        match &self.cache {
            Some(cache) => {
                let length = self.tensor_type.shape[cache.axis];
                let memory = self.copy((cache.axis, length), &cache.filled, allocator)?;
                Ok(Self {
                    memory,
                    cache: None,
                    ..self
                })
            }
            None => Ok(self),
        }
    }

    /// Itself with the room that `append` needs, and the sole right to use that. If it is the newest
    /// in such memory, it stays there, and the next caller gets a copy.
    pub(super) fn claim(
        mut self,
        append: &Append,
        allocator: &Allocator,
    ) -> Result<Self, TensorError> {
        let Append { axis, capacity, .. } = *append;
        let filled = match self.cache.as_mut().filter(|cache| cache.axis == axis) {
            Some(cache) => {
                let (own, order) = (cache.generation, Ordering::Relaxed);
                if cache.capacity == capacity
                    && (cache.newest.compare_exchange(own, own + 1, order, order)).is_ok()
                {
                    cache.generation += 1;
                    return Ok(self);
                }
                cache.filled.clone()
            }
            None => PerSequence::all(self.tensor_type.shape[axis]),
        };
        self.with_room(append, filled, allocator)
    }

    /// A cache in memory of its own, which has the first `kept` entries of each line.
    fn with_room(
        &self,
        &Append { axis, capacity, .. }: &Append,
        kept: PerSequence,
        allocator: &Allocator,
    ) -> Result<Self, TensorError> {
        Ok(Self {
            tensor_type: self.tensor_type.clone(),
            memory: self.copy((axis, capacity), &kept, allocator)?,
            cache: Some(Cache {
                axis,
                capacity,
                filled: kept,
                generation: 0,
                newest: Arc::default(),
            }),
        })
    }

    fn copy(
        &self,
        (axis, capacity): (usize, usize),
        kept: &PerSequence,
        allocator: &Allocator,
    ) -> Result<Arc<dyn Memory>, TensorError> {
        let [lines, length, entry] = self.lines(axis);
        let memory = allocator.allocate(lines * capacity * entry)?;
        let mut buffer = vec![0; (length * entry).min(PIECE_BYTES)];
        for line in (0..lines).filter(|_| entry > 0) {
            let bytes = kept.at(line, lines) * entry;
            for done in (0..bytes).step_by(PIECE_BYTES) {
                let piece = &mut buffer[..PIECE_BYTES.min(bytes - done)];
                self.read(line * length * entry + done, piece)?;
                memory.write(line * capacity * entry + done, piece)?;
            }
        }
        Ok(memory)
    }

    /// The tensor of `tensor_type` whose lines are those of this [claimed](Self::claim) one up to
    /// `starts`, then those of `new`, and then zeros. No start may be beyond this one's length.
    pub(super) fn append(
        mut self,
        append: &Append,
        (starts, new): (&PerSequence, &[u8]),
        tensor_type: TensorType,
        allocator: &Allocator,
    ) -> Result<Self, TensorError> {
        let ([lines, _, entry], length) = (self.lines(append.axis), tensor_type.shape[append.axis]);
        let lines = if entry == 0 { 0 } else { lines };
        let filled = &self.cache.as_ref().expect("it is claimed").filled;
        // Earlier tensors must keep the entries that this one replaces.
        if (0..lines).any(|line| starts.at(line, lines) < filled.at(line, lines)) {
            self = self.with_room(append, starts.clone(), allocator)?;
        }

        let end = |start: usize| length.min(start + append.added);
        let piece = |line: usize| {
            let start = starts.at(line, lines);
            let own = &new[line * append.added * entry..][..(end(start) - start) * entry];
            (!own.is_empty()).then_some(((line * append.capacity + start) * entry, own))
        };
        (self.memory).write_all(&Vec::from_iter((0..lines).filter_map(piece)))?;
        let filled = PerSequence(starts.0.iter().copied().map(end).collect());
        Ok(Self {
            tensor_type,
            cache: self.cache.map(|cache| Cache { filled, ..cache }),
            memory: self.memory,
        })
    }

    /// The size of its memory as a plan sees that, with any spare room.
    pub(super) fn stored_bytes(&self) -> usize {
        match &self.cache {
            Some(cache) => {
                let [lines, _, entry] = self.lines(cache.axis);
                lines * cache.capacity * entry
            }
            None => self.tensor_type.bytes(),
        }
    }

    /// Copies those bytes.
    pub(super) fn read_stored(&self, target: &mut [u8]) -> Result<(), DeviceFailed> {
        read(&*self.memory, 0, target)
    }

    /// Those bytes, if they are in this process.
    pub(super) fn stored(&self) -> Option<*const [u8]> {
        let window = self.memory.window()?.part(0, self.stored_bytes());
        Some(ptr::slice_from_raw_parts(window.as_ptr(), window.size()))
    }
}

fn read(memory: &dyn Memory, offset: usize, target: &mut [u8]) -> Result<(), DeviceFailed> {
    match target.is_empty() {
        true => Ok(()),
        false => memory.read(offset, target),
    }
}
