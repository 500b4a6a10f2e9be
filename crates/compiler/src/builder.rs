//! Writes small ONNX files, for tests and for the self-test.
//!
//! ```
//! use microtome_compiler::builder::ModelBuilder;
//! use microtome_convert::ElementType;
//!
//! let file = ModelBuilder::new(17)
//!     .input("x", ElementType::F32, &[-1, 2])
//!     .initializer("w", &[1, 2], &[0.5f32, 2.0])
//!     .node("Gemm", &["x", "w"], &["y"], &[("transB", 1.into())])
//!     .output("y", ElementType::F32)
//!     .build();
//! assert!(!file.is_empty());
//! ```

use microtome_convert::{Element, ElementType};
use prost::Message;
use zerocopy::IntoBytes;

use crate::onnx::proto::{self, kind};
use crate::onnx::tensor::STRING;

/// An ONNX model in the making. It checks nothing, so it can write bad files too.
#[derive(Clone, Debug)]
#[must_use]
pub struct ModelBuilder {
    graph: proto::Graph,
    opsets: Vec<proto::Opset>,
    functions: Vec<proto::Function>,
}

impl ModelBuilder {
    /// An empty model that uses version `opset` of the default operators.
    pub fn new(opset: i64) -> Self {
        Self::without_opsets().opset("", opset)
    }

    /// An empty model that imports no operators.
    pub fn without_opsets() -> Self {
        let graph = proto::Graph {
            name: "model".to_owned(),
            ..Default::default()
        };
        Self {
            graph,
            opsets: Vec::new(),
            functions: Vec::new(),
        }
    }

    /// Imports another domain, such as `ai.onnx.ml`.
    pub fn opset(mut self, domain: &str, version: i64) -> Self {
        let domain = domain.to_owned();
        self.opsets.push(proto::Opset { domain, version });
        self
    }

    /// Names the graph.
    pub fn name(mut self, name: &str) -> Self {
        name.clone_into(&mut self.graph.name);
        self
    }

    /// Adds an input. A negative length is an open axis: -1 is named `batch`, and others are unnamed.
    pub fn input(mut self, name: &str, element_type: ElementType, shape: &[i64]) -> Self {
        let input = value_info(name, element_type.to_onnx(), Some(shape));
        self.graph.inputs.push(input);
        self
    }

    /// Adds an output, with no declared shape.
    pub fn output(mut self, name: &str, element_type: ElementType) -> Self {
        let output = value_info(name, element_type.to_onnx(), None);
        self.graph.outputs.push(output);
        self
    }

    /// Adds an output with a declared shape, written as for [`Self::input`].
    pub fn shaped_output(mut self, name: &str, element_type: ElementType, shape: &[i64]) -> Self {
        let output = value_info(name, element_type.to_onnx(), Some(shape));
        self.graph.outputs.push(output);
        self
    }

    /// Adds an input of strings.
    pub fn string_input(mut self, name: &str, shape: &[i64]) -> Self {
        self.graph
            .inputs
            .push(value_info(name, STRING, Some(shape)));
        self
    }

    /// Adds an output of strings.
    pub fn string_output(mut self, name: &str) -> Self {
        self.graph.outputs.push(value_info(name, STRING, None));
        self
    }

    /// Adds a weight.
    pub fn initializer<T: Element>(mut self, name: &str, shape: &[usize], elements: &[T]) -> Self {
        self.graph.initializers.push(tensor(name, shape, elements));
        self
    }

    /// Adds a node. An operator outside the default domain is written in full, as
    /// `ai.onnx.ml.Scaler`, and an omitted input is `""`.
    pub fn node(
        mut self,
        operator: &str,
        inputs: &[&str],
        outputs: &[&str],
        attributes: &[(&str, Attribute)],
    ) -> Self {
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        let named = |(name, value): &(&str, Attribute)| proto::Attribute {
            name: (*name).to_owned(),
            ..value.0.clone()
        };
        self.graph.nodes.push(proto::Node {
            inputs: owned(inputs),
            outputs: owned(outputs),
            operator: operator.to_owned(),
            attributes: attributes.iter().map(named).collect(),
            domain: domain.to_owned(),
            ..Default::default()
        });
        self
    }

    /// Adds the nodes of `body` as a local function, whose name is written as an operator's is.
    pub fn function(mut self, name: &str, body: Self) -> Self {
        let (domain, name) = name.rsplit_once('.').unwrap_or(("", name));
        let names = |ports: Vec<proto::ValueInfo>| ports.into_iter().map(|port| port.name);
        self.functions.push(proto::Function {
            name: name.to_owned(),
            domain: domain.to_owned(),
            inputs: names(body.graph.inputs).collect(),
            outputs: names(body.graph.outputs).collect(),
            nodes: body.graph.nodes,
            opsets: body.opsets,
            ..Default::default()
        });
        self
    }

    /// The file's bytes.
    pub fn build(self) -> Vec<u8> {
        let model = proto::Model {
            ir_version: 10,
            graph: Some(self.graph),
            opsets: self.opsets,
            functions: self.functions,
        };
        model.encode_to_vec()
    }
}

/// The value of a node's attribute. It converts from `i64`, `f32`, `&str`, and vectors and arrays of them.
#[derive(Clone, Debug)]
pub struct Attribute(proto::Attribute);

impl Attribute {
    /// The graph of a model, as the body of a loop or a branch.
    pub fn graph(model: ModelBuilder) -> Self {
        Self(proto::Attribute {
            kind: kind::GRAPH,
            graph: Some(Box::new(model.graph)),
            ..Default::default()
        })
    }

    /// A tensor.
    pub fn tensor<T: Element>(shape: &[usize], elements: &[T]) -> Self {
        Self(proto::Attribute {
            kind: kind::TENSOR,
            tensor: Some(Box::new(tensor("", shape, elements))),
            ..Default::default()
        })
    }
}

macro_rules! attribute_from {
    ($($value:ident: $source:ty => $kind:ident, $field:ident: $stored:expr;)*) => {$(
        impl From<$source> for Attribute {
            fn from($value: $source) -> Self {
                Self(proto::Attribute { kind: kind::$kind, $field: $stored, ..Default::default() })
            }
        }
    )*};
}

attribute_from! {
    value: i64 => INT, int: Some(value);
    value: f32 => FLOAT, float: Some(value);
    value: &str => STRING, string: Some(value.into());
    values: Vec<i64> => INTS, ints: values;
    values: Vec<f32> => FLOATS, floats: values;
    values: Vec<&str> => STRINGS, strings: values.into_iter().map(Vec::from).collect();
}

impl<T, const N: usize> From<[T; N]> for Attribute
where
    Self: From<Vec<T>>,
{
    fn from(values: [T; N]) -> Self {
        Vec::from(values).into()
    }
}

fn tensor<T: Element>(name: &str, shape: &[usize], elements: &[T]) -> proto::Tensor {
    proto::Tensor::raw(name, T::TYPE, shape, elements.as_bytes())
}

fn value_info(name: &str, element_type: i32, shape: Option<&[i64]>) -> proto::ValueInfo {
    let dimension = |&length: &i64| proto::Dimension {
        length: (length >= 0).then_some(length),
        name: (length == -1).then(|| "batch".to_owned()),
    };
    let tensor = proto::TensorType {
        element_type,
        shape: shape.map(|shape| proto::Shape {
            dimensions: shape.iter().map(dimension).collect(),
        }),
    };
    proto::ValueInfo {
        name: name.to_owned(),
        value_type: Some(proto::Type {
            tensor: Some(tensor),
        }),
    }
}
