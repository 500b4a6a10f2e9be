//! From the command line's files and shapes to a model's inputs.

mod arguments;
mod input;
mod matching;
mod random;

use std::path::PathBuf;

use anyhow::Result;
use microtome::{ModelInfo, Vocabulary};

pub use arguments::{Shape, Source, one_row, stated_shapes};
pub use input::Input;
pub use matching::read;
pub use random::random_rows;

#[derive(clap::Args)]
pub struct InputFlags {
    /// A .npy, .npz, .csv or ONNX tensor (.pb) file; give one for each input that needs its own
    #[arg(short, long, value_name = "[NAME=]FILE", num_args = 1..)]
    input: Vec<PathBuf>,

    /// An input's shape, where no file settles it, as in input_ids=1x128
    #[arg(long, value_name = "NAME=SHAPE", value_parser = Shape::parse, num_args = 1..)]
    shape: Vec<Shape>,
}

impl InputFlags {
    /// The model's inputs, with the axes that `--shape` fixes.
    pub fn inputs(&self, model: &ModelInfo) -> Result<Vec<Input>> {
        self.complete(
            model.inputs.iter().map(Input::new).collect(),
            &Vocabulary::default(),
        )
    }

    /// Applies `--shape`, and marks the inputs that take strings.
    pub fn complete(&self, mut inputs: Vec<Input>, strings: &Vocabulary) -> Result<Vec<Input>> {
        for input in &mut inputs {
            input.strings = strings.covers(&input.name).then(|| strings.clone());
        }

        for shape in &self.shape {
            shape.apply(&mut inputs)?;
        }

        Ok(inputs)
    }

    /// The shapes to use when there is no file.
    pub fn one_row(&self, model: &ModelInfo) -> Result<Vec<Vec<usize>>> {
        one_row(&self.shape, model)
    }

    pub fn sources(&self, inputs: &[Input]) -> Result<Vec<Source>> {
        let arguments = self.input.iter();
        arguments
            .map(|argument| Source::resolve(argument, inputs))
            .collect()
    }
}
