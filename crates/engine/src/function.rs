//! One client's view of a VF: the registers of BAR0, the doorbell page and the DMA table.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use microtome_abi::doorbell::{PAGE_BYTES, contention_word};
use microtome_abi::registers::{
    BAR_BYTES, CONTROL_ENABLE, DOORBELLS, MAGIC, Register, State, Version,
};
use microtome_abi::{Iova, QueueId, to_usize};
use microtome_os::SharedMemory;

use crate::admin::{Admin, Kick};
use crate::data::Ring;
use crate::dma::{MapError, Mapping};
use crate::executor::InlineQueue;
use crate::link::{Link, Signals, View};
use crate::{Engine, lock};

/// How long a reset may keep its caller. QEMU waits 5 s for the reply to the write that asked for it.
const MAX_RESET_WAIT: Duration = Duration::from_secs(2);

/// An attachment to an [`Engine`]. Dropping it drops its models, queues and mappings.
pub struct Function {
    engine: Arc<Engine>,
    link: Arc<Link>,
    registers: Mutex<Registers>,
}

#[derive(Default)]
struct Registers {
    driver_version: u32,
    admin_ring_low: u32,
    admin_ring_high: u32,
    admin_depth: u32,
    /// Set once the driver has tried to enable the function.
    enabled: Option<Result<Admin, State>>,
    /// What a reset has stopped waiting for, as when it compiles a large model.
    stopping: Option<Admin>,
}

impl Function {
    /// A disabled function, and a file that has its doorbell page at the same offset as BAR0.
    pub fn new(engine: Arc<Engine>, signals: Arc<dyn Signals>) -> io::Result<(Self, OwnedFd)> {
        let (_, file) = SharedMemory::create("microtome-doorbells", to_usize(BAR_BYTES))?;
        let doorbells = SharedMemory::map(&file, DOORBELLS, PAGE_BYTES)?;
        let link = Arc::new(Link::new(Arc::new(doorbells), signals));
        Ok((
            Self {
                engine,
                link,
                registers: Mutex::default(),
            },
            file,
        ))
    }

    /// The doorbell page.
    pub fn doorbells(&self) -> &Arc<SharedMemory> {
        &self.link.doorbells
    }

    /// Says that the client gives up on an unmap or a reset that is late, as QEMU does. On the queues
    /// that are made from now on, those wait for no call into the back end, and large outputs are
    /// copied once more for that.
    pub fn answer_in_time(&self) {
        self.link.set_deadline();
    }

    /// Reads a register.
    pub fn read(&self, register: Register) -> u32 {
        let registers = self.current_registers();
        match register {
            Register::Magic => MAGIC,
            Register::Version => Version::CURRENT.0,
            Register::DriverVersion => registers.driver_version,
            Register::Control => u32::from(registers.enabled.is_some()) * CONTROL_ENABLE,
            Register::Status => match &registers.enabled {
                _ if registers.stopping.is_some() => State::Resetting as u32,
                _ if self.link.has_failed() => State::Failed as u32,
                None => State::Disabled as u32,
                Some(Ok(_)) => State::Ready as u32,
                Some(Err(state)) => *state as u32,
            },
            Register::Kick => 0,
            Register::AdminRingLow => registers.admin_ring_low,
            Register::AdminRingHigh => registers.admin_ring_high,
            Register::AdminDepth => registers.admin_depth,
        }
    }

    /// Writes a register.
    pub fn write(&self, register: Register, value: u32) {
        match register {
            Register::Kick => self.kick(value),
            Register::Control if value & CONTROL_ENABLE != 0 => self.enable(),
            Register::Control => self.reset(),
            Register::DriverVersion => lock(&self.registers).driver_version = value,
            Register::AdminRingLow => lock(&self.registers).admin_ring_low = value,
            Register::AdminRingHigh => lock(&self.registers).admin_ring_high = value,
            Register::AdminDepth => lock(&self.registers).admin_depth = value,
            Register::Magic | Register::Version | Register::Status => {}
        }
    }

    fn kick(&self, number: u32) {
        let is_contended = !microtome_os::wait::may_yield();
        contention_word(&self.link.doorbells).store(is_contended.into(), Ordering::Relaxed);
        match QueueId::new(number) {
            Some(QueueId::ADMIN) => {
                // The lock is released first: an inline command may be long, and a reset must end it.
                let kick = match &lock(&self.registers).enabled {
                    Some(Ok(admin)) => Some(admin.kicker()),
                    _ => None,
                };
                kick.iter().for_each(Kick::deliver);
            }
            Some(queue) => self
                .link
                .executor(queue)
                .iter()
                .for_each(|executor| executor.wake()),
            None => {}
        }
    }

    fn enable(&self) {
        let mut registers = self.current_registers();
        if matches!(registers.enabled, Some(Ok(_))) || registers.stopping.is_some() {
            return;
        }

        let address =
            u64::from(registers.admin_ring_high) << 32 | u64::from(registers.admin_ring_low);
        let ring = Ring::new(Iova(address), registers.admin_depth as usize)
            .filter(|ring| self.link.with_dma(|dma| ring.is_mapped(dma)));
        registers.enabled = Some(match ring {
            _ if !Version::CURRENT.serves(Version(registers.driver_version)) => {
                Err(State::VersionRefused)
            }
            None => Err(State::BadAdminRing),
            Some(ring) => Admin::start(self.engine.clone(), self.link.clone(), ring)
                .map_err(|_| State::Failed),
        });
    }

    /// Cancels all work and drops every queue and model. Mappings stay, as an IOMMU's would.
    ///
    /// When it returns, the device no longer touches tenant memory. If the rest takes long, it goes on
    /// in the background, and until it is over the status is [`State::Resetting`].
    pub fn reset(&self) {
        let mut registers = lock(&self.registers);
        let Registers {
            enabled, stopping, ..
        } = std::mem::take(&mut *registers);
        registers.stopping = stopping.or(enabled.and_then(Result::ok));
        if !self.finish_reset(&mut registers, MAX_RESET_WAIT) {
            self.link.suspend_dma();
        }
    }

    /// Returns whether the reset was over within `timeout`.
    fn finish_reset(&self, registers: &mut Registers, timeout: Duration) -> bool {
        let is_over = (registers.stopping.as_ref()).is_none_or(|admin| admin.stop(timeout));
        if is_over {
            registers.stopping = None;
            self.link.recover();
            self.link.doorbells.window().write(&[0; PAGE_BYTES]);
        }
        is_over
    }

    /// The registers, with a reset that has ended in the background taken into account.
    fn current_registers(&self) -> MutexGuard<'_, Registers> {
        let mut registers = lock(&self.registers);
        if registers.stopping.is_some() {
            self.finish_reset(&mut registers, Duration::ZERO);
        }
        registers
    }

    /// The most tenant memory that the VF's clients may map, together.
    pub fn dma_limit(&self) -> u64 {
        self.engine.settings().dma_bytes
    }

    /// Lets the device reach a range of tenant memory.
    pub fn map(&self, mapping: Mapping) -> Result<(), MapError> {
        let (bytes, limit) = (mapping.length as u64, self.dma_limit());
        let mapped = self.engine.counters.mapped_bytes();
        let add = |total: u64| total.checked_add(bytes).filter(|&total| total <= limit);
        mapped
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add)
            .map_err(|_| MapError::Full)?;

        let (result, _) = self
            .link
            .publish(|view| view.dma.with(mapping).map(|dma| view.dma = dma));
        result.inspect_err(|_| {
            mapped.fetch_sub(bytes, Ordering::Relaxed);
        })
    }

    /// Removes every mapping in a range. When it returns, the device no longer touches them,
    /// though a batch that is computing may keep them mapped in this process until it ends.
    pub fn unmap(&self, address: Iova, length: usize) -> Result<(), MapError> {
        let (removed, old) = self.link.publish(|view| {
            let (dma, bytes) = view.dma.without(address, length)?;
            view.dma = dma;
            Ok(bytes)
        });
        let bytes = removed?;
        self.link.revoke_old_dma();
        drop(old);
        self.engine
            .counters
            .mapped_bytes()
            .fetch_sub(bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Waits until no batch keeps memory that has been unmapped.
    pub fn release_unmapped(&self) {
        self.link.retire(View::default());
    }

    /// The engine's half of a queue pair that was created inline.
    pub fn inline_queue(&self, queue: QueueId) -> Option<InlineQueue> {
        Some(InlineQueue {
            executor: self.link.executor(queue)?,
            pool: self.engine.pool.clone(),
        })
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // Dropping the admin thread waits for it, however long that takes.
        *lock(&self.registers) = Registers::default();
        // The whole address space cuts no mapping in two, so this cannot fail.
        let _ = self.unmap(Iova(0), usize::MAX);
    }
}
