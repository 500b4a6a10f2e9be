//! One module for each command.

mod bench;
mod doctor;
mod graph;
mod info;
mod metrics;
mod pack;
mod profile;
mod reference;
mod run;
mod selftest;
mod serve;
mod top;
mod vf;

use std::path::Path;

use anyhow::{Context, Result};
use microtome::{Device, Model, ModelSource, Plan};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a model on input files, and print or save its outputs
    Run(run::Run),
    /// Show a model's inputs, outputs and operators
    Info(info::Info),
    /// Write a model as one file with its weights and shapes inside, as DPDK loads it
    Pack(pack::Pack),
    /// Draw the kernels that a model runs as, for Graphviz
    Graph(graph::Graph),
    /// Measure a model's latency and throughput through a queue pair
    Bench(bench::Bench),
    /// Show where a model's time goes, layer by layer
    Profile(profile::Profile),
    /// List a device's metric groups, or pack some into passes
    #[command(subcommand)]
    Metrics(metrics::Metrics),
    /// Check a device's kernels and queues against known answers
    Selftest(selftest::Selftest),
    /// Cut this machine's cores and GPUs into isolated VFs, and serve them to tenants
    Serve(serve::Serve),
    /// List and manage the VFs of a running `microtome serve`
    #[command(subcommand)]
    Vf(vf::Vf),
    /// Apply the configuration file to a running `microtome serve`, beside its tenants
    Reload(vf::Reload),
    /// Watch each VF's tenant, utilisation, memory, rate and latency
    Top(top::Top),
    /// Print the device's PCI configuration space, as `lspci -F` reads it
    PciDump,
    /// Say what this machine offers, and what to install for the rest
    Doctor,
    /// Print a script that completes commands and flags in a shell
    Completions(reference::Completions),
    #[command(hide = true)]
    Manual(reference::Manual),
    #[command(name = microtome_host::WORKER_COMMAND, hide = true)]
    Worker,
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Info(command) => command.execute(),
            Self::Pack(command) => command.execute(),
            Self::Graph(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Profile(command) => command.execute(),
            Self::Metrics(command) => command.execute(),
            Self::Selftest(command) => command.execute(),
            Self::Serve(command) => command.execute(),
            Self::Vf(command) => command.execute(),
            Self::Reload(command) => command.execute(),
            Self::Top(command) => command.execute(),
            Self::PciDump => vf::pci_dump(),
            Self::Doctor => doctor::execute(),
            Self::Completions(command) => command.execute(),
            Self::Manual(command) => command.execute(),
            Self::Worker => Ok(microtome_host::work()?),
        }
    }
}

/// Reads the model at `path`, and loads it on `device`.
fn load(device: &Device, path: &Path) -> Result<(ModelSource, Model)> {
    let source = ModelSource::from_file(path)?;
    let model = device.load(&source).with_context(|| cannot_load(path))?;
    Ok((source, model))
}

fn cannot_load(path: &Path) -> String {
    format!("cannot load {}", path.display())
}

/// A plan for any model. It has lengths if the model runs in stages, and then room for most outputs.
fn prepare_for_trial(model: &Model, shapes: &[impl AsRef<[usize]>]) -> Result<Plan> {
    const CAPACITY: usize = 1 << 16;
    let capacities = vec![CAPACITY; model.info().outputs.len()];
    Ok(model.prepare_with_capacities(shapes, &capacities)?)
}
