//! Random inputs that a model accepts.
//!
//! A file does not say which integers are indices, lengths or divisors, so values are tried on
//! the model.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use microtome::{ElementType, OpError, Plan, RowTensor};

use crate::files::memory;
use crate::value::Value;

/// The highest value for a wide integer input to which the model sets no limit.
const DEFAULT_MAX_INTEGER: i64 = 99;
/// Fixed, so that two measurements see the same values.
const SEED: u64 = 1;
/// No more rows are made after this long. A slow model does not need many.
const TIME_LIMIT: Duration = Duration::from_millis(500);

/// The bytes of each input.
type Row = Vec<Vec<u8>>;

/// For each input, the bytes of up to `max_rows` rows that `try_row` has accepted.
pub fn random_rows(
    plan: &Plan,
    max_rows: usize,
    mut try_row: impl FnMut(&[Vec<u8>]) -> Result<Result<(), OpError>>,
) -> Result<Vec<Vec<u8>>> {
    let inputs = plan.inputs();
    // In a model that runs in stages, a large integer may be a length or the turns of a loop.
    let limit = match plan.has_lengths() {
        true => DEFAULT_MAX_INTEGER,
        false => i64::MAX,
    };
    let mut try_values = |values: &[i64]| try_row(&constant_row(inputs, values)?);

    // One is a valid length, divisor and mask, and an index into all but the smallest table.
    let mut safe = vec![1; inputs.len()];
    if try_values(&safe)?.is_err() {
        safe.fill(0);

        if let Err(error) = try_values(&safe)? {
            bail!("the model refuses made-up inputs ({error}); give real ones with --input");
        }
    }

    let mut ranges = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        ranges.push(accepted_range(input, safe[index], limit, |value| {
            let mut values = safe.clone();
            values[index] = value;
            try_values(&values)
        })?);
    }

    // A range may have gaps, as a set of categories has, so each row is tried too.
    let (mut random, start) = (Rng::with_seed(SEED), Instant::now());
    let mut accepted = vec![Vec::new(); inputs.len()];
    for _ in (0..max_rows).take_while(|&tried| tried < 2 || start.elapsed() < TIME_LIMIT) {
        let row = draw_row(inputs, &ranges, &mut random)?;
        if try_row(&row)?.is_ok() {
            for (all, bytes) in accepted.iter_mut().zip(row) {
                memory::reserve(all, bytes.len())?;
                all.extend(bytes);
            }
        }
    }

    match accepted.iter().all(Vec::is_empty) {
        true => constant_row(inputs, &safe),
        false => Ok(accepted),
    }
}

/// The range that the model accepts for one input, searched for from the `safe` value outwards.
fn accepted_range(
    input: &RowTensor,
    safe: i64,
    limit: i64,
    mut try_value: impl FnMut(i64) -> Result<Result<(), OpError>>,
) -> Result<RangeInclusive<i64>> {
    // A mask of ones is the usual case, and the one that takes the most work.
    if input.element_type.is_float() || input.name.to_lowercase().contains("mask") {
        return Ok(safe..=safe);
    }

    let ceiling = match input.element_type {
        ElementType::Bool => 1,
        ElementType::I8 => i8::MAX.into(),
        ElementType::U8 => u8::MAX.into(),
        ElementType::I16 | ElementType::U16 => i16::MAX.into(),
        _ => 1 << 30,
    }
    .min(limit);

    let lowest = if try_value(0)?.is_ok() { 0 } else { safe };
    let mut highest = ceiling;

    while highest > safe {
        highest = match try_value(highest)? {
            Ok(()) if highest == ceiling && ceiling > u8::MAX.into() => {
                return Ok(lowest..=DEFAULT_MAX_INTEGER);
            }
            Ok(()) => break,
            Err(OpError::IndexOutOfRange { size, .. }) if size <= highest.cast_unsigned() => {
                size.cast_signed() - 1
            }
            Err(_) => highest / 2,
        };
    }

    Ok(lowest..=highest.max(safe))
}

/// One row. Floats lie between -1 and 1, and integers in their input's range.
fn draw_row(inputs: &[RowTensor], ranges: &[RangeInclusive<i64>], random: &mut Rng) -> Result<Row> {
    let draw = |(input, range): (&RowTensor, &RangeInclusive<i64>)| {
        let mut bytes = memory::with_capacity(input.bytes)
            .with_context(|| format!("input {:?} {:?}", input.name, input.shape))?;

        while bytes.len() < input.bytes {
            let value = if input.element_type.is_float() {
                Value::Double(2.0 * random.f64() - 1.0)
            } else {
                Value::Integer(random.i64(range.clone()).into())
            };

            value.write(input.element_type, &mut bytes)?;
        }

        Ok(bytes)
    };

    inputs.iter().zip(ranges).map(draw).collect()
}

/// The row in which every element of each integer input has that input's one of `values`.
fn constant_row(inputs: &[RowTensor], values: &[i64]) -> Result<Row> {
    let ranges: Vec<_> = values.iter().map(|&value| value..=value).collect();
    draw_row(inputs, &ranges, &mut Rng::with_seed(SEED))
}
