//! Runs a batch as a series of short graphs, each on the slice's own SMs or on a [`Width`].
//!
//! Every piece is captured with the plan's own kernels and addresses, so where it runs changes no
//! bit of a result. A graph runs where it was captured, so the lane's one stream launches them all.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use microtome_compiler::Charge;
use microtome_os::clock;

use super::batch_memory::BatchMemory;
use super::enqueue::Enqueuer;
use super::plan::{GpuPlan, NODE_BYTES};
use super::ports::{Port, Side};
use super::watchdog::Watchdog;
use crate::error::{Error, Result};
use crate::lending::Width;
use crate::nvidia::stream::{Graph, Stream};
use crate::{Slice, lock};

/// How long a piece should take if it had the whole card. An owner that wakes shares its SMs for so long.
const PIECE_TIME: Duration = Duration::from_micros(200);
/// A launch that takes this many times as long stays on the slice's own SMs.
const MAX_OVERRUN: u32 = 5;
/// So does a piece that has once taken this long on a width, as data may make it.
const MAX_WIDE_TIME: Duration = Duration::from_millis(10);
/// A shorter batch would lose more between its pieces than it could gain.
const MIN_BATCH_TIME: Duration = Duration::from_micros(500);

/// What one lane knows of one bucket of a plan.
#[derive(Default)]
pub(super) struct Pieces {
    /// Absent until its launches have been timed, and empty if it does not borrow.
    pieces: Option<Vec<Piece>>,
    /// A graph for each piece.
    own: Option<Graphs>,
    /// With no graphs where they could not be captured.
    wide: Vec<(Weak<Width>, Option<Graphs>)>,
}

#[derive(Debug, PartialEq)]
struct Piece {
    launches: Range<usize>,
    may_borrow: bool,
}

struct Graphs {
    graphs: Vec<Graph>,
    _charge: Charge,
}

/// A batch that is about to start in a lane.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub slice: &'a Slice,
    pub stream: &'a Stream,
    pub memory: &'a BatchMemory,
    pub plan: &'a GpuPlan,
    pub rows: usize,
}

/// How a batch has been started.
pub(super) enum Start {
    /// Not at all: it is to run as one graph.
    Declined,
    /// All of it is enqueued.
    Whole,
    InPieces(Run),
}

/// A batch of which one piece is in flight.
pub(super) struct Run {
    pieces: Arc<Mutex<Pieces>>,
    own_sms: usize,
    current: usize,
    /// Present if the current piece is on a width: the SMs that it borrows, and when it started.
    loan: Option<(usize, u64, Instant)>,
}

impl Job<'_> {
    /// Starts the batch of a slice that is busy enough to borrow.
    ///
    /// # Safety
    /// As for [`GpuPlan::replay`].
    pub(super) unsafe fn start(self) -> Result<Start> {
        let shared = self.plan.pieces(self.memory, self.rows);
        let mut pieces = lock(&shared);
        if self.plan.launches.is_empty() || pieces.pieces.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Start::Declined);
        }

        // The libraries' handles are used under this lock. Whoever has it may keep it for seconds.
        if let Some(width) = self.slice.choose_width()
            && pieces.graphs_on(&width).is_none()
            && let Ok(_builder) = self.slice.builder.try_lock()
        {
            if pieces.pieces.is_none() {
                // SAFETY: the caller's promise.
                let times = unsafe { self.run_timed() }?;
                let speedup = self.slice.card().sm_count() as f64 / self.plan.sm_count as f64;
                pieces.pieces = Some(cut(&times, PIECE_TIME.mul_f64(speedup)));
                return Ok(Start::Whole);
            }
            pieces.capture(self, &width);
        }
        if pieces.own.is_none() || !pieces.has_width() {
            return Ok(Start::Declined);
        }

        drop(pieces);
        let mut run = Run {
            pieces: shared,
            own_sms: self.plan.sm_count,
            current: 0,
            loan: None,
        };
        // SAFETY: the caller's promise.
        unsafe { run.launch(self.slice, self.stream) }?;
        Ok(Start::InPieces(run))
    }

    /// Enqueues some of the launches, and with the first and the last what comes before and after.
    ///
    /// # Safety
    /// As for every method of [`Enqueuer`].
    unsafe fn enqueue(self, stream: &Stream, launches: Range<usize>) -> Result<()> {
        let (Self { plan, memory, .. }, bucket) = (self, self.plan.bucket(self.rows));
        let (rows, at) = (bucket.rows, plan.addresses_in(bucket.rows, memory));
        let small = |side| {
            let ports = plan.ports(side, rows, memory);
            ports.filter(|port| !port.is_large).map(Port::segment)
        };

        let mut enqueuer = Enqueuer::new(self.slice, stream);
        // SAFETY: the caller's promise.
        unsafe {
            if launches.start == 0 {
                enqueuer.copy(small(Side::Input))?;
            }
            for position in launches.clone() {
                enqueuer.launch(
                    &plan.launches[position],
                    &bucket.choices[position],
                    rows,
                    &at,
                )?;
            }
            if launches.end == plan.launches.len() {
                enqueuer.copy(small(Side::Output))?;
                enqueuer.finish(memory, rows)?;
            }
        }
        Ok(())
    }

    /// Runs the batch on the slice's own SMs, and returns the time of each launch.
    ///
    /// # Safety
    /// As for every method of [`Enqueuer`].
    unsafe fn run_timed(self) -> Result<Vec<Duration>> {
        let timed = |position| {
            let (start, mut watchdog) = (Instant::now(), Watchdog::default());
            // SAFETY: the caller's promise.
            unsafe { self.enqueue(self.stream, position..position + 1) }?;
            while !self.stream.is_idle()? {
                watchdog.check(self.slice.card(), self.stream)?;
            }
            Ok(start.elapsed())
        };
        // The copies of large inputs are no part of the first launch.
        self.stream.synchronize()?;
        (0..self.plan.launches.len()).map(timed).collect()
    }

    fn capture(self, stream: &Stream, pieces: &[Piece]) -> Result<Graphs> {
        let bytes = (self.plan.launches.len() + 3) * NODE_BYTES;
        let charge = self.plan.budget.charge(bytes, "a plan's CUDA graphs");
        let charge = charge.map_err(|refusal| Error::Refused(refusal.to_string()))?;
        // SAFETY: nothing runs now. Only the memory's own lane replays the graphs, with this plan.
        let capture =
            |it: &Piece| stream.capture(|| unsafe { self.enqueue(stream, it.launches.clone()) });
        let graphs = pieces.iter().map(capture).collect::<Result<_>>()?;
        stream.synchronize()?;
        Ok(Graphs {
            graphs,
            _charge: charge,
        })
    }
}

impl Pieces {
    fn graphs_on(&self, width: &Arc<Width>) -> Option<&Option<Graphs>> {
        let found = self
            .wide
            .iter()
            .find(|(it, _)| it.as_ptr() == Arc::as_ptr(width));
        found.map(|(_, graphs)| graphs)
    }

    fn has_width(&self) -> bool {
        (self.wide.iter()).any(|(width, graphs)| width.strong_count() > 0 && graphs.is_some())
    }

    /// What fails, as for want of memory, is only something that cannot be borrowed.
    fn capture(&mut self, job: Job, width: &Arc<Width>) {
        let pieces = self.pieces.as_deref().unwrap_or_default();
        if self.own.is_none() {
            self.own = job.capture(&job.plan.stream, pieces).ok();
        }
        self.wide.retain(|(width, _)| width.strong_count() > 0);
        // During a recut a plan may be for more SMs than its slice has, and a library may need them all.
        let stream = Stream::new(&width.context)
            .ok()
            .filter(|_| width.sms > job.plan.sm_count);
        let graphs = stream.and_then(|stream| job.capture(&stream, pieces).ok());
        self.wide.push((Arc::downgrade(width), graphs));
    }
}

impl Run {
    /// # Safety
    /// As for [`GpuPlan::replay`].
    unsafe fn launch(&mut self, slice: &Slice, stream: &Stream) -> Result<()> {
        let pieces = lock(&self.pieces);
        let may_borrow = (pieces.pieces.as_ref()).is_some_and(|it| it[self.current].may_borrow);
        let width = may_borrow.then(|| slice.choose_width()).flatten();
        let wide = width.and_then(|width| Some((pieces.graphs_on(&width)?.as_ref()?, width.sms)));

        self.loan = wide.map(|(_, sms)| (sms - self.own_sms, clock::now(), Instant::now()));
        let graphs = wide.map(|(graphs, _)| graphs).or(pieces.own.as_ref());
        let graphs = graphs.expect("a run has the slice's own graphs");
        // SAFETY: the caller's promise.
        unsafe { stream.replay(&graphs.graphs[self.current]) }
    }

    /// Starts the next piece if the current one is over. Returns whether that was the last.
    ///
    /// # Safety
    /// As for [`GpuPlan::replay`].
    pub(super) unsafe fn advance(&mut self, slice: &Slice, stream: &Stream) -> Result<bool> {
        // Read first, since this thread may itself be held up after its look at the stream.
        let is_late = self
            .loan
            .is_some_and(|(.., start)| start.elapsed() > MAX_WIDE_TIME);
        let is_over = stream.is_idle()?;
        let mut shared = lock(&self.pieces);
        let pieces = shared.pieces.as_deref_mut().unwrap_or_default();
        if !is_over {
            pieces[self.current].may_borrow &= !is_late;
            return Ok(false);
        }

        if let Some((sms, start, _)) = self.loan.take() {
            slice.with_borrower(|borrower| borrower.count(sms, start));
        }
        self.current += 1;
        if self.current == pieces.len() {
            return Ok(true);
        }
        drop(shared);
        // SAFETY: the caller's promise.
        unsafe { self.launch(slice, stream) }.map(|()| false)
    }
}

/// Groups launches of these times into pieces of about `limit`. There are none if they are too short.
fn cut(times: &[Duration], limit: Duration) -> Vec<Piece> {
    if times.iter().sum::<Duration>() < MIN_BATCH_TIME {
        return Vec::new();
    }
    let (mut pieces, mut length) = (Vec::<Piece>::new(), Duration::ZERO);
    for (position, &time) in times.iter().enumerate() {
        match pieces.last_mut() {
            Some(last) if length + time <= limit => {
                last.launches.end += 1;
                length += time;
            }
            _ => {
                pieces.push(Piece {
                    launches: position..position + 1,
                    may_borrow: time <= limit * MAX_OVERRUN,
                });
                length = time;
            }
        }
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_short_and_a_launch_that_is_too_long_stays_on_its_own_sms() {
        let pieces = |times: &[u64]| {
            let times = Vec::from_iter(times.iter().copied().map(Duration::from_micros));
            let pieces = cut(&times, Duration::from_millis(1)).into_iter();
            Vec::from_iter(pieces.map(|it| (it.launches, it.may_borrow)))
        };

        let expected = [
            (0..2, true),
            (2..3, true),
            (3..4, false),
            (4..5, true),
            (5..7, true),
        ];
        assert_eq!(pieces(&[400, 600, 1, 5001, 5000, 10, 10]), expected);
        assert_eq!(pieces(&[100, 100]), []);
    }
}
