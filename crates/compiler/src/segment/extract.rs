//! Makes a graph of each segment, from the last to the first, with only what the later ones need.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::levels::{Level, Source};
use super::{Body, tokens};
use crate::error::Result;
use crate::ir::{ConstantId, Graph, Length, Node, Op, Origin, ValueId};

/// Copying what follows from lengths into each segment may make this many nodes of one.
const MAX_GROWTH: usize = 16;

/// Binding looks each view up among these.
const MAX_UNFOLDED: usize = 64;

/// The segments of a graph, which still name their tensors by its values.
pub struct Pieces {
    pub bodies: Vec<Body>,
    /// In the order in which they run.
    pub pieces: Vec<Piece>,
    /// For each output of the graph that is not skipped, its name among the pieces' outputs.
    pub outputs: Vec<Option<Name>>,
}

pub struct Piece {
    pub body: usize,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<Name>,
    pub origins: Vec<Vec<Origin>>,
}

/// A tensor that a piece writes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    /// The bytes of a value.
    Value(ValueId),
    /// An output that has no bytes of its own, since it is an input, a constant or another output.
    Output(usize),
}

impl Name {
    pub fn value(self, graph: &Graph<Length>) -> ValueId {
        match self {
            Self::Value(value) => value,
            Self::Output(index) => graph.outputs()[index],
        }
    }
}

/// `None` if the segments would be far larger than the graph.
pub fn pieces(
    graph: &Graph<Length>,
    sources: &[Source],
    skipped: &[usize],
) -> Result<Option<Pieces>> {
    let level_of = |value: ValueId| match &sources[value.0] {
        Source::Node { level, .. } => Some(level),
        _ => None,
    };
    let mut wanted: BTreeMap<&Level, BTreeSet<Name>> = BTreeMap::new();
    let last = Level::LAST;
    let mut name_output = |(index, &output): (usize, &ValueId)| {
        let storage = graph.storage(output);
        let own = level_of(storage).map(|level| (level, Name::Value(storage)));
        let mut places = own.into_iter().chain([(&last, Name::Output(index))]);
        let is_new = |&(level, name): &(_, Name)| wanted.entry(level).or_default().insert(name);
        // A merged decoder's branch gives empty tensors for the caches that it leaves alone.
        let is_empty = graph.tensor_type(output).count().is(0);
        (!skipped.contains(&index) && !is_empty).then(|| places.find(is_new))?
    };
    let outputs = graph.outputs().iter().enumerate();
    let outputs = outputs.map(|it| Some(name_output(it)?.1)).collect();

    let (mut bodies, mut pieces, mut known) = (Vec::new(), Vec::new(), HashMap::new());
    let mut lengths = Interner::default();
    let mut allowance = MAX_GROWTH * graph.nodes().len();
    while let Some((level, names)) = wanted.pop_last() {
        let results = Vec::from_iter(names.iter().map(|name| name.value(graph)));
        let nodes = needed_nodes(graph, sources, level, &results);
        let Some(left) = allowance.checked_sub(nodes.len()) else {
            return Ok(None);
        };
        allowance = left;

        let (body, inputs) = copy(graph, &nodes, &results, (level, &mut lengths))?;
        for &input in &inputs {
            if let Some(earlier) = level_of(input) {
                (wanted.entry(earlier).or_default()).insert(Name::Value(input));
            }
        }
        // The earliest of equal bodies stays, so that an error names the first node to meet it.
        let position = *known.entry(fingerprint(&body)).or_insert(bodies.len());
        match bodies.get_mut(position) {
            Some(later) => *later = body,
            None => bodies.push(body),
        }
        pieces.push(Piece {
            body: position,
            inputs,
            outputs: names.into_iter().collect(),
            origins: nodes.iter().map(|node| node.origins.clone()).collect(),
        });
    }
    pieces.reverse();
    Ok(Some(Pieces {
        bodies,
        pieces,
        outputs,
    }))
}

/// The nodes of `level` that compute `results`, in order, with the moves and the lengths that they read.
///
/// A move costs nothing to a kernel that reads through it, so it is made again beside each reader.
fn needed_nodes<'a>(
    graph: &'a Graph<Length>,
    sources: &[Source],
    level: &Level,
    results: &[ValueId],
) -> Vec<&'a Node> {
    let (mut nodes, mut seen, mut waiting) = (Vec::new(), HashSet::new(), results.to_vec());
    while let Some(value) = waiting.pop() {
        let Some(node) = graph.producer(value).filter(|_| seen.insert(value)) else {
            continue;
        };
        let is_move = matches!(node.op, Op::Reshape | Op::View(_));
        let belongs = match &sources[value.0] {
            Source::Node {
                level: own,
                is_tokenwise,
            } => own == level || is_move && (*is_tokenwise || level.tokens.is_none()),
            _ => true,
        };
        if belongs {
            nodes.push(node);
            waiting.extend(operands(graph, node, level));
        }
    }
    nodes.sort_by_key(|node| node.output);
    nodes
}

/// What a node reads. A view of a sequence takes no notice of a reshape before it.
fn operands(graph: &Graph<Length>, node: &Node, level: &Level) -> Vec<ValueId> {
    match node.op {
        Op::View(_) if level.tokens.is_none() => vec![graph.storage(node.inputs[0])],
        _ => node.inputs.clone(),
    }
}

/// Makes equal lengths share their memory. Binding follows a run that has emptied the caches, so its
/// time is that of the cache misses.
#[derive(Default)]
struct Interner(HashSet<Length>);

impl Interner {
    fn share(&mut self, length: &mut Length) {
        match self.0.get(length) {
            Some(known) => *length = known.clone(),
            None => _ = self.0.insert(length.clone()),
        }
    }
}

/// The views of constants whose readers all read data too.
fn views_beside_data(graph: &Graph<Length>) -> Vec<ValueId> {
    let mut is_data = vec![false; graph.values().len()];
    let mut is_folded_further = is_data.clone();
    for input in graph.inputs() {
        is_data[input.0] = true;
    }
    for node in graph.nodes() {
        is_data[node.output.0] = node.inputs.iter().any(|input| is_data[input.0]);
        for input in &node.inputs {
            is_folded_further[input.0] |= !is_data[node.output.0];
        }
    }
    let is_chosen = |node: &&Node| {
        matches!(node.op, Op::View(_))
            && graph.constant(node.inputs[0]).is_some()
            && !is_folded_further[node.output.0]
    };
    let views = graph.nodes().iter().filter(is_chosen);
    views.map(|node| node.output).take(MAX_UNFOLDED).collect()
}

/// A graph of `nodes` alone, and the value that owns the bytes of each of its inputs.
fn copy(
    source: &Graph<Length>,
    nodes: &[&Node],
    results: &[ValueId],
    (level, lengths): (&Level, &mut Interner),
) -> Result<(Body, Vec<ValueId>)> {
    let mut tokens = level.tokens.clone();
    let type_of = |value: ValueId| match tokens {
        Some(_) => tokens::one_token(source.tensor_type(value)),
        None => source.tensor_type(value).clone(),
    };
    let mut graph = Graph::new(source.charge.budget())?;
    let (mut copies, mut inputs) = (HashMap::new(), Vec::new());
    let mut read = |graph: &mut Graph<Length>, copies: &mut HashMap<_, _>, value: ValueId| {
        if let Some(&known) = copies.get(&value) {
            return Ok(known);
        }
        let copy = match source.constant(value) {
            Some(constant) => graph.add_value(type_of(value), Some(constant.clone()))?,
            None => {
                inputs.push(source.storage(value));
                graph.add_input(type_of(value))?
            }
        };
        copies.insert(value, copy);
        Result::Ok(copy)
    };

    for node in nodes {
        let operands = operands(source, node, level).into_iter();
        let operands = operands.map(|input| read(&mut graph, &mut copies, input));
        let operands = operands.collect::<Result<_>>()?;
        let op = match tokens {
            Some(_) => tokens::for_one_token(&node.op, &source.tensor_type(node.output).shape),
            None => node.op.clone(),
        };
        let output = graph.add_node(op, operands, type_of(node.output), node.origins.clone())?;
        copies.insert(node.output, output);
    }
    for &result in results {
        let output = read(&mut graph, &mut copies, result)?;
        graph.outputs.push(output);
    }

    let shapes = graph.values.iter_mut().map(|it| &mut it.tensor_type.shape);
    (shapes.flatten().chain(&mut tokens)).for_each(|length| lengths.share(length));
    let unfolded = views_beside_data(&graph);
    Ok((
        Body {
            graph,
            tokens,
            unfolded,
        },
        inputs,
    ))
}

/// The same for bodies that compute the same.
fn fingerprint(Body { graph, tokens, .. }: &Body) -> ConstantId {
    let values = graph.values().iter();
    let values = values.map(|it| (&it.tensor_type, it.constant.as_ref().map(|it| it.id)));
    let nodes = graph.nodes().iter();
    let nodes = nodes.map(|node| (node.op.identity(), &node.inputs, node.output));
    let ports = (graph.inputs(), graph.outputs());
    ConstantId::of((Vec::from_iter(values), Vec::from_iter(nodes), ports, tokens))
}
