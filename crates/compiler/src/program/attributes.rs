//! A node's attributes, read by name and type.

use super::Schema;
use crate::Budget;
use crate::error::{Result, bail, ensure, quoted};
use crate::ir::Constant;
use crate::onnx::proto::{self, kind};
use crate::onnx::tensor;

#[derive(Clone)]
pub enum Value {
    Int(i64),
    Float(f32),
    Text(Vec<u8>),
    Tensor(Constant),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<Vec<u8>>),
    /// A list with no elements, which serves as one of any type.
    Empty,
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<f32> for Value {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl From<Vec<i64>> for Value {
    fn from(list: Vec<i64>) -> Self {
        Self::Ints(list)
    }
}

impl From<&str> for Value {
    fn from(value: &str) -> Self {
        Self::Text(value.into())
    }
}

/// A reader gives `None`, or an empty list, if the attribute is absent, and an error if it has
/// another type.
#[derive(Clone, Default)]
pub struct Attributes(Vec<(&'static str, Value)>);

macro_rules! readers {
    ($($reader:ident -> $type:ty, $expected:literal: $($pattern:pat => $result:expr),+;)*) => {$(
        pub fn $reader(&self, name: &str) -> Result<$type> {
            match self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| value) {
                None => Ok(Default::default()),
                $(Some($pattern) => Ok($result),)+
                Some(_) => bail!(InvalidModel, "attribute {name} must be {}", $expected),
            }
        }
    )*};
}

impl Attributes {
    pub fn new(
        attributes: Vec<proto::Attribute>,
        operator: &Schema,
        budget: &Budget,
    ) -> Result<Self> {
        let mut read = Self::default();
        for attribute in attributes {
            let name = operator.attribute(&attribute.name)?;
            ensure!(
                attribute.reference.is_empty(),
                InvalidModel,
                "attribute {name} refers to that of a function, outside one"
            );
            ensure!(
                !read.has(name),
                InvalidModel,
                "attribute {name} is given twice"
            );
            let value = value(attribute, budget)
                .map_err(|error| error.within(format_args!("attribute {name}")))?;
            read.0.push((name, value));
        }
        Ok(read)
    }

    pub(super) fn of_int(name: &'static str, value: i64) -> Self {
        Self(vec![(name, Value::Int(value))])
    }

    pub fn set(&mut self, name: &'static str, value: Value) {
        self.0.retain(|(known, _)| *known != name);
        self.0.push((name, value));
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(known, _)| *known == name)
    }

    /// The number of elements that an operator may copy freely: those of lists and of small tensors.
    pub fn elements(&self) -> usize {
        const SMALL: usize = 64;
        let elements = self.0.iter().map(|(_, value)| match value {
            Value::Ints(list) => list.len(),
            Value::Floats(list) => list.len(),
            Value::Texts(list) => list.len(),
            Value::Tensor(tensor) => tensor.tensor_type.elements().min(SMALL),
            _ => 1,
        });
        elements.sum()
    }

    readers! {
        int -> Option<i64>, "an integer": Value::Int(value) => Some(*value);
        float -> Option<f32>, "a float": Value::Float(value) => Some(*value);
        text -> Option<&[u8]>, "a string": Value::Text(value) => Some(value);
        tensor -> Option<&Constant>, "a tensor": Value::Tensor(value) => Some(value);
        ints -> &[i64], "a list of integers": Value::Ints(list) => list, Value::Empty => &[];
        floats -> &[f32], "a list of floats": Value::Floats(list) => list, Value::Empty => &[];
        texts -> &[Vec<u8>], "a list of strings": Value::Texts(list) => list, Value::Empty => &[];
    }

    pub fn int_or(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.int(name)?.unwrap_or(default))
    }

    pub fn float_or(&self, name: &str, default: f32) -> Result<f32> {
        Ok(self.float(name)?.unwrap_or(default))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        match self.int(name)? {
            Some(value) => Ok(value),
            None => bail!(InvalidModel, "attribute {name} is missing"),
        }
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        match self.int_or(name, default.into())? {
            0 => Ok(false),
            1 => Ok(true),
            other => bail!(
                InvalidModel,
                "attribute {name} is {other}, and must be 0 or 1"
            ),
        }
    }

    /// What a string attribute selects among `choices`, of which the first is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text(name)?.unwrap_or(choices[0].0.as_bytes());
        match choices.iter().find(|(known, _)| known.as_bytes() == text) {
            Some(&(_, choice)) => Ok(choice),
            None => bail!(Unsupported, "{name} {} is not supported", quoted(text)),
        }
    }

    /// Refuses any value of an integer attribute but its default.
    pub fn only(&self, name: &str, default: i64) -> Result<()> {
        let value = self.int_or(name, default)?;
        ensure!(
            value == default,
            Unsupported,
            "{name} = {value} is not supported"
        );
        Ok(())
    }
}

fn value(mut attribute: proto::Attribute, budget: &Budget) -> Result<Value> {
    attribute.ints.shrink_to_fit();
    attribute.floats.shrink_to_fit();
    // Some writers leave the kind out, and others leave out a value of zero.
    Ok(match attribute {
        proto::Attribute {
            tensor: Some(value),
            ..
        } => Value::Tensor(tensor::constant(&value, None, budget)?),
        proto::Attribute { ints, .. } if !ints.is_empty() => Value::Ints(ints),
        proto::Attribute { floats, .. } if !floats.is_empty() => Value::Floats(floats),
        proto::Attribute { strings, .. } if !strings.is_empty() => Value::Texts(strings),
        proto::Attribute {
            kind: kind::INTS | kind::FLOATS | kind::STRINGS,
            ..
        } => Value::Empty,
        proto::Attribute {
            kind: kind::INT,
            int,
            ..
        }
        | proto::Attribute {
            kind: 0,
            int: int @ Some(_),
            ..
        } => Value::Int(int.unwrap_or_default()),
        proto::Attribute {
            kind: kind::FLOAT,
            float,
            ..
        }
        | proto::Attribute {
            kind: 0,
            float: float @ Some(_),
            ..
        } => Value::Float(float.unwrap_or_default()),
        proto::Attribute {
            kind: kind::STRING | 0,
            string,
            ..
        } => Value::Text(string.unwrap_or_default()),
        _ => bail!(Unsupported, "its type is not supported"),
    })
}
