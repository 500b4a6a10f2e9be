//! Gives each VF whole cores of one NUMA node.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use microtome_os::Hardware;

use super::Request;
use super::machine::{Core, Machine};
use crate::CoreList;

/// The processors of each VF.
pub(super) fn assign(machine: &Machine, requests: &[Request]) -> Result<Vec<Vec<usize>>, String> {
    // Keeping VFs where they are can split the free cores among the nodes, so that others do not fit.
    let from = |cores| {
        assign_from(machine, cores, requests, true)
            .or_else(|_| assign_from(machine, cores, requests, false))
    };
    if machine.spare_one
        && let Ok(assigned) = from(&machine.cores[1..])
    {
        return Ok(assigned);
    }
    from(&machine.cores)
}

/// Named cores are placed first, then counts, largest first. The other VFs share the rest equally.
fn assign_from(
    machine: &Machine,
    cores: &[Core],
    requests: &[Request],
    keeps_places: bool,
) -> Result<Vec<Vec<usize>>, String> {
    let mut pool = Pool {
        cores,
        requests,
        keeps_places,
        shared: machine.shared,
        holders: vec![Vec::new(); cores.len()],
    };
    let (mut counted, mut equal) = (Vec::new(), Vec::new());
    for (vf, Request { id, asked, .. }) in requests.iter().enumerate() {
        match (&asked.cores, asked.core_count) {
            (Some(_), Some(_)) => {
                return Err(format!("{id} has both cores and a core count: give one"));
            }
            (Some(list), None) if !list.0.is_empty() => pool.take_named(vf, list)?,
            (Some(_), None) | (None, Some(0)) => return Err(format!("{id} has no cores")),
            (None, Some(count)) => counted.push((vf, count)),
            (None, None) => equal.push(vf),
        }
    }

    let shortfall = pool.shortfall(requests.len(), &counted, equal.len());
    counted.sort_by_key(|&(_, count)| Reverse(count));
    if !counted.iter().all(|&(vf, count)| pool.take(vf, count)) {
        return Err(shortfall);
    }

    // A GPU's VF has one thread, so more cores would stand idle.
    let is_on_card = |vf: &mut usize| requests[*vf].device() != Hardware::Cpu;
    if !equal.extract_if(.., is_on_card).all(|vf| pool.take(vf, 1)) {
        return Err(shortfall);
    }

    let spare = pool.free().count();
    let largest_share = (spare / equal.len().max(1)).max(1);
    let with_share = |share| {
        let mut pool = pool.clone();
        equal.iter().all(|&vf| pool.take(vf, share)).then_some(pool)
    };
    let pool = (1..=largest_share)
        .rev()
        .find_map(with_share)
        .ok_or(shortfall)?;
    Ok((0..requests.len())
        .map(|vf| pool.processors(|core| pool.holders[core].contains(&vf)).0)
        .collect())
}

#[derive(Clone)]
struct Pool<'a> {
    cores: &'a [Core],
    requests: &'a [Request<'a>],
    /// Whether a VF prefers the cores that it has now.
    keeps_places: bool,
    shared: bool,
    /// The VFs on each core.
    holders: Vec<Vec<usize>>,
}

impl Pool<'_> {
    fn free(&self) -> impl Iterator<Item = usize> {
        (0..self.cores.len()).filter(|&core| self.holders[core].is_empty())
    }

    fn processors(&self, include: impl Fn(usize) -> bool) -> CoreList {
        let cores = (0..self.cores.len()).filter(|&core| include(core));
        cores
            .flat_map(|core| self.cores[core].processors.iter().copied())
            .collect()
    }

    fn take_named(&mut self, vf: usize, list: &CoreList) -> Result<(), String> {
        let (id, all) = (self.requests[vf].id, self.processors(|_| true));
        if !list.0.iter().all(|processor| all.0.contains(processor)) {
            return Err(format!(
                "{id} asks for cores {list}, and the device has {all}"
            ));
        }

        let named = |core: usize| {
            self.cores[core]
                .processors
                .iter()
                .any(|processor| list.0.contains(processor))
        };
        let whole = self.processors(named);
        if whole != *list {
            return Err(format!(
                "{id} asks for cores {list}, whose hyperthreads belong together: ask for {whole}, or share cores"
            ));
        }
        let cores: Vec<usize> = (0..self.cores.len()).filter(|&core| named(core)).collect();
        if cores
            .iter()
            .any(|&core| self.cores[core].numa_node != self.cores[cores[0]].numa_node)
        {
            return Err(format!(
                "{id} asks for cores {list}, which are on more than one NUMA node"
            ));
        }

        for core in cores {
            if let Some(other) = self.holders[core].first().filter(|_| !self.shared) {
                let (other, core) = (
                    self.requests[*other].id,
                    self.processors(|each| each == core),
                );
                return Err(format!(
                    "{other} and {id} both ask for core {core}: move one, or share cores"
                ));
            }
            self.holders[core].push(vf);
        }
        Ok(())
    }

    /// The cost of giving a core to a VF: its own is cheapest, and another VF's the dearest.
    fn disturbance(&self, vf: usize, core: usize) -> usize {
        let has_it = |it: &Request| it.present_cores.contains(&self.cores[core].processors[0]);
        match self.keeps_places {
            true if has_it(&self.requests[vf]) => 0,
            true if self.requests.iter().any(has_it) => 2,
            _ => 1,
        }
    }

    /// Takes the `count` least-used cores of the node that they suit best. Returns whether any does.
    fn take(&mut self, vf: usize, count: usize) -> bool {
        let candidates = |node| {
            let usable = |&core: &usize| {
                self.cores[core].numa_node == node && (self.shared || self.holders[core].is_empty())
            };
            let mut cores: Vec<usize> = (0..self.cores.len()).filter(usable).collect();
            cores
                .sort_by_cached_key(|&core| (self.holders[core].len(), self.disturbance(vf, core)));
            cores
        };
        // The tightest fit keeps room on the other nodes for the VFs that follow.
        let cost = |cores: &Vec<usize>| {
            let taken = cores[..count].iter();
            let sharing: usize = taken.clone().map(|&core| self.holders[core].len()).sum();
            let disturbance: usize = taken.map(|&core| self.disturbance(vf, core)).sum();
            (sharing, disturbance, cores.len())
        };

        let nodes: BTreeSet<_> = self.cores.iter().map(|core| core.numa_node).collect();
        let best = nodes
            .into_iter()
            .map(candidates)
            .filter(|cores| cores.len() >= count)
            .min_by_key(cost);
        best.map(|cores| {
            cores[..count]
                .iter()
                .for_each(|&core| self.holders[core].push(vf))
        })
        .is_some()
    }

    /// What to say if the VFs that have yet to be placed do not fit.
    fn shortfall(&self, vfs: usize, counted: &[(usize, usize)], equal: usize) -> String {
        let (total, all) = (self.cores.len(), self.processors(|_| true));
        let named = total - self.free().count();
        let needed = counted
            .iter()
            .fold(named + equal, |sum, &(_, count)| sum.saturating_add(count));
        // Sharing would not help this one.
        if let Some((vf, count)) = counted.iter().find(|&&(_, count)| count > total) {
            let id = self.requests[*vf].id;
            return format!("{id} asks for {count} cores, and the device has {total} ({all})");
        }
        if self.shared || needed <= total {
            let counts: Vec<_> = counted.iter().map(|(_, count)| count.to_string()).collect();
            return format!(
                "VFs of {} cores do not fit in the {total} cores {all}, since each must lie in one NUMA node",
                counts.join(" + ")
            );
        }

        let mut terms: Vec<_> = counted.iter().map(|(_, count)| count.to_string()).collect();
        terms.extend((named > 0).then(|| format!("{named} named")));
        terms.extend((equal > 0).then(|| format!("{equal} x 1")));
        format!(
            "{vfs} VFs need {} = {needed} cores, and there are {total} ({all}): ask for fewer, or give --share-cores",
            terms.join(" + ")
        )
    }
}
