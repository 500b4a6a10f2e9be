//! `microtome info`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use microtome::{
    Device, DeviceOptions, Dimension, ModelInfo, ModelSource, Session, TensorInfo, Vocabulary,
};
use serde_json::{Value, json};

use crate::terminal::{self, Escaped};

#[derive(clap::Args)]
pub struct Info {
    /// An ONNX file
    model: PathBuf,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Info {
    pub fn execute(self) -> Result<()> {
        let device = Device::open(&DeviceOptions::embedded().for_sessions())?;
        let session = Session::new(device, &ModelSource::from_file(&self.model)?)
            .with_context(|| super::cannot_load(&self.model))?;
        let (model, strings) = (session.info(), session.vocabulary());

        if self.json {
            terminal::print_json(&to_json(model, strings))
        } else {
            terminal::print(|out| print_model(out, model, strings))
        }
    }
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

fn print_model(out: &mut dyn Write, model: &ModelInfo, strings: &Vocabulary) -> io::Result<()> {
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
    writeln!(
        out,
        "parameters  {}",
        HumanBytes(model.parameter_bytes as u64)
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
