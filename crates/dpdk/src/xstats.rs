//! Extended statistics under DPDK's names and ids, which are each unique in a device.

use microtome::{Device, Xstat};

use crate::failure::{Failure, Result};
use crate::models::Models;
use crate::served::unknown_model;
use crate::sys::xstats_mode;

/// How many ids the device has, and then each model. With this many, 1024 models fit in 16 bits.
const IDS_PER_OWNER: u16 = 63;

/// Whose statistics are meant.
#[derive(Clone, Copy)]
pub enum Owner {
    Device,
    Model(u16),
}

impl Owner {
    pub fn new(mode: i32, model: i32) -> Result<Self> {
        match mode {
            xstats_mode::DEVICE => Ok(Self::Device),
            xstats_mode::MODEL => u16::try_from(model)
                .map(Self::Model)
                .map_err(|_| unknown_model(model)),
            _ => Err(Failure::invalid(format!("{mode} is not a mode of xstats"))),
        }
    }

    /// The owner that a name speaks of.
    fn of_name(name: &str) -> Self {
        let model = || name.strip_prefix("model_")?.split_once('_')?.0.parse().ok();
        model().map_or(Self::Device, Self::Model)
    }
}

pub struct Statistic {
    pub id: u16,
    pub name: String,
    /// As the library has it.
    xstat: Xstat,
}

impl Statistic {
    pub fn value(&self) -> u64 {
        self.xstat.value
    }
}

#[derive(Clone, Copy)]
pub struct Xstats<'a> {
    pub device: &'a Device,
    pub models: &'a Models,
}

impl Xstats<'_> {
    pub fn read(self, owner: Owner) -> Result<Vec<Statistic>> {
        let (xstats, first_id, prefix) = match owner {
            Owner::Device => (self.device.xstats()?, 0, String::new()),
            Owner::Model(id) => {
                let xstats = self.models.get(id)?.xstats()?;
                (xstats, (id + 1) * IDS_PER_OWNER, format!("model_{id}_"))
            }
        };

        let statistic = |(id, xstat): (u16, Xstat)| Statistic {
            id,
            name: format!("{prefix}{}", xstat.name),
            xstat,
        };
        Ok((first_id..first_id + IDS_PER_OWNER)
            .zip(xstats)
            .map(statistic)
            .collect())
    }

    pub fn by_name(self, name: &str) -> Result<Statistic> {
        let mut statistics = self.read(Owner::of_name(name))?.into_iter();
        statistics
            .find(|statistic| statistic.name == name)
            .ok_or_else(|| Failure::invalid(format!("there is none named {name:?}")))
    }

    pub fn values(self, owner: Owner, ids: &[u16]) -> Result<Vec<u64>> {
        let statistics = self.read(owner)?;
        let value = |&id| {
            let found = statistics.iter().find(|statistic| statistic.id == id);
            found.map(Statistic::value).ok_or_else(|| unknown_id(id))
        };
        ids.iter().map(value).collect()
    }

    /// Resets the statistics of `owners` that `ids` selects, or all of them. A bad id resets none.
    pub fn reset(self, owners: &[Owner], ids: Option<&[u16]>) -> Result<()> {
        let mut selections = Vec::new();
        for &owner in owners {
            let mut statistics = self.read(owner)?;
            statistics.retain(|statistic| ids.is_none_or(|ids| ids.contains(&statistic.id)));
            selections.push((owner, statistics));
        }

        let selected = || selections.iter().flat_map(|(_, statistics)| statistics);
        let is_unknown = |&&id: &&u16| selected().all(|statistic| statistic.id != id);
        if let Some(&id) = ids.unwrap_or_default().iter().find(is_unknown) {
            return Err(unknown_id(id));
        }

        // To the library, no names would mean all.
        for (owner, statistics) in selections
            .iter()
            .filter(|(_, statistics)| !statistics.is_empty())
        {
            let names: Vec<_> = statistics
                .iter()
                .map(|statistic| &*statistic.xstat.name)
                .collect();
            match *owner {
                Owner::Device => self.device.reset_xstats(&names)?,
                Owner::Model(id) => self.models.get(id)?.reset_xstats(&names)?,
            }
        }
        Ok(())
    }
}

fn unknown_id(id: u16) -> Failure {
    Failure::invalid(format!("there is none with id {id} in this mode and model"))
}
