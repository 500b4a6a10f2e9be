//! Times Microtome against ONNX Runtime, and prints Markdown tables. Start it with `benchmark/run`.
//!
//! Internal to Microtome. It knows the product only as a user does: by its library and its program.

mod bursts;
mod chain;
mod daemon;
mod dpdk;
mod duty;
mod elastic;
mod inference;
mod large;
mod machine;
mod memory;
mod models;
mod narrowing;
mod onnxruntime;
mod race;
mod recut;
mod table;
mod timing;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::daemon::Daemon;
use crate::onnxruntime::Runtime;
use crate::race::Track;
use crate::table::Table;

/// Times Microtome against ONNX Runtime. It fails if their answers differ.
#[derive(Parser)]
#[command(subcommand_precedence_over_arg = true)]
struct Arguments {
    #[command(subcommand)]
    set: Option<Set>,

    /// The models and tables to measure [default: all but dpdk]
    #[arg(value_parser = part_names())]
    parts: Vec<String>,

    /// How long to time each comparison
    #[arg(long, global = true, default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,

    /// Run everything briefly to see that the answers agree, and print no figures
    #[arg(long, global = true, conflicts_with = "seconds")]
    check: bool,

    /// The folder that generate.py wrote
    #[arg(long, value_name = "FOLDER", help_heading = "Set by benchmark/run")]
    models: PathBuf,

    /// ONNX Runtime's shared library
    #[arg(long, value_name = "FILE", help_heading = "Set by benchmark/run")]
    onnxruntime: PathBuf,

    /// The `microtome` program
    #[arg(long, value_name = "FILE", help_heading = "Set by benchmark/run")]
    program: PathBuf,

    /// dpdk/application.c as a shared library
    #[arg(long, value_name = "FILE", help_heading = "Set by benchmark/run")]
    dpdk: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Set {
    Large(large::Large),
    Elastic(elastic::Elastic),
    Recut(recut::Recut),
}

impl Arguments {
    fn duration(&self) -> Duration {
        if self.check {
            Duration::ZERO
        } else {
            self.seconds
        }
    }

    fn wants(&self, part: &str) -> bool {
        self.parts.is_empty() || self.parts.iter().any(|wanted| wanted == part)
    }

    fn show(&self, table: &Table) {
        if !self.check {
            println!("\n{}", table.to_string().trim_end());
        }
    }
}

fn part_names() -> PossibleValuesParser {
    let models = models::ALL.iter().map(|model| model.name);
    PossibleValuesParser::new(models.chain([
        "queued",
        "replay",
        "daemon",
        "duty",
        "narrowing",
        "memory",
        "dpdk",
    ]))
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match &arguments.set {
        Some(Set::Large(large)) => return large.measure(&arguments),
        Some(Set::Elastic(elastic)) => return elastic.measure(&arguments),
        Some(Set::Recut(recut)) => return recut.measure(&arguments),
        None => {}
    }
    let duration = arguments.duration();

    // First, while this process is still small and unpinned: its child inherits both.
    let tiny_mlp = models::TINY_MLP.path(&arguments.models);
    let memory = arguments
        .wants("memory")
        .then(|| memory::measure(&arguments.program, &tiny_mlp))
        .transpose()?;

    let cores = machine::allowed_cores()?;
    let other_core = || {
        cores
            .get(1)
            .copied()
            .context("this needs two cores, and the process may use only one")
    };
    let daemon = ["queued", "replay", "daemon", "duty", "dpdk"]
        .into_iter()
        .any(|part| arguments.wants(part))
        .then(|| Daemon::start(&arguments.program, other_core()?))
        .transpose()?;
    machine::pin(cores[0])?;

    let runtime = Runtime::load(&arguments.onnxruntime)
        .with_context(|| format!("cannot load {}", arguments.onnxruntime.display()))?;
    println!(
        "{}, ONNX Runtime {}",
        machine::processor_name(),
        runtime.version()
    );
    let track = Track {
        runtime,
        models: arguments.models.clone(),
        duration,
    };

    let models: Vec<_> = models::ALL
        .iter()
        .filter(|model| arguments.wants(model.name))
        .collect();
    if !models.is_empty() {
        arguments.show(&inference::inline(&track, &models)?);
    }
    if let Some(daemon) = daemon {
        if arguments.wants("queued") {
            arguments.show(&inference::queued(&track, other_core()?, daemon.vf())?);
        }
        if arguments.wants("replay") {
            arguments.show(&chain::measure(&track, &daemon.vf())?);
        }
        if arguments.wants("daemon") {
            arguments.show(&daemon.costs(&tiny_mlp, duration)?);
        }
        if arguments.wants("duty") {
            let model = arguments.models.join("mid_mlp.onnx");
            arguments.show(&duty::measure(&daemon, &model, duration)?);
        }
        if let Some(library) = &arguments.dpdk {
            let application = dpdk::Application::start(library, cores[0])?;
            arguments.show(&application.bursts(&track, other_core()?, &daemon.vf_folder())?);
            arguments.show(&application.quantizing(&track)?);
        }
    }
    if arguments.wants("narrowing") {
        arguments.show(&narrowing::measure(duration)?);
    }
    if let Some(memory) = memory {
        arguments.show(&memory);
    }

    if arguments.check {
        println!("The answers agree.");
    }
    Ok(())
}
