//! `microtome run`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{PathBufValueParser, TypedValueParser};
use microtome::{Device, ModelInfo, ModelSource, Session, Tensor};

use crate::array::{Array, index_of};
use crate::feed::{self, Input, InputFlags};
use crate::files::Destination;
use crate::target::Target;
use crate::terminal::{self, Escaped, Progress};

#[derive(clap::Args)]
#[command(override_usage = "microtome run <MODEL> --input <[NAME=]FILE>... [OPTIONS]")]
pub struct Run {
    /// An ONNX file
    model: PathBuf,

    #[command(flatten)]
    feed: InputFlags,

    /// Save the outputs to a .npz, .npy or .csv file instead of printing them
    #[arg(
        short,
        long,
        value_name = "FILE",
        value_parser = PathBufValueParser::new().try_map(Destination::new)
    )]
    output: Option<Destination>,

    #[command(flatten)]
    target: Target,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let options = self.target.options()?.for_sessions();
        let source = ModelSource::from_file(&self.model)?;
        let session = Session::new(Device::open(&options)?, &source)
            .with_context(|| super::cannot_load(&self.model))?;

        let (inputs, names) = ports(session.info());
        let model_files = source.files().to_vec();
        drop(source);
        let inputs = self.feed.complete(inputs, session.vocabulary())?;

        let tensors = self.read(&inputs, &names, &model_files)?;

        let results = names.into_iter().zip(infer(session, &tensors)?);
        let outputs = results.map(|(name, tensor)| Ok((name, tensor.try_into()?)));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        match &self.output {
            Some(destination) => destination.write(&outputs, terminal::note),
            None => terminal::print(|out| print_outputs(out, &outputs)),
        }
    }

    /// Reads the inputs, once it is known that the outputs can be saved.
    fn read(
        &self,
        inputs: &[Input],
        output_names: &[String],
        model_files: &[PathBuf],
    ) -> Result<Vec<Tensor>> {
        let sources = self.feed.sources(inputs)?;
        // Only the model can say whether the flag is required: a few take no input.
        if sources.is_empty() && !inputs.is_empty() {
            let message = "the model has inputs; give them with --input <[NAME=]FILE>\n";
            clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit();
        }
        if let Some(destination) = &self.output {
            let read = sources.iter().map(|source| &source.path);
            destination.check(output_names, read.chain(model_files))?;
        }

        let arrays = feed::read(&sources, inputs)?.into_iter();
        arrays.map(Tensor::try_from).collect()
    }
}

fn ports(model: &ModelInfo) -> (Vec<Input>, Vec<String>) {
    let names = model.outputs.iter().map(|output| output.name.clone());
    (
        model.inputs.iter().map(Input::new).collect(),
        names.collect(),
    )
}

fn infer(session: Session, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut progress = Progress::new("running");
    Ok(session.run_with_progress(inputs, |done, rows| progress.set(done, rows))?)
}

fn print_outputs(out: &mut dyn Write, outputs: &[(String, Array)]) -> io::Result<()> {
    for (index, (name, array)) in outputs.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }

        let kind = match array.texts {
            Some(_) => "string".to_owned(),
            None => array.element_type.to_string(),
        };
        writeln!(out, "{}: {kind} {:?}", Escaped(name), array.shape)?;
        print_values(out, array)?;
    }

    Ok(())
}

/// Prints a vector as a column, a matrix as a table, and more axes as a table for each index.
fn print_values(out: &mut dyn Write, array: &Array) -> io::Result<()> {
    let (outer, rows, columns) = match array.shape[..] {
        [ref outer @ .., rows, columns] => (outer, rows, columns),
        _ => (&[][..], array.elements(), 1),
    };

    let cells = || array.cells(|text| Escaped(text).to_string());
    let lengths = cells().map(|cell| cell.chars().count());
    let width = lengths.max().unwrap_or_default();

    for (offset, value) in cells().enumerate() {
        if !outer.is_empty() && offset % (rows * columns) == 0 {
            writeln!(out, "{:?}", index_of(offset / (rows * columns), outer))?;
        }

        let end = if (offset + 1) % columns == 0 {
            "\n"
        } else {
            "  "
        };
        write!(out, "{value:>width$}{end}")?;
    }

    Ok(())
}
