//! Keeps ops going round, times them, and checks their answers.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use microtome::{Op, Plan, QueuePair};
use microtome_conformance::rig;
use microtome_cuda::Precision;

use crate::case::{Case, error, tolerance};

pub struct Load {
    pub rows: usize,
    pub in_flight: usize,
    /// The least time from one op's start to the next one's.
    pub interval: Duration,
}

impl Load {
    /// Runs until `is_over` says so of the time that has passed, and reports in JSON.
    pub fn run(
        &self,
        queue: &mut QueuePair<usize>,
        case: &Case,
        plan: &Plan,
        is_over: impl Fn(Duration) -> bool,
    ) -> String {
        let mut ops = rig::ops(plan, self.in_flight, self.rows);
        ops.iter_mut().for_each(|op| fill(op, case));
        // The first use of a buffer locks it.
        let mut idle = rig::run(queue, ops);

        let (mut times, mut starts) = (Vec::with_capacity(1 << 20), VecDeque::new());
        let (start, mut sent) = (Instant::now(), 0);
        while !is_over(start.elapsed()) {
            while !self.interval.is_zero() && start.elapsed() < self.interval * sent {
                std::thread::sleep((self.interval * sent).saturating_sub(start.elapsed()));
            }
            let now = Instant::now();
            let count = queue.enqueue_burst(&mut idle).unwrap();
            starts.extend(std::iter::repeat_n(now, count));
            sent += 1;

            while queue.dequeue_burst(&mut idle, usize::MAX).unwrap() == 0 {
                queue.wait(None).unwrap();
            }
            let now = Instant::now();
            times.extend(starts.drain(..idle.len()).map(|began| now - began));
        }

        let rows_per_s = (times.len() * self.rows) as f64 / start.elapsed().as_secs_f64();
        idle.extend(rig::collect(queue, starts.len()));
        idle.iter().for_each(|op| check(op, case));
        format!(r#"{{{}, "rows_per_s": {rows_per_s}}}"#, percentiles(times))
    }
}

/// Three fields of a JSON object.
pub fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    let [p50, p99] = [50, 99].map(|part| times[times.len() * part / 100].as_secs_f64() * 1e6);
    let worst = times[times.len() - 1].as_secs_f64() * 1e6;
    format!(r#""p50_us": {p50}, "p99_us": {p99}, "worst_us": {worst}"#)
}

fn fill(op: &mut Op<usize>, case: &Case) {
    for (index, first) in case.inputs[0].iter().enumerate() {
        let rooms = op.input_bytes_mut(index).unwrap().chunks_mut(first.len());
        for (room, row) in rooms.zip(case.inputs.iter().cycle()) {
            room.copy_from_slice(&row[index]);
        }
    }
}

fn check(op: &Op<usize>, case: &Case) {
    op.result().unwrap();
    let loosest = case.precisions.last().copied().unwrap_or(Precision::F16);
    for (index, tensor) in op.plan().outputs().iter().enumerate() {
        let results = op.output_bytes(index).unwrap().chunks(tensor.bytes);
        for (result, row) in results.zip(case.outputs.iter().cycle()) {
            let error = error(tensor.element_type, result, &row[index]);
            assert!(
                error <= tolerance(tensor.element_type, loosest),
                "output {index} is off by {error}"
            );
        }
    }
}
