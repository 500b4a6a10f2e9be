//! Opens the device so that its threads stay off DPDK's lcores.
//!
//! EAL pins the main thread, and a new thread inherits that. Beside an lcore that polls, an engine
//! thread would answer once in a time slice.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

use microtome::{Device, DeviceOptions};
use microtome_os::Hardware;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::devargs::{Embedded, Target};
use crate::eal::{self, Level, dpdk};
use crate::failure::{Failure, Result};

static PROCESS_CORES: OnceLock<Vec<usize>> = OnceLock::new();

/// Notes the cores that the process was started with. EAL loads its drivers before it pins a thread.
pub fn remember_process_cores() -> &'static [usize] {
    PROCESS_CORES.get_or_init(|| {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        (0..CpuSet::MAX_CPU)
            .filter(|&core| allowed.is_set(core))
            .collect()
    })
}

/// The cores that any lcore may run on, service lcores included.
fn lcore_cores() -> Vec<usize> {
    unsafe extern "C" fn add(lcore: c_uint, cores: *mut c_void) -> c_int {
        // SAFETY: the lcore exists, `cores` is the vector below, and each core is within the set.
        unsafe {
            let set = (dpdk().lcore_cpuset)(lcore);
            let members = (0..size_of_val(&set) * 8).filter(|&core| libc::CPU_ISSET(core, &set));
            (*cores.cast::<Vec<usize>>()).extend(members);
        }
        0
    }

    let mut cores = Vec::new();
    // SAFETY: `add` takes this vector, and is not kept.
    unsafe { (dpdk().lcore_iterate)(add, (&raw mut cores).cast::<c_void>()) };
    cores
}

struct Cores {
    taken: Vec<usize>,
    /// Those of the process that no lcore has.
    spare: Vec<usize>,
}

impl Cores {
    /// Where threads that mostly sleep belong.
    fn background(&self) -> &[usize] {
        match self.spare.is_empty() {
            true => remember_process_cores(),
            false => &self.spare,
        }
    }
}

pub fn open(name: &str, target: Target) -> Result<Device> {
    let taken = lcore_cores();
    let mut spare = remember_process_cores().to_vec();
    spare.retain(|core| !taken.contains(core));
    let cores = Cores { taken, spare };

    let options = match target {
        Target::Vf(vf) => DeviceOptions::vf(vf),
        Target::Default => match microtome_os::paths::default_vf() {
            Some(vf) => DeviceOptions::vf(vf),
            None => embedded(name, Embedded::default(), &cores),
        },
        Target::Embedded(settings) => embedded(name, settings, &cores),
    };

    // On a thread of its own, whose affinity is then inherited by the one that watches a VF.
    let mut background = CpuSet::new();
    cores
        .background()
        .iter()
        .for_each(|&core| background.set(core));
    let opener = microtome_os::thread::spawn("microtome-open", move || {
        // If the cores have been taken away, the kernel's choice stands.
        let _ = sched_setaffinity(None, &background);
        Device::open(&options)
    });

    let opener =
        opener.map_err(|error| Failure::new(libc::EAGAIN, format!("no thread: {error}")))?;
    Ok(opener
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
}

fn embedded(name: &str, settings: Embedded, cores: &Cores) -> DeviceOptions {
    let has_no_core = settings.cores.is_none() && cores.spare.is_empty();
    let inline = settings.inline.unwrap_or(has_no_core);
    let engine_cores = settings
        .cores
        .unwrap_or_else(|| cores.background().to_vec());

    let shared = engine_cores.iter().find(|core| cores.taken.contains(core));
    match (settings.inline, inline, shared) {
        (None, true, _) => eal::log(
            Level::Notice,
            format_args!(
                "{name}: every core has an lcore, so ops run inline, in rte_ml_dequeue_burst"
            ),
        ),
        (_, false, Some(core)) => eal::log(
            Level::Warning,
            format_args!("{name}: the engine shares core {core} with an lcore, which is slow"),
        ),
        _ => {}
    }

    let options = match settings.hardware {
        Hardware::Cpu => DeviceOptions::embedded(),
        Hardware::Cuda(ordinal) => DeviceOptions::cuda(ordinal),
    };
    let options = options
        .cores(engine_cores)
        .inline(inline)
        .never_sleep(settings.never_sleep)
        .precision(settings.precision);
    match settings.memory_bytes {
        Some(bytes) => options.memory(bytes),
        None => options,
    }
}
