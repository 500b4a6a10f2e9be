//! What a command's addresses mean: tenant memory below [`DEVICE_SPACE`], and device memory above.

use std::sync::atomic::{AtomicU64, Ordering};

use microtome_abi::list::{DEVICE_SPACE, Mark};
use microtome_abi::ring::{Completion, Status};
use microtome_abi::{Iova, QueueId};
use microtome_os::Window;

use crate::backend::{DeviceFailed, Memory};
use crate::data::{INVALID, NOT_PROCESSED, Ring};
use crate::dma::{Access, DmaTable, Hint};
use crate::link::{Link, View};

/// An address, and where in its table it was last found.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub address: Iova,
    hint: Hint,
}

impl Operand {
    pub(super) fn new(address: Iova) -> Self {
        Self {
            address,
            hint: Hint::default(),
        }
    }

    #[inline]
    fn is_on_device(&self) -> bool {
        self.address >= DEVICE_SPACE
    }
}

#[cold]
pub(super) fn bad_address(address: Iova) -> Completion {
    Completion::new(Status::BAD_ADDRESS, address.0)
}

/// The word of a signal or a wait.
#[inline]
pub(super) fn word(dma: &DmaTable, address: Iova) -> Result<&AtomicU64, Completion> {
    let window = dma
        .contiguous(address, 8, Access::READ_WRITE, &mut Hint::default())
        .filter(|_| address.0.is_multiple_of(8));
    let [word] = window.ok_or_else(|| bad_address(address))?.words();
    Ok(word)
}

/// All that one list's commands can reach.
#[derive(Clone, Copy)]
pub(super) struct Space<'a> {
    pub link: &'a Link,
    pub queue: QueueId,
    pub view: &'a View,
    pub ring: &'a Ring,
    /// The marks that the replay in progress was given.
    pub arguments: &'a [Mark],
}

impl<'a> Space<'a> {
    #[inline]
    pub(super) fn read(
        self,
        from: &mut Operand,
        offset: usize,
        target: &mut [u8],
    ) -> Result<(), Completion> {
        let address = from.address.offset(offset);
        if !from.is_on_device() {
            let read = self.view.dma.read(address, target, &mut from.hint);
            return read.map_err(|unmapped| bad_address(unmapped.0));
        }
        let (memory, offset) = self.device(address, target.len(), &mut from.hint)?;
        memory
            .read(offset, target)
            .map_err(|failed| self.fail(failed))
    }

    #[inline]
    pub(super) fn write(
        self,
        to: &mut Operand,
        offset: usize,
        source: &[u8],
    ) -> Result<(), Completion> {
        let address = to.address.offset(offset);
        if !to.is_on_device() {
            let written = self.view.dma.write(address, source, &mut to.hint);
            return written.map_err(|unmapped| bad_address(unmapped.0));
        }
        let (memory, offset) = self.device(address, source.len(), &mut to.hint)?;
        memory
            .write(offset, source)
            .map_err(|failed| self.fail(failed))
    }

    /// A range that this thread can reach in one piece.
    pub(super) fn window(
        self,
        operand: &mut Operand,
        offset: usize,
        length: usize,
        access: Access,
    ) -> Option<Window<'a>> {
        let address = operand.address.offset(offset);
        if !operand.is_on_device() {
            return (self.view.dma).contiguous(address, length, access, &mut operand.hint);
        }
        let (memory, offset) = self.device(address, length, &mut operand.hint).ok()?;
        Some(memory.window()?.part(offset, length))
    }

    #[inline]
    fn device(
        self,
        address: Iova,
        length: usize,
        hint: &mut Hint,
    ) -> Result<(&'a dyn Memory, usize), Completion> {
        match self.view.memory.find(address, length, hint) {
            Some((allocation, offset)) => Ok((&*allocation.memory, offset)),
            None => Err(bad_address(address)),
        }
    }

    #[cold]
    pub(super) fn fail(self, _: DeviceFailed) -> Completion {
        self.link.fail();
        NOT_PROCESSED
    }

    /// Shows the driver that the command in progress has failed. Call it before any signal.
    #[cold]
    pub(super) fn warn(self, failure: Completion) {
        if !self.link.is_ending() {
            self.ring.warn(&self.view.dma, failure);
        }
    }

    fn resolve(self, mark: Mark) -> Result<(&'a AtomicU64, u64), Completion> {
        let mark = match mark.as_argument() {
            Some(index) => *self.arguments.get(index).ok_or(INVALID)?,
            None => mark,
        };
        Ok((word(&self.view.dma, Iova(mark.address))?, mark.value))
    }

    pub(super) fn is_reached(self, mark: Mark) -> Result<bool, Completion> {
        let (word, value) = self.resolve(mark)?;
        // Orders the word before whatever the signaller wrote for us.
        Ok(word.load(Ordering::Acquire) >= value)
    }

    pub(super) fn signal(self, mark: Mark) -> Result<(), Completion> {
        let (word, value) = self.resolve(mark)?;
        // The driver hears of a failure or a reset itself. A signal would pass the work off as done.
        if !self.link.is_ending() {
            // Orders the results of the commands so far before the word.
            word.store(value, Ordering::Release);
            self.link.announce_signal(self.queue);
        }
        Ok(())
    }

    /// Gives the signals of commands that will not run, as far as their words are mapped.
    #[cold]
    pub(super) fn signal_all(self, marks: impl Iterator<Item = Mark>) {
        if !self.link.is_ending() {
            for (word, value) in marks.flat_map(|mark| self.resolve(mark)) {
                word.store(value, Ordering::Release);
            }
            self.link.announce_signal(self.queue);
        }
    }
}
