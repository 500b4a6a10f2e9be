//! The operators that make one element of each string.

use microtome_onnx::ensure;

use super::bad_shape;
use super::call::{Call, Kernel, Known};
use super::pattern::Pattern;
use crate::{ElementType, Result, Tensor};

pub fn full_match(call: &Call) -> Result<Kernel> {
    let pattern = Pattern::new(call.text("pattern")?.unwrap_or_default())?;
    Kernel::unary(
        Known::numbers(ElementType::Bool, call.strings_rank(0)?),
        move |x| {
            let mut result = Tensor::zeroed(ElementType::Bool, x.shape().to_vec())?;
            for (flag, text) in result.as_bytes_mut().iter_mut().zip(x.texts()?.iter()) {
                *flag = pattern.matches_all_of(text).into();
            }
            Ok(result)
        },
    )
}

/// `StringConcat`, whose inputs broadcast.
pub fn concat(call: &Call) -> Result<Kernel> {
    let rank = call
        .strings_rank(0)?
        .zip(call.strings_rank(1)?)
        .map(|(left, right)| left.max(right));
    let run = |inputs: &[&Tensor]| {
        let (left, right) = (inputs[0], inputs[1]);
        let rank = left.shape().len().max(right.shape().len());
        let [first, second] =
            [left, right].map(|x| [&vec![1; rank - x.shape().len()], x.shape()].concat());
        let wider = |(&one, &other): (&usize, &usize)| match (one, other) {
            (1, length) | (length, 1) => Ok(length),
            _ if one == other => Ok(one),
            _ => Err(bad_shape(format!(
                "shapes {first:?} and {second:?} do not broadcast"
            ))),
        };
        let shape = first
            .iter()
            .zip(&second)
            .map(wider)
            .collect::<Result<Vec<_>>>()?;

        let source = |own: &[usize], mut position: usize| {
            let (mut source, mut stride) = (0, 1);
            for (length, own) in shape.iter().zip(own).rev() {
                source += position % length % own * stride;
                (position, stride) = (position / length, stride * own);
            }
            source
        };
        let (left, right) = (left.texts()?, right.texts()?);
        let joined = |position| {
            [
                left.get(source(&first, position)),
                right.get(source(&second, position)),
            ]
            .concat()
        };
        Ok(vec![Tensor::from_strings(
            &shape,
            (0..shape.iter().product()).map(joined),
        )?])
    };
    Ok(Kernel {
        outputs: vec![Known::strings(rank)],
        run: Box::new(run),
    })
}

/// `MurmurHash3`, of each string or of the bytes of each number.
pub fn hash(call: &Call) -> Result<Kernel> {
    let [a, b, c, d, ..] = call.int("seed").unwrap_or(0).to_le_bytes();
    let seed = u32::from_le_bytes([a, b, c, d]);
    let element_type = if call.int("positive").unwrap_or(1) == 1 {
        ElementType::U32
    } else {
        ElementType::I32
    };
    let input = call.input(0)?;
    let size = ElementType::from_onnx(input.element_type).map(ElementType::size);
    ensure!(
        size.is_none_or(|size| size >= 4),
        InvalidModel,
        "it takes strings, or numbers of 32 or 64 bits"
    );

    Kernel::unary(Known::numbers(element_type, input.rank), move |x| {
        let mut result = Tensor::zeroed(element_type, x.shape().to_vec())?;
        let hashes = result.as_bytes_mut().as_chunks_mut().0.iter_mut();
        let write = |(hash, key): (&mut [u8; 4], &[u8])| *hash = murmur3(key, seed).to_le_bytes();
        match size {
            Some(size) => hashes.zip(x.as_bytes().chunks(size)).for_each(write),
            None => hashes
                .zip(x.texts()?.iter().map(str::as_bytes))
                .for_each(write),
        }
        Ok(result)
    })
}

/// Appleby's hash, in its form with 32 bits.
#[allow(
    clippy::cast_possible_truncation,
    reason = "the hash takes the length's low bits"
)]
fn murmur3(key: &[u8], seed: u32) -> u32 {
    let scramble = |word: u32| {
        word.wrapping_mul(0xcc9e_2d51)
            .rotate_left(15)
            .wrapping_mul(0x1b87_3593)
    };
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(seed, |hash, &word| {
        (hash ^ scramble(u32::from_le_bytes(word)))
            .rotate_left(13)
            .wrapping_mul(5)
            .wrapping_add(0xe654_6b64)
    });
    hash ^= scramble(
        tail.iter()
            .rfold(0, |word, &byte| word << 8 | u32::from(byte)),
    ) ^ key.len() as u32;

    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}
