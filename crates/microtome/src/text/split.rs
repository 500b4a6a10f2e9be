//! Cuts the text stage out of a file.

use std::collections::{HashMap, HashSet};

use microtome_onnx::proto::field::{attribute, graph, model, node, tensor};
use microtome_onnx::proto::{self, ValueInfo};
use microtome_onnx::tensor::{STRING, Stored, shape};
use microtome_onnx::wire::{self, all, in_graph};
use microtome_onnx::{Dimension, Signature, bail, ensure, quoted};
use prost::Message;

use super::call::{Call, Known, utf8};
use super::{OPERATORS, Operator, Step, TextStage, dictionary};
use crate::texts::Texts;
use crate::{Error, ErrorKind, ModelSource, Result, Tensor, TensorInfo};

/// Decoding a node takes up to this many times its bytes, and building its kernel as many again.
const DECODED_BYTES: usize = 16;

/// The model's text stage and the file for the device, unless the device can have it all.
pub(crate) fn split(source: &ModelSource) -> Result<Option<(TextStage, Vec<u8>)>> {
    if !in_graph(source.skeleton(), graph::NODE).any(is_for_client) {
        return Ok(None);
    }
    let file = source.as_bytes()?;
    microtome_onnx::check(file)?;
    let signature = Signature::read(file)?;
    let nodes: Vec<&[u8]> = in_graph(file, graph::NODE).collect();

    let mut builder = Builder::new(file, &nodes, &signature)?;
    for (position, _) in nodes
        .iter()
        .enumerate()
        .filter(|(_, node)| is_for_client(node))
    {
        builder.add_with_sources(position)?;
    }

    let mut read: HashSet<&[u8]> = signature
        .outputs
        .iter()
        .map(|output| output.name.as_bytes())
        .collect();
    for (node, _) in nodes
        .iter()
        .zip(&builder.visits)
        .filter(|(_, visit)| **visit == Visit::Unseen)
    {
        note_reads(node, &mut read);
    }
    let (mut results, mut inputs) = (Vec::new(), Vec::new());
    for (index, (name, known)) in builder.tensors.iter().enumerate() {
        if known.constant.is_none() && read.remove(name.as_bytes()) {
            ensure!(
                !known.is_map,
                Unsupported,
                "input {} is a map, which only a DictVectorizer takes",
                quoted(name)
            );
            results.push(index);
            inputs.push(
                signature
                    .inputs
                    .get(index)
                    .cloned()
                    .unwrap_or_else(|| declare(name, known)),
            );
        }
    }

    let own_nodes = (nodes.iter().zip(&builder.visits)).filter(|(_, visit)| **visit == Visit::Done);
    let own_nodes: HashSet<_> = own_nodes.map(|(node, _)| node.as_ptr()).collect();
    let stage = TextStage {
        inputs: signature
            .inputs
            .iter()
            .map(TensorInfo::declared)
            .collect::<Result<_>>()?,
        steps: builder.steps,
        results,
    };
    Ok(Some((stage, rewrite(file, &own_nodes, inputs)?)))
}

/// The file without some nodes, which are known by their addresses, and with other inputs.
fn rewrite(file: &[u8], removed: &HashSet<*const u8>, inputs: Vec<ValueInfo>) -> Result<Vec<u8>> {
    let mut rewritten = wire::rewrite(file, model::GRAPH, |message| {
        let mut kept = Vec::new();
        kept.try_reserve(message.len())?;
        for field in wire::fields(message).flatten() {
            if field.number != graph::INPUT && !removed.contains(&field.payload.as_ptr()) {
                kept.extend(field.encoded);
            }
        }
        Ok(kept)
    })?;
    // A second graph in a file adds to the first.
    let addition = proto::Graph {
        inputs,
        ..Default::default()
    };
    wire::append(&mut rewritten, model::GRAPH, &addition.encode_to_vec());
    Ok(rewritten)
}

fn operator(node: &[u8]) -> Option<&'static Operator> {
    let name = all(node, node::OPERATOR).last()?;
    let candidate = OPERATORS
        .iter()
        .find(|it| it.name.rsplit('.').next().map(str::as_bytes) == Some(name))?;
    let domain = candidate
        .name
        .rsplit_once('.')
        .map_or("", |(domain, _)| domain);
    let given = all(node, node::DOMAIN)
        .last()
        .filter(|&given| given != b"ai.onnx");
    (given.unwrap_or_default() == domain.as_bytes()).then_some(candidate)
}

fn is_for_client(node: &[u8]) -> bool {
    operator(node).is_some_and(|operator| operator.is_for_client)
}

/// Adds the names that a node reads, in its subgraphs too.
fn note_reads<'a>(message: &'a [u8], names: &mut HashSet<&'a [u8]>) {
    names.extend(all(message, node::INPUT).filter(|name| !name.is_empty()));
    let subgraphs = all(message, node::ATTRIBUTE).flat_map(|each| all(each, attribute::GRAPH));
    for inner in subgraphs.flat_map(|each| all(each, graph::NODE)) {
        note_reads(inner, names);
    }
}

fn declare(name: &str, known: &Known) -> ValueInfo {
    let shape = known.rank.map(|rank| {
        let mut shape = vec![Dimension::Open(String::new()); rank];
        if let (Some(last), Some(width)) = (shape.last_mut(), known.width) {
            *last = Dimension::Fixed(width);
        }
        shape
    });
    ValueInfo::new(name, known.element_type, shape.as_deref())
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Unseen,
    /// It waits for the nodes that feed it.
    Open,
    Done,
}

struct Builder<'a> {
    nodes: &'a [&'a [u8]],
    visits: Vec<Visit>,
    /// The position of the node that writes each name.
    writers: HashMap<&'a [u8], usize>,
    initializers: HashMap<&'a [u8], &'a [u8]>,
    /// The stage's tensors so far, and the number of each by its name.
    tensors: Vec<(String, Known)>,
    numbers: HashMap<String, usize>,
    steps: Vec<Step>,
}

impl<'a> Builder<'a> {
    fn new(file: &'a [u8], nodes: &'a [&'a [u8]], signature: &Signature) -> Result<Self> {
        let outputs =
            |(position, &message)| all(message, node::OUTPUT).map(move |name| (name, position));
        let named = |message| Some((all(message, tensor::NAME).last()?, message));
        let mut builder = Self {
            nodes,
            visits: vec![Visit::Unseen; nodes.len()],
            writers: nodes.iter().enumerate().flat_map(outputs).collect(),
            initializers: in_graph(file, graph::INITIALIZER)
                .filter_map(named)
                .collect(),
            tensors: Vec::new(),
            numbers: HashMap::new(),
            steps: Vec::new(),
        };
        for input in &signature.inputs {
            let rank = input.shape().map(|shape| shape.len());
            builder.define(
                &input.name,
                Known {
                    element_type: input.element_type(),
                    is_map: signature.maps.contains_key(&input.name),
                    ..Known::strings(rank)
                },
            )?;
        }
        Ok(builder)
    }

    fn define(&mut self, name: &str, known: Known) -> Result<()> {
        let earlier = self.numbers.insert(name.to_owned(), self.tensors.len());
        ensure!(
            earlier.is_none() || name.is_empty(),
            InvalidModel,
            "the model defines {} twice",
            quoted(name)
        );
        self.tensors.push((name.to_owned(), known));
        Ok(())
    }

    /// Adds a node after all that it is computed from. The file may have them in any order.
    fn add_with_sources(&mut self, position: usize) -> Result<()> {
        let mut stack = vec![(position, false)];
        while let Some((position, has_sources)) = stack.pop() {
            match self.visits[position] {
                Visit::Done => {}
                Visit::Open if has_sources => {
                    self.add(self.nodes[position])?;
                    self.visits[position] = Visit::Done;
                }
                Visit::Open => bail!(InvalidModel, "the model's nodes form a cycle"),
                Visit::Unseen => {
                    self.visits[position] = Visit::Open;
                    stack.push((position, true));
                    // One that the stage lacks is refused, whatever feeds it.
                    let message = self.nodes[position];
                    for name in all(message, node::INPUT)
                        .filter(|name| !name.is_empty() && operator(message).is_some())
                    {
                        stack.extend(self.find_source(utf8(name)?)?.map(|source| (source, false)));
                    }
                }
            }
        }
        Ok(())
    }

    /// The node that must be added before `name` is known, if any. A constant is added at once.
    fn find_source(&mut self, name: &str) -> Result<Option<usize>> {
        if self.numbers.contains_key(name) {
            return Ok(None);
        }
        let stored = match (
            self.initializers.get(name.as_bytes()),
            self.writers.get(name.as_bytes()),
        ) {
            (Some(message), _) => decode(message)?,
            (_, Some(&writer)) if all(self.nodes[writer], node::OPERATOR).eq([b"Constant"]) => {
                constant_of(decode(self.nodes[writer])?)?
            }
            (_, Some(&writer)) => return Ok(Some(writer)),
            _ => bail!(InvalidModel, "nothing computes {}", quoted(name)),
        };
        let tensor = tensor_of(&stored)
            .map_err(|error| error.within(format_args!("weight {}", quoted(name))))?;
        let known = Known {
            element_type: stored.data_type,
            rank: Some(tensor.shape().len()),
            width: None,
            constant: Some(tensor.clone()),
            is_map: false,
        };
        self.steps.push(Step::Constant(tensor));
        self.define(name, known).map(|()| None)
    }

    fn add(&mut self, message: &[u8]) -> Result<()> {
        let node: proto::Node = decode(message)?;
        let place = format!(
            "{} node {}",
            node.operator.escape_debug(),
            quoted(node.label())
        );
        let Some(operator) = operator(message) else {
            bail!(
                Unsupported,
                "{place}: it feeds an operator on strings, which runs in the client, and is not supported there"
            );
        };
        let number = |name: &String| self.numbers.get(name).copied().filter(|_| !name.is_empty());
        let inputs: Vec<_> = node.inputs.iter().map(number).collect();
        let call = Call {
            node: &node,
            inputs: inputs
                .iter()
                .map(|&input| Some(&self.tensors[input?].1))
                .collect(),
        };
        let reads_map = call.inputs.iter().flatten().any(|input| input.is_map);
        ensure!(
            !reads_map || operator.name == dictionary::NAME,
            InvalidModel,
            "{place}: it cannot take a map"
        );
        let built = call
            .check_attributes(operator.attributes)
            .and_then(|()| (operator.build)(&call));
        let kernel = built.map_err(|error| error.within(&place))?;

        let (given, most) = (node.outputs.len(), kernel.outputs.len());
        ensure!(
            given <= most,
            InvalidModel,
            "{place}: it has {given} outputs, and gives {most}"
        );
        for (index, known) in kernel.outputs.iter().enumerate() {
            self.define(
                node.outputs.get(index).map_or("", |name| name),
                known.clone(),
            )?;
        }
        let (operator, inputs) = (operator.name, inputs.into_iter().flatten().collect());
        self.steps.push(Step::Node {
            operator,
            place,
            inputs,
            kernel,
        });
        Ok(())
    }
}

fn decode<M: Message + Default>(message: &[u8]) -> Result<M> {
    if !microtome_os::has_room(message.len().saturating_mul(2 * DECODED_BYTES), 0) {
        return Err(Error::new(
            ErrorKind::OutOfMemory,
            "no memory for the model's operators on strings",
        ));
    }
    Ok(M::decode(message).map_err(microtome_onnx::Error::from)?)
}

/// The value of a `Constant` node.
fn constant_of(mut node: proto::Node) -> Result<proto::Tensor> {
    let value = node.attributes.pop().unwrap_or_default();
    let (dimensions, data_type) = match &value.name[..] {
        "value" => return Ok(*value.tensor.unwrap_or_default()),
        "value_int" => (vec![], crate::ElementType::I64.to_onnx()),
        "value_ints" => (
            vec![value.ints.len() as i64],
            crate::ElementType::I64.to_onnx(),
        ),
        "value_string" => (vec![], STRING),
        "value_strings" => (vec![value.strings.len() as i64], STRING),
        other => bail!(
            Unsupported,
            "a Constant with {} cannot feed an operator on strings",
            quoted(other)
        ),
    };
    Ok(proto::Tensor {
        dimensions,
        data_type,
        int64_data: value.ints.into_iter().chain(value.int).collect(),
        string_data: value.strings.into_iter().chain(value.string).collect(),
        ..Default::default()
    })
}

fn tensor_of(tensor: &proto::Tensor) -> Result<Tensor> {
    if tensor.data_type == STRING {
        let mut texts = Texts::default();
        for bytes in &tensor.string_data {
            texts.push(utf8(bytes)?)?;
        }
        return Tensor::of_texts(shape(tensor)?, texts);
    }
    let stored = Stored::of(tensor)?;
    let elements = stored.elements(None)?;
    let mut result = Tensor::zeroed(stored.element_type, stored.shape.clone())?;
    elements.copy_to(result.as_bytes_mut());
    Ok(result)
}
