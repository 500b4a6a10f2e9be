//! A model's inputs and outputs as its file declares them.

use std::collections::{HashMap, HashSet};

use prost::Message;

use crate::proto::{self, ValueInfo, field};
use crate::tensor::STRING;
use crate::{Result, wire};

/// Outputs take their axes' names from inputs, so a longer one is dropped rather than multiplied.
const MAX_AXIS_NAME_BYTES: usize = 128;

/// The length of one axis of an input or an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// The same in every run.
    Fixed(usize),
    /// It may differ from run to run. It has the file's name for it, which may be empty.
    Open(String),
}

/// What a model takes and gives.
#[derive(Clone, Debug)]
pub struct Signature {
    /// Without those that have an initializer, which are weights.
    pub inputs: Vec<ValueInfo>,
    /// As they are declared, which may be wrong.
    pub outputs: Vec<ValueInfo>,
    /// The inputs that are maps, with the type of their keys. Each is declared as a list of its values.
    pub maps: HashMap<String, i32>,
}

impl Signature {
    /// Reads no node and no weight.
    pub fn read(file: &[u8]) -> Result<Self> {
        let initializers = wire::in_graph(file, field::graph::INITIALIZER);
        let weights: HashSet<_> = initializers
            .flat_map(|tensor| wire::all(tensor, field::tensor::NAME))
            .collect();
        let ports = |number| wire::in_graph(file, number).map(ValueInfo::decode);

        let mut inputs = ports(field::graph::INPUT).collect::<Result<Vec<_>, _>>()?;
        let mut maps = HashMap::new();
        for (input, message) in inputs
            .iter_mut()
            .zip(wire::in_graph(file, field::graph::INPUT))
        {
            if let Some(map) = proto::MapInfo::decode(message)?
                .value_type
                .and_then(|it| it.map)
            {
                let values = map.values.and_then(|it| it.tensor).unwrap_or_default();
                *input = ValueInfo::new(
                    &input.name,
                    values.element_type,
                    Some(&[Dimension::Open(String::new())]),
                );
                maps.insert(input.name.clone(), map.key_type);
            }
        }
        inputs.retain(|input| !weights.contains(input.name.as_bytes()));
        let outputs = ports(field::graph::OUTPUT).collect::<Result<_, _>>()?;
        Ok(Self {
            inputs,
            outputs,
            maps,
        })
    }
}

impl ValueInfo {
    /// Declares a tensor. `element_type` is ONNX's number for it.
    pub fn new(name: &str, element_type: i32, shape: Option<&[Dimension]>) -> Self {
        let dimension = |dimension: &Dimension| match dimension {
            Dimension::Fixed(length) => proto::Dimension {
                length: Some(i64::try_from(*length).unwrap_or(i64::MAX)),
                name: None,
            },
            Dimension::Open(name) => proto::Dimension {
                length: None,
                name: Some(name.clone()).filter(|name| !name.is_empty()),
            },
        };
        let shape = shape.map(|shape| proto::Shape {
            dimensions: shape.iter().map(dimension).collect(),
        });
        let tensor = Some(proto::TensorType {
            element_type,
            shape,
        });
        Self {
            name: name.to_owned(),
            value_type: Some(proto::Type { tensor }),
        }
    }

    fn tensor(&self) -> Option<&proto::TensorType> {
        self.value_type.as_ref()?.tensor.as_ref()
    }

    /// ONNX's number for the type of its elements, or 0 if it is no tensor of a known type.
    pub fn element_type(&self) -> i32 {
        self.tensor().map_or(0, |tensor| tensor.element_type)
    }

    /// Whether it is a tensor of strings.
    pub fn holds_strings(&self) -> bool {
        self.element_type() == STRING
    }

    /// Its axes, unless even their number is open.
    pub fn shape(&self) -> Option<Vec<Dimension>> {
        let dimension = |dimension: &proto::Dimension| match dimension.length.map(usize::try_from) {
            // Exporters also write 0 and -1 for an open axis.
            Some(Ok(length @ 1..)) => Dimension::Fixed(length),
            _ => {
                let name = dimension.name.clone();
                Dimension::Open(
                    name.filter(|name| name.len() <= MAX_AXIS_NAME_BYTES)
                        .unwrap_or_default(),
                )
            }
        };
        Some(
            self.tensor()?
                .shape
                .as_ref()?
                .dimensions
                .iter()
                .map(dimension)
                .collect(),
        )
    }
}

impl Dimension {
    /// Its length, unless it is open.
    pub fn fixed(&self) -> Option<usize> {
        match self {
            Self::Fixed(length) => Some(*length),
            Self::Open(_) => None,
        }
    }
}
