//! From what the operator orders to the layout that the VFs should have. It changes no VF.

use std::collections::BTreeMap;

use microtome_abi::admin::{Failure, FailureKind};
use microtome_abi::operator::{self, Reload, SetCount};
use microtome_abi::to_usize;
use microtome_pci::{NumVfsChange, NumVfsError, PhysicalFunction};

use super::Daemon;
use super::worker::Spawner;
use crate::config::{Config, VfConfig};
use crate::control::CardInfo;
use crate::partition::{self, Layout, Machine, VfId};
use crate::{Error, Size};

/// A command that changes the layout.
pub(super) enum Order {
    SetCount(SetCount),
    SetVf(operator::Change),
    Reload(Reload),
}

/// The daemon's state as it should be.
pub(super) struct Goal {
    pub config: Config,
    pub machine: Machine,
    pub function: PhysicalFunction,
    pub layout: Layout,
    /// Whether a tenant may lose its VF on the way.
    pub force: bool,
    /// What the operator should know about the result.
    pub notes: Vec<String>,
}

fn invalid(error: impl ToString) -> Failure {
    Failure::new(FailureKind::InvalidArgument, error.to_string())
}

/// What there is to cut. It opens the cards that `config` names, other than the `known` ones.
pub(super) fn detect_machine(
    config: &Config,
    spawner: &Spawner,
    known: &BTreeMap<u32, CardInfo>,
) -> Result<Machine, Error> {
    let (kept, new): (Vec<_>, Vec<_>) =
        (config.cards().into_iter()).partition(|it| known.contains_key(it));
    let mut cards = spawner.describe_cards(&new)?;
    cards.extend(kept.into_iter().map(|ordinal| (ordinal, known[&ordinal])));
    Machine::detect(config, cards)
}

/// The PF's registers for a layout. A reload may leave gaps, which NumVFs must span.
pub(super) fn physical_function(
    config: &Config,
    layout: &Layout,
) -> Result<PhysicalFunction, Error> {
    let highest = layout.keys().last().map_or(0, |id| id.0);
    let total = config.total_vfs()?.max(highest);
    let mut function = PhysicalFunction::new(config.pci().description()?, total);
    let enabled = function.set_num_vfs(&highest.to_string());
    enabled.map_err(|error| Error(error.to_string()))?;
    Ok(function)
}

/// The layout that `config` describes, with the VFs that are `present` left in place where they can be.
fn configured_layout(
    config: &Config,
    machine: &Machine,
    present: &Layout,
) -> Result<Layout, Error> {
    let disabled = physical_function(config, &Layout::new())?;
    let count = match disabled.check_num_vfs(&config.initial_vfs().to_string()) {
        Ok(NumVfsChange::Enable(count)) => count,
        Ok(_) => 0,
        Err(error) => return Err(Error(error.to_string())),
    };
    partition::cut(machine, &config.requests(count, present), present)
}

impl Daemon {
    pub(super) fn layout(&self) -> Layout {
        let vfs = self.vfs.iter();
        vfs.map(|(&id, vf)| (id, vf.partition().clone())).collect()
    }

    pub(super) fn goal(&self, order: Order) -> Result<Goal, Failure> {
        let mut goal = Goal {
            config: self.config.clone(),
            machine: self.machine.clone(),
            function: self.function.clone(),
            layout: self.layout(),
            force: false,
            notes: Vec::new(),
        };
        match order {
            Order::SetCount(asked) => goal.set_count(&asked)?,
            Order::SetVf(asked) => {
                let id = self.id_of(asked.id)?;
                goal.set_vf(id, &asked).map_err(invalid)?;
                goal.notes.extend(self.note_unsaved(id, &goal.layout));
            }
            Order::Reload(Reload { force }) => {
                goal.force = force;
                self.reload(&mut goal).map_err(invalid)?;
            }
        }
        goal.function = physical_function(&goal.config, &goal.layout).map_err(invalid)?;
        Ok(goal)
    }

    fn reload(&self, goal: &mut Goal) -> Result<(), Error> {
        let Some(path) = self.flags.config.as_ref().map(|path| path.display()) else {
            return Err(Error(
                "the daemon was started without --config, so it has no file to reload".into(),
            ));
        };
        let config = self.flags.read()?;
        for (key, is_changed) in [
            ("metrics", config.metrics != self.config.metrics),
            ("[pci]", config.pci() != self.config.pci()),
        ] {
            if is_changed {
                return Err(Error(format!(
                    "{path}: `{key}` can change only at a restart"
                )));
            }
        }

        let in_file = |error| Error(format!("{path}: {error}"));
        goal.machine =
            detect_machine(&config, &self.spawner, &self.machine.cards).map_err(in_file)?;
        goal.layout = configured_layout(&config, &goal.machine, &goal.layout).map_err(in_file)?;
        goal.notes = note_renumbering(&config, &goal.layout);
        goal.config = config;

        for (id, vf) in &self.vfs {
            let becomes_elastic = goal.layout.get(id).is_some_and(|it| it.elastic);
            if becomes_elastic && !vf.partition().elastic && vf.has_clients() {
                goal.notes.push(format!(
                    "{id} will lend and borrow once its present tenant has left"
                ));
            }
        }
        Ok(())
    }

    /// Says how a restart would cut a VF, unless that is as in `layout`.
    fn note_unsaved(&self, id: VfId, layout: &Layout) -> Option<String> {
        // The operator may have written the same change into the file already.
        let current = self
            .flags
            .read()
            .ok()
            .filter(|it| it.cards() == self.config.cards());
        let config = current.as_ref().unwrap_or(&self.config);
        let configured = configured_layout(config, &self.machine, layout).unwrap_or_default();

        let differences = partition::differences(layout, &configured);
        let difference = differences.iter().find(|difference| difference.id == id)?;
        let effect = match difference.after {
            Some(_) => difference.changed_settings(),
            None => format!("{id} would not be enabled"),
        };
        Some(match &self.flags.config {
            Some(path) => format!(
                "a restart or a reload would undo this ({effect}): to keep it, write it in {}",
                path.display()
            ),
            None => format!(
                "a restart would undo this ({effect}): to keep it, write it in a file for --config"
            ),
        })
    }
}

/// A reload leaves named VFs their numbers, and a restart goes by the order of the tables.
fn note_renumbering(config: &Config, layout: &Layout) -> Vec<String> {
    let count = layout.len().try_into().unwrap_or(u8::MAX);
    let note = |(later, vf): (VfId, VfConfig)| {
        let name = vf.name?;
        let (now, _) = layout
            .iter()
            .find(|(_, it)| it.name.as_ref() == Some(&name))?;
        (*now != later).then(|| format!("{name} is {now} now, and will be {later} after a restart"))
    };
    let after_restart = config.requests(count, &Layout::new());
    after_restart.into_iter().filter_map(note).collect()
}

impl Goal {
    /// By the rules of Linux's `sriov_numvfs`.
    fn set_count(&mut self, &SetCount { count, force }: &SetCount) -> Result<(), Failure> {
        self.force = force;
        match self.function.check_num_vfs(&count.to_string()) {
            Ok(NumVfsChange::Unchanged) => {}
            Ok(NumVfsChange::Disable) => self.layout.clear(),
            Ok(NumVfsChange::Enable(count)) => {
                let requests = self.config.requests(count, &self.layout);
                self.layout =
                    partition::cut(&self.machine, &requests, &self.layout).map_err(invalid)?;
            }
            Err(error @ NumVfsError::Busy { .. }) => {
                return Err(Failure::new(FailureKind::Busy, error.to_string()));
            }
            Err(error) => return Err(invalid(error)),
        }
        Ok(())
    }

    fn set_vf(&mut self, id: VfId, change: &operator::Change) -> Result<(), Error> {
        let asked = VfConfig {
            cores: (!change.cores.is_empty())
                .then(|| change.cores.iter().copied().map(to_usize).collect()),
            core_count: change.core_count.map(to_usize),
            memory: change.memory_bytes.map(Size),
            max_clients: change.max_clients.map(to_usize),
            sms: change.sms.map(to_usize),
            ..VfConfig::default()
        };
        // The other VFs are requested exactly as they are, so that none of them changes.
        let present = self.layout.iter();
        let mut requests = BTreeMap::from_iter(present.map(|(&id, vf)| (id, vf.as_request())));
        requests.insert(id, asked.or(self.layout[&id].as_request()));
        self.layout = partition::cut(&self.machine, &requests, &self.layout)?;
        Ok(())
    }
}
