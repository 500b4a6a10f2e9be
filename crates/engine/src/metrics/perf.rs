//! The processor's hardware counters for the calling thread, through Linux's perf events.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use microtome_abi::metrics::Unit::Count;
use perf_event_open_sys::{bindings as perf, ioctls, perf_event_open};
use zerocopy::IntoBytes;

use super::Definition;

/// No processor has more counters.
const MAX_SLOTS: usize = 16;

/// An event that takes a general counter on every processor.
const FILLER: Event = Event::hardware(perf::PERF_COUNT_HW_BRANCH_MISSES);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Event {
    kind: u32,
    config: u32,
}

impl Event {
    const fn hardware(config: u32) -> Self {
        let kind = perf::PERF_TYPE_HARDWARE;
        Self { kind, config }
    }

    const fn level_1_reads(result: u32) -> Self {
        let kind = perf::PERF_TYPE_HW_CACHE;
        let config =
            perf::PERF_COUNT_HW_CACHE_L1D | perf::PERF_COUNT_HW_CACHE_OP_READ << 8 | result << 16;
        Self { kind, config }
    }
}

/// A group of hardware counters.
pub(crate) struct EventSet {
    pub(super) name: &'static str,
    pub(super) description: &'static str,
    pub(super) metrics: [Definition; 2],
    pub(super) events: [Event; 2],
}

pub(super) static SETS: [EventSet; 4] = [
    EventSet {
        name: "cpu-cycles",
        description: "Cycles and instructions",
        metrics: [
            (
                "cycles",
                Count,
                "Cycles of the list's thread, outside the kernel",
            ),
            ("instructions", Count, "Instructions that it retired"),
        ],
        events: [
            Event::hardware(perf::PERF_COUNT_HW_CPU_CYCLES),
            Event::hardware(perf::PERF_COUNT_HW_INSTRUCTIONS),
        ],
    },
    EventSet {
        name: "cpu-branches",
        description: "Branches and mispredictions",
        metrics: [
            ("branches", Count, "Branches that the list's thread retired"),
            ("branch_misses", Count, "Those that were mispredicted"),
        ],
        events: [
            Event::hardware(perf::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
            Event::hardware(perf::PERF_COUNT_HW_BRANCH_MISSES),
        ],
    },
    EventSet {
        name: "cpu-l1",
        description: "Reads of the first-level data cache",
        metrics: [
            ("l1_reads", Count, "Reads by the list's thread"),
            ("l1_misses", Count, "Those that missed"),
        ],
        events: [
            Event::level_1_reads(perf::PERF_COUNT_HW_CACHE_RESULT_ACCESS),
            Event::level_1_reads(perf::PERF_COUNT_HW_CACHE_RESULT_MISS),
        ],
    },
    EventSet {
        name: "cpu-cache",
        description: "Use of the outer cache that perf counts",
        metrics: [
            ("cache_references", Count, "Accesses by the list's thread"),
            ("cache_misses", Count, "Those that missed"),
        ],
        events: [
            Event::hardware(perf::PERF_COUNT_HW_CACHE_REFERENCES),
            Event::hardware(perf::PERF_COUNT_HW_CACHE_MISSES),
        ],
    },
];

/// Events that count together, from when they are started until they are dropped.
pub(super) struct Counting(Vec<OwnedFd>);

impl Counting {
    pub(super) fn start(events: &[Event]) -> io::Result<Self> {
        let mut files = Vec::new();
        for &event in events {
            files.push(open(event, files.first())?);
        }

        // SAFETY: the descriptor is a perf event, and the request takes no pointer.
        match unsafe { ioctls::ENABLE(files[0].as_raw_fd(), 0) } {
            0 => Ok(Self(files)),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The counts so far, unless the events had to take turns with others. An estimate is no count.
    pub(super) fn read(&self) -> Option<Vec<f64>> {
        let mut words = vec![0_u64; 3 + self.0.len()];
        rustix::io::read(&self.0[0], words.as_mut_bytes()).ok()?;

        let ([_, enabled_ns, running_ns], counts) = words.split_first_chunk()?;
        (*running_ns > 0 && running_ns == enabled_ns)
            .then(|| counts.iter().map(|&count| count as f64).collect())
    }
}

fn open(event: Event, leader: Option<&OwnedFd>) -> io::Result<OwnedFd> {
    let times = perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING;
    let mut attributes = perf::perf_event_attr {
        type_: event.kind,
        size: perf::PERF_ATTR_SIZE_VER0,
        config: event.config.into(),
        read_format: (perf::PERF_FORMAT_GROUP | times).into(),
        ..Default::default()
    };
    attributes.set_disabled(leader.is_none().into());
    // Counting inside the kernel takes a privilege.
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);

    let (this_thread, any_processor) = (0, -1);
    let leader = leader.map_or(-1, AsRawFd::as_raw_fd);
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are valid, and longer than they say.
    match unsafe {
        perf_event_open(
            &raw mut attributes,
            this_thread,
            any_processor,
            leader,
            flags,
        )
    } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        file => Ok(unsafe { OwnedFd::from_raw_fd(file) }),
    }
}

/// Whether the processor counts these events all at once, right now.
pub(super) fn try_events(events: &[Event]) -> io::Result<bool> {
    Counting::start(events).map(|counting| counting.read().is_some())
}

/// How many general counters `events` take, and how many there are, found by trying them. Some
/// events have a counter of their own, and a watchdog or a hypervisor may hold others.
pub(super) fn slots(
    events: &[Event],
    try_events: impl Fn(&[Event]) -> io::Result<bool>,
) -> Result<(u32, u32), String> {
    if !try_events(events).map_err(explain)? {
        return Err("the processor's counters are in use by something else".to_owned());
    }

    let room_beside = |events: &[Event]| {
        let fits = |&count: &usize| {
            try_events(&[events, &[FILLER; MAX_SLOTS][..count]].concat()).unwrap_or(false)
        };
        (1..=MAX_SLOTS).take_while(fits).map(|_| 1).sum::<u32>()
    };
    let capacity = room_beside(&[]);
    Ok((capacity.saturating_sub(room_beside(events)), capacity))
}

fn explain(error: io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::ENOSYS) => {
            "perf offers no such counter here, as in most virtual machines".to_owned()
        }
        Some(libc::EACCES) => "perf is not allowed: set kernel.perf_event_paranoid to 2".to_owned(),
        Some(libc::EPERM) => {
            "the sandbox of a VF or a container forbids perf: use an embedded device".to_owned()
        }
        _ => format!("perf refuses: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_with_a_counter_of_its_own_takes_no_general_one() {
        let [cycles, instructions] = SETS[0].events;
        let four_and_one_for_cycles =
            |events: &[Event]| Ok(events.iter().filter(|&&event| event != cycles).count() <= 4);

        assert_eq!(
            slots(&[cycles, instructions], four_and_one_for_cycles),
            Ok((1, 4))
        );
        assert_eq!(slots(&SETS[1].events, four_and_one_for_cycles), Ok((2, 4)));
    }

    /// Software events take the same way through the kernel, on machines without counters too.
    #[test]
    fn a_group_of_events_counts_what_this_thread_does() {
        const PAGES: usize = 300;

        let kind = perf::PERF_TYPE_SOFTWARE;
        let events = [
            perf::PERF_COUNT_SW_TASK_CLOCK,
            perf::PERF_COUNT_SW_PAGE_FAULTS,
        ];
        let (memory, _file) = microtome_os::SharedMemory::create("test", PAGES << 12).unwrap();
        let counting = match Counting::start(&events.map(|config| Event { kind, config })) {
            Ok(counting) => counting,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return eprintln!("skipped: {}", explain(error));
            }
            Err(error) => panic!("{error}"),
        };

        (0..PAGES).for_each(|page| memory.window().part(page << 12, 1).write(&[1]));
        let counts = counting.read().unwrap();
        assert!(counts[0] > 0.0);
        assert!((300.0..330.0).contains(&counts[1]), "{counts:?}");
    }
}
