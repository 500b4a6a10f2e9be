//! The elastic VFs of a machine, and the cores that they lend.

use std::sync::Arc;

use super::Words;
use super::deal::{Bid, deal};

/// An elastic VF that has a tenant.
#[derive(Clone, Debug)]
pub struct Neighbour {
    /// What it says of itself.
    pub words: Arc<Words>,
    /// The highest borrows first.
    pub priority: i32,
    /// The processor of each of its threads.
    pub processors: Vec<usize>,
    /// It borrows only on this node.
    pub numa_node: Option<u32>,
}

/// A core that belongs to elastic VFs alone.
#[derive(Clone, Debug)]
pub struct Core {
    /// Its hyperthreads. None is lent while an owner is awake on any.
    pub processors: Vec<usize>,
    /// Where it is.
    pub numa_node: Option<u32>,
}

/// What one VF knows of the others. They are all told the same, in the same order.
#[derive(Debug, Default)]
pub struct Neighbourhood {
    vfs: Vec<Neighbour>,
    /// This VF's position among them.
    own: usize,
    /// In the order of their numbers.
    processors: Vec<Processor>,
}

#[derive(Debug)]
struct Processor {
    number: usize,
    numa_node: Option<u32>,
    /// The VFs' threads on its core.
    owners: Vec<(usize, usize)>,
}

impl Neighbourhood {
    /// For the VF at position `own` of `vfs`.
    pub fn new(vfs: Vec<Neighbour>, own: usize, cores: &[Core]) -> Self {
        let mut processors = Vec::new();
        for core in cores {
            let mut owners = Vec::new();
            for (vf, neighbour) in vfs.iter().enumerate() {
                let threads = neighbour.processors.iter().enumerate();
                let here = threads.filter(|(_, processor)| core.processors.contains(processor));
                owners.extend(here.map(|(thread, _)| (vf, thread)));
            }
            processors.extend(core.processors.iter().map(|&number| Processor {
                number,
                numa_node: core.numa_node,
                owners: owners.clone(),
            }));
        }
        processors.sort_by_key(|processor| processor.number);
        Self {
            vfs,
            own,
            processors,
        }
    }

    fn is_idle(&self, processor: &Processor, now: u64) -> bool {
        (processor.owners.iter()).all(|&(vf, thread)| self.vfs[vf].words.is_idle(thread, now))
    }

    /// Whether a processor is for lending, and no owner of it has work.
    pub(super) fn is_free(&self, number: usize, now: u64) -> bool {
        let found = self
            .processors
            .binary_search_by_key(&number, |it| it.number);
        found.is_ok_and(|position| self.is_idle(&self.processors[position], now))
    }

    /// Calls `take` with each processor that falls to this VF. `bids` is working memory.
    pub(super) fn deal(&self, now: u64, bids: &mut Vec<Bid>, mut take: impl FnMut(usize)) {
        bids.clear();
        bids.extend(self.vfs.iter().enumerate().map(|(vf, neighbour)| Bid {
            vf,
            priority: neighbour.priority,
            wanted: neighbour.words.wanted(now),
        }));
        let may_borrow = |vf: usize, position: usize| {
            let processor = &self.processors[position];
            processor.numa_node == self.vfs[vf].numa_node
                && processor.owners.iter().all(|&(owner, _)| owner != vf)
        };
        let idle = (0..self.processors.len()).filter(|&it| self.is_idle(&self.processors[it], now));
        for (position, vf) in deal(bids, idle, now, may_borrow) {
            if vf == self.own {
                take(self.processors[position].number);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lending::MILLISECOND;

    #[test]
    fn a_vf_borrows_only_cores_of_its_node_on_which_no_hyperthread_has_work() {
        let vf = |processors: &[usize], node| Neighbour {
            words: Arc::new(Words::open(Words::create().unwrap()).unwrap()),
            priority: 0,
            processors: processors.to_vec(),
            numa_node: Some(node),
        };
        let vfs = vec![vf(&[0, 4], 0), vf(&[1, 2, 5, 6], 0), vf(&[3, 7], 1)];
        let cores = [0, 1, 2, 3].map(|core| Core {
            processors: vec![core, core + 4],
            numa_node: Some(u32::from(core == 3)),
        });
        let now = 1000 * MILLISECOND;
        vfs[0].words.bid(8, now + MILLISECOND);
        vfs[1].words.set_awake(2);

        let (neighbourhood, mut dealt) = (Neighbourhood::new(vfs, 0, &cores), Vec::new());
        neighbourhood.deal(now, &mut Vec::new(), |processor| dealt.push(processor));

        assert_eq!(dealt, [2, 6]);
        assert_eq!(
            [1, 2, 5, 9].map(|it| neighbourhood.is_free(it, now)),
            [false, true, false, false]
        );
    }
}
