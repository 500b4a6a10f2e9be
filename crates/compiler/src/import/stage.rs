//! Imports one stage of a model that is running: as many steps as one graph can hold.

use std::collections::HashSet;
use std::sync::Arc;

use super::feed::{self, Feed};
use super::frame::Frame;
use super::{Choices, Guard, OpenGraph, Promotion, Source};
use crate::emit::MAX_EXPRESSIONS;
use crate::error::{Error, Need, Result};
use crate::ir::{Datum, Label, Length, Node, Real, Tensor, TensorType, ValueId};
use crate::program::{Slot, Step};
use crate::rewrite;

pub struct Stage {
    pub guard: Guard,
    /// How many steps it does. With none, the first step must run on the host.
    pub steps: usize,
    pub open: Arc<OpenGraph>,
    /// One for each input of the graph.
    pub feeds: Vec<Feed>,
    /// Runs in which these have the same values can share a plan.
    pub expressions: Vec<Length>,
    /// What it leaves for the steps after it.
    pub products: Vec<(Slot, Product)>,
}

/// Where the contents of a slot come from.
pub enum Product {
    /// An output of the graph, with a label for each axis.
    Output(usize, Vec<Option<Label>>),
    Constant(Arc<Tensor>),
    /// Integers that follow from the symbols, with a label for each.
    Lengths(TensorType, Vec<Length>, Vec<Option<Label>>),
    /// What another slot holds.
    Operand(Slot),
    Sequence(Vec<Product>),
}

/// What to do about a step that could not be imported.
enum Remedy {
    /// End the stage before it.
    Cut,
    Retry,
    None,
}

impl Stage {
    /// The stage that starts `steps`, given what the `earlier` ones have left in the slots. It passes
    /// over the steps at `unneeded` positions.
    pub fn import(
        source: Source,
        (steps, unneeded): (&[Step], &HashSet<usize>),
        earlier: &[Option<Datum>],
    ) -> Result<Self> {
        let mut choices = Choices::default();
        'attempts: loop {
            let chosen = choices.clone();
            let mut frame = Frame::new(source, &chosen, earlier)?;
            for (index, step) in steps.iter().enumerate() {
                if unneeded.contains(&step.position) {
                    continue;
                }
                let Err(error) = frame.run(std::slice::from_ref(step)) else {
                    continue;
                };
                match choices.remedy(&frame, step, &error) {
                    Remedy::Cut => return Self::finish(source, frame, (&steps[..index], unneeded)),
                    Remedy::Retry => continue 'attempts,
                    Remedy::None => return Err(error),
                }
            }
            return Self::finish(source, frame, (steps, unneeded));
        }
    }

    fn finish(
        source: Source,
        mut frame: Frame,
        (steps, unneeded): (&[Step], &HashSet<usize>),
    ) -> Result<Self> {
        let last = steps.last().map_or(0, |step| step.position);
        let done = steps.iter().filter(|it| !unneeded.contains(&it.position));
        let written = done.flat_map(|step| step.outputs.iter().flatten());
        let mut products = Vec::new();
        for &slot in written.filter(|&&slot| source.program.last_reads[slot] > last) {
            let value = frame.read(slot)?;
            products.push((slot, product(&mut frame, value, last)));
        }

        frame.graph.simplify_lengths();
        let (guard, mut graph) = (frame.guard(), rewrite::optimise(frame.graph)?);
        Ok(Self {
            feeds: feed::feeds(&mut graph, &guard),
            expressions: feed::expressions(&graph),
            guard,
            steps: steps.len(),
            open: OpenGraph::new(graph, None),
            products,
        })
    }
}

fn product(frame: &mut Frame, value: ValueId, position: usize) -> Product {
    if let Some(entries) = frame.sequences.entries(value).map(<[_]>::to_vec) {
        let entries = entries.into_iter().map(|it| product(frame, it, position));
        return Product::Sequence(entries.collect());
    }
    if let Some((operand, _)) = frame.operands.iter().find(|(_, own)| *own == value) {
        return Product::Operand(operand.slot);
    }
    let graph = &mut frame.graph;
    if let Some(constant) = graph.graph.constant(value) {
        return Product::Constant(Tensor::constant(constant.clone()).into());
    }

    let label = |length: &Length| match length.symbol() {
        Some(symbol) => graph.symbols.labels[symbol.index],
        None => length
            .number()
            .is_none()
            .then(|| Label::of((position, length))),
    };
    let tensor_type = graph.tensor_type(value);
    let integers = tensor_type.fixed().filter(|it| !it.element_type.is_float());
    if let Some((fixed, elements)) = integers.zip(graph.elements_of(value)) {
        let simplify = |element: &Real| graph.symbols.simplify(&element.truncated());
        let lengths: Vec<_> = elements.iter().map(simplify).collect();
        let labels = lengths.iter().map(label).collect();
        return Product::Lengths(fixed, lengths, labels);
    }
    let labels = tensor_type.shape.iter().map(label).collect();
    graph.graph.outputs.push(value);
    Product::Output(graph.graph.outputs.len() - 1, labels)
}

impl Choices {
    fn remedy(&mut self, frame: &Frame, step: &Step, error: &Error) -> Remedy {
        let (value, as_lengths) = match error.need {
            Some(Need::Host) => return Remedy::Cut,
            Some(Need::Constant(value)) if frame.graph.depends_on_data(value) => (value, false),
            Some(Need::Lengths(value)) if frame.graph.depends_on_data(value) => (value, true),
            _ if self.fix_symbols(frame, error) => return Remedy::Retry,
            _ => return Remedy::None,
        };

        // Data that an earlier step of this stage computes is not at hand until the stage has run.
        let ancestors = frame.ancestors(value);
        let is_computed_earlier = |node: &Node| {
            ancestors.contains(&node.output)
                && frame.graph.depends_on_data(node.output)
                && node.origins.iter().any(|it| it.position != step.position)
        };
        if !step.blocks.is_empty() || frame.graph.graph.nodes().iter().any(is_computed_earlier) {
            return Remedy::Cut;
        }
        for (operand, value) in &frame.operands {
            if ancestors.contains(value) && frame.graph.depends_on_data(*value) {
                let fits = frame
                    .earlier_integers(operand.slot)
                    .is_some_and(|count| count <= MAX_EXPRESSIONS);
                let promotion = match as_lengths && fits {
                    true => Promotion::Lengths,
                    false => Promotion::Constant,
                };
                self.promoted.insert(operand.slot, promotion);
            }
        }
        Remedy::Retry
    }
}
