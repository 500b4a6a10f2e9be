//! Removes what no output needs.

use super::{Graph, ValueId};

impl<L: Clone> Graph<L> {
    /// As [`Self::drop_dead_values`], for a graph that is kept: it also gives back the memory.
    pub(crate) fn compact(&mut self) {
        let before = self.values.len() + std::mem::take(&mut self.prepaid);
        self.drop_dead_values();
        self.values.shrink_to_fit();
        self.nodes.shrink_to_fit();
        self.charge
            .shrink((before - self.values.len()) * Self::VALUE_BYTES);
    }

    /// Drops their nodes too, and renumbers the values that are in use.
    pub(crate) fn drop_dead_values(&mut self) {
        let live = self.live_values();
        let mut renumbered = Vec::with_capacity(live.len());
        let mut kept = 0;
        for &is_live in &live {
            renumbered.push(ValueId(kept));
            kept += usize::from(is_live);
        }

        let mut flags = live.iter();
        self.values.retain(|_| flags.next() == Some(&true));
        self.nodes.retain(|node| live[node.output.0]);

        let nodes = self.nodes.iter_mut();
        let in_nodes = nodes.flat_map(|node| node.inputs.iter_mut().chain([&mut node.output]));
        let in_values = self.values.iter_mut().map(|value| &mut value.storage);
        let ports = self.inputs.iter_mut().chain(&mut self.outputs);
        for value in in_nodes.chain(in_values).chain(ports) {
            *value = renumbered[value.0];
        }
    }

    fn live_values(&self) -> Vec<bool> {
        let mut live = vec![false; self.values.len()];
        for value in self.inputs.iter().chain(&self.outputs) {
            live[value.0] = true;
        }
        for node in self.nodes.iter().rev() {
            if live[node.output.0] {
                node.inputs.iter().for_each(|input| live[input.0] = true);
            }
        }
        live
    }
}
