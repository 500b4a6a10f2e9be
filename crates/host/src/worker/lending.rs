//! A worker's part in lending: on cores it must learn of its neighbours, and on a card its slice sees them.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use microtome_cuda::Slice;
use microtome_engine::Engine;
use microtome_engine::lending::{Core, Neighbour, Neighbourhood, Words};

use super::{next_order, unexpected};
use crate::Error;
use crate::control::{Channel, LendingTerms, Member, Order, WordsId};
use crate::partition::Partition;

/// Makes a slice elastic or fixed, as its partition says.
pub(super) fn lend_as(slice: &Slice, partition: &Partition, engine: &Engine) {
    match partition.elastic {
        true => slice.make_elastic(partition.priority, engine.counters()),
        false => slice.make_fixed(),
    }
}

pub(super) struct Neighbours {
    pub own_words: Arc<Words>,
    own_id: WordsId,
    known: BTreeMap<WordsId, Arc<Words>>,
}

impl Neighbours {
    /// Takes the worker's own words from the daemon.
    pub(super) fn join(channel: &Channel) -> Result<Self, Error> {
        match next_order(channel)? {
            Some((Order::Join(own_id), Some(file))) => Ok(Self {
                own_words: Arc::new(Words::open(file).map_err(Error::cannot("map its words"))?),
                own_id,
                known: BTreeMap::new(),
            }),
            Some((order, _)) => Err(unexpected(&order)),
            None => Err(Error("the daemon has gone".to_owned())),
        }
    }

    /// Words that cannot be mapped stay unknown, and the worker then borrows nothing.
    pub(super) fn add(&mut self, id: WordsId, file: OwnedFd) {
        let words = Words::open_read_only(file).ok();
        self.known.extend(words.map(|words| (id, Arc::new(words))));
    }

    /// It is empty if the terms leave this VF out.
    pub(super) fn follow(&mut self, terms: LendingTerms) -> Neighbourhood {
        let LendingTerms { vfs, cores } = terms;
        self.known
            .retain(|&id, _| vfs.iter().any(|vf| vf.words == id));

        let own = vfs.iter().position(|vf| vf.words == self.own_id);
        let neighbour = |vf: Member| {
            Some(Neighbour {
                words: self.known.get(&vf.words)?.clone(),
                priority: vf.priority,
                processors: vf.processors,
                numa_node: vf.numa_node,
            })
        };
        let core = |(processors, numa_node)| Core {
            processors,
            numa_node,
        };
        match (own, vfs.into_iter().map(neighbour).collect()) {
            (Some(own), Some(vfs)) => {
                Neighbourhood::new(vfs, own, &Vec::from_iter(cores.into_iter().map(core)))
            }
            _ => Neighbourhood::default(),
        }
    }
}
