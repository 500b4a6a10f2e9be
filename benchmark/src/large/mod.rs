//! The large models, against ONNX Runtime and OpenVINO on as many threads.

mod lengths;
mod loading;
mod openvino;
mod sides;
mod speed;
mod workload;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use self::sides::Sides;
use crate::onnxruntime::Runtime;
use crate::{Arguments, machine};

/// Prints the tables of docs/large-models.md
#[derive(clap::Args)]
pub struct Large {
    /// The models and tables to measure [default: all]
    #[arg(value_parser = part_names())]
    parts: Vec<String>,

    /// How many cores each side may use
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u16).range(1..))]
    cores: u16,

    /// OpenVINO's C library. Without it, OpenVINO is left out
    #[arg(long, value_name = "FILE", help_heading = "Set by benchmark/run")]
    openvino: Option<PathBuf>,

    /// Load one model, and print what that cost this process
    #[arg(long, hide = true, num_args = 2, value_names = ["SIDE", "MODEL"])]
    load: Vec<String>,
}

fn part_names() -> PossibleValuesParser {
    let models = workload::LARGE.iter().map(|model| model.name);
    PossibleValuesParser::new(models.chain(["lengths", "loading", "growth"]))
}

impl Large {
    fn wants(&self, part: &str) -> bool {
        self.parts.is_empty() || self.parts.iter().any(|wanted| wanted == part)
    }

    pub fn measure(&self, arguments: &Arguments) -> Result<()> {
        let (allowed, count) = (machine::allowed_cores()?, usize::from(self.cores));
        let cores = allowed.get(..count).with_context(|| {
            format!("asked for {count} cores, and the process may use {allowed:?}")
        })?;
        // Before any side starts its threads, which inherit this.
        machine::confine(cores)?;

        if let [side, model] = &self.load[..] {
            return loading::report(arguments, side, model);
        }

        let sides = Sides {
            cores,
            onnxruntime: Runtime::load(&arguments.onnxruntime)?,
            openvino: (self.openvino.as_deref().map(openvino::Runtime::load)).transpose()?,
            models: &arguments.models,
            duration: arguments.duration(),
        };
        println!("{}", sides.describe()?);

        let models = workload::LARGE.iter();
        let models: Vec<_> = models.filter(|model| self.wants(model.name)).collect();
        if !models.is_empty() {
            arguments.show(&speed::fixed_shapes(&sides, &models)?);
        }
        if self.wants("lengths") {
            arguments.show(&speed::random_lengths(&sides)?);
            arguments.show(&lengths::costs(&sides)?);
        }
        if self.wants("loading") {
            arguments.show(&loading::large_models(arguments)?);
        }
        if self.wants("growth") {
            arguments.show(&loading::growth(arguments)?);
        }

        if arguments.check {
            println!("The answers agree.");
        }
        Ok(())
    }
}
