//! Cuts a graph with open lengths into segments, so that most of it is lowered once for all lengths.
//!
//! Nearly all of a transformer treats each token alone: its dense layers, norms and activations. Such
//! a segment is a graph for one token, which a back end runs with a row for each, whichever texts the
//! tokens come from. The segments in between, such as attention, see a whole sequence and are bound
//! for each length. They hold no weights, so those of all the layers are equal and share one *body*.

mod extract;
mod levels;
mod slots;
mod tokens;

use std::sync::Arc;

use crate::bind::{Exceptions, bind_with};
use crate::error::Result;
use crate::evaluate::Folder;
use crate::ir::{Graph, Length, Origin, TensorType, ValueId};

/// A graph as a series of segments, with the tensors that pass between them.
pub struct Partition {
    bodies: Vec<Body>,
    segments: Vec<Segment>,
    inputs: Vec<Tensor>,
    outputs: Vec<Option<Tensor>>,
    /// The types of the tensors, each once.
    types: Vec<TensorType<Length>>,
    /// For each slot, the type of its largest tensor, unless that is lent.
    slots: Vec<Option<usize>>,
}

struct Body {
    graph: Graph<Length>,
    /// If it is the graph of one token, how many there are.
    tokens: Option<Length>,
    /// Views of constants, such as a table of positions, that are only read beside data.
    unfolded: Vec<ValueId>,
}

/// One run of a body.
pub struct Segment {
    /// The position of its body.
    pub body: usize,
    /// The body's inputs, and then its outputs.
    pub ports: Vec<Tensor>,
    /// Those of its own nodes, in the order of the body's.
    origins: Vec<Vec<Origin>>,
}

/// A dense, row-major tensor outside any segment.
#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    /// Where it lies. Tensors share a slot if they are never alive together.
    pub slot: usize,
    /// Its position in [`Segments::tensor_bytes`].
    pub size: usize,
    /// If it is an input that is read where it lies, its position. Its slot is then empty.
    pub lent: Option<usize>,
}

impl Tensor {
    /// Whether it is read where it lies.
    pub fn is_lent(&self) -> bool {
        self.lent.is_some()
    }
}

/// The inputs and outputs that a partition treats specially, by position.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Ports {
    /// Outputs that nothing computes.
    pub skipped: Vec<usize>,
    /// Inputs that need no copy.
    pub lent: Vec<usize>,
}

impl Partition {
    /// `None` if the graph is best taken whole. `batch` is the length of the inputs' first axes, if
    /// rows stack along it.
    pub(crate) fn new(
        graph: &Graph<Length>,
        batch: Option<&Length>,
        ports: &Ports,
    ) -> Result<Option<Self>> {
        let is_open = |length: &Length| length.number().is_none() && Some(length) != batch;
        let mut inputs = graph.inputs().iter();
        let is_open = inputs.any(|&input| graph.tensor_type(input).shape.iter().any(is_open));
        let sources = match is_open.then(|| levels::assign(graph)).flatten() {
            Some(sources) => sources,
            None if ports.lent.is_empty() => return Ok(None),
            None => levels::whole(graph),
        };
        let pieces = extract::pieces(graph, &sources, &ports.skipped)?;
        Ok(pieces.map(|pieces| slots::connect(graph, pieces, &ports.lent)))
    }

    /// The segments, in the order in which they run.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The graph's inputs.
    pub fn inputs(&self) -> &[Tensor] {
        &self.inputs
    }

    /// The graph's outputs, except those that are skipped.
    pub fn outputs(&self) -> &[Option<Tensor>] {
        &self.outputs
    }

    /// What the nodes of `segment` are called, given the `origins` of some nodes of its body.
    pub fn origins(&self, segment: &Segment, origins: &[Origin]) -> Vec<Origin> {
        let nodes = self.bodies[segment.body].graph.nodes().iter();
        let pairs = nodes
            .zip(&segment.origins)
            .flat_map(|(node, own)| node.origins.iter().zip(own));
        let named = pairs.filter(|(shared, _)| origins.contains(shared));
        let mut own = Vec::from_iter(named.map(|(_, own)| own.clone()));
        own.sort_by_key(|origin| origin.position);
        own.dedup();
        own
    }
}

/// A [`Partition`] at one set of lengths.
pub struct Segments<'a> {
    /// It is the same for all the lengths of one graph.
    pub partition: Arc<Partition>,
    /// The sizes of the tensors. Only an input can be empty.
    pub tensor_bytes: Vec<usize>,
    /// For each body that is the graph of one token, how many tokens there are.
    pub tokens: Vec<Option<usize>>,
    symbols: &'a [Option<i64>],
    folder: Folder<'a>,
}

impl<'a> Segments<'a> {
    /// `None` if a tensor is empty or too large, which the whole graph deals with.
    pub(crate) fn new(
        partition: Arc<Partition>,
        symbols: &'a [Option<i64>],
        folder: Folder<'a>,
    ) -> Option<Self> {
        let bytes = |it: &TensorType<Length>| Some(it.evaluate(symbols).ok()?.bytes());
        let tensor_bytes: Vec<_> = partition.types.iter().map(bytes).collect::<Option<_>>()?;
        let mut ports = partition.segments.iter().flat_map(|it| &it.ports);
        if ports.any(|tensor| tensor_bytes[tensor.size] == 0) {
            return None;
        }

        let count = |tokens: &Length| tokens.evaluate(symbols)?.try_into().ok();
        let bodies = partition.bodies.iter();
        let tokens = bodies.map(|body| count(body.tokens.as_ref()?)).collect();
        Some(Self {
            partition,
            tensor_bytes,
            tokens,
            symbols,
            folder,
        })
    }

    /// The size of each slot.
    pub fn slot_bytes(&self) -> impl Iterator<Item = usize> {
        let slots = self.partition.slots.iter();
        slots.map(|largest| largest.map_or(0, |size| self.tensor_bytes[size]))
    }

    /// Binds a body. The graph of one token is the same at all lengths.
    pub fn body(&self, body: usize) -> Result<Graph> {
        let Body {
            graph, unfolded, ..
        } = &self.partition.bodies[body];
        let skipped = &[];
        bind_with(
            graph,
            self.symbols,
            Exceptions { skipped, unfolded },
            &self.folder,
        )
    }
}
