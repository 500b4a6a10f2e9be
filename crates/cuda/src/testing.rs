//! What only Microtome's own tests use. A release build holds none of it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use microtome_compiler::Budget;

use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::kernels::Kernel;
use crate::nvidia::driver::Device;
use crate::nvidia::stream::Stream;
use crate::schedule::Arguments;
use crate::variants::Grid;
use crate::{Capability, Card, Slice, lock};

/// More than any card's SMs are numbered up to.
const MAX_SM_IDS: usize = 1024;

/// How a card under test differs from a real one.
#[derive(Clone, Copy, Default)]
pub struct Overrides {
    /// It runs the kernels and the limits of this older generation. The libraries run their own.
    pub capability: Option<Capability>,
    /// A batch is late after this long.
    pub deadline: Option<Duration>,
    /// A graph for at least this many rows ends in a CUDA fault, which lasts as long as the process.
    pub trapping_rows: Option<usize>,
}

impl Overrides {
    /// From `MICROTOME_TEST_CAPABILITY`, `MICROTOME_TEST_DEADLINE_MS` and `MICROTOME_TEST_TRAP_ROWS`.
    pub fn from_env() -> Self {
        let setting = |name| std::env::var(name).ok()?.parse::<u32>().ok();
        Self {
            capability: setting("MICROTOME_TEST_CAPABILITY").map(Capability),
            deadline: setting("MICROTOME_TEST_DEADLINE_MS")
                .map(|it| Duration::from_millis(it.into())),
            trapping_rows: setting("MICROTOME_TEST_TRAP_ROWS").map(|rows| rows as usize),
        }
    }

    /// As [`Card::open`].
    pub fn open(self, ordinal: u32) -> Result<Arc<Card>> {
        self.open_card(ordinal, None)
    }

    /// As [`Card::open_with_cache`], with the cache in `folder`.
    pub fn open_with_cache(self, ordinal: u32, folder: &Path) -> Result<Arc<Card>> {
        self.open_card(ordinal, Cache::at(folder.into()))
    }

    fn open_card(self, ordinal: u32, cache: Option<Cache>) -> Result<Arc<Card>> {
        let device = Device::open(ordinal)?;
        let mut card = Card::new(
            device,
            self.capability.unwrap_or(device.capability()?),
            cache,
        )?;
        card.deadline = self.deadline.unwrap_or(card.deadline);
        card.trapping_rows = self.trapping_rows;
        Ok(Arc::new(card))
    }
}

impl Slice {
    /// Makes later plans use our own kernels for every layer, so that a checker sees no others.
    pub fn disable_libraries(&self) {
        lock(&self.builder).disable_libraries();
    }

    /// Makes later plans run each generated kernel in the variant of this number, counted round, or
    /// with `None` in the quickest again.
    pub fn force_variant(&self, number: Option<usize>) {
        lock(&self.builder).force_variant(number);
    }

    /// The pinned memory that it keeps for staging, in use or not.
    pub fn kept_bytes(&self) -> usize {
        self.staging.kept_bytes()
    }

    /// Reads back the free device memory and the free staging memory that have been used, and counts
    /// the bytes of each that are not zero.
    pub fn leftover_bytes(&self) -> Result<[usize; 2]> {
        let stream = &lock(&self.builder).stream;
        Ok([
            self.device_memory.leftover_bytes(stream)?,
            self.staging.leftover_bytes(stream)?,
        ])
    }

    /// The ids of the SMs that a graph with several branches runs on, if it is captured and launched
    /// as those of plans and recordings are.
    pub fn sm_ids(&self) -> Result<Vec<usize>> {
        let seen = self
            .staging
            .carve(MAX_SM_IDS, &Budget::new(MAX_SM_IDS), "a census of SMs");
        let seen = seen.map_err(|error| Error::Refused(error.to_string()))?;
        let marks = seen.range.start as *mut [u8; MAX_SM_IDS];
        let arguments = Arguments::default()
            .value(seen.range.start)
            .counts([MAX_SM_IDS]);
        let grid = Grid::new([16 * self.card().sm_count(), 1], 1024, 0);
        let (builder, stream) = (lock(&self.builder), Stream::new(&self.context())?);
        let (census, parameter) = (self.function(Kernel::Census), arguments.resolve(|_| 0));
        let mut ends = Vec::new();
        // SAFETY: the block is ours, and outlives the stream that writes it.
        let marks = unsafe {
            marks.write([0; MAX_SM_IDS]);
            let graph = builder.stream.capture(|| {
                (0..4).try_for_each(|_| {
                    builder.stream.follow(&[])?;
                    builder.stream.launch(census, grid, false, &parameter)?;
                    ends.extend(builder.stream.frontier()?);
                    builder.stream.follow(&ends)
                })
            })?;
            stream.replay(&graph)?;
            stream.synchronize()?;
            marks.read()
        };
        Ok((0..MAX_SM_IDS).filter(|&id| marks[id] != 0).collect())
    }
}
