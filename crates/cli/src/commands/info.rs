//! `microtome info`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use microtome::{
    Device, DeviceOptions, Dimension, ModelInfo, ModelSource, Session, TensorInfo, Vocabulary,
};
use microtome_host::Size;
use serde_json::{Value, json};

use crate::feed::{Shape, stated_shapes};
use crate::terminal::{self, Escaped};

#[derive(clap::Args)]
pub struct Info {
    /// An ONNX file
    model: PathBuf,

    /// An input's shape for the quota, as in input_ids=1x128 [default: 1 for each open axis]
    #[arg(long, value_name = "NAME=SHAPE", value_parser = Shape::parse, num_args = 1..)]
    shape: Vec<Shape>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Info {
    pub fn execute(self) -> Result<()> {
        let device = Device::open(&DeviceOptions::embedded().inline(true))?;
        let session = Session::new(device, &ModelSource::from_file(&self.model)?)
            .with_context(|| super::cannot_load(&self.model))?;
        let (model, strings) = (session.info(), session.vocabulary());
        let quota = self.quota(&session)?;

        if self.json {
            let mut fields = to_json(model, strings);
            fields["quota_bytes"] = quota.bytes.into();
            fields["quota_shapes"] = json!(quota.shapes.ok());
            terminal::print_json(&fields)
        } else {
            terminal::print(|out| print_model(out, model, strings, &quota))
        }
    }

    /// Prepares the model for one row, and sees how much of the device's memory that has taken.
    fn quota(&self, session: &Session) -> Result<Quota> {
        let model = session.model().info();
        let mut stated = stated_shapes(&self.shape, model)?;
        for input in &model.inputs {
            if stated.of_input(model, input).is_err() {
                let length = |axis: &Dimension| match *axis {
                    Dimension::Fixed(length) => length,
                    Dimension::Open(_) => 1,
                };
                stated.set_shape(
                    &input.name,
                    input.shape.iter().flatten().map(length).collect(),
                );
            }
        }

        let shapes = stated.of_inputs(model)?;
        let prepared = super::prepare_for_trial(session.model(), &shapes);
        let peak = session.device().info()?.memory_peak_bytes;
        Ok(Quota {
            bytes: (peak + peak / QUOTA_MARGIN).next_multiple_of(1 << 20),
            shapes: match prepared {
                Ok(plan) if plan.has_lengths() => Err("the data decides the rest".to_owned()),
                Ok(_) => Ok(shapes),
                Err(error) if self.shape.is_empty() => {
                    Err(format!("give --shape for the rest: {error}"))
                }
                Err(error) => return Err(error),
            },
        })
    }
}

/// A quota is given one part in this many more than was measured, for its other plans and threads.
const QUOTA_MARGIN: u64 = 8;

/// The quota that a VF of cores needs for the model.
struct Quota {
    bytes: u64,
    /// The shapes that it is enough for, or why it covers only the loading.
    shapes: Result<Vec<Vec<usize>>, String>,
}

fn type_name(tensor: &TensorInfo, strings: &Vocabulary) -> String {
    match strings.covers(&tensor.name) {
        true => "string".to_owned(),
        false => tensor.element_type.to_string(),
    }
}

fn to_json(model: &ModelInfo, strings: &Vocabulary) -> Value {
    let tensor_to_json = |tensor| tensor_to_json(tensor, strings);

    let mut fields = json!({
        "name": model.name,
        "inputs": Value::from_iter(model.inputs.iter().map(tensor_to_json)),
        "outputs": Value::from_iter(model.outputs.iter().map(tensor_to_json)),
        "parameter_bytes": model.parameter_bytes,
        "operators": model.operators,
    });
    if !strings.strings().is_empty() {
        fields["strings"] = json!(strings.strings());
    }
    fields
}

fn tensor_to_json(tensor: &TensorInfo, strings: &Vocabulary) -> Value {
    let axis = |dimension: &Dimension| match dimension {
        Dimension::Fixed(length) => json!(length),
        open => json!(open.to_string()),
    };

    json!({
        "name": tensor.name,
        "type": type_name(tensor, strings),
        "shape": tensor.shape.as_ref().map(|shape| Value::from_iter(shape.iter().map(axis))),
    })
}

fn print_model(
    out: &mut dyn Write,
    model: &ModelInfo,
    strings: &Vocabulary,
    quota: &Quota,
) -> io::Result<()> {
    let tensors = model.inputs.iter().chain(&model.outputs);
    let names = tensors
        .map(|tensor| &tensor.name)
        .chain(model.operators.keys());
    let width = names
        .map(|name| name.chars().count())
        .max()
        .unwrap_or_default()
        .min(60);

    writeln!(out, "name        {}", Escaped(&model.name))?;
    writeln!(out, "parameters  {}", Size(model.parameter_bytes as u64))?;
    let purpose = match &quota.shapes {
        Ok(shapes) => {
            let shapes = Vec::from_iter(shapes.iter().map(|shape| format!("{shape:?}")));
            format!("to load it and run {}", shapes.join(", "))
        }
        Err(reason) => format!("to load it; {reason}"),
    };
    writeln!(
        out,
        "quota       {} MiB {}",
        quota.bytes >> 20,
        Escaped(&purpose)
    )?;

    for (heading, tensors) in [("inputs", &model.inputs), ("outputs", &model.outputs)] {
        writeln!(out, "\n{heading}")?;

        for tensor in tensors {
            let (name, shape) = (Escaped(&tensor.name), shape_text(tensor));
            writeln!(
                out,
                "  {name:width$}  {:8} {}",
                type_name(tensor, strings),
                Escaped(&shape)
            )?;
        }
    }

    writeln!(out, "\noperators")?;
    for (name, count) in &model.operators {
        writeln!(out, "  {:width$}  {count}", Escaped(name))?;
    }

    Ok(())
}

fn shape_text(tensor: &TensorInfo) -> String {
    let Some(shape) = &tensor.shape else {
        return "any shape".to_owned();
    };

    let axes: Vec<_> = shape.iter().map(Dimension::to_string).collect();
    format!("[{}]", axes.join(", "))
}
