//! Says which nodes of the model each launch computes, and what it moves, for profiles.

use std::collections::HashSet;

use microtome_compiler::ir::Node;
use microtome_engine::probe::Layer;

use super::Lowering;
use crate::kernels::Kernel;
use crate::schedule::{Launch, Place};

impl Lowering<'_> {
    /// Shares a group's `nodes` among the launches from `first` on. Those that only convert its
    /// inputs get none.
    pub(super) fn credit(&mut self, first: usize, nodes: &[&Node]) {
        let (graph, result) = (self.graph, nodes[nodes.len() - 1].output);
        let output = self
            .forms
            .get(&graph.storage(result))
            .map(|forms| forms[0].tensor);
        let Some((last, earlier)) = self.schedule.launches[first..].split_last_mut() else {
            return;
        };

        // A layer whose activation is apart is a launch of its own.
        let is_layer = |launch: &&mut Launch| {
            matches!(
                launch.call.kernel,
                Kernel::ConvolutionF32 | Kernel::ConvolutionF16
            )
        };
        let mut nodes = nodes.to_vec();
        if let Some(layer) = earlier.iter_mut().find(is_layer) {
            let is_its = |node: &mut &Node| node.output != result;
            layer.layer = Layer::new("", graph, &Vec::from_iter(nodes.extract_if(.., is_its)));
        }

        last.layer = Layer::new("", graph, &nodes);
        last.output =
            output.filter(|tensor| last.call.arguments.places().any(|it| it == tensor.place));
    }

    /// By the tensors as they are stored, which at `f16` are half of what the model says.
    pub(super) fn count_bytes(&mut self) {
        let schedule = &mut self.schedule;
        for launch in &mut schedule.launches {
            // These read a part of their source, which the model's own figures allow for.
            if matches!(
                launch.call.kernel,
                Kernel::Gather
                    | Kernel::GatherElements
                    | Kernel::Lookup
                    | Kernel::ForestF32
                    | Kernel::ForestF64
            ) {
                continue;
            }

            let layer = &mut launch.layer;
            (layer.row_bytes, layer.weight_bytes) = (0, 0);
            for place in HashSet::<_>::from_iter(launch.call.arguments.places()) {
                match place {
                    Place::Buffer(buffer) => layer.row_bytes += schedule.buffers[buffer] as u64,
                    Place::Weight(weight) => {
                        layer.weight_bytes += schedule.weights[weight].bytes as u64
                    }
                    Place::Absent | Place::Faults => {}
                }
            }
        }
    }
}
