//! Cuts a machine into VFs. All of it but [`Machine::detect`] is arithmetic.

mod card;
mod cores;
mod difference;
mod machine;
mod memory;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use microtome_os::Hardware;
use serde::{Deserialize, Serialize};

pub(crate) use self::card::CardShare;
pub(crate) use self::difference::{Difference, Holding, check, differences};
pub(crate) use self::machine::Machine;
use crate::config::VfConfig;
use crate::{CoreList, Error, Precision, Size};

/// Less than this cannot hold the smallest model.
const MIN_MEMORY: Size = Size(1 << 20);
/// Enough for a large guest, all of whose memory QEMU maps.
const DEFAULT_DMA_MEMORY: Size = Size(64 << 30);
const MAX_CLIENTS: usize = 64;

/// A VF's number, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VfId(pub u8);

impl fmt::Display for VfId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "VF {}", self.0)
    }
}

/// How the machine is cut.
pub(crate) type Layout = BTreeMap<VfId, Partition>;

/// All that one VF is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Partition {
    pub name: Option<String>,
    pub cores: Vec<usize>,
    pub numa_node: Option<u32>,
    /// Whether other VFs may have the same cores.
    pub shares_cores: bool,
    /// If it is elastic: how many processors the device has, and so the most that it can compute on.
    pub device_processors: usize,
    /// Present on a GPU, whose engine thread is all that runs on `cores`.
    pub card: Option<CardShare>,
    /// Whether its processors may round factors to `bfloat16`.
    pub bfloat16: bool,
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
            device: Some(self.device()),
            cores: Some(CoreList(self.cores.clone())),
            core_count: None,
            sms: self.card.as_ref().map(|share| share.sms),
            precision: Some(self.precision()),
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

    pub(crate) fn device(&self) -> Hardware {
        let card = self.card.as_ref();
        card.map_or(Hardware::Cpu, |share| Hardware::Cuda(share.ordinal))
    }

    pub(crate) fn precision(&self) -> Precision {
        match &self.card {
            Some(share) => Precision::Card(share.precision()),
            None if self.bfloat16 => Precision::Bf16,
            None => Precision::default(),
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

/// One VF that is to be placed.
struct Request<'a> {
    id: VfId,
    asked: &'a VfConfig,
    /// The processors that it has now, and keeps where it can.
    present_cores: &'a [usize],
}

impl Request<'_> {
    fn device(&self) -> Hardware {
        self.asked.device.unwrap_or_default()
    }
}

/// A partition for each request, or the arithmetic that shows why they do not fit.
pub(crate) fn cut(
    machine: &Machine,
    asked: &BTreeMap<VfId, VfConfig>,
    present: &Layout,
) -> Result<Layout, Error> {
    let requests = Vec::from_iter(asked.iter().map(|(&id, asked)| Request {
        id,
        asked,
        present_cores: present.get(&id).map_or(&[], |partition| &partition.cores),
    }));
    let cards = card::assign(machine, &requests).map_err(Error)?;
    let cores = cores::assign(machine, &requests).map_err(Error)?;
    let memory = memory::assign(machine, &requests).map_err(Error)?;

    let partition = |(index, &Request { id, asked, .. }): (usize, &Request)| {
        let is_namesake = |other: &&Request| other.asked.name == asked.name;
        if let Some(name) = &asked.name
            && let Some(first) = requests[..index].iter().find(is_namesake)
        {
            return Err(Error(format!(
                "{} and {id} are both named {name:?}",
                first.id
            )));
        }
        let dma_memory = asked.dma_memory.unwrap_or(DEFAULT_DMA_MEMORY);
        if dma_memory < MIN_MEMORY {
            return Err(Error(format!(
                "{id} has dma_memory {dma_memory}, and the least is {MIN_MEMORY}"
            )));
        }
        let max_clients = asked.max_clients.unwrap_or(1);
        if !(1..=MAX_CLIENTS).contains(&max_clients) {
            return Err(Error(format!(
                "{id} has max_clients {max_clients}, and it may be 1 to {MAX_CLIENTS}"
            )));
        }
        let precision = asked.precision.unwrap_or_default();
        let device = requests[index].device();
        if !precision.exists_on(device) {
            return Err(Error(format!(
                "{id} has the precision {precision}, which {device} lacks: a CPU has f32 and bf16, \
                 and a GPU f32, tf32 and f16"
            )));
        }
        let partition = Partition {
            name: asked.name.clone(),
            cores: cores[index].clone(),
            numa_node: machine.numa_node(&cores[index]),
            shares_cores: machine.shared,
            device_processors: match asked.elastic {
                Some(true) => machine.cores.iter().map(|it| it.processors.len()).sum(),
                _ => 0,
            },
            card: cards[index].clone(),
            bfloat16: precision == Precision::Bf16,
            memory_bytes: memory[index],
            dma_bytes: dma_memory.0,
            max_clients,
            never_sleep: asked.never_sleep.unwrap_or(false),
            elastic: asked.elastic.unwrap_or(false),
            priority: asked.priority.unwrap_or(0),
            users: asked.users.clone().unwrap_or_default(),
            groups: asked.groups.clone().unwrap_or_default(),
        };
        Ok((id, partition))
    };
    requests.iter().enumerate().map(partition).collect()
}
