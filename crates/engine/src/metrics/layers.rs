//! The groups that have a record for each layer: its time, its values, or the card's counters.

use microtome_abi::metrics::Unit::{Bytes, Count, Nanoseconds, PerSecond, Percent};
use microtome_abi::metrics::{self as wire, Record};
use microtome_compiler::{Budget, Charge, OverBudget};
use microtome_convert::ElementType;

use super::values::Range;
use super::{ABSENT, Definition};
use crate::probe::{CardCounter, Layer, Observer, Probe};

/// Keeps a record far below the size of a message, however long the file's names are.
const MAX_NAME_BYTES: usize = 256;

/// The first metric of each of these groups.
pub(super) const POSITION: Definition = ("layer", Count, "The layer's position in its plan");

pub(super) const TIME: &[Definition] = &[
    ("runs", Count, "Batches that ran it"),
    ("rows", Count, "Rows in them"),
    (
        "start_ns",
        Nanoseconds,
        "When it first began, after the query did",
    ),
    ("time_ns", Nanoseconds, "How long it ran, in all"),
    (
        "flops",
        Count,
        "Arithmetic operations by the textbook method; a multiply-add is two",
    ),
    ("flops_per_s", PerSecond, "Those over its time"),
    ("bytes", Bytes, "The size of its inputs, weights and output"),
    ("bytes_per_s", PerSecond, "That over its time"),
];

pub(super) fn counter_metric(counter: CardCounter) -> Definition {
    match counter {
        CardCounter::SmActive => (
            "sm_active",
            Percent,
            "The mean SM's busy cycles, of the busiest one's",
        ),
        CardCounter::TensorActive => (
            "tensor_active",
            Percent,
            "An SM's busy cycles in which its tensor cores worked",
        ),
        CardCounter::Occupancy => ("occupancy", Percent, "Resident warps, of the most that fit"),
        CardCounter::DramRead => ("dram_read_bytes", Bytes, "Read from the card's memory"),
        CardCounter::DramWritten => ("dram_written_bytes", Bytes, "Written to the card's memory"),
        CardCounter::L2Traffic => ("l2_bytes", Bytes, "Traffic through the L2 cache"),
    }
}

/// What is known of one layer, over one batch or many.
#[derive(Clone, Copy, Default)]
struct Reading {
    runs: u64,
    rows: u64,
    start_ns: u64,
    time_ns: u64,
    range: Option<Range>,
    /// The sum of each counter's values, and how many there were.
    counters: [(f64, u32); CardCounter::ALL.len()],
}

impl Reading {
    fn add(&mut self, later: &Self) {
        if self.runs == 0 {
            self.start_ns = later.start_ns;
        }
        self.runs += later.runs;
        self.rows += later.rows;
        self.time_ns += later.time_ns;
        self.range = self
            .range
            .into_iter()
            .chain(later.range)
            .reduce(Range::join);
        for (ours, theirs) in self.counters.iter_mut().zip(later.counters) {
            *ours = (ours.0 + theirs.0, ours.1 + theirs.1);
        }
    }

    fn time(&self, layer: &Layer) -> [f64; TIME.len()] {
        if self.runs == 0 {
            return [ABSENT; TIME.len()];
        }
        let [runs, rows, time_ns] = [self.runs, self.rows, self.time_ns].map(|it| it as f64);
        let flops = match layer.operations {
            0 => ABSENT,
            operations => operations as f64 * rows,
        };
        let bytes = layer.row_bytes as f64 * rows + layer.weight_bytes as f64 * runs;
        let rate = |amount: f64| match self.time_ns {
            0 => ABSENT,
            _ => amount / time_ns * 1e9,
        };

        let start_ns = self.start_ns as f64;
        [
            runs,
            rows,
            start_ns,
            time_ns,
            flops,
            rate(flops),
            bytes,
            rate(bytes),
        ]
    }

    fn counter(&self, counter: CardCounter) -> f64 {
        match (self.counters[counter as usize], counter_metric(counter)) {
            ((_, 0), _) => ABSENT,
            ((sum, count), (_, Percent, _)) => sum / f64::from(count),
            ((sum, _), _) => sum,
        }
    }
}

/// What a back end tells of one batch.
pub(super) struct BatchReadings<'a> {
    layers: &'a [Layer],
    rows: u64,
    readings: Vec<Reading>,
}

impl<'a> BatchReadings<'a> {
    pub(super) fn new(layers: &'a [Layer], rows: usize) -> Self {
        Self {
            layers,
            rows: rows as u64,
            readings: vec![Reading::default(); layers.len()],
        }
    }
}

impl Observer for BatchReadings<'_> {
    fn time(&mut self, layer: usize, start_ns: u64, duration_ns: u64) {
        let reading = &mut self.readings[layer];
        if reading.runs == 0 {
            (reading.runs, reading.rows, reading.start_ns) = (1, self.rows, start_ns);
        }
        reading.time_ns += duration_ns;
    }

    fn values(&mut self, layer: usize, element_type: ElementType, bytes: &[u8]) {
        let zero_point = self.layers[layer].zero_point;
        let (known, piece) = (
            &mut self.readings[layer].range,
            Range::scan(element_type, bytes, zero_point),
        );
        *known = known.take().into_iter().chain(piece).reduce(Range::join);
    }

    fn count(&mut self, layer: usize, counter: CardCounter, value: f64) {
        if value.is_finite() {
            self.readings[layer].counters[counter as usize] = (value, 1);
        }
    }
}

/// The layers of every plan that has run in a query. It holds no plan, which may be dropped meanwhile.
#[derive(Default)]
pub(super) struct LayerTable(Vec<PlanReadings>);

struct PlanReadings {
    /// The model's id and the plan's.
    id: (u32, u32),
    layers: Vec<(Layer, Reading)>,
    _charge: Charge,
}

impl LayerTable {
    /// Adds a batch that began `start_ns` after the query did.
    pub(super) fn add(
        &mut self,
        id: (u32, u32),
        batch: &BatchReadings<'_>,
        start_ns: u64,
        budget: &Budget,
    ) -> Result<(), OverBudget> {
        // New parameters may give a plan other layers under the same id.
        let is_same = |plan: &PlanReadings| {
            let kernels = plan.layers.iter().map(|(layer, _)| &layer.kernel);
            plan.id == id && kernels.eq(batch.layers.iter().map(|layer| &layer.kernel))
        };
        let position = match self.0.iter().position(is_same) {
            Some(position) => position,
            None => {
                self.0.push(PlanReadings::new(id, batch.layers, budget)?);
                self.0.len() - 1
            }
        };

        for ((_, total), reading) in self.0[position].layers.iter_mut().zip(&batch.readings) {
            total.add(&Reading {
                start_ns: start_ns + reading.start_ns,
                ..*reading
            });
        }
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|plan| plan.layers.len()).sum()
    }

    pub(super) fn records(&self, probe: Probe<'_>, first: usize) -> impl Iterator<Item = Record> {
        let layers = self.0.iter().flat_map(|plan| {
            let numbered = plan.layers.iter().enumerate();
            numbered.map(|(index, entry)| (plan.id, index, entry))
        });

        layers
            .skip(first)
            .map(move |(id, index, (layer, reading))| {
                let mut values = vec![index as f64];
                match probe {
                    Probe::Time => values.extend(reading.time(layer)),
                    Probe::Values => values.extend(Range::values(reading.range)),
                    Probe::Counters(set) => {
                        values.extend(set.iter().map(|&it| reading.counter(it)))
                    }
                }
                Record {
                    values,
                    layer: Some(describe(id, index, layer)),
                }
            })
    }
}

impl PlanReadings {
    fn new(id: (u32, u32), layers: &[Layer], budget: &Budget) -> Result<Self, OverBudget> {
        let bytes = |layer: &Layer| {
            let names = layer.origins.iter().map(|origin| origin.name.len());
            size_of::<(Layer, Reading)>()
                + layer.kernel.len()
                + size_of_val(&layer.origins[..])
                + names.sum::<usize>()
        };
        let charge = budget.charge(layers.iter().map(bytes).sum(), "a query's records")?;

        let unread = |layer: &Layer| (layer.clone(), Reading::default());
        Ok(Self {
            id,
            layers: layers.iter().map(unread).collect(),
            _charge: charge,
        })
    }
}

fn describe((model, plan): (u32, u32), index: usize, layer: &Layer) -> wire::Layer {
    let cut = |name: &str| name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
    let origins = || layer.origins.iter().take(Layer::MAX_ORIGINS);
    wire::Layer {
        model,
        plan,
        index: index as u64,
        kernel: cut(&layer.kernel),
        nodes: origins().map(|origin| cut(&origin.name)).collect(),
        operators: origins().map(|origin| origin.operator.to_owned()).collect(),
    }
}
