//! The operators that only rearrange what a text operator will read.

use microtome_onnx::{bail, ensure};

use super::bad_shape;
use super::call::{Call, Kernel, Known};
use crate::texts::Texts;
use crate::{Result, Tensor};

/// One of `count` entries or axes, which may be counted from the end.
fn among(index: i64, count: usize) -> Result<usize> {
    let from_start = if index < 0 {
        index + count as i64
    } else {
        index
    };
    let found = usize::try_from(from_start)
        .ok()
        .filter(|&index| index < count);
    found.ok_or_else(|| {
        bad_shape(format!(
            "{index} is out of range for {count} entries or axes"
        ))
    })
}

/// The same elements, under the shape that `reshape` makes of theirs.
fn reshaping(
    call: &Call,
    rank: Option<usize>,
    reshape: impl Fn(&[usize]) -> Result<Vec<usize>> + Send + Sync + 'static,
) -> Result<Kernel> {
    Kernel::unary(call.input(0)?.with_rank(rank), move |x| {
        x.reshaped(reshape(x.shape())?)
    })
}

pub fn identity(call: &Call) -> Result<Kernel> {
    reshaping(call, call.input(0)?.rank, |shape| Ok(shape.to_vec()))
}

pub fn flatten(call: &Call) -> Result<Kernel> {
    let axis = call.int("axis").unwrap_or(1);
    reshaping(call, Some(2), move |shape| {
        let (outer, inner) = shape.split_at(among(axis, shape.len() + usize::from(axis >= 0))?);
        Ok(vec![outer.iter().product(), inner.iter().product()])
    })
}

pub fn reshape(call: &Call) -> Result<Kernel> {
    let (target, copies_zeros) = (
        call.required_list("shape", 1)?,
        call.int("allowzero") != Some(1),
    );
    reshaping(call, Some(target.len()), move |shape| {
        let length = |(axis, &length): (usize, &i64)| match length {
            0 if copies_zeros => shape.get(axis).copied(),
            -1 => Some(1),
            _ => usize::try_from(length).ok(),
        };
        let lengths: Option<Vec<usize>> = target.iter().enumerate().map(length).collect();
        let mut lengths =
            lengths.ok_or_else(|| bad_shape(format!("cannot reshape {shape:?} to {target:?}")))?;
        if let Some(axis) = target.iter().position(|&length| length == -1) {
            let others = lengths.iter().copied().fold(1, usize::saturating_mul);
            lengths[axis] = shape.iter().product::<usize>() / others.max(1);
        }
        Ok(lengths)
    })
}

pub fn squeeze(call: &Call) -> Result<Kernel> {
    let axes = call.list("axes", 1)?;
    let rank = (call.input(0)?.rank.zip(axes.as_ref()))
        .and_then(|(rank, axes)| rank.checked_sub(axes.len()));
    reshaping(call, rank, move |shape| {
        let removed = axes.iter().flatten().map(|&axis| among(axis, shape.len()));
        let removed = removed.collect::<Result<Vec<_>>>()?;
        let stays = |axis: &usize| {
            if axes.is_some() {
                !removed.contains(axis)
            } else {
                shape[*axis] != 1
            }
        };
        Ok((0..shape.len())
            .filter(stays)
            .map(|axis| shape[axis])
            .collect())
    })
}

pub fn unsqueeze(call: &Call) -> Result<Kernel> {
    let axes = call.required_list("axes", 1)?;
    reshaping(
        call,
        call.input(0)?.rank.map(|rank| rank + axes.len()),
        move |shape| {
            let rank = shape.len() + axes.len();
            let added = axes
                .iter()
                .map(|&axis| among(axis, rank))
                .collect::<Result<Vec<_>>>()?;
            let mut lengths = shape.iter().copied();
            let length = |axis| {
                if added.contains(&axis) {
                    1
                } else {
                    lengths.next().unwrap_or(1)
                }
            };
            Ok((0..rank).map(length).collect())
        },
    )
}

/// The strings at `entries` of an axis, which becomes the axes `lengths`.
fn pick(x: &Tensor, axis: usize, entries: &[usize], lengths: &[usize]) -> Result<Tensor> {
    let (texts, shape) = (x.texts()?, x.shape());
    let [outer, inner] =
        [&shape[..axis], &shape[axis + 1..]].map(|part| part.iter().product::<usize>());
    let starts = (0..outer).flat_map(|block| {
        entries
            .iter()
            .map(move |entry| (block * shape[axis] + entry) * inner)
    });
    let picked = starts
        .flat_map(|start| start..start + inner)
        .map(|position| texts.get(position));
    Tensor::from_strings(
        &[&shape[..axis], lengths, &shape[axis + 1..]].concat(),
        picked,
    )
}

fn entries(indices: &[i64], count: usize) -> Result<Vec<usize>> {
    indices.iter().map(|&index| among(index, count)).collect()
}

pub fn gather(call: &Call) -> Result<Kernel> {
    let (indices, axis) = (
        call.required_list("indices", 1)?,
        call.int("axis").unwrap_or(0),
    );
    let lengths = call
        .input(1)?
        .constant
        .as_ref()
        .map_or_else(Vec::new, |it| it.shape().to_vec());
    let rank = call
        .strings_rank(0)?
        .and_then(|rank| (rank + lengths.len()).checked_sub(1));
    Kernel::unary(Known::strings(rank), move |x| {
        let axis = among(axis, x.shape().len())?;
        pick(x, axis, &entries(&indices, x.shape()[axis])?, &lengths)
    })
}

pub fn extract_features(call: &Call) -> Result<Kernel> {
    let indices = call.required_list("indices", 1)?;
    Kernel::unary(
        Known::strings(call.strings_rank(0)?.map(|rank| rank.max(2))),
        move |x| {
            let axis = among(-1, x.shape().len())?;
            // A vector is one row.
            let lengths = &[1, indices.len()][axis.min(1)..];
            pick(x, axis, &entries(&indices, x.shape()[axis])?, lengths)
        },
    )
}

pub fn slice(call: &Call) -> Result<Kernel> {
    let bounds = [
        call.required_list("starts", 1)?,
        call.required_list("ends", 2)?,
    ];
    let (axes, steps) = (
        call.list("axes", 3)?.unwrap_or(vec![0]),
        call.list("steps", 4)?.unwrap_or(vec![1]),
    );
    let (&[start], &[end], &[axis], &[1]) = (&bounds[0][..], &bounds[1][..], &axes[..], &steps[..])
    else {
        bail!(
            Unsupported,
            "only one axis and a step of 1 are supported here"
        );
    };
    Kernel::unary(Known::strings(call.strings_rank(0)?), move |x| {
        let axis = among(axis, x.shape().len())?;
        let count = x.shape()[axis];
        let clamp = |bound| among(bound, count).unwrap_or(if bound < 0 { 0 } else { count });
        let entries: Vec<usize> = (clamp(start)..clamp(end)).collect();
        pick(x, axis, &entries, &[entries.len()])
    })
}

pub fn concat(call: &Call) -> Result<Kernel> {
    let rank = call.strings_rank(0)?;
    (1..call.inputs.len()).try_for_each(|index| call.strings_rank(index).map(drop))?;
    ensure!(
        call.int("axis").is_some(),
        InvalidModel,
        "attribute axis is missing"
    );
    let axis = call.int("axis").unwrap_or(0);

    let run = move |parts: &[&Tensor]| {
        let mut shape = parts[0].shape().to_vec();
        let axis = among(axis, shape.len())?;
        for own in parts[1..].iter().map(|part| part.shape()) {
            if own.len() != shape.len()
                || (0..own.len()).any(|at| at != axis && own[at] != shape[at])
            {
                return Err(bad_shape(format!(
                    "cannot join {:?} and {own:?} along axis {axis}",
                    parts[0].shape()
                )));
            }
            shape[axis] += own[axis];
        }

        let (mut joined, blocks) = (Texts::default(), shape[..axis].iter().product::<usize>());
        for block in 0..blocks {
            for part in parts {
                let texts = part.texts()?;
                let size = texts.len() / blocks;
                (block * size..(block + 1) * size)
                    .try_for_each(|position| joined.push(texts.get(position)))?;
            }
        }
        Ok(vec![Tensor::of_texts(shape, joined)?])
    };
    Ok(Kernel {
        outputs: vec![Known::strings(rank)],
        run: Box::new(run),
    })
}
