//! What there is to cut.

use std::collections::BTreeMap;

use microtome_os::{Hardware, topology};

use crate::config::Config;
use crate::control::CardInfo;
use crate::{CoreList, Error};

/// The smallest share of processors: a physical core, or one hyperthread where cores are shared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Core {
    pub processors: Vec<usize>,
    pub numa_node: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub cores: Vec<Core>,
    /// Whether VFs may have cores in common.
    pub shared: bool,
    /// Whether to leave the first core to tenants, where the VFs still fit.
    pub spare_one: bool,
    /// The most threads that a VF could be given, even by a reload that changes `cores`.
    pub max_threads: usize,
    /// The host's memory, as far as this process may use it.
    pub host_bytes: u64,
    /// The GPUs that the configuration names, by their numbers.
    pub cards: BTreeMap<u32, CardInfo>,
}

impl Machine {
    pub(crate) fn detect(config: &Config, cards: BTreeMap<u32, CardInfo>) -> Result<Self, Error> {
        let allowed = CoreList(
            topology::process_cores().map_err(Error::cannot("read this process's affinity"))?,
        );
        let pool = config.cores.as_ref().unwrap_or(&allowed);
        if pool.0.is_empty() || !pool.0.iter().all(|core| allowed.0.contains(core)) {
            return Err(Error(format!(
                "asked for cores {pool}, and this process may use {allowed}"
            )));
        }

        let mut cores = BTreeMap::new();
        for &processor in &pool.0 {
            let name = if config.share_cores {
                processor
            } else {
                topology::physical_core(processor)
            };
            let core = || Core {
                processors: Vec::new(),
                numa_node: topology::numa_node(processor),
            };
            cores
                .entry(name)
                .or_insert_with(core)
                .processors
                .push(processor);
        }
        Ok(Self {
            cores: cores.into_values().collect(),
            shared: config.share_cores,
            spare_one: config.cores.is_none(),
            max_threads: allowed.0.len(),
            host_bytes: topology::memory_bytes(),
            cards,
        })
    }

    pub(crate) fn card(&self, device: Hardware) -> Option<&CardInfo> {
        self.cards.get(&device.gpu()?)
    }

    /// The memory that the quotas of a device's VFs are cut from.
    pub(crate) fn memory_bytes(&self, device: Hardware) -> u64 {
        self.card(device)
            .map_or(self.host_bytes, |card| card.free_bytes)
    }

    /// The node of some processors, if they all have the same.
    pub(super) fn numa_node(&self, processors: &[usize]) -> Option<u32> {
        let mut cores = self
            .cores
            .iter()
            .filter(|core| processors.contains(&core.processors[0]));
        let node = cores.next()?.numa_node;
        node.filter(|_| cores.all(|core| core.numa_node == node))
    }
}
