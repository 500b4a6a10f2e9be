//! `microtome graph`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use microtome::{Config, Detail, Device};

use crate::feed::{self, Shape};
use crate::target::Target;
use crate::{files, terminal};

#[derive(clap::Args)]
pub struct Graph {
    /// An ONNX file
    model: PathBuf,

    /// The file to write, in Graphviz's DOT language
    #[arg(short, long, value_name = "FILE.dot")]
    output: PathBuf,

    /// An input's shape, where the model leaves it open, as in input_ids=1x128
    #[arg(long, value_name = "NAME=SHAPE", value_parser = Shape::parse, num_args = 1..)]
    shape: Vec<Shape>,

    /// Leave out the names of the model's nodes that each kernel stands for
    #[arg(long)]
    simple: bool,

    #[command(flatten)]
    target: Target,
}

impl Graph {
    pub fn execute(self) -> Result<()> {
        let device = Device::open(&self.target.options()?)?;
        device.configure(Config::default())?;
        let (source, model) = super::load(&device, &self.model)?;
        files::check_target(&self.output, source.files())?;

        let plan = super::prepare_for_trial(&model, &feed::one_row(&self.shape, model.info())?)?;
        if plan.has_lengths() {
            terminal::note(format_args!(
                "data decides which kernels this model runs, so all its stages are drawn as one"
            ));
        }

        let text = plan.to_dot(match self.simple {
            true => Detail::Simple,
            false => Detail::Full,
        })?;
        files::replace(
            &self.output,
            |mut file| Ok(file.write_all(text.as_bytes())?),
        )
    }
}
