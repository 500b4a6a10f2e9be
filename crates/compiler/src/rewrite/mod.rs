//! Simplifies an imported graph, once for all lengths. Folding and aliasing happen earlier, as nodes
//! are emitted.
//!
//! A rule is a [`pattern`] and a function that emits what replaces it. Each module of rules opens
//! with their table. A rule may rely only on lengths that are `==`: by now the graph's conditions
//! are settled.

mod activations;
mod attention;
mod identities;
mod layers;
mod norms;
mod padding;
mod pattern;
mod rewriter;
pub mod rows;
mod views;

use std::sync::LazyLock;

use self::rewriter::{Rule, rewrite};
use crate::emit::Emitter;
use crate::error::Result;
use crate::ir::{Graph, Length};

/// Composites are recognised before views merge and layers take their followers, which would hide them.
static PASSES: LazyLock<[Vec<Rule>; 3]> = LazyLock::new(|| {
    [
        identities::rules(),
        [activations::rules(), norms::rules(), attention::rules()].concat(),
        [views::rules(), padding::rules(), layers::rules()].concat(),
    ]
});

pub fn optimise(mut emitter: Emitter) -> Result<Graph<Length>> {
    for rules in &*PASSES {
        emitter = rewrite(emitter, rules)?;
    }
    emitter.graph.compact();
    Ok(emitter.graph)
}

/// For a graph whose composites have been spelled out, and must stay so.
pub fn compose_views(emitter: Emitter) -> Result<Graph<Length>> {
    let mut graph = rewrite(emitter, &views::rules())?.graph;
    graph.compact();
    Ok(graph)
}
