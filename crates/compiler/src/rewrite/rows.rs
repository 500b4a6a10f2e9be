//! The proof that a batch is its rows, stacked.
//!
//! With `N` for the length of the inputs' first axes, it follows where the rows lie in each tensor.
//! Whatever no rule covers is unknown, and so is everything computed from it.

use std::collections::HashMap;

use crate::emit::strides_of;
use crate::ir::{Condition, Graph, Length, Node, Op, Symbol, ValueId};

/// How a tensor for `N` rows relates to the same tensor for one.
#[derive(Clone, PartialEq)]
enum Fact {
    /// It is the same for every `N` and every input.
    Shared,
    /// One axis is `N` times as long, and along it the rows take turns of this many entries.
    Rows(Length),
    /// One axis is `N` times as long, and all its entries are the same.
    Repeated,
    Unknown,
}

/// That a graph gives, on `N` rows, what it gives on each, stacked on the outputs' first axes.
pub struct Proof {
    batch: Symbol,
    /// Makes `batch` of each input's first axis.
    renaming: HashMap<Length, Length>,
    /// Those of the graph that mention `batch`, after the renaming.
    conditions: Vec<Condition>,
}

impl Proof {
    /// The length of the first input's first axis.
    pub fn batch(&self) -> Length {
        self.batch.into()
    }

    /// Whether the graph's conditions hold for every `N`, at these values of its other symbols.
    pub fn covers(&self, symbols: &[Option<i64>]) -> bool {
        self.conditions.iter().all(|condition| {
            let (length, mut numbers) = (condition.length(), HashMap::new());
            length.any_symbol(&mut |symbol| {
                let value = symbols[symbol.index].filter(|_| symbol != self.batch);
                numbers.extend(value.map(|value| (symbol.into(), value.into())));
                false
            });
            condition.of(length.replace(&numbers)).proved() == Some(true)
        })
    }
}

/// `first_axes` has the length of each input's first axis, as it was declared.
pub fn prove(
    graph: &Graph<Length>,
    first_axes: &[Option<Symbol>],
    conditions: &[Condition],
) -> Option<Proof> {
    let first_axes: Vec<Symbol> = first_axes.iter().copied().collect::<Option<_>>()?;
    let batch = *first_axes.first()?;
    let others = first_axes.iter().filter(|&&other| other != batch);
    let renaming = others.map(|&other| (other.into(), batch.into())).collect();
    let conditions = conditions
        .iter()
        .map(|it| it.of(it.length().replace(&renaming)));
    let is_open = |it: &Condition| it.length().mentions(batch) && it.proved() != Some(true);
    let conditions = conditions.filter(is_open).collect();

    let mut prover = Prover {
        graph,
        proof: Proof {
            batch,
            renaming,
            conditions,
        },
        facts: vec![Fact::Shared; graph.values().len()],
    };
    for &input in graph.inputs() {
        (prover.shape(input).first() == Some(&batch.into())).then_some(())?;
        prover.batch_axis(input)?;
        prover.facts[input.0] = Fact::Rows(1.into());
    }
    for node in graph.nodes() {
        prover.facts[node.output.0] = prover.derive(node).unwrap_or(Fact::Unknown);
    }
    let is_stacked = |&output: &ValueId| match (prover.batch_axis(output), &prover.facts[output.0])
    {
        (Some((0, per_row)), Fact::Rows(turn)) => per_row == *turn,
        (Some((0, _)), Fact::Repeated) => true,
        _ => false,
    };
    graph
        .outputs()
        .iter()
        .all(is_stacked)
        .then_some(prover.proof)
}

/// Whether a node steps, sums or ranks along an axis whose length is one of `symbols`.
pub fn works_along(graph: &Graph<Length>, symbols: &[Option<Symbol>]) -> bool {
    graph.nodes().iter().any(|node| {
        let axis = match node.op {
            Op::Recurrent(_) => 0,
            Op::Scan(scan) => scan.axis,
            Op::Softmax { axis, .. } | Op::Reduce { axis, .. } | Op::TopK { axis, .. } => axis,
            _ => return false,
        };
        let length = graph.tensor_type(node.inputs[0]).shape[axis].symbol();
        length.is_some() && symbols.contains(&length)
    })
}

struct Prover<'a> {
    graph: &'a Graph<Length>,
    proof: Proof,
    facts: Vec<Fact>,
}

impl Prover<'_> {
    fn rename(&self, length: &Length) -> Length {
        match self.proof.renaming.is_empty() {
            true => length.clone(),
            false => length.replace(&self.proof.renaming),
        }
    }

    fn grows(&self, length: &Length) -> bool {
        self.rename(length).mentions(self.proof.batch)
    }

    fn shape(&self, value: ValueId) -> Vec<Length> {
        let shape = self.graph.tensor_type(value).shape.iter();
        shape.map(|length| self.rename(length)).collect()
    }

    /// The only axis that grows with `N`, and its length for one row.
    fn batch_axis(&self, value: ValueId) -> Option<(usize, Length)> {
        let shape = self.shape(value);
        let mut growing = (0..shape.len()).filter(|&axis| self.grows(&shape[axis]));
        let axis = growing.next().filter(|_| growing.next().is_none())?;
        let per_row = shape[axis].exact_div(&self.proof.batch.into())?;
        (!self.grows(&per_row)).then_some((axis, per_row))
    }

    fn derive(&self, node: &Node) -> Option<Fact> {
        let mut facts = node.inputs.iter().map(|input| &self.facts[input.0]);
        let counts_rows = node.op.lengths().any(|length| self.grows(length));
        let shape = self.shape(node.output);
        if !shape.iter().any(|length| self.grows(length)) {
            let is_shared = facts.all(|fact| *fact == Fact::Shared) && !counts_rows;
            return is_shared.then_some(Fact::Shared);
        }

        let (axis, _) = self.batch_axis(node.output)?;
        match &node.op {
            Op::Reshape => self.reshape(node, axis),
            Op::View(view) => self.view(node, axis, &view.strides[axis]).filter(|fact| {
                self.facts[node.inputs[0].0] != Fact::Shared
                    || *fact == Fact::Repeated && !counts_rows
            }),
            _ => self.along(node, axis),
        }
    }

    /// The rows keep their places in memory, so the new axes must cut there too.
    fn reshape(&self, node: &Node, axis: usize) -> Option<Fact> {
        let (from, per_row) = self.batch_axis(node.inputs[0])?;
        let [old, new] = [(node.inputs[0], from), (node.output, axis)]
            .map(|(value, axis)| strides_of(&self.shape(value)).swap_remove(axis));
        let (_, new_per_row) = self.batch_axis(node.output)?;
        let turn = match &self.facts[node.inputs[0].0] {
            Fact::Repeated if old == new && per_row == new_per_row => return Some(Fact::Repeated),
            Fact::Repeated => &per_row,
            Fact::Rows(turn) => turn,
            _ => return None,
        };
        let turn = (old * turn).exact_div(&new)?;
        new_per_row.exact_div(&turn).map(|_| Fact::Rows(turn))
    }

    fn view(&self, node: &Node, axis: usize, stride: &Length) -> Option<Fact> {
        let (input, stride) = (node.inputs[0], self.rename(stride));
        if self.facts[input.0] == Fact::Shared {
            return stride.is(0).then_some(Fact::Repeated);
        }
        let (from, _) = self.batch_axis(input)?;
        let source = self.shape(input);
        let is_whole =
            source[from] == self.shape(node.output)[axis] && strides_of(&source)[from] == stride;

        // Only the strides of the axes ahead of the rows may grow with them, and so only by whole lines.
        let Op::View(view) = &node.op else {
            return None;
        };
        let line = &source[from] * &stride;
        let stays = |length: &Length| {
            let length = self.rename(length);
            let numbers = HashMap::from([(self.proof.batch.into(), 0.into())]);
            let lines = (&length - length.replace(&numbers)).exact_div(&line);
            lines.is_some_and(|lines| !self.grows(&lines))
        };
        (is_whole && view.strides.iter().chain([&view.offset]).all(stays))
            .then(|| self.facts[input.0].clone())
    }

    /// For an op that treats each entry of the output's `axis` apart from the others, and all alike.
    fn along(&self, node: &Node, axis: usize) -> Option<Fact> {
        let ranks: Vec<_> = (node.inputs.iter())
            .map(|&input| self.graph.tensor_type(input).shape.len())
            .collect();
        let rank = self.graph.tensor_type(node.output).shape.len();

        let mut result = None;
        for (index, &input) in node.inputs.iter().enumerate() {
            let fact = &self.facts[input.0];
            if *fact == Fact::Shared {
                continue;
            }
            let own = node.op.independent_axis(axis, rank, index, &ranks)?;
            let is_carried = self.batch_axis(input)?.0 == own
                && self.shape(input)[own] == self.shape(node.output)[axis];
            result = match (result, fact) {
                _ if !is_carried || *fact == Fact::Unknown => return None,
                (None | Some(Fact::Repeated), _) => Some(fact.clone()),
                (Some(earlier), _) if earlier == *fact || *fact == Fact::Repeated => Some(earlier),
                _ => return None,
            };
        }
        result
    }
}
