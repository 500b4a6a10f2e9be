//! Cuts a graph into groups of nodes, each of which one launch can compute.
//!
//! Fusion goes by the [`Kind`] of an operation, never by its name. A group is a set of maps that
//! have one result between them, with the moves that feed them and at most one anchor or reduction
//! whose output they finish. A back end only says what its [`Kernels`] can absorb.

mod kind;

pub use kind::Kind;

use crate::ir::{Graph, Node};

/// What a back end's kernels can absorb.
pub trait Kernels {
    /// The most maps that one launch takes.
    const MAX_MAPS: usize;

    /// Whether `node`, a map or a move, can run in one launch with maps.
    fn fuses(&self, node: &Node) -> bool;

    /// Whether the kernel of any other `node` can apply maps to its output.
    fn has_epilogue(&self, node: &Node) -> bool;
}

/// Nodes that run as one launch, in the place of the last. They are positions in [`Graph::nodes`].
///
/// Only the output of the last is read from outside. Reshapes belong to no group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// The node that has a kernel of its own. Its inputs come from outside.
    pub head: Option<usize>,
    /// Moves that only the maps read, which can do so with strides. Their inputs come from outside.
    pub moves: Vec<usize>,
    /// In the order in which they run. Each has as many elements as the head.
    pub maps: Vec<usize>,
}

/// Who reads the bytes of a value, among the nodes seen so far.
#[derive(Clone, Copy)]
enum Readers {
    Nobody,
    /// Only maps of one group, of which some may read each element several times.
    Maps {
        group: usize,
        repeat: bool,
    },
    Others,
}

/// The groups of `graph`, in an order in which they can run.
///
/// Going backwards, a node joins the group that holds all its readers. So nothing is computed
/// twice, and of two anchors that feed the same maps, the later gets them.
pub fn group<L, K>(graph: &Graph<L>, kernels: &K) -> Vec<Group>
where
    L: Clone + PartialEq + From<usize>,
    K: Kernels,
{
    let one = L::from(1);
    let mut readers = vec![Readers::Nobody; graph.values().len()];
    for &output in graph.outputs() {
        readers[graph.storage(output).0] = Readers::Others;
    }

    let mut groups: Vec<Group> = Vec::new();
    for (position, node) in graph.nodes().iter().enumerate().rev() {
        let kind = match Kind::of(&node.op) {
            Kind::Alias => continue,
            Kind::Map | Kind::Move if !kernels.fuses(node) => Kind::Anchor,
            kind => kind,
        };
        let joins = |group: &Group, repeat: bool| match kind {
            Kind::Move => true,
            Kind::Map => !repeat && group.maps.len() < K::MAX_MAPS,
            _ => !repeat && group.head.is_none() && kernels.has_epilogue(node),
        };
        let index = match readers[node.output.0] {
            Readers::Maps { group, repeat } if joins(&groups[group], repeat) => group,
            _ => {
                groups.push(Group::default());
                groups.len() - 1
            }
        };

        let group = &mut groups[index];
        match kind {
            Kind::Map => group.maps.push(position),
            Kind::Move if !group.maps.is_empty() => group.moves.push(position),
            _ => group.head = Some(position),
        }
        for &input in &node.inputs {
            let [own, whole] = [input, node.output].map(|value| &graph.tensor_type(value).shape);
            let repeats = !is_unbroadcast(own, whole, &one);
            let known = &mut readers[graph.storage(input).0];
            *known = match (kind, *known) {
                (Kind::Map, Readers::Nobody) => Readers::Maps {
                    group: index,
                    repeat: repeats,
                },
                (Kind::Map, Readers::Maps { group, repeat }) if group == index => Readers::Maps {
                    group,
                    repeat: repeat || repeats,
                },
                _ => Readers::Others,
            };
        }
    }

    groups.reverse();
    for group in &mut groups {
        group.moves.reverse();
        group.maps.reverse();
    }
    groups
}

/// Whether broadcasting the shape `own` to `whole` repeats no element.
fn is_unbroadcast<L: PartialEq>(own: &[L], whole: &[L], one: &L) -> bool {
    (whole.strip_suffix(own)).is_some_and(|added| added.iter().all(|length| length == one))
}
