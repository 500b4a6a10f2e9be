//! Simplifies an imported graph, once for all lengths. Folding and aliasing happen earlier, as nodes
//! are emitted.

mod fuse;
pub mod rows;

use crate::emit::Emitter;
use crate::error::Result;
use crate::ir::{Graph, Length};

pub fn optimise(mut emitter: Emitter) -> Result<Graph<Length>> {
    emitter.graph.drop_dead_nodes();
    fuse::fuse(&mut emitter)?;
    emitter.graph.compact();
    Ok(emitter.graph)
}
