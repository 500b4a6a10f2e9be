//! `microtome vf`, `microtome reload` and `microtome pci-dump`

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use microtome::operator::{Applied, PhysicalFunction, Tenant, VfChange, VfInfo};
use microtome_host::{CoreList, Size};
use serde_json::{Value, json};

use crate::{table, terminal};

/// The span over which the table measures utilisation.
const SAMPLE: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Vf {
    /// Show each VF's state and use
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Enable N VFs. To change their number, disable them first
    Enable {
        #[arg(value_name = "N")]
        count: usize,
        /// With 0: take VFs from their tenants
        #[arg(long)]
        force: bool,
    },
    /// Disable every VF
    Disable {
        /// Take VFs from their tenants
        #[arg(long)]
        force: bool,
    },
    /// Recut a VF, with or without a tenant
    Set {
        /// The VF's number or name
        id: String,
        #[command(flatten)]
        change: Change,
    },
    /// Take a VF from its tenant, and clear it
    Reset {
        /// The VF's number or name
        id: String,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Change {
    /// Exactly these processors, such as 2-3
    #[arg(long, value_name = "LIST", conflicts_with = "core_count")]
    cores: Option<CoreList>,

    /// This many cores, of the daemon's choosing
    #[arg(long, value_name = "N")]
    core_count: Option<usize>,

    /// On a GPU: this many streaming multiprocessors
    #[arg(long, value_name = "N")]
    sms: Option<usize>,

    /// The memory quota, such as 512MiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,

    /// How many processes of one user may share it
    #[arg(long, value_name = "N")]
    max_clients: Option<usize>,
}

impl Vf {
    pub fn execute(self) -> Result<()> {
        let mut device = PhysicalFunction::connect()?;
        match self {
            Self::List { json: true } => {
                terminal::print_json(&Value::from_iter(device.vfs()?.iter().map(to_json)))?
            }
            Self::List { json: false } => {
                let before = device.vfs()?;
                std::thread::sleep(SAMPLE);
                let now = device.vfs()?;
                terminal::print(|out| print_table(out, &before, &now))?;
            }
            Self::Enable { count, force: true } => device.force_vf_count(count)?,
            Self::Enable { count, .. } => device.set_vf_count(count)?,
            Self::Disable { force: true } => device.force_vf_count(0)?,
            Self::Disable { .. } => device.set_vf_count(0)?,
            Self::Set { id, change } => {
                let id = device.vf_id(&id)?;
                report(&device.change_vf(id, &change.into())?)?;
            }
            Self::Reset { id } => {
                let id = device.vf_id(&id)?;
                device.reset_vf(id)?;
            }
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Reload {
    /// Take a VF from its tenant, if the file removes it or changes its device or precision
    #[arg(long)]
    force: bool,
}

impl Reload {
    pub fn execute(self) -> Result<()> {
        let mut device = PhysicalFunction::connect()?;
        report(&match self.force {
            true => device.force_reload()?,
            false => device.reload()?,
        })
    }
}

fn report(applied: &Applied) -> Result<()> {
    terminal::print(|out| {
        if applied.changes.is_empty() {
            writeln!(out, "no VF has changed")?;
        }
        let notes = applied.notes.iter().map(|note| format!("note: {note}"));
        let mut lines = applied.changes.iter().cloned().chain(notes);
        lines.try_for_each(|line| writeln!(out, "{}", terminal::Escaped(&line)))
    })
}

pub fn pci_dump() -> Result<()> {
    let dump = PhysicalFunction::connect()?.pci_dump()?;
    terminal::print(|out| out.write_all(dump.as_bytes()))
}

impl From<Change> for VfChange {
    fn from(flags: Change) -> Self {
        let mut change = Self::default().cores(flags.cores.unwrap_or_default().0);
        if let Some(count) = flags.core_count {
            change = change.core_count(count);
        }
        if let Some(count) = flags.sms {
            change = change.sms(count);
        }
        if let Some(Size(bytes)) = flags.memory {
            change = change.memory(bytes);
        }
        if let Some(count) = flags.max_clients {
            change = change.max_clients(count);
        }
        change
    }
}

fn to_json(vf: &VfInfo) -> Value {
    let tenant = |it: &Tenant| json!({"pid": it.pid, "user": it.user, "command": it.command});
    json!({
        "id": vf.id,
        "name": vf.name,
        "device": vf.device,
        "elastic": vf.elastic,
        "priority": vf.priority,
        "address": vf.address,
        "state": vf.state.to_string(),
        "cores": vf.cores,
        "numa_node": vf.numa_node,
        "sms": vf.sms,
        "clients": vf.clients,
        "max_clients": vf.max_clients,
        "tenants": Value::from_iter(vf.tenants.iter().map(tenant)),
        "memory_bytes": vf.memory_bytes,
        "memory_used_bytes": vf.memory_used_bytes,
        "host_memory_used_bytes": vf.host_memory_used_bytes,
        "active_ns": vf.active_ns,
        "compute_ns": vf.compute_ns,
        "copy_ns": vf.copy_ns,
        "sampled_ns": vf.sampled_ns,
        "borrowed_ns": vf.borrowed_ns,
        "worker_pid": vf.worker_pid,
    })
}

const HEADINGS: [&str; 14] = [
    "VF", "ADDRESS", "STATE", "CORES", "NODE", "QUOTA", "USED", "MAPPED", "COMPUTE", "COPY",
    "WORKER", "DEVICE", "NAME", "BORROWED",
];

fn print_table(out: &mut dyn Write, before: &[VfInfo], now: &[VfInfo]) -> io::Result<()> {
    let mut rows = vec![HEADINGS.map(str::to_owned).to_vec()];
    for vf in now {
        let earlier = before.iter().find(|earlier| earlier.id == vf.id);
        rows.push(cells(earlier, vf).to_vec());
    }
    table::print(out, &rows, usize::MAX)
}

fn cells(before: Option<&VfInfo>, vf: &VfInfo) -> [String; HEADINGS.len()] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let rate = |time: fn(&VfInfo) -> u64| {
        let sampled = vf.sampled_ns.checked_sub(before?.sampled_ns)?;
        let active = time(vf).checked_sub(time(before?))?;
        Some(active as f64 / sampled as f64)
    };
    let share = |time| rate(time).map(|share| format!("{:.0}%", 100.0 * share));
    let borrowed = rate(|vf| vf.borrowed_ns).filter(|_| vf.elastic);
    [
        vf.id.to_string(),
        vf.address.clone(),
        vf.state.to_string(),
        vf.sms.map_or_else(
            || CoreList(vf.cores.clone()).to_string(),
            |sms| format!("{sms} SMs"),
        ),
        or_dash(vf.numa_node.map(|node| node.to_string())),
        Size(vf.memory_bytes).to_string(),
        Size(vf.memory_used_bytes).to_string(),
        Size(vf.host_memory_used_bytes).to_string(),
        or_dash(share(|vf| vf.compute_ns)),
        or_dash(share(|vf| vf.copy_ns)),
        or_dash(vf.worker_pid.map(|pid| pid.to_string())),
        vf.device.clone(),
        or_dash(vf.name.clone()),
        or_dash(borrowed.map(|count| format!("{count:.1}"))),
    ]
}
