//! Makes a graph of each segment, from the last to the first, with only what the later ones need.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::levels::{Level, Source};
use super::{Body, tokens};
use crate::error::Result;
use crate::ir::{ConstantId, Graph, Length, Node, Op, Origin, ValueId};

/// Copying what follows from lengths into each segment may make this many nodes of one.
const MAX_GROWTH: usize = 16;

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
        (!skipped.contains(&index)).then(|| places.find(is_new))?
    };
    let outputs = graph.outputs().iter().enumerate();
    let outputs = outputs.map(|it| Some(name_output(it)?.1)).collect();

    let (mut bodies, mut pieces, mut known) = (Vec::new(), Vec::new(), HashMap::new());
    let mut allowance = MAX_GROWTH * graph.nodes().len();
    while let Some((level, names)) = wanted.pop_last() {
        let results = Vec::from_iter(names.iter().map(|name| name.value(graph)));
        let nodes = needed_nodes(graph, sources, level, &results);
        let Some(left) = allowance.checked_sub(nodes.len()) else {
            return Ok(None);
        };
        allowance = left;

        let (body, inputs) = copy(graph, &nodes, &results, level.tokens.clone())?;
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
            waiting.extend(&node.inputs);
        }
    }
    nodes.sort_by_key(|node| node.output);
    nodes
}

/// A graph of `nodes` alone, and the value that owns the bytes of each of its inputs.
fn copy(
    source: &Graph<Length>,
    nodes: &[&Node],
    results: &[ValueId],
    tokens: Option<Length>,
) -> Result<(Body, Vec<ValueId>)> {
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
        let operands = node.inputs.iter();
        let operands = operands.map(|&input| read(&mut graph, &mut copies, input));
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
    Ok((Body { graph, tokens }, inputs))
}

/// The same for bodies that compute the same.
fn fingerprint(Body { graph, tokens }: &Body) -> ConstantId {
    let values = graph.values().iter();
    let values = values.map(|it| (&it.tensor_type, it.constant.as_ref().map(|it| it.id)));
    let nodes = graph.nodes().iter();
    let nodes = nodes.map(|node| (node.op.identity(), &node.inputs, node.output));
    let ports = (graph.inputs(), graph.outputs());
    ConstantId::of((Vec::from_iter(values), Vec::from_iter(nodes), ports, tokens))
}
