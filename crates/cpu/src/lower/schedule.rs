//! Steps in order, and the lifetimes of the tensors between them.

use std::mem::take;

use microtome_compiler::arena::{self, Request};
use microtome_compiler::ir::{Constant, Graph, TensorType};
use microtome_compiler::{Budget, Charge};
use microtome_convert::ElementType;
use microtome_engine::backend::Flow;
use microtome_engine::probe::Layer;

use super::{Options, Rows};
use crate::batch::{MAX_ROWS, Operand, Place, Region, Step};
use crate::buffer::LINE;
use crate::plan::{CpuPlan, Launch};

/// The most bytes of tensors that a batch of several rows keeps alive: a core's share of an L3 cache.
const BATCH_BYTES: usize = 4 << 20;

/// The same for the tensors inside a segment of tokens. Its weights are read once for them all.
const TOKEN_BYTES: usize = 32 << 20;

/// How many rows of `graph` make a batch.
pub fn max_rows(graph: &Graph, rows: Rows, budget: &Budget) -> usize {
    let (limit, room) = match rows {
        Rows::Whole => (MAX_ROWS, BATCH_BYTES),
        Rows::Sequences(limit) => return limit,
        Rows::Tokens(limit) => (limit, TOKEN_BYTES),
    };
    let mut requests = vec![
        Request {
            bytes: 0,
            first: 0,
            last: 0
        };
        graph.values().len()
    ];
    for &input in graph.inputs() {
        requests[input.0].bytes = graph.tensor_type(input).bytes();
    }
    for (step, node) in graph.nodes().iter().enumerate() {
        if graph.storage(node.output) == node.output {
            let bytes = graph.tensor_type(node.output).bytes();
            requests[node.output.0] = Request {
                bytes,
                first: step,
                last: step,
            };
        }
        for &input in &node.inputs {
            requests[graph.storage(input).0].last = step;
        }
    }
    for &output in graph.outputs() {
        requests[graph.storage(output).0].last = graph.nodes().len();
    }

    // Under a tight quota, smaller batches leave room for weights and other models.
    let room = room.min(budget.limit() / 8);
    let row_bytes = arena::plan(&requests, 1).bytes.max(1);
    limit.min(1 << (room / row_bytes).max(1).ilog2())
}

/// Room in the arena for every row of a tensor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    request: usize,
    row_bytes: usize,
}

/// Something that a step will read.
#[derive(Clone)]
pub enum Source {
    Slot(Slot),
    Constant(Constant),
}

impl Source {
    /// The size of one row, or of a constant.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Slot(slot) => slot.row_bytes,
            Self::Constant(constant) => constant.tensor_type().bytes(),
        }
    }

    /// The distance from one row of a batch to the next.
    pub fn row_bytes(&self) -> usize {
        match self {
            Self::Slot(slot) => slot.row_bytes,
            Self::Constant(_) => 0,
        }
    }
}

/// A step that has no place in the arena yet.
pub struct Draft {
    pub step: Box<dyn Step>,
    pub description: String,
    pub inputs: Vec<Source>,
    pub scratch_bytes: usize,
}

impl Draft {
    pub fn new(
        step: impl Step + 'static,
        description: impl Into<String>,
        inputs: Vec<Source>,
    ) -> Self {
        Self {
            step: Box::new(step),
            description: description.into(),
            inputs,
            scratch_bytes: 0,
        }
    }

    pub fn with_scratch(self, scratch_bytes: usize) -> Self {
        Self {
            scratch_bytes,
            ..self
        }
    }
}

pub struct Schedule {
    rows: Rows,
    max_rows: usize,
    requests: Vec<Request>,
    /// Each with its output, and the request for its scratch.
    drafts: Vec<(Draft, Slot, usize)>,
    layers: Vec<Layer>,
    output_types: Vec<ElementType>,
}

impl Schedule {
    pub fn new(rows: Rows, max_rows: usize) -> Self {
        Self {
            rows,
            max_rows,
            requests: Vec::new(),
            drafts: Vec::new(),
            layers: Vec::new(),
            output_types: Vec::new(),
        }
    }

    /// Room for a tensor that is written before the next step ends.
    pub fn slot(&mut self, row_bytes: usize) -> Slot {
        let rows = match self.rows {
            Rows::Whole => self.max_rows,
            _ => 1,
        };
        Slot {
            request: self.request(row_bytes.saturating_mul(rows)),
            row_bytes,
        }
    }

    /// Appends a step, and returns its output.
    pub fn push(&mut self, draft: Draft, layer: Layer, tensor: &TensorType) -> Slot {
        for input in &draft.inputs {
            if let Source::Slot(slot) = input {
                self.requests[slot.request].last = self.drafts.len();
            }
        }
        let (output, scratch) = (self.slot(tensor.bytes()), self.request(draft.scratch_bytes));
        self.drafts.push((draft, output, scratch));
        self.layers.push(layer);
        self.output_types.push(tensor.element_type);
        output
    }

    /// Makes the bytes of every constant that a step reads as it runs.
    pub fn settle_constants(&self) -> Result<(), microtome_compiler::Error> {
        for source in self.drafts.iter().flat_map(|(draft, ..)| &draft.inputs) {
            if let Source::Constant(constant) = source {
                constant.settle()?;
            }
        }
        Ok(())
    }

    pub fn finish(
        mut self,
        Options { set, team, .. }: Options,
        inputs: &[Slot],
        outputs: &[Slot],
        charge: Charge,
    ) -> CpuPlan {
        for output in outputs {
            self.requests[output.request].last = self.drafts.len();
        }
        let (mut ports, mut scratch_bytes) = (vec![None; self.requests.len()], 0);
        if self.rows != Rows::Whole {
            for (port, slot) in inputs.iter().chain(outputs).enumerate() {
                (ports[slot.request], self.requests[slot.request].bytes) = (Some(port), 0);
            }
            for &(_, _, scratch) in &self.drafts {
                scratch_bytes = scratch_bytes.max(take(&mut self.requests[scratch].bytes));
            }
        }

        let layout = arena::plan(&self.requests, LINE);
        let scratch_start = |request: usize| match self.rows {
            Rows::Whole => layout.offsets[request],
            _ => layout.bytes,
        };
        let region = |slot: &Slot| Region {
            place: (ports[slot.request])
                .map_or(Place::Arena(layout.offsets[slot.request]), Place::Port),
            row_bytes: slot.row_bytes,
        };
        let operand = |source| match source {
            Source::Slot(slot) => Operand::Rows(region(&slot)),
            Source::Constant(constant) => Operand::Constant(constant),
        };
        let launch = |(draft, output, scratch): (Draft, Slot, usize)| Launch {
            step: draft.step,
            inputs: draft.inputs.into_iter().map(operand).collect(),
            output: region(&output),
            scratch: scratch_start(scratch)
                ..scratch_start(scratch).saturating_add(draft.scratch_bytes),
        };

        CpuPlan {
            set,
            team,
            lone_row: None,
            flow: self.flow(inputs, outputs),
            launches: self.drafts.into_iter().map(launch).collect(),
            operations: (self.layers.iter()).fold(0, |sum, it| it.operations.saturating_add(sum)),
            layers: self.layers,
            output_types: self.output_types,
            inputs: inputs.iter().map(region).collect(),
            outputs: outputs.iter().map(region).collect(),
            max_rows: self.max_rows,
            arena_bytes: layout.bytes,
            scratch_bytes,
            _charge: charge,
        }
    }

    fn flow(&self, inputs: &[Slot], outputs: &[Slot]) -> Flow {
        let mut sources = vec![0; self.requests.len()];
        let written = self.drafts.iter().map(|(_, output, _)| output);
        for (source, slot) in inputs.iter().chain(written).enumerate() {
            sources[slot.request] = source;
        }

        let source = |input: &Source| match input {
            Source::Slot(slot) => Some(sources[slot.request]),
            Source::Constant(_) => None,
        };
        let reads = |(draft, ..): &(Draft, _, _)| draft.inputs.iter().filter_map(source).collect();
        Flow {
            reads: self.drafts.iter().map(reads).collect(),
            outputs: outputs.iter().map(|slot| sources[slot.request]).collect(),
        }
    }

    fn request(&mut self, bytes: usize) -> usize {
        let now = self.drafts.len();
        self.requests.push(Request {
            bytes,
            first: now,
            last: now,
        });
        self.requests.len() - 1
    }
}
