//! The plan of a model with open lengths, as the segments that the compiler has cut it into.
//!
//! The segments that treat each token alone are lowered once, and shared by the plans of all
//! lengths. A new length lowers only the others, and only one of each that are equal.

use std::sync::{Arc, OnceLock};

use microtome_compiler::ir::Graph;
use microtome_compiler::segment::{Partition, Segment, Segments, Tensor};
use microtome_compiler::{Budget, Charge, Error};
use microtome_convert::ElementType;
use microtome_engine::backend::{Flow, Plan};
use microtome_engine::probe::Layer;

use crate::batch::MAX_ROWS;
use crate::buffer::LINE;
use crate::lower::Rows;
use crate::plan::CpuPlan;

/// The most bytes of tensors in a batch of several sequences: a few hundred tokens of a small encoder.
const BATCH_BYTES: usize = 8 << 20;

/// Tokens go through their segments in runs of at most so many. By then a product no longer waits
/// for its weights.
const MAX_TOKENS: usize = 512;

/// What the plans of all lengths share.
pub struct Family {
    pub partition: Arc<Partition>,
    /// For each body that is the graph of one token, its plan.
    of_tokens: Vec<Option<CpuPlan>>,
}

/// Lowers one body.
pub type Lower<'a> = &'a mut dyn FnMut(&Graph, Rows) -> Result<CpuPlan, Error>;

impl Family {
    pub fn new(segments: &Segments, lower: Lower) -> Result<Self, Error> {
        let plan = |(body, tokens): (usize, &Option<usize>)| {
            let plan = tokens.map(|_| lower(&segments.body(body)?, Rows::Tokens(MAX_TOKENS)));
            plan.transpose()
        };
        let bodies = segments.tokens.iter().enumerate();
        Ok(Self {
            partition: segments.partition.clone(),
            of_tokens: bodies.map(plan).collect::<Result<_, _>>()?,
        })
    }
}

/// What differs from length to length in one body.
enum Body {
    /// How many there are in a row.
    Tokens(usize),
    Sequence(Box<CpuPlan>),
}

pub struct SegmentedPlan {
    pub family: Arc<Family>,
    bodies: Vec<Body>,
    tensor_bytes: Vec<usize>,
    /// Where each slot of one row starts, and then where the last ends.
    pub slot_starts: Vec<usize>,
    /// What each row needs, for its slots and for the tensors inside a segment.
    pub row_bytes: usize,
    /// The most bytes of rows in a batch that it is a part of.
    pub batch_bytes: usize,
    scratch_bytes: usize,
    max_rows: usize,
    /// Only a profile or a drawing needs them.
    description: OnceLock<(Vec<Layer>, Flow)>,
    _charge: Charge,
}

impl SegmentedPlan {
    pub fn new(
        family: Arc<Family>,
        segments: Segments,
        budget: &Budget,
        lower: Lower,
    ) -> Result<Self, Error> {
        let mut slot_starts = vec![0_usize];
        for bytes in segments.slot_bytes() {
            let start = slot_starts[slot_starts.len() - 1];
            slot_starts.push(start.saturating_add(bytes.next_multiple_of(LINE)));
        }
        let slot_bytes = slot_starts[slot_starts.len() - 1];

        // Under a tight quota, smaller batches leave room for weights and other models.
        let room = BATCH_BYTES.min(budget.limit() / 8);
        let borrows = family.partition.inputs().iter().any(Tensor::is_lent);
        let rows_within = |row_bytes: usize| match borrows {
            true => 1,
            false => (room / row_bytes.max(1)).clamp(1, MAX_ROWS),
        };
        let mut body = |(body, tokens): (usize, &Option<usize>)| match *tokens {
            Some(count) => Ok(Body::Tokens(count)),
            None => {
                let rows = Rows::Sequences(rows_within(slot_bytes));
                lower(&segments.body(body)?, rows).map(|plan| Body::Sequence(plan.into()))
            }
        };
        let bodies = segments.tokens.iter().enumerate().map(&mut body);
        let bodies = bodies.collect::<Result<Vec<_>, Error>>()?;

        let numbers = 2 * bodies.len() + slot_starts.len() + segments.tensor_bytes.len();
        let mut plan = Self {
            _charge: budget.charge_heap(numbers * size_of::<usize>(), "a plan")?,
            family,
            bodies,
            tensor_bytes: segments.tensor_bytes,
            slot_starts,
            row_bytes: slot_bytes,
            batch_bytes: 0,
            scratch_bytes: 0,
            max_rows: 0,
            description: OnceLock::new(),
        };
        for index in 0..plan.bodies.len() {
            let (body, tokens) = plan.body(index);
            let runs = tokens.map_or(1, |count| count.min(body.max_rows));
            let row_bytes = slot_bytes.saturating_add(body.arena_bytes.saturating_mul(runs));
            plan.scratch_bytes = plan.scratch_bytes.max(body.scratch_bytes);
            plan.row_bytes = plan.row_bytes.max(row_bytes);
        }
        plan.max_rows = rows_within(plan.row_bytes);
        plan.batch_bytes = room.min(plan.row_bytes.saturating_mul(MAX_ROWS));

        // Lengths that creep up, as a decoder's do, should not each need a new lane.
        let needed = plan.batch_bytes.max(plan.row_bytes);
        let needed = needed.saturating_add(plan.scratch_bytes).max(LINE);
        if needed < budget.limit() / 4 {
            plan.scratch_bytes += needed.next_multiple_of(1 << (needed.ilog2() - 3)) - needed;
        }
        Ok(plan)
    }

    /// The plan of a body and, if that is for one token, how many a row has.
    pub fn body(&self, body: usize) -> (&CpuPlan, Option<usize>) {
        match (&self.bodies[body], &self.family.of_tokens[body]) {
            (Body::Sequence(plan), _) => (plan, None),
            (&Body::Tokens(count), Some(plan)) => (plan, Some(count)),
            (Body::Tokens(_), None) => unreachable!("its family has the same partition"),
        }
    }

    /// The size of a tensor in one row.
    pub fn bytes(&self, tensor: Tensor) -> usize {
        self.tensor_bytes[tensor.size]
    }

    fn segments(&self) -> impl Iterator<Item = (&Segment, &CpuPlan, Option<usize>)> {
        self.family.partition.segments().iter().map(|segment| {
            let (body, tokens) = self.body(segment.body);
            (segment, body, tokens)
        })
    }

    /// The type of what a launch writes.
    pub fn output_type(&self, layer: usize) -> ElementType {
        let mut types = self.segments().flat_map(|(_, body, _)| &body.output_types);
        *types.nth(layer).expect("it is one of the plan's layers")
    }

    /// The launches of all the segments, as those of one plan.
    fn describe(&self) -> (Vec<Layer>, Flow) {
        let partition = &self.family.partition;
        let (mut layers, mut flow) = (Vec::new(), Flow::default());
        let mut sources = vec![0; self.slot_starts.len()];
        for (source, input) in partition.inputs().iter().enumerate() {
            sources[input.slot] = source;
        }

        for (segment, body, tokens) in self.segments() {
            let (inputs, outputs) = segment.ports.split_at(body.inputs.len());
            let first = partition.inputs().len() + layers.len();
            let source = |own: &usize| match own.checked_sub(inputs.len()) {
                Some(launch) => first + launch,
                None => sources[inputs[*own].slot],
            };
            let reads = body.flow.reads.iter();
            (flow.reads).extend(reads.map(|reads| reads.iter().map(source).collect()));
            let written = Vec::from_iter(body.flow.outputs.iter().map(source));
            for (output, source) in outputs.iter().zip(written) {
                sources[output.slot] = source;
            }

            let count = tokens.unwrap_or(1) as u64;
            layers.extend(body.layers.iter().map(|layer| Layer {
                kernel: match count {
                    1 => layer.kernel.clone(),
                    _ => format!("{} for each of {count} tokens", layer.kernel),
                },
                origins: partition.origins(segment, &layer.origins),
                operations: layer.operations.saturating_mul(count),
                row_bytes: layer.row_bytes * count,
                ..*layer
            }));
        }
        let outputs = partition.outputs().iter();
        flow.outputs = Vec::from_iter(outputs.map(|it| it.map_or(0, |it| sources[it.slot])));
        (layers, flow)
    }
}

impl Plan for SegmentedPlan {
    fn max_rows(&self) -> usize {
        self.max_rows
    }

    fn lane_bytes(&self) -> usize {
        (self.batch_bytes.max(self.row_bytes)).saturating_add(self.scratch_bytes)
    }

    fn borrows(&self, input: usize) -> bool {
        self.family.partition.inputs()[input].is_lent()
    }

    fn can_join(&self) -> bool {
        2 * self.row_bytes <= self.batch_bytes
    }

    fn operations(&self) -> u64 {
        self.segments().fold(0, |sum, (_, body, tokens)| {
            let runs = tokens.unwrap_or(1) as u64;
            sum.saturating_add(body.operations.saturating_mul(runs))
        })
    }

    fn kernels(&self) -> Vec<String> {
        let layers = self.layers().iter();
        layers.map(|layer| layer.kernel.clone()).collect()
    }

    fn layers(&self) -> &[Layer] {
        &self.description.get_or_init(|| self.describe()).0
    }

    fn flow(&self) -> Option<&Flow> {
        Some(&self.description.get_or_init(|| self.describe()).1)
    }
}
