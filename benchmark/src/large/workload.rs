//! The models that `large/download.py` writes, and their inputs.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use microtome::Tensor;

use crate::values::{FLOAT_TOLERANCE, check_floats};

/// The length of a sentence in the table of fixed shapes.
pub const TOKENS: usize = 128;

/// A rounding that falls the other way changes every later scale of a dynamically quantized model.
const MIN_COSINE: f32 = 0.98;

#[derive(Clone, Copy)]
enum Input {
    Image,
    Sentence,
    Vector(usize),
}

pub struct Workload {
    /// The file's name without its extension.
    pub name: &'static str,
    pub title: &'static str,
    input: Input,
    quantized: bool,
}

pub const MINILM: Workload = Workload::new("minilm", "MiniLM", Input::Sentence);

pub const LARGE: [Workload; 4] = [
    Workload::new("resnet18", "ResNet-18", Input::Image),
    Workload::new("resnet50", "ResNet-50", Input::Image),
    MINILM,
    Workload {
        quantized: true,
        ..Workload::new("minilm_int8", "MiniLM, int8", Input::Sentence)
    },
];

pub const CHAINS: [Workload; 4] = [
    Workload::new("wide_chain", "40 MB of weights", Input::Vector(1000)),
    Workload::new(
        "wide_chain_tenfold",
        "400 MB of weights",
        Input::Vector(3162),
    ),
    Workload::new("long_chain", "1,000 nodes", Input::Vector(32)),
    Workload::new("long_chain_tenfold", "10,000 nodes", Input::Vector(32)),
];

/// The arguments of one run.
pub struct Sample {
    pub names: &'static [&'static str],
    pub inputs: Vec<Tensor>,
    pub output_name: &'static str,
    pub output_shape: Vec<usize>,
}

impl Workload {
    const fn new(name: &'static str, title: &'static str, input: Input) -> Self {
        Self {
            name,
            title,
            input,
            quantized: false,
        }
    }

    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(self.name).with_extension("onnx")
    }

    /// Random inputs. Only a sentence has `tokens`.
    pub fn sample(&self, random: &mut fastrand::Rng, tokens: usize) -> Result<Sample> {
        let (shape, columns) = match self.input {
            Input::Image => (vec![1, 3, 224, 224], 1000),
            Input::Vector(width) => (vec![1, width], width),
            Input::Sentence => {
                let words = (0..tokens).map(|_| random.i64(1000..30_000)).collect();
                let inputs = [words, vec![1; tokens], vec![0; tokens]];
                return Ok(Sample {
                    names: &["input_ids", "attention_mask", "token_type_ids"],
                    inputs: (inputs.iter())
                        .map(|values| Tensor::new(&[1, tokens], values))
                        .collect::<Result<_, _>>()?,
                    output_name: "last_hidden_state",
                    output_shape: vec![1, tokens, 384],
                });
            }
        };

        let values: Vec<f32> = (0..shape.iter().product())
            .map(|_| random.f32() * 4.0 - 2.0)
            .collect();
        Ok(Sample {
            names: &["input"],
            inputs: vec![Tensor::new(&shape, &values)?],
            output_name: "output",
            output_shape: vec![1, columns],
        })
    }

    pub fn check(&self, actual: &[f32], expected: &[f32]) -> Result<()> {
        if !self.quantized {
            return check_floats(actual, expected, FLOAT_TOLERANCE);
        }

        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let cosine = dot(actual, expected) / (dot(actual, actual) * dot(expected, expected)).sqrt();
        ensure!(cosine >= MIN_COSINE, "their cosine is {cosine}");
        Ok(())
    }
}
