//! Streamers, each of which has a thread that samples the whole device.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use microtome::metrics::Stream;

use super::group::Group;
use crate::boundary::{Array, Count, Failure, Handle, Out, Result, object, serve};
use crate::compute::{Context, Device, Event};
use crate::lock;
use crate::sys::*;

/// A sample is a round trip to the device, which a shorter period would keep busy.
const SHORTEST_PERIOD_NS: u32 = 1_000_000;

/// Beyond this many reports, the oldest are dropped.
const CAPACITY: u32 = 1 << 15;

struct Streamer(Arc<Shared>);

struct Shared {
    group: Handle<Group>,
    state: Mutex<State>,
    closed: Condvar,
}

#[derive(Default)]
struct State {
    reports: VecDeque<Vec<u8>>,
    has_dropped: bool,
    /// What ended the sampling.
    failure: Option<microtome::Error>,
    is_closed: bool,
}

struct Sampler {
    stream: Stream,
    period: Duration,
    /// It is signalled whenever this many reports are waiting, and when the sampling fails.
    notification: Option<(Handle<Event>, usize)>,
}

object!(Streamer, _zet_metric_streamer_handle_t, "metric streamer");

serve! {
    zetMetricStreamerOpen => open,
    zetMetricStreamerReadData => read,
    zetMetricStreamerClose => close,
}

impl Sampler {
    fn run(mut self, shared: &Shared) {
        let mut due = Instant::now();
        loop {
            // A late sample covers the time that was missed, so there is nothing to catch up on.
            due = (due + self.period).max(Instant::now());
            let left = due.saturating_duration_since(Instant::now());
            let waited = shared
                .closed
                .wait_timeout_while(lock(&shared.state), left, |state| !state.is_closed);
            if waited.unwrap_or_else(PoisonError::into_inner).0.is_closed {
                return;
            }

            let sample = self.stream.sample();
            let mut state = lock(&shared.state);
            match sample {
                Ok(record) => state.push(shared.group.encode(&record)),
                Err(error) => state.failure = Some(error),
            }
            self.notify(&state);
            if state.failure.is_some() {
                return;
            }
        }
    }

    fn notify(&self, state: &State) {
        if let Some((event, count)) = &self.notification
            && !state.is_closed
            && (state.reports.len() >= *count || state.failure.is_some())
        {
            // It fails only if the device is lost, which ends the client's wait too.
            let _ = event.event.signal();
        }
    }
}

impl State {
    fn push(&mut self, report: Vec<u8>) {
        if self.reports.len() == CAPACITY as usize {
            self.reports.pop_front();
            self.has_dropped = true;
        }
        self.reports.push_back(report);
    }
}

fn open(
    context: Handle<Context>,
    _: Handle<Device>,
    group: Handle<Group>,
    description: &mut zet_metric_streamer_desc_t,
    event: Option<Handle<Event>>,
    streamer: Out<zet_metric_streamer_handle_t>,
) -> Result {
    if let Some(event) = &event {
        event.event.reset()?;
    }
    let stream = context.device.metrics()?.stream(&group.group.name)?;
    description.samplingPeriod = description.samplingPeriod.max(SHORTEST_PERIOD_NS);
    description.notifyEveryNReports = description.notifyEveryNReports.clamp(1, CAPACITY);

    let sampler = Sampler {
        stream,
        period: Duration::from_nanos(description.samplingPeriod.into()),
        notification: event.map(|event| (event, description.notifyEveryNReports as usize)),
    };
    let shared = Arc::new(Shared {
        group,
        state: Mutex::default(),
        closed: Condvar::new(),
    });
    let theirs = shared.clone();
    microtome_os::thread::spawn("microtome-stream", move || sampler.run(&theirs)).map_err(
        |error| {
            let message = format!("cannot start the streamer's thread: {error}");
            Failure::new(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, message)
        },
    )?;
    streamer.set(Handle::new(Streamer(shared)).raw())
}

fn read(
    streamer: Handle<Streamer>,
    most: u32,
    size: Count<usize>,
    target: Array<u8>,
) -> Result<ze_result_t> {
    let (most, report_bytes) = (most.min(CAPACITY) as usize, streamer.0.group.report_bytes());
    let Some(room) = size.room(&target) else {
        size.set(most * report_bytes)?;
        return Ok(ZE_RESULT_SUCCESS);
    };

    let mut state = lock(&streamer.0.state);
    if let Some(error) = state.failure.clone().filter(|_| state.reports.is_empty()) {
        return Err(error.into());
    }
    let count = state.reports.len().min(most).min(room / report_bytes);
    size.bytes(
        &target,
        &state.reports.drain(..count).flatten().collect::<Vec<_>>(),
    )?;
    Ok(match std::mem::take(&mut state.has_dropped) {
        true => ZE_RESULT_WARNING_DROPPED_DATA,
        false => ZE_RESULT_SUCCESS,
    })
}

fn close(streamer: Handle<Streamer>) -> Result {
    lock(&streamer.0.state).is_closed = true;
    streamer.0.closed.notify_all();
    streamer.destroy()
}
