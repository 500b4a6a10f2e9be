//! `microtome pack`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use microtome::{Config, Device, DeviceOptions, Model};
use microtome_onnx::file;

use crate::feed::{self, Shape};
use crate::{files, terminal};

#[derive(clap::Args)]
pub struct Pack {
    /// An ONNX file, whose weights may be in files beside it
    model: PathBuf,

    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// An input's shape in one batch, as in input_ids=1x128
    #[arg(long, value_name = "NAME=SHAPE", value_parser = Shape::parse, num_args = 1..)]
    shape: Vec<Shape>,

    /// Write only the weights, as rte_ml_model_params_update takes them
    #[arg(long, conflicts_with = "shape")]
    params: bool,
}

impl Pack {
    pub fn execute(self) -> Result<()> {
        // A model that no device would load is refused now, and not later in a running data plane.
        let device = Device::open(&DeviceOptions::embedded())?;
        device.configure(Config::default())?;
        let (source, model) = super::load(&device, &self.model)?;
        files::check_target(&self.output, source.files())?;

        let packed = if self.params {
            note_attributes(&model);
            source.parameters()?
        } else {
            self.with_shapes(source.as_bytes()?, &model)?
        };
        files::replace(&self.output, |mut file| Ok(file.write_all(&packed)?))
    }

    fn with_shapes(&self, bytes: &[u8], model: &Model) -> Result<Vec<u8>> {
        let info = model.info();
        let stated = feed::stated_shapes(&self.shape, info)?;

        let mut changed = Vec::new();
        for input in &info.inputs {
            match stated.of_input(info, input) {
                Ok(_) if stated.axes(info, input) == input.shape => {}
                Ok(shape) => changed.push((input.name.as_str(), shape)),
                Err(_) => terminal::note(format_args!(
                    "the shape of input {:?} is still open; --shape would fix it",
                    input.name
                )),
            }
        }
        if let Ok(shapes) = stated.of_inputs(info) {
            super::prepare_for_trial(model, &shapes)
                .context("the model cannot run with these shapes")?;
        }
        Ok(file::with_input_shapes(bytes, &changed)?)
    }
}

/// ONNX keeps what these operators have learnt in attributes, so an update would change nothing.
fn note_attributes(model: &Model) {
    const FAMILIES: [&str; 5] = [
        "TreeEnsemble",
        "LinearClassifier",
        "LinearRegressor",
        "SVM",
        "Scaler",
    ];

    for operator in model.info().operators.keys() {
        if FAMILIES.iter().any(|family| operator.starts_with(family)) {
            terminal::note(format_args!(
                "what {operator} has learnt is not among the parameters; to change it, load the model anew"
            ));
        }
    }
}
