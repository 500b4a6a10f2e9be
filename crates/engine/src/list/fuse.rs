//! Cuts a graph into the fewest parts that a back end can run without the engine.
//!
//! A *cut* is a command that only the engine can carry out, such as a wait. The other commands are
//! grouped by the set of cuts that they come after. Along every edge that set can only grow, so the
//! groups form no cycle, and none is held up by a wait that one of its commands does not need.

use std::collections::HashMap;
use std::rc::Rc;

use microtome_abi::list::Edge;
use microtome_compiler::{Budget, Error};

use super::action::{Action, Node};
use super::stage::Stage;
use super::walk::Executable;
use crate::backend::Recorder;
use crate::memory::MemoryTable;

fn is_cut(node: &Node) -> bool {
    if let Action::Launch(launch) = &node.action {
        return launch.plan.is_staged || launch.plan.is_resident;
    }
    matches!(
        node.action,
        Action::Wait(_)
            | Action::Call(_)
            | Action::Timestamp(_)
            | Action::BeginQuery(_)
            | Action::EndQuery(_)
    )
}

pub(crate) fn fuse(
    nodes: &[Node],
    edges: &[Edge],
    recorder: &dyn Recorder,
    memory: &MemoryTable,
    budget: &Budget,
) -> Result<Executable, Error> {
    let mut predecessors = vec![Vec::new(); nodes.len()];
    for edge in edges {
        predecessors[edge.after as usize].push(edge.before as usize);
    }
    let groups = group(nodes, &predecessors, budget)?;

    let (mut fused, mut new_edges, mut stages) = (Vec::new(), Vec::new(), Vec::new());
    // For each command, the new node that ends its group.
    let mut ends = vec![0; nodes.len()];
    for members in &groups {
        let first = fused.len();
        let position = |node: &usize| members.binary_search(node).ok();
        if is_cut(&nodes[members[0]]) {
            fused.push(nodes[members[0]].clone());
        } else {
            let mut head = Node::BARRIER;
            if !(members.iter()).all(|&node| matches!(nodes[node].action, Action::Barrier)) {
                let command = |&node: &usize| {
                    let before = predecessors[node].iter().filter_map(position);
                    (&nodes[node].action, before.collect())
                };
                let commands: Vec<_> = members.iter().map(command).collect();
                head.action = Action::Recorded(stages.len());
                stages.push(Stage::record(&commands, recorder, memory, budget)?);
            }
            fused.push(head);

            // Nothing in a group waits, so its signals can follow it without anyone hanging.
            let signals = members.iter().filter_map(|&node| nodes[node].signal);
            fused.extend(signals.map(|mark| Node {
                signal: Some(mark),
                ..Node::BARRIER
            }));
        }

        let before = members.iter().flat_map(|&node| &predecessors[node]);
        let outside = before.filter(|node| position(node).is_none());
        new_edges.extend(outside.map(|&node| edge(ends[node], first)));
        new_edges.extend((first + 1..fused.len()).map(|node| edge(node - 1, node)));
        for &node in members {
            ends[node] = fused.len() - 1;
        }
    }
    Ok(Executable::new(fused, &new_edges, stages))
}

fn edge(before: usize, after: usize) -> Edge {
    let narrow = |node| u32::try_from(node).expect("a graph has few nodes");
    Edge {
        before: narrow(before),
        after: narrow(after),
    }
}

/// The commands of each group, with each cut as a group of its own. Every edge leads forwards.
fn group(
    nodes: &[Node],
    predecessors: &[Vec<usize>],
    budget: &Budget,
) -> Result<Vec<Vec<usize>>, Error> {
    const BITS: usize = u64::BITS as usize;
    let words = nodes
        .iter()
        .filter(|node| is_cut(node))
        .count()
        .div_ceil(BITS);
    let _charge = budget.charge(2 * nodes.len() * words * 8, "cutting a graph into parts")?;

    // For each command, the cuts that it depends on, itself included.
    let mut sets: Vec<Rc<[u64]>> = Vec::with_capacity(nodes.len());
    let mut known: HashMap<Rc<[u64]>, usize> = HashMap::new();
    let mut groups: Vec<((u32, bool), Vec<usize>)> = Vec::new();
    let mut cuts = 0;
    for (index, node) in nodes.iter().enumerate() {
        let mut set = vec![0_u64; words];
        for &before in &predecessors[index] {
            let pairs = set.iter_mut().zip(&*sets[before]);
            pairs.for_each(|(ours, theirs)| *ours |= theirs);
        }

        let rank = (set.iter().map(|word| word.count_ones()).sum(), is_cut(node));
        if is_cut(node) {
            set[cuts / BITS] |= 1 << (cuts % BITS);
            cuts += 1;
        }
        let set: Rc<[u64]> = set.into();
        let position = match is_cut(node) {
            true => groups.len(),
            false => *known.entry(set.clone()).or_insert(groups.len()),
        };
        if position == groups.len() {
            groups.push((rank, Vec::new()));
        }
        groups[position].1.push(index);
        sets.push(set);
    }

    groups.sort_by_key(|&(rank, _)| rank);
    Ok(groups.into_iter().map(|(_, members)| members).collect())
}
