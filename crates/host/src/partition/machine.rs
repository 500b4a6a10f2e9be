//! What there is to cut.

use std::collections::BTreeMap;

use microtome_os::topology;

use crate::control::CardInfo;
use crate::{Config, CoreList, Error};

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
    /// The memory that quotas are cut from, which on a GPU is the card's.
    pub memory_bytes: u64,
    /// The host's own, as far as this process may use it.
    pub host_bytes: u64,
    pub card: Option<CardInfo>,
}

impl Machine {
    pub(crate) fn detect(config: &Config, card: Option<CardInfo>) -> Result<Self, Error> {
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
        let host_bytes = topology::memory_bytes();
        Ok(Self {
            cores: cores.into_values().collect(),
            shared: config.share_cores,
            spare_one: config.cores.is_none(),
            memory_bytes: card.map_or(host_bytes, |card| card.free_bytes),
            host_bytes,
            card,
        })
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
