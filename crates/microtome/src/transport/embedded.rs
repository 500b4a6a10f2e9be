//! An engine in this process. Register accesses are calls, and all else is as for any VF.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use microtome_abi::registers::Register;
use microtome_abi::{Iova, QueueId, to_usize};
use microtome_cpu::CpuBackend;
use microtome_cuda::Card;
use microtome_engine::backend::Backend;
use microtome_engine::counters::Counters;
use microtome_engine::{Access, Drivers, Engine, Function, MapError, Mapping, Settings, Signals};
use microtome_os::SharedMemory;
use microtome_os::topology;

use super::{InlineStep, Transport, mapping_limit};
use crate::driver::Interrupts;
use crate::{DeviceOptions, Error, ErrorKind, Precision, Result};

pub(super) struct Embedded(Function);

impl Embedded {
    pub(super) fn new(options: &DeviceOptions, interrupts: Arc<Interrupts>) -> Result<Self> {
        let (cores, threads) = team(options)?;
        let (backend, memory_bytes) = match options.gpu {
            Some(ordinal) => gpu(options, ordinal).map_err(|error| {
                use microtome_cuda::Error::{Call, Library, Refused};
                let kind = match error {
                    Library { .. } => ErrorKind::NotFound,
                    Call { .. } => ErrorKind::Io,
                    Refused(_) => ErrorKind::InvalidArgument,
                };
                Error::new(kind, format!("cannot use cuda:{ordinal}: {error}"))
            })?,
            None => cpu(options)?,
        };
        let settings = Settings {
            numa_node: topology::common_numa_node(&cores),
            cores,
            threads,
            memory_bytes,
            dma_bytes: u64::MAX,
            never_sleep: options.never_sleep,
            lending: None,
            drivers: match options.inline && options.gpu.is_none() {
                true => Drivers::Inline {
                    has_helpers: options.threads.is_some(),
                },
                false => Drivers::Embedded,
            },
        };

        let (counters, _) =
            Counters::create(threads).map_err(Error::io("create the device's counters"))?;
        let engine = Engine::new(backend, settings, counters);
        let (function, _) =
            Function::new(engine, interrupts).map_err(Error::io("create the doorbell page"))?;
        Ok(Self(function))
    }
}

/// A back end, and its memory quota.
type Processor = (Arc<dyn Backend>, usize);

fn cpu(options: &DeviceOptions) -> Result<Processor> {
    let precision = options.precision.unwrap_or_default();
    if !matches!(precision, Precision::F32 | Precision::Bf16) {
        return Err(Error::invalid(
            "the CPU computes in f32 or bf16: choose one of those, or use a GPU",
        ));
    }
    let half = || topology::memory_bytes() / 2;
    let bytes = to_usize(options.memory_bytes.unwrap_or_else(half));

    #[cfg(feature = "internal-testing")]
    if let Some(custom) = &options.backend {
        return Ok((custom.0.clone(), bytes));
    }
    let backend = CpuBackend::from_env().map_err(Error::invalid)?;
    Ok((
        Arc::new(backend.bfloat16(precision == Precision::Bf16)),
        bytes,
    ))
}

fn gpu(options: &DeviceOptions, ordinal: u32) -> Result<Processor, microtome_cuda::Error> {
    let precision = match options.precision.unwrap_or_default() {
        Precision::F32 => microtome_cuda::Precision::F32,
        Precision::Tf32 => microtome_cuda::Precision::Tf32,
        Precision::F16 => microtome_cuda::Precision::F16,
        Precision::Bf16 => {
            let message = "a GPU computes in f32, tf32 or f16, and bf16 is for the CPU";
            return Err(microtome_cuda::Error::Refused(message.into()));
        }
    };
    let card = Card::open_with_cache(ordinal)?;
    let bytes = options
        .memory_bytes
        .map_or(card.free_memory_bytes()? / 4, to_usize);
    Ok((card.whole(bytes)?.backend(precision), bytes))
}

/// The cores that the engine may use, and how many threads it runs on them.
fn team(options: &DeviceOptions) -> Result<(Vec<usize>, usize)> {
    let cores = match &options.cores {
        Some(cores) => checked_cores(cores.clone())?,
        None => topology::process_cores().map_err(Error::io("read this process's affinity"))?,
    };
    let threads = match (options.threads, &options.cores) {
        _ if options.gpu.is_some() => 1,
        (None, Some(_)) => cores.len(),
        // One core is left for the thread that polls.
        (None, None) => (topology::parallelism(&cores) - 1).max(1),
        (Some(0), _) => topology::parallelism(&cores),
        (Some(threads), _) => topology::parallelism(&cores).min(threads),
    };
    Ok((cores, threads))
}

fn checked_cores(mut cores: Vec<usize>) -> Result<Vec<usize>> {
    cores.sort_unstable();
    cores.dedup();
    let usable = topology::usable_cores().map_err(Error::io("find the usable cores"))?;
    if cores.is_empty() || !cores.iter().all(|core| usable.contains(core)) {
        return Err(Error::invalid(format!(
            "asked for cores {cores:?}, and this process can use {usable:?}"
        )));
    }
    Ok(cores)
}

impl Signals for Interrupts {
    fn interrupt(&self, queue: QueueId) {
        self.raise(queue);
    }

    fn fail(&self, reason: &str) {
        self.lose(reason);
    }
}

impl Transport for Embedded {
    fn read(&self, register: Register) -> Result<u32> {
        Ok(self.0.read(register))
    }

    fn write(&self, register: Register, value: u32) -> Result<()> {
        self.0.write(register, value);
        Ok(())
    }

    fn kick(&self, queue: QueueId) {
        self.0.write(Register::Kick, queue.number());
    }

    fn doorbells(&self) -> Arc<SharedMemory> {
        self.0.doorbells().clone()
    }

    fn map(
        &self,
        address: Iova,
        memory: &Arc<SharedMemory>,
        _: BorrowedFd<'_>,
        _: u64,
    ) -> Result<()> {
        let (length, memory) = (memory.window().size(), memory.clone());
        let mapping = Mapping {
            address,
            length,
            memory,
            offset: 0,
            access: Access::READ_WRITE,
        };
        self.0.map(mapping).map_err(|error| match error {
            MapError::Full => mapping_limit(length),
            _ => Error::invalid(format!("cannot map {length} bytes: {error}")),
        })
    }

    fn unmap(&self, address: Iova, length: usize) -> Result<()> {
        self.0
            .unmap(address, length)
            .map_err(|error| Error::invalid(format!("cannot unmap a buffer: {error}")))
    }

    fn route_interrupt(&self, _: QueueId, _: BorrowedFd<'_>) -> Result<()> {
        Ok(())
    }

    fn raises_interrupts_directly(&self) -> bool {
        true
    }

    fn close(&self) {
        // The whole address space cuts no mapping in two, so this cannot fail.
        let _ = self.0.unmap(Iova(0), usize::MAX);
    }

    fn inline_step(&self, queue: QueueId) -> Option<InlineStep> {
        let queue = self.0.inline_queue(queue)?;
        Some(Arc::new(move || queue.run()))
    }
}
