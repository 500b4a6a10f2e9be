//! The nodes of a model that look inside strings or maps, which the client computes.
//!
//! A device sees only numbers. So these nodes, and those that feed them, are cut out of the file as
//! its *text stage*. What the stage gives, such as the counts of a vectorizer, is the input of the
//! model that the device loads.

mod call;
mod dictionary;
mod elementwise;
mod moves;
mod ngrams;
mod normalizer;
mod pattern;
mod split;
mod tokenizer;

use std::borrow::Cow;

use self::call::{Call, Kernel};
pub(crate) use self::split::split;
use crate::{Error, ModelInfo, Result, Tensor, TensorInfo};

/// An operator that the stage has.
struct Operator {
    name: &'static str,
    /// Whether only the client can compute it. Any other joins the stage to feed such a one.
    is_for_client: bool,
    /// Those that it knows, with spaces between them.
    attributes: &'static str,
    build: fn(&Call) -> Result<Kernel>,
}

const fn own(
    name: &'static str,
    build: fn(&Call) -> Result<Kernel>,
    attributes: &'static str,
) -> Operator {
    Operator {
        name,
        is_for_client: true,
        attributes,
        build,
    }
}

const fn feeding(
    name: &'static str,
    build: fn(&Call) -> Result<Kernel>,
    attributes: &'static str,
) -> Operator {
    Operator {
        name,
        is_for_client: false,
        attributes,
        build,
    }
}

const OPERATORS: &[Operator] = &[
    own(
        dictionary::NAME,
        dictionary::vectorize,
        "int64_vocabulary string_vocabulary",
    ),
    own("RegexFullMatch", elementwise::full_match, "pattern"),
    own("StringConcat", elementwise::concat, ""),
    own(
        "StringNormalizer",
        normalizer::normalize,
        normalizer::ATTRIBUTES,
    ),
    own("StringSplit", tokenizer::split, "delimiter maxsplit"),
    own("TfIdfVectorizer", ngrams::vectorize, ngrams::ATTRIBUTES),
    own(
        "com.microsoft.MurmurHash3",
        elementwise::hash,
        "positive seed",
    ),
    own(
        "com.microsoft.Tokenizer",
        tokenizer::tokenize,
        tokenizer::ATTRIBUTES,
    ),
    feeding("Concat", moves::concat, "axis"),
    feeding("Flatten", moves::flatten, "axis"),
    feeding("Gather", moves::gather, "axis"),
    feeding("Identity", moves::identity, ""),
    feeding("Reshape", moves::reshape, "allowzero"),
    feeding("Scan", normalizer::normalize_each, "body num_scan_inputs"),
    feeding("Slice", moves::slice, "axes ends starts"),
    feeding("Squeeze", moves::squeeze, "axes"),
    feeding("Unsqueeze", moves::unsqueeze, "axes"),
    feeding(
        "ai.onnx.ml.ArrayFeatureExtractor",
        moves::extract_features,
        "",
    ),
];

/// The operators that a [`Session`](crate::Session) computes itself, before the device has its turn.
pub fn text_operators() -> impl Iterator<Item = &'static str> {
    let own = OPERATORS.iter().filter(|operator| operator.is_for_client);
    own.map(|operator| operator.name.trim_start_matches("ai.onnx.ml."))
}

/// Tensors are numbered: the model's inputs, then the constants and the steps' outputs as they come.
pub(crate) struct TextStage {
    /// The model's own inputs.
    inputs: Vec<TensorInfo>,
    steps: Vec<Step>,
    /// The tensor that each input of the device is.
    results: Vec<usize>,
}

enum Step {
    Constant(Tensor),
    Node {
        operator: &'static str,
        /// What an error calls it.
        place: String,
        inputs: Vec<usize>,
        kernel: Kernel,
    },
}

impl TextStage {
    /// The whole model, given the part that the device has.
    pub fn describe(&self, device_part: &ModelInfo) -> ModelInfo {
        let mut whole = device_part.clone();
        // An input that goes straight to the device may be quantized there.
        let input = |(index, own): (usize, &TensorInfo)| match self
            .results
            .iter()
            .position(|&result| result == index)
        {
            Some(position) => device_part.inputs[position].clone(),
            None => own.clone(),
        };
        whole.inputs = self.inputs.iter().enumerate().map(input).collect();
        for step in &self.steps {
            if let Step::Node { operator, .. } = step {
                let name = operator.rsplit('.').next().unwrap_or(operator);
                *whole.operators.entry(name.to_owned()).or_default() += 1;
            }
        }
        whole
    }

    /// The names of the inputs that the device does not see as they are.
    pub fn own_inputs(&self) -> impl Iterator<Item = &str> {
        let inputs = self.inputs.iter().enumerate();
        inputs
            .filter(|(index, _)| !self.results.contains(index))
            .map(|(_, input)| &input.name[..])
    }

    /// The device's inputs, from one tensor of the right type for each of the model's.
    pub fn run<'a>(&'a self, inputs: &'a [Tensor]) -> Result<Vec<Cow<'a, Tensor>>> {
        for (index, (info, tensor)) in self.inputs.iter().zip(inputs).enumerate() {
            if !self.results.contains(&index) {
                check_shape(info, tensor.shape())?;
            }
        }

        let mut tensors: Vec<_> = inputs
            .iter()
            .map(|input| Some(Cow::Borrowed(input)))
            .collect();
        for step in &self.steps {
            match step {
                Step::Constant(tensor) => tensors.push(Some(Cow::Borrowed(tensor))),
                Step::Node {
                    place,
                    inputs,
                    kernel,
                    ..
                } => {
                    let inputs: Vec<&Tensor> = inputs
                        .iter()
                        .filter_map(|&input| tensors[input].as_deref())
                        .collect();
                    let outputs = (kernel.run)(&inputs).map_err(|error| error.within(place))?;
                    tensors.extend(outputs.into_iter().map(|output| Some(Cow::Owned(output))));
                }
            }
        }
        Ok(self
            .results
            .iter()
            .filter_map(|&result| tensors[result].take())
            .collect())
    }
}

/// As on a device, a first axis that is fixed at 1 takes a batch too.
fn check_shape(input: &TensorInfo, shape: &[usize]) -> Result<()> {
    use crate::Dimension::Fixed;

    let Some(axes) = &input.shape else {
        return Ok(());
    };
    let fits = |(axis, (dimension, &length))| match dimension {
        &Fixed(fixed) => fixed == length || (axis, fixed) == (0, 1),
        _ => true,
    };
    if axes.len() == shape.len() && axes.iter().zip(shape).enumerate().all(fits) {
        return Ok(());
    }
    let axes: Vec<_> = axes.iter().map(ToString::to_string).collect();
    Err(bad_shape(format!(
        "input {:?} has shape {shape:?}, the model takes [{}]",
        input.name,
        axes.join(", ")
    )))
}

fn bad_shape(message: String) -> Error {
    Error::new(crate::ErrorKind::InvalidShape, message)
}
