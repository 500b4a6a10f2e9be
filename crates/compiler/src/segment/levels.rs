//! Decides which segment each node belongs to.
//!
//! Segments that see whole sequences have the even levels, and those of tokens the odd ones. A node
//! takes the first level that its inputs allow, so the maps after a product stay with it.

use super::tokens;
use crate::ir::{Graph, Length, Op};

/// The segment of a node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    number: usize,
    /// Present at odd numbers. An encoder's tokens and a decoder's make two segments of one number.
    pub tokens: Option<Length>,
}

impl Level {
    /// Later than any node's.
    pub const LAST: Self = Self::of_sequences(usize::MAX);

    const fn of_sequences(number: usize) -> Self {
        Self {
            number,
            tokens: None,
        }
    }
}

/// What is known of a value.
#[derive(Clone)]
pub enum Source {
    Input,
    /// It is a constant, or follows from lengths alone. Each segment that reads it has a copy.
    Lengths,
    Node {
        level: Level,
        is_tokenwise: bool,
    },
}

/// One for each value, if all the nodes are one segment.
pub fn whole(graph: &Graph<Length>) -> Vec<Source> {
    let mut sources = of_inputs(graph);
    for node in graph.nodes() {
        sources[node.output.0] = Source::Node {
            level: Level::of_sequences(0),
            is_tokenwise: false,
        };
    }
    sources
}

fn of_inputs(graph: &Graph<Length>) -> Vec<Source> {
    let mut sources = vec![Source::Lengths; graph.values().len()];
    for &input in graph.inputs() {
        sources[input.0] = Source::Input;
    }
    sources
}

/// One for each value, unless cutting the graph would gain nothing or cost time in each run.
pub fn assign(graph: &Graph<Length>) -> Option<Vec<Source>> {
    let (mut sources, mut has_products) = (of_inputs(graph), false);
    for node in graph.nodes() {
        let (mut earliest, mut reads_lengths) = (None, false);
        for &input in &node.inputs {
            match &sources[input.0] {
                Source::Input => earliest = earliest.max(Some(0)),
                Source::Lengths => reads_lengths |= graph.constant(input).is_none(),
                Source::Node { level, .. } => earliest = earliest.max(Some(level.number)),
            }
        }
        let Some(earliest) = earliest else { continue };

        // Images stay channels-last from layer to layer, and between segments they would not.
        let is_image = is_convolution(&node.op);
        if is_image && earliest > 0 {
            return None;
        }
        let tokens = tokens::of(graph, node).filter(|_| !reads_lengths && !is_image);
        let is_tokenwise = tokens.is_some();
        has_products |= is_tokenwise && is_product(&node.op);
        // The gain that follows a norm differs from layer to layer, and would make their bodies differ.
        let is_norm = matches!(node.op, Op::Standardize { .. } | Op::RmsNorm { .. });
        let level = if is_tokenwise && (is_product(&node.op) || is_norm || earliest % 2 == 1) {
            let number = earliest | 1;
            Level { number, tokens }
        } else {
            Level::of_sequences(earliest.next_multiple_of(2))
        };
        sources[node.output.0] = Source::Node {
            level,
            is_tokenwise,
        };
    }
    sink(graph, &mut sources);
    has_products.then_some(sources)
}

fn is_product(op: &Op) -> bool {
    matches!(op, Op::Dense(_) | Op::BlockDense(_) | Op::QuantizedDense(_))
}

fn is_convolution(op: &Op) -> bool {
    matches!(
        op,
        Op::Convolution(_) | Op::TransposedConvolution(_) | Op::QuantizedConvolution { .. }
    )
}

/// Moves the work on sequences that only one later segment needs, as on a layer's cache, to that segment.
fn sink(graph: &Graph<Length>, sources: &mut [Source]) {
    #[derive(Clone, Copy, PartialEq)]
    enum Readers {
        Nobody,
        At(usize),
        Several,
    }

    let mut readers = vec![Readers::Nobody; sources.len()];
    for node in graph.nodes().iter().rev() {
        let Source::Node { level, .. } = &mut sources[node.output.0] else {
            continue;
        };
        if let Readers::At(later) = readers[node.output.0]
            && level.tokens.is_none()
            && later % 2 == 0
        {
            level.number = later;
        }
        for input in &node.inputs {
            let here = Readers::At(level.number);
            readers[input.0] = match readers[input.0] {
                known if known == Readers::Nobody || known == here => here,
                _ => Readers::Several,
            };
        }
    }
}
