//! Gives each VF its quota, within its device's memory and within what the host can bear.

use std::collections::BTreeSet;

use microtome_os::Hardware;

use super::{MIN_MEMORY, Machine, Request};
use crate::Size;

const MIB: usize = 1 << 20;

/// The host's memory that a VF may take for each MiB of its quota. On a GPU that is what its slice
/// takes, and the quota again for the process in which a model is tried.
fn host_bytes_per_mib(device: Hardware) -> u64 {
    match device {
        Hardware::Cpu => MIB as u64,
        Hardware::Cuda(_) => (microtome_cuda::host_bytes(MIB) + MIB) as u64,
    }
}

/// The quota of each VF. Those that state none share half of what the others leave.
pub(super) fn assign(machine: &Machine, requests: &[Request]) -> Result<Vec<u64>, String> {
    let mut shares = Vec::new();
    for device in BTreeSet::from_iter(requests.iter().map(Request::device)) {
        let on_device = requests.iter().filter(|request| request.device() == device);
        let quotas = Vec::from_iter(on_device.map(|request| request.asked.memory));
        shares.push((device, share_of_device(machine, device, &quotas)?));
    }
    let share_of_host = share_of_host(machine, requests)?;

    let quota = |request: &Request| {
        let of_device = shares
            .iter()
            .filter(|(device, _)| *device == request.device());
        let share = of_device.fold(share_of_host, |least, &(_, share)| least.min(share));
        match request.asked.memory.unwrap_or(Size(share)) {
            quota if quota < MIN_MEMORY => Err(format!(
                "{} would have {quota} of memory, and the least is {MIN_MEMORY}",
                request.id
            )),
            quota => Ok(quota.0),
        }
    };
    requests.iter().map(quota).collect()
}

/// Checks the stated quotas of one device, and returns the share of each VF that states none.
fn share_of_device(
    machine: &Machine,
    device: Hardware,
    quotas: &[Option<Size>],
) -> Result<u64, String> {
    let own = machine.memory_bytes(device);
    // Beyond this, a GPU's tenants could together have their worker killed for want of host memory.
    let bearable = machine.host_bytes / host_bytes_per_mib(device) * MIB as u64;
    let is_host_bound = device != Hardware::Cpu && bearable < own;
    let total = if is_host_bound { bearable } else { own };

    let stated = Vec::from_iter(quotas.iter().flatten());
    let asked = (stated.iter()).fold(0_u64, |sum, size| sum.saturating_add(size.0));
    if let Some(left) = total.checked_sub(asked) {
        let others = (quotas.len() - stated.len()).max(1) as u64;
        return Ok(left / 2 / others / MIB as u64 * MIB as u64);
    }

    let sum = match stated.iter().all(|size| *size == stated[0]) {
        true => format!("{} x {}", stated.len(), stated[0]),
        false => Vec::from_iter(stated.iter().map(ToString::to_string)).join(" + "),
    };
    let place = device
        .gpu()
        .map_or(String::new(), |_| format!(" of {device}"));
    let refusal = format!(
        "the VFs{place} ask for {sum} = {} of memory, and there is {}, which is {} too little",
        Size(asked),
        Size(total),
        Size(asked - total)
    );
    Err(match is_host_bound {
        true => format!("{refusal}: {}", explain_host(machine)),
        false => refusal,
    })
}

/// The same for the host's memory, on which the VFs of all devices draw.
fn share_of_host(machine: &Machine, requests: &[Request]) -> Result<u64, String> {
    let (mut asked, mut others_per_mib) = (0, 0);
    for request in requests {
        let per_mib = host_bytes_per_mib(request.device());
        match request.asked.memory {
            Some(Size(bytes)) => asked += u128::from(bytes) * u128::from(per_mib) / MIB as u128,
            None => others_per_mib += per_mib,
        }
    }

    let asked = u64::try_from(asked).unwrap_or(u64::MAX);
    let left = machine.host_bytes.checked_sub(asked).ok_or_else(|| {
        let reason = explain_host(machine);
        format!(
            "the VFs of all devices may take {} of the host's memory: {reason}",
            Size(asked)
        )
    })?;
    Ok(left / 2 / others_per_mib.max(1) * MIB as u64)
}

fn explain_host(machine: &Machine) -> String {
    format!(
        "a GPU's VF may take {} times its quota of the host's memory, of which the daemon may use {}",
        host_bytes_per_mib(Hardware::Cuda(0)) as f64 / MIB as f64,
        Size(machine.host_bytes)
    )
}
