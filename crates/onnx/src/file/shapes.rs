//! Writes the shapes of a model's inputs into its file.

use prost::Message;

use crate::Result;
use crate::proto::{self, field};
use crate::wire::{self, append, rewrite};

// The fields on the way from an input to its shape.
const TYPE: u32 = 2;
const TENSOR_TYPE: u32 = 1;
const SHAPE: u32 = 2;

/// The file with these shapes declared for the inputs of these names. All else stays byte for byte.
pub fn with_input_shapes(bytes: &[u8], shapes: &[(&str, Vec<usize>)]) -> Result<Vec<u8>> {
    let declare = |input: &[u8]| {
        let name = proto::ValueInfo::decode(input)?.name;
        let Some((_, lengths)) = shapes.iter().find(|(wanted, _)| *wanted == name) else {
            return Ok(input.to_vec());
        };
        rewrite(input, TYPE, |value_type| {
            rewrite(value_type, TENSOR_TYPE, |tensor| {
                with_shape(tensor, lengths)
            })
        })
    };
    rewrite(bytes, field::model::GRAPH, |graph| {
        rewrite(graph, field::graph::INPUT, declare)
    })
}

fn with_shape(tensor_type: &[u8], lengths: &[usize]) -> Result<Vec<u8>> {
    let mut rewritten = Vec::new();
    for field in wire::fields(tensor_type) {
        let field = field?;
        if field.number != SHAPE {
            rewritten.extend(field.encoded);
        }
    }

    let dimension = |&length: &usize| proto::Dimension {
        length: Some(i64::try_from(length).unwrap_or(i64::MAX)),
        name: None,
    };
    let dimensions = lengths.iter().map(dimension).collect();
    append(
        &mut rewritten,
        SHAPE,
        &proto::Shape { dimensions }.encode_to_vec(),
    );
    Ok(rewritten)
}
