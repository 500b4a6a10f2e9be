//! One node as its operator sees it, and what the operator makes of it.

use microtome_onnx::proto::{Attribute, Node};
use microtome_onnx::tensor::STRING;
use microtome_onnx::{bail, ensure, quoted};

use crate::{ElementType, Result, Tensor};

/// What is known of a tensor before the model runs.
#[derive(Clone)]
pub struct Known {
    /// ONNX's number for it.
    pub element_type: i32,
    pub rank: Option<usize>,
    /// The length of its last axis.
    pub width: Option<usize>,
    pub constant: Option<Tensor>,
    /// Whether its elements are the values of a map.
    pub is_map: bool,
}

impl Known {
    pub fn strings(rank: Option<usize>) -> Self {
        Self {
            element_type: STRING,
            rank,
            width: None,
            constant: None,
            is_map: false,
        }
    }

    pub fn numbers(element_type: ElementType, rank: Option<usize>) -> Self {
        Self {
            element_type: element_type.to_onnx(),
            ..Self::strings(rank)
        }
    }

    /// Its elements, under a shape of another rank.
    pub fn with_rank(&self, rank: Option<usize>) -> Self {
        Self {
            element_type: self.element_type,
            ..Self::strings(rank)
        }
    }
}

type Run = dyn Fn(&[&Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

pub struct Kernel {
    pub outputs: Vec<Known>,
    /// It is given the inputs that are not omitted.
    pub run: Box<Run>,
}

impl Kernel {
    /// A function of the first input, with one output.
    pub fn unary(
        output: Known,
        run: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self {
            outputs: vec![output],
            run: Box::new(move |inputs| Ok(vec![run(inputs[0])?])),
        })
    }
}

pub struct Call<'a> {
    pub node: &'a Node,
    /// `None` where one is omitted.
    pub inputs: Vec<Option<&'a Known>>,
}

impl<'a> Call<'a> {
    /// Refuses any attribute but the `known` ones, which have spaces between them.
    pub fn check_attributes(&self, known: &str) -> Result<()> {
        for Attribute { name, .. } in &self.node.attributes {
            ensure!(
                known.split(' ').any(|known| known == name),
                Unsupported,
                "attribute {} is not supported",
                quoted(name)
            );
        }
        Ok(())
    }

    pub fn input(&self, index: usize) -> Result<&'a Known> {
        match self.inputs.get(index) {
            Some(Some(input)) => Ok(input),
            _ => bail!(InvalidModel, "its input {index} is missing"),
        }
    }

    /// The rank of an input that must hold strings.
    pub fn strings_rank(&self, index: usize) -> Result<Option<usize>> {
        let input = self.input(index)?;
        ensure!(
            input.element_type == STRING,
            Unsupported,
            "its input {index} must hold strings here"
        );
        Ok(input.rank)
    }

    /// A constant list that older opsets give as an attribute and newer ones as an input.
    pub fn list(&self, name: &str, input: usize) -> Result<Option<Vec<i64>>> {
        match self.inputs.get(input) {
            Some(Some(Known {
                constant: Some(tensor),
                ..
            })) => integers(tensor).map(Some),
            Some(Some(_)) => bail!(Unsupported, "its {name} must be constant here"),
            _ => Ok(self.attribute(name).map(|attribute| attribute.ints.clone())),
        }
    }

    pub fn required_list(&self, name: &str, input: usize) -> Result<Vec<i64>> {
        match self.list(name, input)? {
            Some(list) => Ok(list),
            None => bail!(InvalidModel, "it has no {name}"),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        self.node
            .attributes
            .iter()
            .find(|attribute| attribute.name == name)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.attribute(name)
            .map(|attribute| attribute.int.unwrap_or(0))
    }

    /// An integer that is at least `least`.
    pub fn count(&self, name: &str, least: usize) -> Result<usize> {
        match self.int(name).map(usize::try_from) {
            Some(Ok(count)) if count >= least => Ok(count),
            _ => bail!(InvalidModel, "attribute {name} must be {least} or more"),
        }
    }

    pub fn ints(&self, name: &str) -> &'a [i64] {
        self.attribute(name)
            .map_or(&[], |attribute| &attribute.ints)
    }

    pub fn text(&self, name: &str) -> Result<Option<&'a str>> {
        let bytes = self
            .attribute(name)
            .map(|attribute| attribute.string.as_deref().unwrap_or_default());
        bytes.map(utf8).transpose()
    }

    pub fn texts(&self, name: &str) -> Result<Vec<&'a str>> {
        let list = self
            .attribute(name)
            .into_iter()
            .flat_map(|attribute| &attribute.strings);
        list.map(|bytes| utf8(bytes)).collect()
    }
}

pub fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes)
        .or_else(|_| bail!(InvalidModel, "the string {} is not UTF-8", quoted(bytes)))
}

/// The elements of a tensor of `int32` or `int64`.
pub fn integers(tensor: &Tensor) -> Result<Vec<i64>> {
    match tensor.element_type() {
        ElementType::I32 => Ok(tensor
            .as_slice::<i32>()?
            .iter()
            .map(|&number| number.into())
            .collect()),
        _ => Ok(tensor.as_slice()?.to_vec()),
    }
}
