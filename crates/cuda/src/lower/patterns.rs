//! Finds the nodes that run as one launch.
//!
//! A group runs where its last node stood. All its inputs are ready by then, and nothing outside it
//! reads a value between its nodes.

use std::collections::{BTreeMap, HashMap};

use microtome_compiler::Graph;
use microtome_compiler::group::{self, Kernels};
use microtome_compiler::ir::{Binary, Node, Op, ValueId};
use microtome_convert::ElementType;

use super::attention::Attention;
use super::layer::Layer;
use super::lines::LayerNorm;
use super::maps::Maps;
use crate::Precision;

pub(super) enum Group<'a> {
    Attention(Box<Attention<'a>>),
    Layer(Layer<'a>),
    LayerNorm(LayerNorm<'a>),
    Maps(Maps<'a>),
    Single(&'a Node),
}

/// A group, and the nodes that it replaces.
pub(super) type Match<'a, T> = Option<(T, Vec<&'a Node>)>;

/// Every node but the reshapes, in groups, in the order in which they run. Each comes with its nodes.
pub(super) fn group(graph: &Graph, precision: Precision) -> Vec<(Group<'_>, Vec<&Node>)> {
    fn lift<'a, T>(found: Match<'a, T>, wrap: impl Fn(T) -> Group<'a>) -> Match<'a, Group<'a>> {
        found.map(|(found, nodes)| (wrap(found), nodes))
    }

    let mut finder = Finder::new(graph, precision);
    finder.claim(|finder, node| lift(finder.attention(node), Group::Attention));
    finder.claim(|finder, node| lift(finder.layer(node), Group::Layer));
    finder.claim(|finder, node| lift(finder.layer_norm(node), Group::LayerNorm));
    finder.claim_the_rest();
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

    /// Offers each unclaimed node to `find`.
    fn claim(&mut self, find: impl Fn(&Self, &'a Node) -> Match<'a, Group<'a>>) {
        for node in self.graph.nodes() {
            if self.is_free(node)
                && let Some((group, nodes)) = find(self, node)
            {
                let take = |node: &'a Node| Some((self.writers.remove(&node.output)?, node));
                let nodes: BTreeMap<_, _> = nodes.into_iter().filter_map(take).collect();
                let (&last, _) = nodes
                    .last_key_value()
                    .expect("a group holds the node it was found at");
                self.groups
                    .insert(last, (group, nodes.into_values().collect()));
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
                Some(head) if !self.fuses(head) && !self.has_epilogue(head) => Group::Single(head),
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

    pub(super) fn is_free(&self, node: &Node) -> bool {
        self.writers.contains_key(&node.output)
    }

    pub(super) fn shape(&self, value: ValueId) -> &'a [usize] {
        &self.graph.tensor_type(value).shape
    }

    pub(super) fn same(&self, first: ValueId, second: ValueId) -> bool {
        self.graph.storage(first) == self.graph.storage(second)
    }

    pub(super) fn is_f32(&self, value: ValueId) -> bool {
        self.graph.tensor_type(value).element_type == ElementType::F32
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

    /// The unclaimed node that writes `value`, if just one node reads it, once.
    pub(super) fn previous(&self, value: ValueId) -> Option<&'a Node> {
        self.readers::<1>(value)?;
        let position = self.writers.get(&self.graph.storage(value))?;
        Some(&self.graph.nodes()[*position])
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
