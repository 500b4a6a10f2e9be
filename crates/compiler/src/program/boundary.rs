//! A model's inputs and outputs as its file declares them.

use std::collections::{HashMap, HashSet};

use microtome_convert::ElementType;

use super::{Attributes, Catalogue, Domain, Slot, Step};
use crate::error::{Result, bail, quoted};
use crate::ir::{Constant, TensorType};
use crate::onnx::{proto, tensor};
use crate::{Dimension, ImportOptions, Port, Quantization};

/// An input or an output.
pub struct Boundary {
    pub slot: Slot,
    /// Always known for an input.
    pub element_type: Option<ElementType>,
    /// Whether its elements are the codes of strings.
    pub is_text: bool,
    pub name: String,
    shape: Option<Vec<Dimension>>,
    scaling: Option<Scaling>,
}

/// Where the one scale and zero point of a quantized tensor are kept.
#[derive(Clone)]
struct Scaling {
    scale: Source,
    zero_point: Option<Source>,
}

#[derive(Clone)]
enum Source {
    /// An initializer, which a parameter update may change.
    Weight(usize),
    Literal(Constant),
}

impl Source {
    fn get<'a>(&'a self, weights: &'a [Constant]) -> &'a Constant {
        match self {
            Self::Weight(index) => &weights[*index],
            Self::Literal(constant) => constant,
        }
    }
}

impl Boundary {
    pub fn input(slot: Slot, info: proto::ValueInfo) -> Result<Self> {
        let place = format!("input {}", quoted(&info.name));
        let input = Self::new(slot, info).map_err(|error| error.within(&place))?;
        if input.element_type.is_none() {
            bail!(
                Unsupported,
                "{place} is not a tensor of a known type; sequences, maps and optionals are not supported"
            );
        }
        Ok(input)
    }

    pub fn output(slot: Slot, info: proto::ValueInfo) -> Result<Self> {
        let place = format!("output {}", quoted(&info.name));
        Self::new(slot, info).map_err(|error| error.within(place))
    }

    /// The type that a subgraph's output is declared with. An open axis has length 0.
    pub(super) fn declared_type(info: proto::ValueInfo) -> Option<TensorType> {
        let declared = Self::new(0, info).ok()?;
        let length = |dimension: &Dimension| match *dimension {
            Dimension::Fixed(length) => length,
            Dimension::Open(_) => 0,
        };
        let shape: Vec<_> = declared.shape.iter().flatten().map(length).collect();
        Some(TensorType::new(declared.element_type?, shape))
    }

    fn new(slot: Slot, info: proto::ValueInfo) -> Result<Self> {
        let is_text = info.holds_strings();
        let code = if is_text {
            ElementType::I64.to_onnx()
        } else {
            info.element_type()
        };
        let code = (code != 0).then_some(code.into());
        Ok(Self {
            slot,
            element_type: code.map(tensor::element_type).transpose()?,
            is_text,
            shape: info.shape(),
            name: info.name,
            scaling: None,
        })
    }

    /// The port as declared. One without a type is taken for a ZipMap, which holds floats.
    pub fn port(&self, weights: &[Constant]) -> Port {
        Port {
            name: self.name.clone(),
            element_type: self.element_type.unwrap_or(ElementType::F32),
            shape: self.shape.clone(),
            quantization: self
                .scaling
                .as_ref()
                .and_then(|scaling| scaling.read(weights)),
        }
    }
}

impl Scaling {
    fn read(&self, weights: &[Constant]) -> Option<Quantization> {
        let scale = self.scale.get(weights);
        let is_f32 = scale.tensor_type.element_type == ElementType::F32;
        let &[scale] = is_f32.then(|| scale.elements::<f32>())? else {
            return None;
        };
        let zero_point = self.zero_point.as_ref().map(|source| source.get(weights));
        let zero_point =
            match zero_point.map(|point| (point.tensor_type.element_type, point.bytes())) {
                None => 0,
                Some((ElementType::U8, &[byte])) => byte.into(),
                Some((ElementType::I8, &[byte])) => byte.cast_signed().into(),
                Some((ElementType::U16, &[low, high])) => u16::from_le_bytes([low, high]).into(),
                Some((ElementType::I16, &[low, high])) => i16::from_le_bytes([low, high]).into(),
                Some(_) => return None,
            };
        Some(Quantization { scale, zero_point })
    }
}

/// Notes the scales of integer inputs and outputs and, if asked, makes integers of the float ones
/// that the model quantizes with one scale.
pub fn find_quantization(
    inputs: &mut [Boundary],
    outputs: &mut [Boundary],
    steps: &mut [Step],
    weights: &[Constant],
    options: ImportOptions,
    catalogue: Catalogue,
) {
    let mut producers = HashMap::new();
    let mut readers: HashMap<Slot, Vec<usize>> = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        producers.extend(step.outputs.iter().flatten().map(|&slot| (slot, index)));
        for slot in step.reads() {
            readers.entry(slot).or_default().push(index);
        }
    }

    // The scaling of a node, if it is an `operator` with one scale, and its integer type if it names one.
    let scaling_of = |steps: &[Step], index: usize, operator: &str| {
        let step = Some(&steps[index]).filter(|step| step.operator.name == operator)?;
        let source = |slot: Slot| match producers.get(&slot).map(|&index| &steps[index]) {
            Some(step) if step.operator.name == "Constant" => step
                .attributes
                .tensor("value")
                .ok()?
                .cloned()
                .map(Source::Literal),
            _ => (slot < weights.len()).then_some(Source::Weight(slot)),
        };
        let scale = source((*step.inputs.get(1)?)?)?;
        let zero_point = match step.inputs.get(2) {
            Some(&slot) => Some(source(slot?)?),
            None if step.attributes.has("output_dtype") => return None,
            None => None,
        };
        let integer = zero_point
            .as_ref()
            .map(|source| source.get(weights).tensor_type.element_type);
        let scaling = Scaling { scale, zero_point };
        scaling.read(weights).map(|_| (scaling, integer))
    };

    for output in outputs.iter_mut() {
        let Some(&index) = producers.get(&output.slot) else {
            continue;
        };
        if let Some((scaling, _)) = scaling_of(steps, index, "QuantizeLinear") {
            output.scaling = Some(scaling);
        } else if options.quantized_io
            && let Some((scaling, integer)) = scaling_of(steps, index, "DequantizeLinear")
            && let Some(slot) = steps[index].inputs[0]
        {
            (output.slot, output.element_type, output.scaling) = (slot, integer, Some(scaling));
        }
    }

    let results: HashSet<Slot> = outputs.iter().map(|output| output.slot).collect();
    for input in inputs {
        let Some(&[index]) = readers.get(&input.slot).map(Vec::as_slice) else {
            continue;
        };
        if let Some((scaling, _)) = scaling_of(steps, index, "DequantizeLinear") {
            input.scaling = Some(scaling);
        } else if options.quantized_io
            && !results.contains(&input.slot)
            && let Some((scaling, integer)) = scaling_of(steps, index, "QuantizeLinear")
            && let Some(identity) = catalogue(Domain::Standard, "Identity")
        {
            input.element_type = integer.or(Some(ElementType::U8));
            input.scaling = Some(scaling);
            let step = &mut steps[index];
            (step.operator, step.attributes) = (identity, Attributes::default());
            step.inputs.truncate(1);
        }
    }
}
