//! Cuts a graph into the largest sets of chosen nodes that can each run as one.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::graph::Graph;

/// Positions in [`Graph::nodes`], in ascending order.
pub type Nodes = Vec<usize>;

/// Which node gives each value, and which read it.
pub struct Edges<'a> {
    graph: &'a Graph<'a>,
    producers: HashMap<&'a str, usize>,
    consumers: HashMap<&'a str, Nodes>,
}

/// What passes in and out of a set of nodes.
pub struct Boundary<'a> {
    /// Weights too.
    pub inputs: Vec<&'a str>,
    pub outputs: Vec<&'a str>,
}

impl<'a> Edges<'a> {
    pub fn new(graph: &'a Graph<'a>) -> Self {
        let (mut producers, mut consumers) = (HashMap::new(), HashMap::<_, Nodes>::new());
        for (index, node) in graph.nodes.iter().enumerate() {
            producers.extend(node.gives.iter().map(|name| (name.as_str(), index)));
            for name in &node.reads {
                consumers.entry(name.as_str()).or_default().push(index);
            }
        }
        Self {
            graph,
            producers,
            consumers,
        }
    }

    fn consumers(&self, value: &str) -> &[usize] {
        self.consumers.get(value).map_or(&[], Vec::as_slice)
    }

    pub fn boundary(&self, nodes: &[usize]) -> Boundary<'a> {
        let is_inside = |node: &usize| nodes.binary_search(node).is_ok();
        let members = || nodes.iter().map(|&index| &self.graph.nodes[index]);
        let mut seen = HashSet::new();
        let inputs = members().flat_map(|node| &node.reads).map(String::as_str);
        let inputs = inputs
            .filter(|&name| !self.producers.get(name).is_some_and(is_inside) && seen.insert(name));
        let outputs = members().flat_map(|node| &node.gives).map(String::as_str);
        let outputs = outputs.filter(|&name| {
            self.graph.outputs.contains(name) || !self.consumers(name).iter().all(is_inside)
        });
        Boundary {
            inputs: inputs.collect(),
            outputs: outputs.collect(),
        }
    }

    /// The nodes without those that would pass a sequence, a map or the like across their boundary.
    pub fn trim(&self, nodes: &[usize]) -> Nodes {
        let cannot_cross =
            |value: &&str| !self.graph.is_constant(value) && !self.graph.can_cross(value);
        let Boundary { inputs, outputs } = self.boundary(nodes);
        let mut blocked = Vec::from_iter(inputs.into_iter().chain(outputs).filter(cannot_cross));

        // Leaving a node out puts its other values on the boundary.
        let (mut kept, mut seen) = (
            HashSet::<usize>::from_iter(nodes.iter().copied()),
            HashSet::new(),
        );
        while let Some(value) = blocked.pop() {
            if !seen.insert(value) {
                continue;
            }
            for index in self
                .consumers(value)
                .iter()
                .chain(self.producers.get(value))
            {
                if kept.remove(index) {
                    let node = &self.graph.nodes[*index];
                    blocked.extend(
                        node.reads
                            .iter()
                            .chain(&node.gives)
                            .map(String::as_str)
                            .filter(cannot_cross),
                    );
                }
            }
        }
        nodes
            .iter()
            .copied()
            .filter(|node| kept.contains(node))
            .collect()
    }

    /// Groups the chosen nodes so that no path leaves a group and comes back, and only tensors cross.
    pub fn groups(&self, mut chosen: Nodes) -> Vec<Nodes> {
        loop {
            let groups = self.by_depth(&chosen);
            let mut kept = Vec::from_iter(groups.iter().flat_map(|group| self.trim(group)));
            if kept.len() == chosen.len() {
                return groups;
            }
            kept.sort_unstable();
            chosen = kept;
        }
    }

    /// A node's depth is the most times that a path to it leaves the chosen nodes. Those of one depth
    /// are a group.
    fn by_depth(&self, chosen: &[usize]) -> Vec<Nodes> {
        let nodes = &self.graph.nodes;
        let is_chosen = |node: usize| chosen.binary_search(&node).is_ok();
        let (mut depths, mut is_constant) = (vec![0; nodes.len()], vec![true; nodes.len()]);
        for (index, node) in nodes.iter().enumerate() {
            for value in &node.reads {
                let Some(&source) = self.producers.get(value.as_str()) else {
                    is_constant[index] &= self.graph.weights.contains_key(value);
                    continue;
                };
                let leaves = is_chosen(source) && !is_chosen(index);
                depths[index] = depths[index].max(depths[source] + usize::from(leaves));
                is_constant[index] &= is_constant[source];
            }
        }

        // What follows from weights alone, such as their dequantization, joins the first group that
        // reads it. There it is a constant, where otherwise it would be passed on every run.
        for &index in chosen.iter().rev().filter(|&&index| is_constant[index]) {
            let readers = nodes[index]
                .gives
                .iter()
                .flat_map(|value| self.consumers(value));
            let latest = readers.map(|&reader| depths[reader] - usize::from(!is_chosen(reader)));
            depths[index] = latest.min().unwrap_or(depths[index]);
        }

        let mut groups = BTreeMap::<usize, Nodes>::new();
        for &index in chosen {
            groups.entry(depths[index]).or_default().push(index);
        }
        groups.into_values().collect()
    }
}
