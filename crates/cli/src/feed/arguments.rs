//! The `--input` and `--shape` flags.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use microtome::{Dimension, ModelInfo, Shapes, TensorInfo};

use super::Input;

/// A value of `--shape`.
#[derive(Clone, Debug)]
pub struct Shape {
    /// May be left out for a model with one input.
    name: Option<String>,
    lengths: Vec<usize>,
}

impl Shape {
    pub fn parse(text: &str) -> Result<Self> {
        let (name, lengths) = match text.rsplit_once('=') {
            Some((name, lengths)) => (Some(name.to_owned()), lengths),
            None => (None, text),
        };

        let lengths = lengths
            .split(['x', 'X', ','])
            .map(|length| length.trim().parse().ok().filter(|&length| length > 0))
            .collect::<Option<_>>()
            .context("write a name and lengths above zero, as in input_ids=1x128")?;

        Ok(Self { name, lengths })
    }

    pub fn apply(&self, inputs: &mut [Input]) -> Result<()> {
        let index = match &self.name {
            Some(name) => inputs.iter().position(|input| input.name == *name),
            None => (inputs.len() == 1).then_some(0),
        };

        match index {
            Some(index) => inputs[index].bind(&self.lengths),
            None => bail!(
                "--shape must name one of the model's inputs: {}",
                names(&*inputs)
            ),
        }
    }
}

/// What the values of `--shape` state, once they are found to fit the model.
pub fn stated_shapes(flags: &[Shape], model: &ModelInfo) -> Result<Shapes> {
    let mut inputs: Vec<_> = model.inputs.iter().map(Input::new).collect();
    let mut stated = Shapes::default();
    for flag in flags {
        flag.apply(&mut inputs)?;
        let name = flag.name.as_deref().unwrap_or_default();
        stated.set_shape(name, flag.lengths.clone());
    }
    Ok(stated)
}

/// The shapes to use when there is no file.
pub fn one_row(flags: &[Shape], model: &ModelInfo) -> Result<Vec<Vec<usize>>> {
    let stated = stated_shapes(flags, model)?;
    let shape = |input: &TensorInfo| {
        stated.of_input(model, input).map_err(|open| {
            let (name, example) = (&input.name, example_shape(input));
            anyhow!("{open}; give it with --input, or as in --shape {name}={example}")
        })
    };
    model.inputs.iter().map(shape).collect()
}

fn example_shape(input: &TensorInfo) -> String {
    let Some(axes) = &input.shape else {
        return "1x128".to_owned();
    };
    let length = |(index, axis): (usize, &Dimension)| match axis {
        Dimension::Fixed(length) => length.to_string(),
        Dimension::Open(_) => if index == 0 { "1" } else { "128" }.to_owned(),
    };
    Vec::from_iter(axes.iter().enumerate().map(length)).join("x")
}

/// A value of `--input`, once the model's names are known.
pub struct Source {
    /// The index of the input that the user named.
    pub input: Option<usize>,
    pub path: PathBuf,
}

impl Source {
    /// Both a name and a path may hold `=`, so what exists decides where to split.
    pub fn resolve(argument: &Path, inputs: &[Input]) -> Result<Self> {
        let bytes = argument.as_os_str().as_bytes();
        let unnamed = Self {
            input: None,
            path: argument.to_owned(),
        };

        if argument.exists() {
            return Ok(unnamed);
        }

        let after_name = |(index, input): (usize, &Input)| {
            let path = bytes
                .strip_prefix(input.name.as_bytes())?
                .strip_prefix(b"=")?;
            Some(Self {
                input: Some(index),
                path: OsStr::from_bytes(path).into(),
            })
        };

        let named = inputs.iter().enumerate().filter_map(after_name);
        if let Some(source) = named.min_by_key(|source| source.path.as_os_str().len()) {
            return Ok(source);
        }

        match argument.to_string_lossy().split_once('=') {
            Some((name, path)) if Path::new(path).exists() => {
                bail!("the model has no input {name:?}; it has {}", names(inputs))
            }
            _ => Ok(unnamed),
        }
    }
}

/// The inputs' names, quoted and separated by commas.
pub fn names<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> String {
    let quoted: Vec<_> = inputs
        .into_iter()
        .map(|input| format!("{:?}", input.name))
        .collect();

    if quoted.is_empty() {
        "none".to_owned()
    } else {
        quoted.join(", ")
    }
}
