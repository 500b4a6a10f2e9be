//! Finds the nodes that run as one launch.
//!
//! A group runs where its last node stood. All its inputs are ready by then, and nothing outside it
//! reads a value between its nodes.

use std::collections::{BTreeMap, HashMap};

use microtome_compiler::Graph;
use microtome_compiler::group::{self, Kernels};
use microtome_compiler::ir::{Binary, Node, Op, ValueId};

use super::MAX_ELEMENTS;
use super::layer::Layer;

use super::maps::Maps;
use super::tensors::PACK;
use crate::Precision;

/// More would keep results alive for long before they are needed.
const MAX_SIBLINGS: usize = 8;

pub(super) enum Group<'a> {
    Layer(Layer<'a>),
    Maps(Maps<'a>),
    /// Dense layers of one input, which no maps follow. They run where the first stood.
    Siblings(Vec<&'a Node>),
    Single(&'a Node),
}

/// A group, and the nodes that it replaces.
pub(super) type Match<'a, T> = Option<(T, Vec<&'a Node>)>;

/// Every node but the reshapes, in groups, in the order in which they run. Each comes with its nodes.
pub(super) fn group(graph: &Graph, precision: Precision) -> Vec<(Group<'_>, Vec<&Node>)> {
    let mut finder = Finder::new(graph, precision);
    finder.claim_layers();
    finder.claim_the_rest();
    finder.join_siblings();
    finder.groups.into_values().collect()
}

pub(super) struct Finder<'a> {
    pub graph: &'a Graph,
    pub precision: Precision,
    /// The position of the node that writes each storage, until a group claims it.
    writers: HashMap<ValueId, usize>,
    /// The nodes that read each storage, once for each time. `None` is an output of the graph.
    readers: HashMap<ValueId, Vec<Option<&'a Node>>>,
    groups: BTreeMap<usize, (Group<'a>, Vec<&'a Node>)>,
}

impl<'a> Finder<'a> {
    fn new(graph: &'a Graph, precision: Precision) -> Self {
        let (mut writers, mut readers) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (position, node) in graph.nodes().iter().enumerate() {
            if !matches!(node.op, Op::Reshape) {
                writers.insert(node.output, position);
                for &input in &node.inputs {
                    readers
                        .entry(graph.storage(input))
                        .or_default()
                        .push(Some(node));
                }
            }
        }
        for &output in graph.outputs() {
            readers.entry(graph.storage(output)).or_default().push(None);
        }
        Self {
            graph,
            precision,
            writers,
            readers,
            groups: BTreeMap::new(),
        }
    }

    fn claim_layers(&mut self) {
        for node in self.graph.nodes() {
            if self.is_free(node)
                && let Some((layer, nodes)) = self.layer(node)
            {
                let take = |node: &'a Node| Some((self.writers.remove(&node.output)?, node));
                let nodes: BTreeMap<_, _> = nodes.into_iter().filter_map(take).collect();
                let (&last, _) = nodes
                    .last_key_value()
                    .expect("a group holds the node it was found at");
                self.groups
                    .insert(last, (Group::Layer(layer), nodes.into_values().collect()));
            }
        }
    }

    /// Leaves the unclaimed nodes to the compiler's grouping.
    fn claim_the_rest(&mut self) {
        let nodes = self.graph.nodes();
        let at = |positions: &[usize]| Vec::from_iter(positions.iter().map(|&it| &nodes[it]));
        for found in group::group(self.graph, self) {
            let mut positions = [found.head.as_slice(), &found.moves, &found.maps].concat();
            positions.sort_unstable();
            let group = match found.head.map(|it| &nodes[it]) {
                Some(head) if !self.is_free(head) => continue,
                Some(head) if !self.has_epilogue(head) => Group::Single(head),
                head => Group::Maps(Maps {
                    head,
                    moves: at(&found.moves),
                    maps: at(&found.maps),
                }),
            };
            self.groups
                .insert(positions[positions.len() - 1], (group, at(&positions)));
        }
    }

    fn join_siblings(&mut self) {
        let graph = self.graph;
        let elements = |node: &&Node| graph.tensor_type(node.output).elements();
        let mut families = HashMap::<_, Vec<(usize, &Node)>>::new();
        for (&position, (group, nodes)) in &self.groups {
            if let (Group::Maps(_), &[node]) = (group, &nodes[..])
                && let Op::Dense(dense) = &node.op
                && let &[width, depth] = dense.weights.shape()
                && width.is_multiple_of(PACK)
                && elements(&node).max(width * depth) <= MAX_ELEMENTS / MAX_SIBLINGS
            {
                let family = families.entry((graph.storage(node.inputs[0]), depth));
                family.or_default().push((position, node));
            }
        }

        let sets = families.values().flat_map(|it| it.chunks(MAX_SIBLINGS));
        for siblings in sets.filter(|siblings| siblings.len() > 1) {
            let (positions, nodes): (Vec<_>, Vec<_>) = siblings.iter().copied().unzip();
            for position in &positions {
                self.groups.remove(position);
            }
            self.groups
                .insert(positions[0], (Group::Siblings(nodes.clone()), nodes));
        }
    }

    pub(super) fn is_free(&self, node: &Node) -> bool {
        self.writers.contains_key(&node.output)
    }

    pub(super) fn shape(&self, value: ValueId) -> &'a [usize] {
        &self.graph.tensor_type(value).shape
    }

    pub(super) fn same(&self, first: ValueId, second: ValueId) -> bool {
        self.graph.storage(first) == self.graph.storage(second)
    }

    /// The unclaimed nodes that read `value`, if there are exactly `N` and nothing else does.
    pub(super) fn readers<const N: usize>(&self, value: ValueId) -> Option<[&'a Node; N]> {
        let readers = self.readers.get(&self.graph.storage(value))?;
        let readers = <[_; N]>::try_from(&readers[..]).ok()?;
        let free = readers.map(|reader| reader.filter(|node| self.is_free(node)));
        free.into_iter()
            .collect::<Option<Vec<_>>>()?
            .try_into()
            .ok()
    }

    /// The only reader of `value`, if it reads it, and writes its result, in the same shape.
    pub(super) fn next(&self, value: ValueId) -> Option<&'a Node> {
        let [node] = self.readers(value)?;
        self.keeps_shape(node, value).then_some(node)
    }

    fn keeps_shape(&self, node: &Node, value: ValueId) -> bool {
        let read = node.inputs.iter().filter(|&&input| self.same(input, value));
        let mut shapes = read.chain([&node.output]).map(|&it| self.shape(it));
        shapes.all(|shape| shape == self.shape(value))
    }

    /// The other operand, if `node` is a commutative `function` of `value` and one other.
    pub(super) fn partner(&self, node: &Node, function: Binary, value: ValueId) -> Option<ValueId> {
        match (&node.op, &node.inputs[..]) {
            (&Op::Binary(own), &[a, b]) if own == function && self.same(a, value) => Some(b),
            (&Op::Binary(own), &[a, b]) if own == function && self.same(b, value) => Some(a),
            _ => None,
        }
    }
}
