//! Runs candidates in scratch memory, to see how long they take and what they make of NaN.

use std::time::{Duration, Instant};

use half::f16;
use zerocopy::IntoBytes;

use super::enqueue::{Addresses, Enqueuer};
use super::tune::Choice;
use crate::Slice;
use crate::error::Result;
use crate::nvidia::stream::Stream;
use crate::schedule::{Launch, LibraryCall};

/// A candidate is timed in a graph, as it will run, and repeated there unless it is this slow.
const SLOW: Duration = Duration::from_micros(200);
const REPEATS: u32 = 8;
const TRIALS: usize = 3;

/// A candidate this slow is judged by its first two runs.
const VERY_SLOW: Duration = Duration::from_millis(250);

/// Once a run of each candidate so far takes this long in all, no other is tried.
const MAX_TUNING_TIME: Duration = Duration::from_secs(2);

/// How many elements of its result show whether an algorithm keeps NaN.
const NAN_SAMPLE: usize = 4096;

/// A launch, and memory in which to try it.
pub(super) struct Trial<'a> {
    pub slice: &'a Slice,
    pub stream: &'a Stream,
    pub launch: &'a Launch,
    pub rows: usize,
    pub addresses: &'a Addresses<'a>,
}

impl Trial<'_> {
    /// Whether a `float16` layer gives NaN for an input of NaN. The libraries do not say which of
    /// their kernels do, and some ignore a request for it.
    ///
    /// # Safety
    /// As for [`Self::time`].
    pub(super) unsafe fn keeps_nan(&self, call: &LibraryCall, choice: &Choice) -> Result<bool> {
        let (input, output) = (call.operands.input, call.operands.output);
        let [source, target] = [input, output].map(|tensor| self.addresses.of(tensor.place));
        let mut sample = vec![0_u16; output.row_elements.min(NAN_SAMPLE)];
        let bytes = sample.as_mut_bytes();

        // SAFETY: the caller's promise. Only buffers are written, since a weight's size in rows is
        // zero, and the sample outlives the wait.
        unsafe {
            self.stream
                .fill(source..source + input.bytes(self.rows), 0xff)?;
            Enqueuer::new(self.slice, self.stream).launch(
                self.launch,
                choice,
                self.rows,
                self.addresses,
            )?;
            // A copy to pageable memory would itself wait, while it holds the context.
            self.stream.synchronize()?;
            self.stream
                .copy(target, bytes.as_mut_ptr() as usize, bytes.len())?;
        }
        self.stream.synchronize()?;
        Ok(sample.into_iter().all(|bits| f16::from_bits(bits).is_nan()))
    }

    /// # Safety
    /// The trial's addresses are valid, and nothing else uses its buffers.
    pub(super) unsafe fn time(&self, choice: &Choice) -> Result<Duration> {
        let enqueue = |times: u32| {
            let mut enqueuer = Enqueuer::new(self.slice, self.stream);
            // SAFETY: the caller's promise.
            (0..times).try_for_each(|_| unsafe {
                enqueuer.launch(self.launch, choice, self.rows, self.addresses)
            })
        };

        // The first run loads the kernel, and the second shows roughly how long it takes.
        let first = time_once(self.stream, || enqueue(1))?;
        let once = time_once(self.stream, || enqueue(1))?;
        if once.min(first) >= VERY_SLOW {
            return Ok(once.min(first));
        }

        let repeats = if once < SLOW { REPEATS } else { 1 };
        // SAFETY: the caller's promise.
        Ok(unsafe { time_graph(self.stream, || enqueue(repeats)) }? / repeats)
    }
}

fn time_once(stream: &Stream, run: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    run()?;
    stream.synchronize()?;
    Ok(start.elapsed())
}

/// The least time of a few runs of what `enqueue` gives the stream, as a graph.
///
/// # Safety
/// That work may run now.
pub(super) unsafe fn time_graph(
    stream: &Stream,
    enqueue: impl FnOnce() -> Result<()>,
) -> Result<Duration> {
    let graph = stream.capture(enqueue)?;
    // SAFETY: the caller's promise.
    let replay = || time_once(stream, || unsafe { stream.replay(&graph) });
    (0..TRIALS).try_fold(Duration::MAX, |best, _| Ok(best.min(replay()?)))
}

/// The first of the quickest candidates, among those that are tried within [`MAX_TUNING_TIME`].
pub(super) fn fastest<T>(
    candidates: Vec<T>,
    time: impl Fn(&T) -> Result<Duration>,
    check_abandoned: impl Fn() -> Result<()>,
) -> Result<Option<(Duration, T)>> {
    let (mut timed, mut spent) = (Vec::new(), Duration::ZERO);
    for candidate in candidates {
        check_abandoned()?;
        // A library may suggest what a slice cannot launch, such as a cluster larger than it.
        let Ok(time) = time(&candidate) else { continue };
        timed.push((time, candidate));
        spent += time;
        if spent >= MAX_TUNING_TIME {
            break;
        }
    }
    Ok(timed.into_iter().min_by_key(|(time, _)| *time))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::Error;

    /// Each candidate is its own time in milliseconds, and zero cannot be launched. Returns the
    /// winner, and how many were tried.
    fn race(candidates: &[u64], wanted_for: usize) -> (Result<Option<u64>>, usize) {
        let (tried, refusal) = (Cell::new(0), || Error::Refused(String::new()));
        let time = |&time: &u64| {
            tried.set(tried.get() + 1);
            (time > 0)
                .then_some(Duration::from_millis(time))
                .ok_or_else(refusal)
        };
        let check_abandoned = || (tried.get() < wanted_for).then_some(()).ok_or_else(refusal);
        let winner = fastest(candidates.to_vec(), time, check_abandoned);
        (winner.map(|it| it.map(|(_, winner)| winner)), tried.get())
    }

    #[test]
    fn the_quickest_candidate_that_runs_is_chosen() {
        assert_eq!(race(&[5, 0, 2, 3], usize::MAX), (Ok(Some(2)), 4));
        assert_eq!(race(&[0, 0], usize::MAX), (Ok(None), 2));
    }

    #[test]
    fn slow_candidates_end_the_search() {
        assert_eq!(race(&[1500, 900, 1, 1], usize::MAX), (Ok(Some(900)), 2));
    }

    #[test]
    fn no_candidate_is_tried_for_a_tenant_that_has_left() {
        assert!(matches!(race(&[5, 4, 3], 1), (Err(_), 1)));
    }
}
