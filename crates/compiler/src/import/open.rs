//! The result of an import, which all its lengths share.

use std::sync::Arc;

use super::Variants;
use crate::append::Appending;
use crate::ir::{Graph, Length};
use crate::segment::{Partition, Ports};

pub struct OpenGraph {
    pub graph: Graph<Length>,
    /// The length of the inputs' first axes, if rows stack along it.
    pub batch: Option<Length>,
    /// Each is made when a back end first asks for it.
    pub partitions: Variants<(Ports, Option<Arc<Partition>>)>,
    /// Each is made when a plan first keeps these inputs and outputs on the device.
    pub appending: Variants<([Vec<usize>; 2], Option<Appended>)>,
}

type Appended = (Arc<OpenGraph>, Appending);

impl OpenGraph {
    pub fn new(graph: Graph<Length>, batch: Option<Length>) -> Arc<Self> {
        Arc::new(Self {
            graph,
            batch,
            partitions: Variants::default(),
            appending: Variants::default(),
        })
    }
}
