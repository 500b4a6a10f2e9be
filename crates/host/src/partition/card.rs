//! Gives each VF of a GPU whole groups of streaming multiprocessors (SMs).

use microtome_cuda::Precision;
use microtome_os::Hardware;
use serde::{Deserialize, Serialize};

use super::{Machine, Request};
use crate::control::CardInfo;

/// A VF's part of a card.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct CardShare {
    /// CUDA's number for the card.
    pub ordinal: u32,
    pub sms: usize,
    /// As the operator wrote it, and already checked.
    pub precision: Option<String>,
}

impl CardShare {
    pub(crate) fn precision(&self) -> Precision {
        let parsed = self.precision.as_deref().and_then(|name| name.parse().ok());
        parsed.unwrap_or(Precision::F32)
    }
}

/// The share of each VF that is on a card.
pub(super) fn assign(
    machine: &Machine,
    requests: &[Request],
) -> Result<Vec<Option<CardShare>>, String> {
    let share = |Request { id, asked, .. }: &Request| match asked.device.and_then(Hardware::gpu) {
        Some(ordinal) => {
            let neighbours = requests
                .iter()
                .filter(|other| other.asked.device == asked.device);
            let all = Vec::from_iter(neighbours.map(|other| other.asked.sms));
            let unstated = equal_share(ordinal, &machine.cards[&ordinal], &all)?;
            Ok(Some(CardShare {
                ordinal,
                sms: asked.sms.unwrap_or(unstated),
                precision: asked.precision.map(|precision| precision.to_string()),
            }))
        }
        None if asked.sms.is_some() => Err(format!("{id} has SMs, which only a GPU's VFs have")),
        None => Ok(None),
    };
    requests.iter().map(share).collect()
}

/// Checks the SMs that the VFs of one card ask for, and returns the share of each VF that names no
/// number. A lone VF has the whole card, with the SMs that fill no group.
fn equal_share(ordinal: u32, card: &CardInfo, requests: &[Option<usize>]) -> Result<usize, String> {
    let (device, group_sms, groups) = (Hardware::Cuda(ordinal), card.group_sms, card.groups);
    if let [only] = requests
        && only.is_none_or(|sms| sms == card.sms)
    {
        return Ok(card.sms);
    }

    let stated: Vec<usize> = requests.iter().flatten().copied().collect();
    if let Some(sms) = stated
        .iter()
        .find(|&&sms| sms == 0 || !sms.is_multiple_of(group_sms))
    {
        return Err(format!(
            "a VF asks for {sms} SMs, and {device} is cut in whole groups of {group_sms}"
        ));
    }
    let (others, available) = (requests.len() - stated.len(), groups * group_sms);
    let taken = stated.iter().copied().fold(0, usize::saturating_add);
    let needed = taken.saturating_add(others * group_sms);
    if needed > available {
        let mut terms: Vec<_> = stated.iter().map(usize::to_string).collect();
        terms.extend((others > 0).then(|| format!("{others} x {group_sms}")));
        let (count, sum) = (requests.len(), terms.join(" + "));
        return Err(format!(
            "{count} VFs need {sum} = {needed} SMs, and {device} has {groups} groups of {group_sms} = {available}"
        ));
    }

    Ok((available - taken) / group_sms / others.max(1) * group_sms)
}
