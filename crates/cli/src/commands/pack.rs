//! `microtome pack`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use microtome::{Config, Device, DeviceOptions, Dimension, Model, TensorInfo};
use microtome_onnx::file;

use crate::feed::{Input, Shape};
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
        let declared = &model.info().inputs;
        let mut inputs: Vec<_> = declared.iter().map(Input::new).collect();
        let before = inputs.clone();
        for shape in &self.shape {
            shape.apply(&mut inputs)?;
        }
        share_named_axes(declared, &mut inputs);

        let rows: Vec<_> = inputs.iter().map(|input| input.one_row().ok()).collect();
        for (input, _) in inputs.iter().zip(&rows).filter(|(_, row)| row.is_none()) {
            terminal::note(format_args!(
                "the shape of input {:?} is still open; --shape would fix it",
                input.name
            ));
        }
        if let Some(shapes) = rows.iter().cloned().collect::<Option<Vec<_>>>() {
            model
                .prepare(&shapes)
                .context("the model cannot run with these shapes")?;
        }

        let changed: Vec<_> = (inputs.iter().zip(before).zip(rows))
            .filter(|((input, before), _)| input.shape != before.shape)
            .filter_map(|((input, _), row)| Some((input.name.as_str(), row?)))
            .collect();
        Ok(file::with_input_shapes(bytes, &changed)?)
    }
}

/// Gives each open axis the length that `--shape` gave to another axis of the same name.
fn share_named_axes(declared: &[TensorInfo], inputs: &mut [Input]) {
    let mut axes: Vec<_> = (declared.iter().zip(inputs))
        .flat_map(|(info, input)| {
            info.shape
                .iter()
                .flatten()
                .zip(input.shape.iter_mut().flatten())
        })
        .filter(|(axis, _)| matches!(axis, Dimension::Open(name) if !name.is_empty()))
        .collect();

    let given: Vec<_> = (axes.iter())
        .filter_map(|(axis, length)| Some((*axis, (**length)?)))
        .collect();
    for (axis, length) in axes.iter_mut().filter(|(_, length)| length.is_none()) {
        **length = given
            .iter()
            .find(|(other, _)| other == axis)
            .map(|&(_, length)| length);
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
