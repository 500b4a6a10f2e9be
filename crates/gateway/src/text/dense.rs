//! The `Dense` module of sentence-transformers, whose weights no ONNX export of the transformer has.

use std::collections::HashMap;

use microtome::{ElementType, Tensor};
use serde::Deserialize;
use serde_json::Value;

use super::{floats, sigmoid};
use crate::failure::{Result, fail};
use crate::folder::Folder;

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";

#[derive(Deserialize)]
struct Config {
    in_features: usize,
    out_features: usize,
    activation_function: Option<String>,
    use_residual: Option<bool>,
    module_input_name: Option<String>,
}

pub struct Dense {
    /// A row of `width` for each output.
    weights: Vec<f32>,
    width: usize,
    biases: Vec<f32>,
    activation: fn(f32) -> f32,
}

impl Dense {
    /// From the module's own folder.
    pub fn load(folder: &Folder) -> Result<Self> {
        let refuse = |cause: &str| folder.failure(CONFIG, cause);
        let config: Config =
            (folder.read_json(CONFIG)?).ok_or_else(|| refuse("the file is missing"))?;
        if config.use_residual == Some(true) {
            return Err(refuse("use_residual is not supported"));
        }
        if (config.module_input_name).is_some_and(|name| name != "sentence_embedding") {
            return Err(refuse("module_input_name must be sentence_embedding"));
        }
        let class = config.activation_function.as_deref().unwrap_or("Tanh");
        let activation: fn(f32) -> f32 = match class.rsplit('.').next() {
            Some("Identity") => |it| it,
            Some("ReLU") => |it| it.max(0.0),
            Some("Sigmoid") => sigmoid,
            Some("Tanh") => f32::tanh,
            _ => return Err(refuse(&format!("the activation {class} is not supported"))),
        };

        let (file, rows, width) = (
            folder.read(WEIGHTS)?,
            config.out_features,
            config.in_features,
        );
        let read = |name, shape: &[usize]| {
            read_tensor(&file, name, shape).map_err(|it| folder.failure(WEIGHTS, it))
        };
        let weights = read("linear.weight", &[rows, width])?.filter(|it| !it.is_empty());
        Ok(Self {
            weights: weights.ok_or_else(|| folder.failure(WEIGHTS, "it has no linear.weight"))?,
            width,
            biases: read("linear.bias", &[rows])?.unwrap_or_else(|| vec![0.0; rows]),
            activation,
        })
    }

    pub fn apply(&self, vector: &[f32]) -> Result<Vec<f32>> {
        if vector.len() != self.width {
            let (given, taken) = (vector.len(), self.width);
            fail!(
                Unloadable,
                "the model's Dense module takes {taken} numbers, and gets {given}"
            );
        }
        let output = |(row, bias): (&[f32], &f32)| {
            let product: f32 = row.iter().zip(vector).map(|(weight, it)| weight * it).sum();
            (self.activation)(product + bias)
        };
        Ok(self
            .weights
            .chunks(self.width)
            .zip(&self.biases)
            .map(output)
            .collect())
    }
}

/// One tensor of a safetensors file: the length of a JSON header, the header, and then the bytes.
fn read_tensor(file: &[u8], name: &str, shape: &[usize]) -> Result<Option<Vec<f32>>> {
    #[derive(Deserialize)]
    struct Entry {
        dtype: String,
        data_offsets: [usize; 2],
    }

    let find = || {
        let (length, rest) = file.split_first_chunk()?;
        let (header, data) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        let mut header: HashMap<String, Value> = serde_json::from_slice(header).ok()?;
        let Some(entry) = header.remove(name) else {
            return Some(None);
        };
        let Entry {
            dtype,
            data_offsets: [start, end],
        } = serde_json::from_value(entry).ok()?;
        Some(Some((dtype, data.get(start..end)?)))
    };
    let (dtype, bytes) = match find() {
        Some(Some(found)) => found,
        Some(None) => return Ok(None),
        None => fail!(Unloadable, "it is damaged, or is a Git LFS pointer"),
    };
    let element_type = match &dtype[..] {
        "F32" => ElementType::F32,
        "F16" => ElementType::F16,
        "BF16" => ElementType::Bf16,
        _ => fail!(Unloadable, "{name} holds {dtype}, which is not supported"),
    };
    Ok(Some(
        floats(&Tensor::from_bytes(element_type, shape, bytes)?)?.into_owned(),
    ))
}
