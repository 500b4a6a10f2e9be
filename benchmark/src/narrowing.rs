//! The speed of narrowing `f32` data that is in the cache.

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;
use microtome::convert::{self, bf16, f16};

use crate::table::Table;
use crate::timing::interleave;
use crate::values::random_floats;

/// 64 KiB of `f32`, which the second-level cache holds.
const ELEMENTS: usize = 16 * 1024;

pub fn measure(duration: Duration) -> Result<Table> {
    let source = random_floats(ELEMENTS);
    let mut integers = vec![0_i8; ELEMENTS];
    let mut halves = vec![f16::ZERO; ELEMENTS];
    let mut brain_floats = vec![bf16::ZERO; ELEMENTS];

    let seconds = interleave(
        [
            &mut || {
                Ok(convert::quantize(
                    &source,
                    black_box(&mut integers),
                    0.01,
                    3,
                )?)
            },
            &mut || Ok(convert::f32_to_f16(&source, black_box(&mut halves))?),
            &mut || Ok(convert::f32_to_bf16(&source, black_box(&mut brain_floats))?),
        ],
        duration,
    )?;

    let mut table = Table::new(&["narrowing to", "GB/s of f32"]);
    for (name, seconds) in ["int8", "f16", "bf16"].into_iter().zip(seconds) {
        let speed = size_of_val(source.as_slice()) as f64 / seconds / 1e9;
        table.push([name.into(), format!("{speed:.1}")]);
    }
    Ok(table)
}
