//! `microtome graph`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use microtome::{Config, Detail, Device};

use crate::feed::{Input, Shape};
use crate::files;
use crate::target::Target;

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

        let mut inputs: Vec<_> = model.info().inputs.iter().map(Input::new).collect();
        for shape in &self.shape {
            shape.apply(&mut inputs)?;
        }
        let shapes = inputs.iter().map(Input::one_row);
        let plan = model.prepare(&shapes.collect::<Result<Vec<_>>>()?)?;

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
