//! Einstein summation, as transposes, sums and matrix products.

use std::collections::HashMap;

use super::matmul::matmul;
use super::prelude::*;
use crate::error::quoted;
use crate::ir::MAX_RANK;

pub const OPERATORS: &[Operator] = &[Operator::new("Einsum", 16, einsum).with(&["equation"])];

/// The name of an axis. They sort as the axes of an implicit output do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Label {
    /// One of the axes that `...` stands for, which are aligned at the last: that one is -1.
    Unnamed(isize),
    Letter(char),
}

struct Equation {
    inputs: Vec<Vec<Label>>,
    output: Vec<Label>,
}

impl Equation {
    /// `None` if the text is no equation, or does not fit inputs of these ranks.
    fn parse(text: &[u8], ranks: &[usize]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?.replace(' ', "");
        let mut sides = text.splitn(2, "->");
        let terms = sides.next()?.split(',');
        if terms.clone().count() != ranks.len() {
            return None;
        }

        let (mut inputs, mut most_unnamed) = (Vec::new(), 0);
        for (term, &rank) in terms.zip(ranks) {
            let unnamed = rank.checked_sub(term.replacen("...", "", 1).len())?;
            inputs.push(labels(term, unnamed).filter(|labels| labels.len() == rank)?);
            most_unnamed = most_unnamed.max(unnamed);
        }

        let mut all = inputs.concat();
        all.sort_unstable();
        let output = match sides.next() {
            Some(term) => labels(term, most_unnamed)?,
            None => all
                .chunk_by(Label::eq)
                .filter(|uses| matches!(uses, [_] | [Label::Unnamed(_), ..]))
                .map(|uses| uses[0])
                .collect(),
        };
        let is_sound = |(axis, label)| all.contains(label) && !output[..axis].contains(label);
        output
            .iter()
            .enumerate()
            .all(is_sound)
            .then_some(Self { inputs, output })
    }
}

/// The labels of one term, where any `...` stands for `unnamed` axes.
fn labels(term: &str, unnamed: usize) -> Option<Vec<Label>> {
    if term.len() > MAX_RANK + "...".len() {
        return None;
    }
    let (before, unnamed, after) = match term.split_once("...") {
        Some((before, after)) => (before, unnamed, after),
        None => (term, 0, ""),
    };
    let letter = |name: char| name.is_ascii_alphabetic().then_some(Label::Letter(name));
    let middle = (-unnamed.cast_signed()..0).map(|axis| Some(Label::Unnamed(axis)));
    let (before, after) = (before.chars().map(letter), after.chars().map(letter));
    before.chain(middle).chain(after).collect()
}

/// A tensor with a label for each axis. No label repeats, and no axis has length 1.
struct Factor {
    value: ValueId,
    labels: Vec<Label>,
}

impl Factor {
    /// Takes the diagonal where a label repeats, and drops the axes that broadcast.
    fn new(graph: &mut Emitter, x: ValueId, given: &[Label]) -> Result<Self> {
        let from = graph.shape(x);
        let (mut labels, mut shape, mut strides) = (Vec::new(), Vec::new(), Vec::<Length>::new());
        for ((&label, size), stride) in given.iter().zip(&from).zip(strides_of(&from)) {
            match labels.iter().position(|&known| known == label) {
                _ if size.is(1) => {}
                Some(axis) => strides[axis] = &strides[axis] + stride,
                None => {
                    labels.push(label);
                    shape.push(size);
                    strides.push(stride);
                }
            }
        }
        let value = graph.view(x, 0, &shape, &strides)?;
        Ok(Self { value, labels })
    }

    /// A tensor with one axis for each group of labels. The labels in no group are summed.
    fn grouped(&self, graph: &mut Emitter, groups: &[&[Label]]) -> Result<ValueId> {
        let shape = graph.shape(self.value);
        let axis_of = |label: &Label| self.labels.iter().position(|own| own == label);
        let axes = |group: &[Label]| group.iter().filter_map(axis_of).collect::<Vec<_>>();
        let kept = axes(&groups.concat());
        let summed: Vec<_> = (0..shape.len())
            .filter(|axis| !kept.contains(axis))
            .collect();

        let sums = graph.reduce(Reduction::Sum, self.value, &summed)?;
        let ordered = graph.transpose(sums, &[kept, summed].concat())?;
        let size = |group: &&[Label]| {
            axes(group)
                .into_iter()
                .map(|axis| &shape[axis])
                .product::<Length>()
        };
        graph.reshape(ordered, &groups.iter().map(size).collect::<Vec<_>>())
    }
}

/// The product of two factors, summed over each label that is not `needed` later.
fn contract(
    graph: &mut Emitter,
    [left, right]: [&Factor; 2],
    needed: &[Label],
    lengths: &HashMap<Label, Length>,
) -> Result<Factor> {
    let pick = |from: &Factor, other: &Factor, is_shared: bool, is_needed: bool| -> Vec<Label> {
        let fits = |label: &Label| {
            other.labels.contains(label) == is_shared && needed.contains(label) == is_needed
        };
        from.labels.iter().copied().filter(fits).collect()
    };
    let (batch, inner) = (
        pick(left, right, true, true),
        pick(left, right, true, false),
    );
    let (rows, columns) = (
        pick(left, right, false, true),
        pick(right, left, false, true),
    );

    // A plain matrix of constants makes a dense layer.
    let first = usize::from(batch.is_empty());
    let a = left.grouped(graph, &[&batch[..], &rows, &inner][first..])?;
    let b = right.grouped(graph, &[&batch[..], &inner, &columns][first..])?;
    let product = matmul(graph, a, b)?;

    let labels = [batch, rows, columns].concat();
    let shape: Vec<_> = labels.iter().map(|label| &lengths[label]).collect();
    let value = graph.reshape(product, &shape)?;
    Ok(Factor { value, labels })
}

fn einsum(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let inputs = call.all_inputs()?;
    let ranks: Vec<_> = inputs.iter().map(|&input| graph.rank(input)).collect();
    let text = call.attributes.text("equation")?.unwrap_or_default();
    let Some(equation) = Equation::parse(text, &ranks) else {
        bail!(
            InvalidModel,
            "the equation {} does not fit inputs of ranks {ranks:?}",
            quoted(text)
        );
    };

    let mut lengths = HashMap::new();
    let mut factors = Vec::new();
    for (&input, labels) in inputs.iter().zip(&equation.inputs) {
        for (&label, size) in labels.iter().zip(graph.shape(input)) {
            let known = lengths.entry(label).or_insert(size.clone());
            *known = graph.broadcast_shapes(&shape![&*known], &[size])?.remove(0);
        }
        factors.push(Factor::new(graph, input, labels)?);
    }

    let mut product = factors.remove(0);
    for (index, factor) in factors.iter().enumerate() {
        let later = factors[index + 1..].iter().flat_map(|later| &later.labels);
        let needed: Vec<_> = later.chain(&equation.output).copied().collect();
        let pair = match graph.is_constant(product.value) {
            true => [factor, &product],
            false => [&product, factor],
        };
        product = contract(graph, pair, &needed, &lengths)?;
    }

    let axes: Vec<_> = equation.output.chunks(1).collect();
    Ok(vec![product.grouped(graph, &axes)?])
}
