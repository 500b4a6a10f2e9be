//! Joins neighbouring launches of maps that do not depend on each other into one launch.
//!
//! Each keeps its own blocks. That serves the pieces of a concatenation, and twins such as the
//! rotations of queries and keys.

use std::collections::HashSet;

use microtome_engine::probe::Layer;

use super::kernel_source;
use crate::lower::Lowering;
use crate::schedule::{Arguments, Call, Launch, Place};
use crate::variants::Family;

const MAX_MEMBERS: usize = 8;

/// Leaves room for the members' ends in the 4 KiB that every card takes.
const MAX_ARGUMENT_BYTES: usize = 4000;

impl Lowering<'_> {
    pub(in crate::lower) fn bundle_maps(&mut self) {
        let mut launches = std::mem::take(&mut self.schedule.launches)
            .into_iter()
            .peekable();
        while let Some(first) = launches.next() {
            let mut members = vec![first];
            while let Some(next) = launches.next_if(|next| can_join(&members, next)) {
                members.push(next);
            }
            let launch = match members.len() {
                1 => members.remove(0),
                _ => self.bundle(members),
            };
            self.schedule.launches.push(launch);
        }
    }

    fn bundle(&mut self, members: Vec<Launch>) -> Launch {
        let (mut definitions, mut fields, mut calls) = (String::new(), Vec::new(), Vec::new());
        let (mut arguments, mut starts, mut blocks) = (Arguments::default(), Vec::new(), 0);
        for (index, member) in members.iter().enumerate() {
            let source = member.source.as_deref().unwrap_or_default();
            definitions += &format!("namespace member_{index} {{\n{source}}}\n\n");
            fields.push(format!("member_{index}::Parameters p{index}"));
            calls.push(format!(
                "if (block >= p.starts[{index}]) member_{index}::run(p.p{index}, block - p.starts[{index}])"
            ));
            arguments = arguments.nested(&member.call.arguments);
            starts.push(blocks as usize);
            blocks += member.call.blocks;
        }
        fields.push(format!("unsigned starts[{}]", members.len()));
        calls.reverse();
        let fields = Vec::from_iter(fields.iter().map(String::as_str));
        let source = kernel_source(&definitions, &fields, &calls.join(";\n    else "));

        let mut labels = Vec::from_iter(members.iter().map(|it| it.label.as_str()));
        labels.dedup();
        let last = &members[members.len() - 1];
        Launch {
            label: labels.join(", "),
            call: Call {
                arguments: arguments.counts(starts),
                blocks,
                // A member with smaller blocks has only one.
                threads: members.iter().map(|it| it.call.threads).max().unwrap_or(0),
                live_threads: members.iter().map(|it| it.call.live_threads).sum(),
                ..last.call
            },
            source: Some(self.intern(source)),
            family: Family::Fixed,
            writes: Some(Vec::from_iter(members.iter().flat_map(writes))),
            library: None,
            work: members.iter().map(|it| it.work).sum(),
            turns: members.iter().map(|it| it.turns).max().unwrap_or(0),
            layer: joined_layer(&members),
            output: last.output,
        }
    }
}

fn writes(launch: &Launch) -> impl Iterator<Item = Place> {
    launch.writes.iter().flatten().copied()
}

/// The first buffer that a launch of maps names is its target.
fn reads(launch: &Launch) -> impl Iterator<Item = Place> {
    let places = launch.call.arguments.places();
    places.filter(|it| matches!(it, Place::Buffer(_))).skip(1)
}

/// Two members may write one buffer, since then they are pieces of a concatenation.
fn can_join(members: &[Launch], next: &Launch) -> bool {
    let all = || members.iter().chain([next]);
    if members.len() == MAX_MEMBERS
        || all().any(|it| it.family != Family::Maps)
        || all().map(|it| it.call.arguments.size()).sum::<usize>() > MAX_ARGUMENT_BYTES
    {
        return false;
    }
    let written: HashSet<_> = all().flat_map(writes).collect();
    !all().flat_map(reads).any(|place| written.contains(&place))
}

fn joined_layer(members: &[Launch]) -> Layer {
    let mut layer = members[members.len() - 1].layer.clone();
    layer.operations = members.iter().map(|it| it.layer.operations).sum();
    let origins = members.iter().flat_map(|it| &it.layer.origins);
    layer.origins = origins.take(Layer::MAX_ORIGINS).cloned().collect();
    layer
}
