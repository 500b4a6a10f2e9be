//! Cuts a machine into VFs. All of it but [`Machine::detect`] is arithmetic.

mod card;
mod cores;
mod machine;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(crate) use self::card::CardShare;
pub(crate) use self::machine::Machine;
use crate::config::VfConfig;
use crate::{CoreList, Error, Size};

/// Less than this cannot hold the smallest model.
const LEAST_MEMORY: Size = Size(1 << 20);
/// Enough for a large guest, all of whose memory QEMU maps.
const DEFAULT_DMA_MEMORY: Size = Size(64 << 30);
const MAX_CLIENTS: usize = 64;

/// All that one VF is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Partition {
    pub name: Option<String>,
    pub cores: Vec<usize>,
    pub numa_node: Option<u32>,
    /// Whether other VFs may have the same cores.
    pub shares_cores: bool,
    /// How many processors the device has. No VF can compute on more.
    pub device_processors: usize,
    /// Present on a GPU, whose engine thread is all that runs on `cores`.
    pub card: Option<CardShare>,
    pub memory_bytes: u64,
    pub dma_bytes: u64,
    pub max_clients: usize,
    pub never_sleep: bool,
    /// Whether it lends its share while idle, and borrows those of other elastic VFs.
    pub elastic: bool,
    /// Among VFs that want to borrow, the highest comes first.
    pub priority: i32,
    /// Who is admitted, besides the daemon's own user and root.
    pub users: Vec<u32>,
    pub groups: Vec<u32>,
}

impl Partition {
    /// The request that gives exactly this.
    pub(crate) fn as_request(&self) -> VfConfig {
        VfConfig {
            name: self.name.clone(),
            cores: Some(CoreList(self.cores.clone())),
            core_count: None,
            sms: self.card.as_ref().map(|share| share.sms),
            precision: self.card.as_ref().and_then(|share| share.precision.clone()),
            memory: Some(Size(self.memory_bytes)),
            dma_memory: Some(Size(self.dma_bytes)),
            max_clients: Some(self.max_clients),
            never_sleep: Some(self.never_sleep),
            elastic: Some(self.elastic),
            priority: Some(self.priority),
            users: Some(self.users.clone()),
            groups: Some(self.groups.clone()),
        }
    }

    /// How many threads its engine has.
    pub(crate) fn threads(&self) -> usize {
        if self.card.is_some() {
            1
        } else {
            self.cores.len()
        }
    }

    pub(crate) fn borrows_cores(&self) -> bool {
        self.elastic && self.card.is_none()
    }

    /// How many threads can compute for it at once, on borrowed cores too.
    pub(crate) fn max_threads(&self) -> usize {
        match self.borrows_cores() {
            true => self.device_processors.max(self.threads()),
            false => self.threads(),
        }
    }

    pub(crate) fn admits_others(&self) -> bool {
        !self.users.is_empty() || !self.groups.is_empty()
    }
}

/// One partition for each request, or the arithmetic that shows why they do not fit.
pub(crate) fn cut(machine: &Machine, requests: &[VfConfig]) -> Result<Vec<Partition>, Error> {
    let cards = card::assign(machine.card.as_ref(), requests).map_err(Error)?;
    let cores = cores::assign(machine, requests).map_err(Error)?;
    let memory = match card::most_quotas(machine.host_bytes) {
        most if machine.card.is_some() && most < machine.memory_bytes => {
            share_memory(most, requests).map_err(|text| card::blame_host(&text, machine.host_bytes))
        }
        _ => share_memory(machine.memory_bytes, requests),
    };
    let memory = memory.map_err(Error)?;

    let partition = |(index, request): (usize, &VfConfig)| {
        let id = index + 1;
        let is_namesake = |other: &VfConfig| other.name == request.name;
        if let Some(name) = &request.name
            && let Some(first) = requests[..index].iter().position(is_namesake)
        {
            return Err(Error(format!(
                "VF {} and VF {id} are both named {name:?}",
                first + 1
            )));
        }
        let dma_memory = request.dma_memory.unwrap_or(DEFAULT_DMA_MEMORY);
        if dma_memory < LEAST_MEMORY {
            return Err(Error(format!(
                "VF {id} has dma_memory {dma_memory}, and the least is {LEAST_MEMORY}"
            )));
        }
        let max_clients = request.max_clients.unwrap_or(1);
        if !(1..=MAX_CLIENTS).contains(&max_clients) {
            return Err(Error(format!(
                "VF {id} has max_clients {max_clients}, and it may be 1 to {MAX_CLIENTS}"
            )));
        }
        Ok(Partition {
            name: request.name.clone(),
            cores: cores[index].clone(),
            numa_node: machine.numa_node(&cores[index]),
            shares_cores: machine.shared,
            device_processors: machine.cores.iter().map(|it| it.processors.len()).sum(),
            card: cards[index].clone(),
            memory_bytes: memory[index],
            dma_bytes: dma_memory.0,
            max_clients,
            never_sleep: request.never_sleep.unwrap_or(false),
            elastic: request.elastic.unwrap_or(false),
            priority: request.priority.unwrap_or(0),
            users: request.users.clone().unwrap_or_default(),
            groups: request.groups.clone().unwrap_or_default(),
        })
    };
    requests.iter().enumerate().map(partition).collect()
}

/// VFs with no quota of their own share half of what the others leave.
fn share_memory(total: u64, requests: &[VfConfig]) -> Result<Vec<u64>, String> {
    let stated: Vec<Size> = requests
        .iter()
        .filter_map(|request| request.memory)
        .collect();
    let asked = stated
        .iter()
        .fold(0_u64, |sum, size| sum.saturating_add(size.0));
    if asked > total {
        let sum = match stated.iter().all(|size| *size == stated[0]) {
            true => format!("{} x {}", stated.len(), stated[0]),
            false => stated
                .iter()
                .map(Size::to_string)
                .collect::<Vec<_>>()
                .join(" + "),
        };
        return Err(format!(
            "the VFs ask for {sum} = {} of memory, and there is {}, which is {} too little",
            Size(asked),
            Size(total),
            Size(asked - total)
        ));
    }

    let others = (requests.len() - stated.len()).max(1) as u64;
    let share = (total - asked) / 2 / others / LEAST_MEMORY.0 * LEAST_MEMORY.0;
    let quota = |(id, request): (usize, &VfConfig)| match request.memory.unwrap_or(Size(share)) {
        quota if quota < LEAST_MEMORY => Err(format!(
            "VF {id} would have {quota} of memory, and the least is {LEAST_MEMORY}"
        )),
        quota => Ok(quota.0),
    };
    (1..).zip(requests).map(quota).collect()
}
