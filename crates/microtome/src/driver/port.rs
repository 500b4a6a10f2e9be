//! A transport with the driver's half of the sleep and wake handshake.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use microtome_abi::QueueId;
use microtome_abi::doorbell::{SleepFlag, contention_word, driver_word, sleep_unless};
use microtome_abi::registers::{MAGIC, Register};
use microtome_os::SharedMemory;
use microtome_os::wait::Backoff;
use microtome_pci::PciAddress;

use super::process::Process;
use super::{Interrupts, sleep_on};
use crate::transport::{self, Transport};
use crate::{DeviceOptions, Error, Result};

/// Reading the clock costs as much as several polls.
const POLLS_PER_READING: u32 = 32;

pub(crate) struct Port {
    transport: Arc<dyn Transport>,
    doorbells: Arc<SharedMemory>,
    interrupts: Arc<Interrupts>,
    pub process: Process,
    /// A guest's clock starts elsewhere than the device's, and a guest may be migrated away from it.
    pub is_guest: bool,
}

impl Port {
    pub(super) fn open(options: &DeviceOptions) -> Result<Self> {
        let interrupts = Arc::new(Interrupts::new());
        let transport: Arc<dyn Transport> = transport::open(options, interrupts.clone())?.into();
        Ok(Self {
            doorbells: transport.doorbells(),
            transport,
            interrupts,
            process: Process::current(),
            is_guest: (options.vf.as_ref()).is_some_and(|name| name.parse::<PciAddress>().is_ok()),
        })
    }

    pub(crate) fn transport(&self) -> &dyn Transport {
        &*self.transport
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        self.process.check()
    }

    /// Fails if the device cannot be used.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.check_process()?;
        self.interrupts.check()
    }

    #[inline]
    pub(crate) fn is_lost(&self) -> bool {
        self.interrupts.is_lost()
    }

    /// Leaves a mark in the device for [`Self::confirm`]. Call it after enabling the function.
    pub(super) fn mark_device(&self) {
        driver_word(&self.doorbells).store(MAGIC, Ordering::Relaxed);
    }

    /// Fails if a result that has just been seen cannot be believed.
    ///
    /// QEMU does not track what the device writes, so a guest that was migrated or restored may have
    /// an op's completion without its outputs. The mark is in the device, which does not go with it.
    #[inline]
    pub(crate) fn confirm(&self) -> Result<()> {
        if self.is_guest && driver_word(&self.doorbells).load(Ordering::Relaxed) != MAGIC {
            return Err(self.interrupts.lose(transport::RESET_OR_MIGRATED));
        }
        Ok(())
    }

    pub(crate) fn interrupts(&self) -> &Interrupts {
        &self.interrupts
    }

    /// The queues that are command lists.
    pub(crate) fn lists(&self) -> impl Iterator<Item = QueueId> {
        self.interrupts.lists()
    }

    /// The flag that asks for a queue's interrupt.
    pub(crate) fn driver_flag(&self, queue: QueueId) -> SleepFlag<'_> {
        SleepFlag::of_driver(&self.doorbells, queue)
    }

    /// Readies a queue's vector for a driver that sleeps on it.
    pub(crate) fn enable_interrupt(&self, queue: QueueId) -> Result<()> {
        self.transport.route_interrupt(queue, self.event(queue)?)
    }

    /// The same for a vector that only [`Self::wait`] sleeps on. An embedded device gets the
    /// eventfd at the first sleep, which for an inline one never comes.
    pub(crate) fn enable_interrupt_for_waits(&self, queue: QueueId) -> Result<()> {
        match self.transport.raises_interrupts_directly() {
            true => Ok(()),
            false => self.enable_interrupt(queue),
        }
    }

    fn event(&self, queue: QueueId) -> Result<BorrowedFd<'_>> {
        let event = self.interrupts.event(queue);
        event.map_err(Error::io("create an eventfd"))
    }

    /// Kicks the engine if it sleeps. Call it after writing descriptors.
    #[inline]
    pub(crate) fn ring_doorbell(&self, queue: QueueId) {
        if SleepFlag::of_engine(&self.doorbells, queue).take() {
            self.transport.kick(queue);
        }
    }

    /// Waits until `poll` finds something on a queue. Returns `None` when the time is up.
    #[inline]
    pub(crate) fn wait<T>(
        &self,
        queue: QueueId,
        timeout: Option<Duration>,
        poll: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        self.wait_with(timeout, poll, |left, poll| self.sleep(queue, left, poll))
    }

    /// Spins, yields, and then calls `sleep`, which must ask to be woken and then poll once more.
    #[inline]
    pub(crate) fn wait_with<T, P: FnMut() -> Option<T>>(
        &self,
        timeout: Option<Duration>,
        mut poll: P,
        sleep: impl Fn(Option<Duration>, &mut P) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut backoff = Backoff::default();
        let mut start = None;
        let mut polls = 0_u32;
        loop {
            if let Some(found) = poll() {
                return self.confirm().map(|()| Some(found));
            }
            self.interrupts.check()?;

            let is_contended = || contention_word(&self.doorbells).load(Ordering::Relaxed) != 0;
            let should_sleep = backoff.pause_for_device(is_contended);
            polls = polls.wrapping_add(1);
            if !should_sleep && !polls.is_multiple_of(POLLS_PER_READING) {
                continue;
            }
            let left = timeout.map(|limit| {
                limit.saturating_sub(start.get_or_insert_with(Instant::now).elapsed())
            });
            if left == Some(Duration::ZERO) {
                return Ok(None);
            }
            if should_sleep && let Some(found) = sleep(left, &mut poll)? {
                return self.confirm().map(|()| Some(found));
            }
        }
    }

    #[cold]
    fn sleep<T>(
        &self,
        queue: QueueId,
        timeout: Option<Duration>,
        poll: impl FnOnce() -> Option<T>,
    ) -> Result<Option<T>> {
        let (event, mut slept) = (self.event(queue)?, Ok(()));
        let found = sleep_unless(
            &mut self.driver_flag(queue),
            |&flag, apply| apply(flag),
            |_| poll(),
            || {
                // A loss that came before the eventfd existed has not raised it.
                if !self.is_lost() {
                    slept = sleep_on(event, timeout);
                }
            },
        );
        slept
            .map(|()| found)
            .map_err(Error::io("wait for an interrupt"))
    }

    /// Resets the function and gives it back.
    pub(crate) fn close(&self) {
        if !self.process.is_current() {
            return;
        }
        // First, because ops go back to their owners as soon as the device counts as lost.
        let _ = self.transport.write(Register::Control, 0);
        self.interrupts.lose("it has been closed");
        self.transport.close();
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // In a child, the transport's threads do not exist and its socket is the parent's.
        if !self.process.is_current() {
            std::mem::forget(self.transport.clone());
        }
    }
}

#[cfg(all(test, feature = "embedded"))]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn a_guest_believes_no_result_once_its_device_has_lost_the_mark() {
        let mut port = Port::open(&DeviceOptions::embedded()).unwrap();
        port.is_guest = true;
        port.mark_device();
        let result = || port.wait(QueueId::ADMIN, None, || Some("done"));
        assert_eq!(result().unwrap(), Some("done"));

        // That leaves the function as a guest finds it after a migration.
        port.transport().write(Register::Control, 0).unwrap();

        assert_eq!(result().unwrap_err().kind(), ErrorKind::DeviceLost);
        assert!(port.is_lost());
    }
}
