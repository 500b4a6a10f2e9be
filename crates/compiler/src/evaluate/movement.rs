//! Kernels that move or find elements.

use microtome_convert::Element;

use super::number::Number;
use super::{Run, typed};
use crate::Fault;
use crate::ir::{Binary, Constant};

pub(super) fn copy<T: Element>(run: &Run, output: &mut [u8]) {
    let source = run.input::<T>(0);
    let [stride, ..] = run.walk.innermost().strides;
    run.walk
        .for_each_run(typed::<T>(output), |output, [start, ..]| match stride {
            0 => output.fill(source[start]),
            1 => output.copy_from_slice(&source[start..][..output.len()]),
            _ => {
                for (step, y) in output.iter_mut().enumerate() {
                    *y = source[start.wrapping_add_signed(step.cast_signed() * stride)];
                }
            }
        });
}

pub(super) fn concat(run: &Run, axis: usize, output: &mut [u8]) {
    let [outer, ..] = run.output.around(axis);
    let row_bytes = output.len() / outer;
    let mut column = 0;
    for index in 0..run.inputs.len() {
        let source = run.input::<u8>(index);
        let width = source.len() / outer;
        for (row, piece) in output
            .chunks_exact_mut(row_bytes)
            .zip(source.chunks_exact(width))
        {
            row[column..][..width].copy_from_slice(piece);
        }
        column += width;
    }
}

pub(super) fn append(run: &Run, output: &mut [u8]) {
    let ([lines, _, inner], heads) = (run.output.around(2), run.output.shape[1]);
    for (line, output) in output.chunks_exact_mut(output.len() / lines).enumerate() {
        let parts = [0, 1].map(|input| {
            let all = run.input::<u8>(input);
            &all[line * (all.len() / lines)..][..all.len() / lines]
        });
        let start = run.input::<i64>(2)[line / heads];
        append_line(parts, start, inner * run.output.element_type.size(), output);
    }
}

/// Where an [`Op::Append`](crate::ir::Op::Append) puts the new entries, after a past of this length.
#[inline]
pub fn append_start(start: i64, past: usize) -> usize {
    usize::try_from(start).map_or(0, |start| start.min(past))
}

/// The same op for one head of one sequence, whose entries have `entry` bytes each.
pub fn append_line([past, new]: [&[u8]; 2], start: i64, entry: usize, mut output: &mut [u8]) {
    for part in [
        &past[..append_start(start, past.len() / entry) * entry],
        new,
    ] {
        let own;
        (own, output) = output.split_at_mut(part.len().min(output.len()));
        own.copy_from_slice(&part[..own.len()]);
    }
    output.fill(0);
}

pub(super) fn gather<I: Number>(run: &Run, axis: usize, output: &mut [u8]) -> Result<(), Fault> {
    let [_, size, inner] = run.inputs[0].around(axis);
    let width = inner * run.output.element_type.size();
    let mut pieces = output.chunks_exact_mut(width);
    for table in run.input::<u8>(0).chunks_exact(size * width) {
        for (index, piece) in run.input::<I>(1).iter().zip(&mut pieces) {
            let entry = entry(index.to_i64(), size)?;
            piece.copy_from_slice(&table[entry * width..][..width]);
        }
    }
    Ok(())
}

pub(super) fn gather_elements<I: Number>(
    run: &Run,
    axis: usize,
    output: &mut [u8],
) -> Result<(), Fault> {
    let ([_, size, inner], [_, count, columns]) =
        (run.inputs[0].around(axis), run.inputs[1].around(axis));
    let width = inner / columns * run.output.element_type.size();
    let (data, pieces) = (run.input::<u8>(0), output.chunks_exact_mut(width));
    for (place, (index, piece)) in run.input::<I>(1).iter().zip(pieces).enumerate() {
        let line = place / (count * columns) * size + entry(index.to_i64(), size)?;
        piece.copy_from_slice(&data[(line * columns + place % columns) * width..][..width]);
    }
    Ok(())
}

/// The one of `size` entries that an index names, which may count from the end.
fn entry(index: i64, size: usize) -> Result<usize, Fault> {
    let from_start = index + if index < 0 { size as i64 } else { 0 };
    let entry = usize::try_from(from_start).ok().filter(|&it| it < size);
    entry.ok_or(Fault::IndexOutOfRange { index, size })
}

pub(super) fn scatter<T: Element>(run: &Run, output: &mut [u8]) -> Result<(), Fault> {
    write_rows(run, typed::<T>(output), |_, new| new)
}

pub(super) fn scatter_with<T: Number>(
    run: &Run,
    function: Binary,
    output: &mut [u8],
) -> Result<(), Fault> {
    let combine = match function {
        Binary::Add => T::plus,
        Binary::Mul => T::times,
        Binary::Min => T::least,
        Binary::Max => T::greatest,
        _ => unreachable!("the IR does not scatter with {function:?}"),
    };
    write_rows(run, typed::<T>(output), combine)
}

fn write_rows<T: Element>(
    run: &Run,
    output: &mut [T],
    combine: impl Fn(T, T) -> T,
) -> Result<(), Fault> {
    let [size, width, _] = run.output.around(1);
    output.copy_from_slice(run.input(0));
    let updates = run.input::<T>(2).chunks_exact(width);
    for (&index, update) in run.input::<i64>(1).iter().zip(updates) {
        let row = usize::try_from(index).ok().filter(|&row| row < size);
        let row = row.ok_or(Fault::IndexOutOfRange { index, size })?;
        for (y, &new) in output[row * width..].iter_mut().zip(update) {
            *y = combine(*y, new);
        }
    }
    Ok(())
}

pub(super) fn lookup<T: Number>(
    run: &Run,
    keys: &Constant,
    strict: bool,
    output: &mut [u8],
) -> Result<(), Fault> {
    let keys = keys.elements::<T>();
    for (y, &x) in typed::<i64>(output).iter_mut().zip(run.input::<T>(0)) {
        let order = |key: &T| key.partial_cmp(&x).unwrap_or(key.is_nan().cmp(&x.is_nan()));
        *y = match keys.binary_search_by(order) {
            Ok(position) => position as i64,
            Err(_) if strict => return Err(Fault::InvalidValue { value: x.to_i64() }),
            Err(_) => keys.len() as i64,
        };
    }
    Ok(())
}
