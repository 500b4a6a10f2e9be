//! The difference between two layouts, and whether the tenants allow it.

use std::collections::BTreeMap;
use std::fmt;

use microtome_abi::admin::{Failure, FailureKind};

use super::{CardShare, Layout, Machine, Partition, VfId};
use crate::{CoreList, Size};

/// What a VF's tenant holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Holding {
    pub clients: usize,
    pub memory_bytes: u64,
    pub dma_bytes: u64,
    /// The largest quota of this tenancy. A card gives none of that back until the tenant leaves.
    pub reserved_bytes: u64,
}

/// How one VF differs. One that is added has no `before`, and one that is removed no `after`.
#[derive(Clone, Debug)]
pub(crate) struct Difference {
    pub id: VfId,
    pub before: Option<Partition>,
    pub after: Option<Partition>,
}

/// The VFs that differ. A number that passes from one name to another is a removal and an addition.
pub(crate) fn differences(before: &Layout, after: &Layout) -> Vec<Difference> {
    let is_renamed = |id| match (before.get(id), after.get(id)) {
        (Some(old), Some(new)) => old.name.is_some() && new.name.is_some() && old.name != new.name,
        _ => false,
    };
    let changed = before
        .iter()
        .filter(|&(id, old)| after.get(id) != Some(old));
    let changed = changed.map(|(id, old)| Difference {
        id: *id,
        before: Some(old.clone()),
        after: after.get(id).filter(|_| !is_renamed(id)).cloned(),
    });
    let added = after
        .iter()
        .filter(|(id, _)| !before.contains_key(id) || is_renamed(id));
    let added = added.map(|(&id, new)| Difference {
        id,
        before: None,
        after: Some(new.clone()),
    });
    changed.chain(added).collect()
}

/// Checks that no tenant stands in the way of `goal`. With `force`, a tenant may lose its VF.
pub(crate) fn check(
    machine: &Machine,
    (present, goal): (&Layout, &Layout),
    holdings: &BTreeMap<VfId, Holding>,
    force: bool,
) -> Result<(), Failure> {
    let busy = |message| Failure::new(FailureKind::Busy, message);
    let (mut staying, mut evicted) = (holdings.clone(), Vec::new());
    for difference in differences(present, goal) {
        let Some(holding) = holdings.get(&difference.id) else {
            continue;
        };
        if difference.ends_tenancy() {
            staying.remove(&difference.id);
            evicted.push(difference.id.to_string());
        } else if let (Some(_), Some(after)) = (&difference.before, &difference.after) {
            check_use(difference.id, after, holding).map_err(busy)?;
        }
    }

    if !evicted.is_empty() && !force {
        return Err(busy(format!(
            "a tenant has {}, which would be removed or lose its device or precision: wait for it to \
             leave, or give --force",
            evicted.join(", ")
        )));
    }
    check_reserved(machine, goal, &staying).map_err(busy)
}

fn check_use(id: VfId, after: &Partition, holding: &Holding) -> Result<(), String> {
    for (used, what, limit, key) in [
        (
            holding.memory_bytes,
            "device memory in use",
            after.memory_bytes,
            "a quota",
        ),
        (
            holding.dma_bytes,
            "its own memory mapped",
            after.dma_bytes,
            "a dma_memory",
        ),
    ] {
        if used > limit {
            return Err(format!(
                "the tenant of {id} has {} ({used} bytes) of {what}, which is more than {key} of {}",
                Size(used),
                Size(limit)
            ));
        }
    }
    match holding.clients > after.max_clients {
        true => Err(format!(
            "{id} has {} processes attached, which is more than a max_clients of {}",
            holding.clients, after.max_clients
        )),
        false => Ok(()),
    }
}

fn check_reserved(
    machine: &Machine,
    goal: &Layout,
    holdings: &BTreeMap<VfId, Holding>,
) -> Result<(), String> {
    for (&ordinal, card) in &machine.cards {
        let on_card = goal
            .iter()
            .filter(|(_, vf)| vf.device().gpu() == Some(ordinal));
        let reserved = |id| holdings.get(id).map_or(0, |holding| holding.reserved_bytes);
        let needed: u64 = on_card
            .map(|(id, vf)| vf.memory_bytes.max(reserved(id)))
            .sum();
        if needed > card.free_bytes {
            return Err(format!(
                "the VFs of cuda:{ordinal} would hold {} of its {}, since a card takes back the \
                 memory of a lowered quota only when that VF's tenant leaves",
                Size(needed),
                Size(card.free_bytes)
            ));
        }
    }
    Ok(())
}

impl Difference {
    /// Whether the VF is removed, or changes so that no tenant's models could go on running.
    pub(crate) fn ends_tenancy(&self) -> bool {
        let kind = |vf: &Partition| (vf.device(), vf.precision());
        let before = self.before.as_ref();
        before.is_some() && before.map(kind) != self.after.as_ref().map(kind)
    }

    /// The VF when it has given up what it loses, and has yet to get what it gains.
    pub(crate) fn interim(&self) -> Option<Partition> {
        let (before, after) = (self.before.as_ref()?, self.after.as_ref()?);
        let least = |(before, after): (&CardShare, &CardShare)| CardShare {
            sms: before.sms.min(after.sms),
            ..before.clone()
        };
        Some(Partition {
            card: before.card.as_ref().zip(after.card.as_ref()).map(least),
            memory_bytes: before.memory_bytes.min(after.memory_bytes),
            dma_bytes: before.dma_bytes.min(after.dma_bytes),
            max_clients: before.max_clients.min(after.max_clients),
            ..before.clone()
        })
    }

    /// The settings that differ, each as `memory 1 GiB -> 2 GiB`.
    pub(crate) fn changed_settings(&self) -> String {
        let [before, after] = [&self.before, &self.after].map(|vf| vf.iter().flat_map(settings));
        let changed = before.zip(after).filter(|(before, after)| before != after);
        let changed =
            changed.map(|((key, before), (_, after))| format!("{key} {before} -> {after}"));
        Vec::from_iter(changed).join(", ")
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.id)?;
        let vf = self.after.as_ref().or(self.before.as_ref());
        if let Some(name) = vf.and_then(|vf| vf.name.as_ref()) {
            write!(formatter, " ({name})")?;
        }
        match (&self.before, &self.after) {
            (Some(_), Some(_)) => write!(formatter, ": {}", self.changed_settings()),
            (None, Some(vf)) => {
                write!(
                    formatter,
                    ": added, with cores {}",
                    CoreList(vf.cores.clone())
                )?;
                if let Some(share) = &vf.card {
                    write!(formatter, ", {} SMs of {}", share.sms, vf.device())?;
                }
                write!(formatter, ", memory {}", Size(vf.memory_bytes))
            }
            (_, None) => write!(formatter, ": removed"),
        }
    }
}

/// Each setting under its key in the file.
fn settings(vf: &Partition) -> [(&'static str, String); 15] {
    let or_none = |text: Option<String>| text.unwrap_or_else(|| "none".to_owned());
    // A rounded size could hide the very change that is being shown.
    let size = |bytes: u64| match Size(bytes).to_string() {
        text if text.parse() == Ok(Size(bytes)) => text,
        _ if bytes.is_multiple_of(1 << 20) => format!("{} MiB", bytes >> 20),
        _ => format!("{bytes} B"),
    };
    let card = vf.card.as_ref();
    [
        ("name", or_none(vf.name.clone())),
        ("device", vf.device().to_string()),
        ("cores", CoreList(vf.cores.clone()).to_string()),
        ("sms", or_none(card.map(|share| share.sms.to_string()))),
        ("precision", vf.precision().to_string()),
        ("memory", size(vf.memory_bytes)),
        ("dma_memory", size(vf.dma_bytes)),
        ("max_clients", vf.max_clients.to_string()),
        ("never_sleep", vf.never_sleep.to_string()),
        ("elastic", vf.elastic.to_string()),
        ("priority", vf.priority.to_string()),
        ("share_cores", vf.shares_cores.to_string()),
        ("processors within reach", vf.device_processors.to_string()),
        ("users", format!("{:?}", vf.users)),
        ("groups", format!("{:?}", vf.groups)),
    ]
}
