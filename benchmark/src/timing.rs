//! Times several pieces of work against each other.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Short enough that a change in clock speed or load meets every side alike.
const TURN: Duration = Duration::from_millis(2);

/// Calls that refill the caches after another side's turn, and are not timed.
const WARM_UP_CALLS: u32 = 2;

/// One call of the work to be timed.
pub type Work<'a> = &'a mut dyn FnMut() -> Result<()>;

/// Lets the sides take turns for `duration`, and gives each one's median seconds per call.
pub fn interleave<const SIDES: usize>(
    mut sides: [Work<'_>; SIDES],
    duration: Duration,
) -> Result<[f64; SIDES]> {
    let mut calls = [1; SIDES];
    let mut samples = [const { Vec::new() }; SIDES];

    for (work, calls) in sides.iter_mut().zip(&mut calls) {
        while turn(work, *calls)? < TURN / 2 {
            *calls *= 2;
        }
    }

    let start = Instant::now();
    loop {
        for ((work, calls), samples) in sides.iter_mut().zip(calls).zip(&mut samples) {
            samples.push(turn(work, calls)?.as_secs_f64() / f64::from(calls));
        }

        if start.elapsed() >= duration {
            return Ok(samples.map(median));
        }
    }
}

fn turn(work: Work<'_>, calls: u32) -> Result<Duration> {
    (0..WARM_UP_CALLS).try_for_each(|_| work())?;

    let start = Instant::now();
    (0..calls).try_for_each(|_| work())?;
    Ok(start.elapsed())
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
