//! One pass of rules over a graph.
//!
//! It copies the graph node by node, and tries the rules on each copy. So a rule sees what earlier
//! ones left, and a node that repeats an earlier one becomes that one.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};

use super::pattern::{Match, Pattern};
use crate::emit::Emitter;
use crate::error::Result;
use crate::ir::{Constant, ConstantId, Graph, Length, Node, Op, Origin, TensorType, ValueId};

/// A chain of followers may be as long as the file, and each link copies the list.
const MAX_ORIGINS: usize = 8;

/// No rule replaces more nodes.
const MAX_REPLACED: usize = 64;

/// Emits the value that replaces a match, which is the last argument. `None` declines.
pub type Replace = fn(&mut Rewriter, Match, ValueId) -> Result<Option<ValueId>>;

#[derive(Clone)]
pub struct Rule {
    pattern: Pattern,
    replace: Replace,
}

pub fn rule(pattern: Pattern, replace: Replace) -> Rule {
    Rule { pattern, replace }
}

/// The emitter of the new graph.
pub struct Rewriter<'a> {
    emitter: Emitter<'a>,
    /// How often the bytes of each value are read, by the nodes still to come too.
    readers: HashMap<ValueId, usize>,
    /// The values so far, by all that decides their elements.
    known: HashMap<ConstantId, ValueId>,
}

pub fn rewrite<'a>(mut source: Emitter<'a>, rules: &[Rule]) -> Result<Emitter<'a>> {
    let mut emitter = Emitter::new(source.cache, source.budget)?;
    emitter.symbols = std::mem::take(&mut source.symbols);
    let mut rewriter = Rewriter {
        emitter,
        readers: HashMap::new(),
        known: HashMap::new(),
    };
    let mut old = { source }.graph;
    old.compact();
    let readers = count_readers(&old);

    let mut copies = vec![ValueId(0); old.values().len()];
    for &input in old.inputs() {
        copies[input.0] = rewriter.input(old.tensor_type(input).clone())?;
    }
    for (copy, value) in copies.iter_mut().zip(old.values()) {
        if let Some(constant) = &value.constant {
            *copy = rewriter.copy_constant(constant)?;
        }
    }
    for mut node in std::mem::take(&mut old.nodes) {
        (node.inputs.iter_mut()).for_each(|input| *input = copies[input.0]);
        let output = node.output;
        let copy = rewriter.copy_node(node, old.tensor_type(output))?;
        copies[output.0] = rewriter.apply(rules, copy)?;
        let storage = rewriter.graph.storage(copies[output.0]);
        *rewriter.readers.entry(storage).or_default() += readers[output.0];
    }
    rewriter.graph.outputs = old.outputs().iter().map(|it| copies[it.0]).collect();
    Ok(rewriter.emitter)
}

/// A read through a reshape counts for the value that owns the bytes.
fn count_readers(graph: &Graph<Length>) -> Vec<usize> {
    let mut counts = vec![0; graph.values().len()];
    let nodes = (graph.nodes().iter()).filter(|node| !matches!(node.op, Op::Reshape));
    for &value in nodes.flat_map(|node| &node.inputs).chain(graph.outputs()) {
        counts[graph.storage(value).0] += 1;
    }
    counts
}

impl Rewriter<'_> {
    /// How often the result of a node is read, under any shape.
    pub fn readers(&self, value: ValueId) -> usize {
        let storage = self.graph.storage(value);
        self.readers.get(&storage).copied().unwrap_or(0)
    }

    /// The node that writes the bytes of `value`.
    pub fn writer(&self, value: ValueId) -> Option<&Node> {
        self.producer(self.graph.storage(value))
    }

    fn copy_constant(&mut self, constant: &Constant) -> Result<ValueId> {
        // Exporters write a number anew for each node that needs it.
        let key = match constant.tensor_type().elements() {
            1 => ConstantId::of((constant.settle()?.bytes(), constant.tensor_type())),
            _ => ConstantId::of((constant.id(), constant.tensor_type())),
        };
        self.share(key, |emitter| emitter.constant(constant.clone()))
    }

    fn copy_node(&mut self, mut node: Node, output: &TensorType<Length>) -> Result<ValueId> {
        if let Op::Reshape = node.op {
            node.inputs[0] = self.graph.storage(node.inputs[0]);
            if self.graph.tensor_type(node.inputs[0]) == output {
                return Ok(node.inputs[0]);
            }
        }
        let key = match node.op {
            // Its debug form is as large as its trees.
            Op::Forest(_) => ConstantId::fresh(),
            _ => ConstantId::of((node.op.identity(), &node.inputs, output)),
        };
        self.share(key, |emitter| {
            (emitter.graph).add_node(node.op, node.inputs, output.clone(), node.origins)
        })
    }

    fn share(
        &mut self,
        key: ConstantId,
        add: impl FnOnce(&mut Emitter) -> Result<ValueId>,
    ) -> Result<ValueId> {
        if let Some(&value) = self.known.get(&key) {
            return Ok(value);
        }
        let value = add(&mut self.emitter)?;
        self.known.insert(key, value);
        Ok(value)
    }

    /// What the first rule that accepts `value` makes of it, or itself.
    fn apply(&mut self, rules: &[Rule], value: ValueId) -> Result<ValueId> {
        let first_new = self.graph.nodes.len();
        for rule in rules {
            for found in rule.pattern.matches(self, value) {
                if let Some(new) = (rule.replace)(self, found, value)?
                    && self.elements(new) == self.elements(value)
                {
                    self.inherit_origins(value, first_new);
                    let shape = self.shape(value);
                    return self.reshape(new, &shape);
                }
            }
        }
        Ok(value)
    }

    /// Credits the new nodes with the work of those between their inputs and `replaced`.
    fn inherit_origins(&mut self, replaced: ValueId, first_new: usize) {
        let new_inputs = (self.graph.nodes[first_new..].iter()).flat_map(|node| &node.inputs);
        let mut seen = Vec::from_iter(new_inputs.map(|&input| self.graph.storage(input)));
        let (mut waiting, mut origins) = (vec![replaced], Vec::<Origin>::new());
        while let Some(value) = waiting.pop().filter(|_| seen.len() < MAX_REPLACED) {
            if let Some(node) = self.writer(value).filter(|it| !seen.contains(&it.output)) {
                seen.push(node.output);
                waiting.extend(node.inputs.iter().take(MAX_REPLACED));
                origins.extend(node.origins.iter().cloned());
            }
        }
        origins.sort_by_key(|origin| origin.position);
        origins.dedup_by_key(|origin| origin.position);
        origins.truncate(MAX_ORIGINS);
        for node in &mut self.graph.nodes[first_new..] {
            node.origins.clone_from(&origins);
        }
    }
}

impl<'a> Deref for Rewriter<'a> {
    type Target = Emitter<'a>;

    fn deref(&self) -> &Emitter<'a> {
        &self.emitter
    }
}

impl DerefMut for Rewriter<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.emitter
    }
}
