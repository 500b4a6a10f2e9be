//! Fills a transformer's inputs from the tokens of one text.

use microtome::{Dimension, ElementType, Tensor, TensorInfo};

use super::Tokens;
use crate::failure::{Result, fail};

pub struct Inputs {
    roles: Vec<(Role, ElementType)>,
    /// Of an export that takes one length only, to which a text must be padded.
    fixed_length: Option<usize>,
}

#[derive(PartialEq)]
enum Role {
    Ids,
    Mask,
    Types,
    Positions,
    /// The cache of a decoder, which is empty, with this shape.
    Past(Vec<usize>),
}

impl Inputs {
    pub fn new(inputs: &[TensorInfo]) -> Result<Self> {
        let mut fixed_length = None;
        let role = |input: &TensorInfo| {
            let shape = input.shape.as_deref().unwrap_or_default();
            let role = match &input.name[..] {
                "input_ids" => Role::Ids,
                "attention_mask" | "input_mask" => Role::Mask,
                "token_type_ids" | "segment_ids" => Role::Types,
                "position_ids" => Role::Positions,
                name if name.starts_with("past_key_values") => Role::Past(empty(shape)),
                name => fail!(Invalid, "a tokenizer has nothing for its input {name:?}"),
            };
            if let (Role::Ids, [_, Dimension::Fixed(length)]) = (&role, shape) {
                fixed_length = Some(*length);
            }
            Ok((role, input.element_type))
        };
        let roles: Vec<_> = inputs.iter().map(role).collect::<Result<_>>()?;

        let has = |role| roles.iter().any(|(own, _)| *own == role);
        if !has(Role::Ids) || (fixed_length.is_some() && !has(Role::Mask)) {
            fail!(
                Invalid,
                "it needs the input input_ids, and attention_mask if its length is fixed"
            );
        }
        Ok(Self {
            roles,
            fixed_length,
        })
    }

    pub fn fixed_length(&self) -> Option<usize> {
        self.fixed_length
    }

    pub fn fill(&self, tokens: &Tokens) -> Result<Vec<Tensor>> {
        let count = tokens.ids.len();
        let length = self.fixed_length.unwrap_or(count);
        let fill = |(role, element_type): &(Role, ElementType)| {
            let mut values: Vec<u32> = match role {
                Role::Ids => tokens.ids.clone(),
                Role::Mask => vec![1; count],
                Role::Types => tokens.types.iter().copied().map(u32::from).collect(),
                Role::Positions => (0..).take(count).collect(),
                Role::Past(shape) => return Ok(Tensor::from_bytes(*element_type, shape, &[])?),
            };
            values.resize(length, 0);
            let (shape, values) = ([1, length], values.into_iter());
            Ok(match element_type {
                ElementType::I64 => Tensor::new(&shape, &Vec::from_iter(values.map(i64::from))),
                ElementType::I32 => {
                    Tensor::new(&shape, &Vec::from_iter(values.map(u32::cast_signed)))
                }
                ElementType::F32 => {
                    Tensor::new(&shape, &Vec::from_iter(values.map(|it| it as f32)))
                }
                ElementType::Bool => {
                    let flags = Vec::from_iter(values.map(|it| u8::from(it != 0)));
                    Tensor::from_bytes(ElementType::Bool, &shape, &flags)
                }
                other => fail!(
                    Invalid,
                    "the model takes its tokens as {other}, which is not supported"
                ),
            }?)
        };
        self.roles.iter().map(fill).collect()
    }
}

/// One sample, with no length along any other open axis.
fn empty(shape: &[Dimension]) -> Vec<usize> {
    let length = |(axis, dimension): (usize, &Dimension)| match dimension {
        Dimension::Fixed(length) => *length,
        Dimension::Open(_) => usize::from(axis == 0),
    };
    shape.iter().enumerate().map(length).collect()
}
