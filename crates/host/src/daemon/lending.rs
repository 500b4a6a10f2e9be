//! Tells workers about the others that compute on their cores. The daemon has no other part in lending.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use microtome_engine::lending::Words;

use crate::control::{Channel, LendingTerms, Member, Order, WordsId};
use crate::partition::{Machine, Partition};

/// What one worker has been told of its neighbours.
#[derive(Default)]
pub(super) struct Briefing {
    /// Present if it was started to borrow cores.
    membership: Option<Membership>,
    is_contended: bool,
}

impl Briefing {
    /// Call it straight after the order that opens the VF.
    pub(super) fn begin(partition: &Partition, channel: &Channel) -> io::Result<Self> {
        let membership = partition.borrows_cores().then(|| Membership::join(channel));
        Ok(Self {
            membership: membership.transpose()?,
            is_contended: false,
        })
    }
}

/// The words of one worker that was started elastic, and what it has been told.
struct Membership {
    id: WordsId,
    /// Open for reading alone, so that no neighbour can map it for writing.
    words: OwnedFd,
    known: BTreeSet<WordsId>,
    terms: Option<LendingTerms>,
}

impl Membership {
    fn join(channel: &Channel) -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);

        let (id, file) = (
            WordsId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            Words::create()?,
        );
        channel.send(&Order::Join(id), Some(file.as_fd()))?;
        Ok(Self {
            id,
            words: File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?.into(),
            known: BTreeSet::new(),
            terms: None,
        })
    }
}

/// What lending needs to know of a VF.
pub(super) struct Party<'a> {
    pub partition: &'a Partition,
    /// Present while it has a tenant.
    pub channel: Option<&'a Channel>,
    pub briefing: &'a mut Briefing,
}

impl Party<'_> {
    /// A worker that was not started elastic would not say when it needs its cores.
    fn lends(&self) -> bool {
        self.partition.elastic && (self.channel.is_none() || self.briefing.membership.is_some())
    }

    /// Whether the tenant of `other` may compute on this VF's cores.
    fn meets(&self, other: &Party<'_>) -> bool {
        let (ours, theirs) = (self.partition, other.partition);
        let borrows = [self, other]
            .iter()
            .all(|it| it.lends() && it.partition.borrows_cores());
        other.channel.is_some()
            && (borrows || ours.cores.iter().any(|it| theirs.cores.contains(it)))
    }
}

/// Brings every worker up to date. One that does not take its orders is tried again next time.
pub(super) fn inform(machine: &Machine, mut parties: Vec<Party<'_>>) {
    inform_of_contention(&mut parties);
    inform_of_terms(machine, parties);
}

fn inform_of_contention(parties: &mut [Party<'_>]) {
    for index in 0..parties.len() {
        let party = &parties[index];
        // A thread that only polls, as a GPU's does, has no other way to let a neighbour have a turn.
        let sleeps = party.partition.card.is_none() && !party.partition.never_sleep;
        let Some(channel) = party.channel.filter(|_| party.partition.card.is_none()) else {
            continue;
        };
        let mut others = (0..parties.len()).filter(|&other| other != index);
        let is_contended = sleeps && others.any(|other| party.meets(&parties[other]));
        if is_contended != party.briefing.is_contended
            && channel.send(&Order::Yield(!is_contended), None).is_ok()
        {
            parties[index].briefing.is_contended = is_contended;
        }
    }
}

fn inform_of_terms(machine: &Machine, parties: Vec<Party<'_>>) {
    let is_member = |party: &Party| party.channel.is_some() && party.briefing.membership.is_some();
    if !parties.iter().any(is_member) {
        return;
    }

    let terms = terms(machine, &parties);
    let (mut files, mut workers) = (Vec::new(), Vec::new());
    for party in parties {
        if let (Some(channel), Some(membership)) = (party.channel, &mut party.briefing.membership) {
            let Membership {
                id,
                words,
                known,
                terms: told,
            } = membership;
            if terms.vfs.iter().any(|vf| vf.words == *id) {
                files.push((*id, &*words));
            }
            workers.push((channel, known, told));
        }
    }

    for (channel, known, told) in workers {
        let mut send = || {
            for (id, file) in &files {
                if !known.contains(id) {
                    channel.send(&Order::Neighbour(*id), Some(file.as_fd()))?;
                    known.insert(*id);
                }
            }
            channel.send(&Order::Lend(terms.clone()), None)
        };
        if told.as_ref() != Some(&terms) && send().is_ok() {
            // The worker forgets the words that the terms do not name.
            known.retain(|known| files.iter().any(|(id, _)| id == known));
            *told = Some(terms.clone());
        }
    }
}

fn terms(machine: &Machine, parties: &[Party<'_>]) -> LendingTerms {
    let holders = |processors: &[usize]| {
        let holds = |party: &&Party| {
            party
                .partition
                .cores
                .iter()
                .any(|it| processors.contains(it))
        };
        Vec::from_iter(parties.iter().filter(holds))
    };
    let is_lent = |processors: &[usize]| {
        let holders = holders(processors);
        !holders.is_empty()
            && holders
                .iter()
                .all(|it| it.lends() && it.partition.card.is_none())
    };
    let cores = machine
        .cores
        .iter()
        .filter(|core| is_lent(&core.processors));

    let with_tenant = parties
        .iter()
        .filter(|it| it.lends() && it.channel.is_some());
    let vfs = with_tenant.filter_map(|party| {
        Some(Member {
            words: party.briefing.membership.as_ref()?.id,
            priority: party.partition.priority,
            processors: party.partition.cores.clone(),
            numa_node: party.partition.numa_node,
        })
    });
    LendingTerms {
        vfs: vfs.collect(),
        cores: cores
            .map(|core| (core.processors.clone(), core.numa_node))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_neighbours_words_cannot_be_mapped_for_writing() {
        let (channel, _worker) = Channel::pair().unwrap();
        let handed_on = Membership::join(&channel).unwrap().words;

        assert!(Words::open_read_only(&handed_on).is_ok());
        let refusal = Words::open(&handed_on).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::PermissionDenied);
    }
}
