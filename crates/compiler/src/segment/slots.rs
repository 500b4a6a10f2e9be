//! Gives each tensor between segments a slot, once for all lengths.
//!
//! A slot is as large as its largest tensor. So the slots of a batch of sequences are as large as
//! theirs together, whatever their lengths, and laying a batch out is only addition.

use std::collections::{HashMap, HashSet};

use super::extract::{Name, Pieces};
use super::{Partition, Segment, Tensor};
use crate::ir::{Graph, Length, TensorType};

/// How many of the slots that were freed last are considered for a tensor.
const MAX_CANDIDATES: usize = 32;

pub fn connect(graph: &Graph<Length>, pieces: Pieces, lent: &[usize]) -> Partition {
    let Pieces {
        bodies,
        pieces,
        outputs,
    } = pieces;
    let mut last_reads = HashMap::new();
    for (position, piece) in pieces.iter().enumerate() {
        last_reads.extend(piece.inputs.iter().map(|&it| (Name::Value(it), position)));
    }
    last_reads.extend(outputs.iter().flatten().map(|&name| (name, pieces.len())));

    let mut slots = Slots::default();
    let place =
        |slots: &mut Slots, name: Name| slots.take(name, graph.tensor_type(name.value(graph)));
    // The tokens of all the sequences in a batch must lie side by side, so those are copied.
    let of_tokens = pieces.iter().filter(|it| bodies[it.body].tokens.is_some());
    let of_tokens: HashSet<_> = of_tokens.flat_map(|piece| &piece.inputs).collect();
    let mut inputs = Vec::new();
    for (index, input) in graph.inputs().iter().enumerate() {
        let mut tensor = place(&mut slots, Name::Value(*input));
        if lent.contains(&index) && !of_tokens.contains(input) {
            tensor.lent = Some(index);
            slots.largest[tensor.slot] = None;
            slots.alive.insert(Name::Value(*input), tensor);
        }
        inputs.push(tensor);
    }

    let mut segments = Vec::new();
    for (position, piece) in pieces.into_iter().enumerate() {
        let read = piece.inputs.iter().map(|&input| Name::Value(input));
        let mut ports = Vec::from_iter(read.clone().map(|name| slots.alive[&name]));
        ports.extend(piece.outputs.iter().map(|&name| place(&mut slots, name)));
        for name in read.filter(|name| last_reads[name] == position) {
            slots.release(name);
        }
        segments.push(Segment {
            body: piece.body,
            ports,
            origins: piece.origins,
        });
    }

    let output = |name: &Option<Name>| name.map(|name| slots.alive[&name]);
    Partition {
        bodies,
        segments,
        inputs,
        outputs: outputs.iter().map(output).collect(),
        types: slots.types,
        slots: slots.largest,
    }
}

#[derive(Default)]
struct Slots {
    types: Vec<TensorType<Length>>,
    /// The size of each type, and the position of each.
    bytes: Vec<Length>,
    positions: HashMap<TensorType<Length>, usize>,
    /// For each slot, the type of its largest tensor.
    largest: Vec<Option<usize>>,
    /// Each with that type.
    free: Vec<(usize, usize)>,
    alive: HashMap<Name, Tensor>,
}

impl Slots {
    /// Takes a free slot of the same size, or else one that is never larger, or else a new one.
    fn take(&mut self, name: Name, tensor_type: &TensorType<Length>) -> Tensor {
        let size = *(self.positions.entry(tensor_type.clone())).or_insert_with(|| {
            self.types.push(tensor_type.clone());
            (self.bytes).push(tensor_type.count() * tensor_type.element_type.size());
            self.types.len() - 1
        });
        let growth = |place: usize| &self.bytes[size] - &self.bytes[self.free[place].1];
        let candidates = (0..self.free.len()).rev().take(MAX_CANDIDATES);
        let place = (candidates.clone().find(|&place| growth(place).is(0)))
            .or_else(|| candidates.clone().find(|&it| growth(it).is_at_least(0)));

        let slot = place.map_or(self.largest.len(), |place| self.free.remove(place).0);
        match self.largest.get_mut(slot) {
            Some(largest) => *largest = Some(size),
            None => self.largest.push(Some(size)),
        }
        let lent = None;
        self.alive.insert(name, Tensor { slot, size, lent });
        self.alive[&name]
    }

    fn release(&mut self, name: Name) {
        let tensor = self.alive.remove(&name).filter(|it| !it.is_lent());
        (self.free).extend(tensor.map(|it| (it.slot, it.size)));
    }
}
