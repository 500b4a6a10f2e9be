//! Chooses how each launch runs, by timing the candidates in the slice itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use half::f16;
use zerocopy::IntoBytes;

use super::enqueue::{Addresses, Enqueuer};
use super::estimate::{even_time, longest_time};
use super::modules::Loaded;
use super::sizing::Role;
use crate::error::Result;
use crate::kernels::Kernel;
use crate::nvidia::Request;
use crate::nvidia::cublas::{self, Cublas};
use crate::nvidia::cudnn::{self, Cudnn};
use crate::nvidia::stream::Stream;
use crate::schedule::{Activation, Launch, LibraryCall};
use crate::{Precision, Slice};

/// Bounds what a tenant can make a slice remember.
const MAX_CHOICES: usize = 4096;
/// How many of a library's suggestions are timed.
const CANDIDATES: usize = 8;
/// A stage is planned while its op waits, and perhaps for lengths that never come again.
const STAGE_CANDIDATES: usize = 2;
/// Our kernel is slow on large layers, and timing it there would only waste time.
const WORTH_TIMING: Duration = Duration::from_micros(200);
/// A candidate is timed in a graph, as it will run, and repeated there unless it is this slow.
const SLOW: Duration = Duration::from_millis(1);
const REPEATS: u32 = 8;
const TRIALS: usize = 3;
/// A candidate this slow is judged by its first two runs.
const VERY_SLOW: Duration = Duration::from_millis(250);
/// Once a run of each candidate so far takes this long in all, no other is tried.
const MAX_TUNING_TIME: Duration = Duration::from_secs(2);
/// How much slower than in its trial a launch may run, beside a second batch and busy neighbours.
const MARGIN: u32 = 4;
/// How many elements of its result show whether an algorithm keeps NaN.
const NAN_SAMPLE: usize = 4096;

pub(super) enum Choice {
    Ours,
    Generated(Loaded),
    Cublas(cublas::Algorithm),
    Cudnn(cudnn::Algorithm),
    /// A library's `float16` layer without its ReLU, and then our own.
    ThenRelu(Box<Choice>),
}

impl Choice {
    pub(super) fn is_library(&self) -> bool {
        !matches!(self, Self::Ours | Self::Generated(_))
    }

    pub(super) fn name(&self, launch: &Launch) -> String {
        match self {
            Self::Ours | Self::Generated(_) => launch.call.kernel.name().into(),
            Self::Cublas(_) => "cuBLASLt".into(),
            Self::Cudnn(_) => "cuDNN".into(),
            Self::ThenRelu(layer) => format!("{}, {}", layer.name(launch), Kernel::ReluF16.name()),
        }
    }
}

/// The libraries are started when a layer first needs them, which takes a good part of a second.
#[derive(Default)]
pub(super) struct Tuner {
    pub are_libraries_disabled: bool,
    /// Each with the time that it took, which is zero if it was not timed.
    choices: HashMap<Request, (Arc<Choice>, Duration)>,
    cublas: Option<Arc<Cublas>>,
    cudnn: Option<Arc<Cudnn>>,
}

/// A launch, and memory in which to try it.
pub(super) struct Trial<'a> {
    pub slice: &'a Slice,
    pub stream: &'a Stream,
    pub launch: &'a Launch,
    pub rows: usize,
    pub role: Role,
    pub addresses: &'a Addresses<'a>,
}

impl Tuner {
    pub(super) fn forget(&mut self) {
        self.choices.clear();
    }

    /// Also drops the libraries' handles, which belong to one context.
    pub(super) fn restart(&mut self) {
        self.forget();
        (self.cublas, self.cudnn) = (None, None);
    }

    /// How to run a launch, and its worst-case time that way.
    ///
    /// # Safety
    /// The trial's addresses are valid, and nothing else uses its buffers.
    pub(super) unsafe fn choose(
        &mut self,
        trial: &Trial,
        precision: Precision,
    ) -> Result<(Arc<Choice>, Duration)> {
        // SAFETY: the caller's promise.
        let (choice, measured) = unsafe { self.measure(trial, precision) }?;
        let sms = trial.slice.worst_case_sms();
        let estimated = longest_time(trial.launch, choice.is_library(), trial.rows, sms);
        Ok((choice, estimated.max(measured.saturating_mul(MARGIN))))
    }

    /// # Safety
    /// As for [`Self::choose`].
    unsafe fn measure(
        &mut self,
        trial: &Trial,
        precision: Precision,
    ) -> Result<(Arc<Choice>, Duration)> {
        let call = trial
            .launch
            .library
            .as_ref()
            .filter(|_| !self.are_libraries_disabled);
        let (Some(call), sms) = (call, trial.slice.sm_count()) else {
            return Ok((Arc::new(Choice::Ours), Duration::ZERO));
        };
        let request = Request {
            problem: call.problem.clone(),
            rows: trial.rows,
            precision,
            sm_limit: Some(sms).filter(|&sms| sms < trial.slice.card().sm_count()),
            workspace_bytes: trial.addresses.workspace.len(),
            candidates: match trial.role {
                Role::Model => CANDIDATES,
                Role::Stage => STAGE_CANDIDATES,
            },
        };
        if let Some(known) = self.choices.get(&request) {
            return Ok(known.clone());
        }

        trial.slice.check_abandoned()?;
        let mut candidates = self.candidates(trial, call, &request)?;
        if request.problem.activation == Activation::Relu {
            let offered = candidates.len();
            // SAFETY: the caller's promise.
            candidates.retain(|choice| unsafe { trial.keeps_nan(call, choice) } == Ok(true));
            if candidates.len() < offered {
                let mut plain = request.clone();
                plain.problem.activation = Activation::None;
                let layers = self.candidates(trial, call, &plain)?;
                candidates.extend(layers.into_iter().map(Box::new).map(Choice::ThenRelu));
            }
        }
        if even_time(trial.launch, trial.rows, sms) <= WORTH_TIMING {
            candidates.push(Choice::Ours);
        }
        // SAFETY: the caller's promise.
        let time = |choice: &Choice| unsafe { trial.time(choice) };
        let fastest = fastest(candidates, time, || trial.slice.check_abandoned());
        trial.stream.synchronize()?;

        if self.choices.len() == MAX_CHOICES {
            self.forget();
        }
        let (time, choice) = fastest?.unwrap_or((Duration::ZERO, Choice::Ours));
        let chosen = (Arc::new(choice), time);
        self.choices.insert(request, chosen.clone());
        Ok(chosen)
    }

    /// A library that declines a problem offers no candidate, and our kernel is left to run it.
    fn candidates(
        &mut self,
        trial: &Trial,
        call: &LibraryCall,
        request: &Request,
    ) -> Result<Vec<Choice>> {
        let (context, mut candidates) = (&trial.slice.context(), Vec::new());
        if let Some(product) = call.problem.product {
            let cublas = started(&mut self.cublas, || Cublas::new(context))?;
            let found = cublas.algorithms(
                request,
                product,
                trial.addresses.of(call.operands.bias.place),
            );
            candidates.extend(found.into_iter().flatten().map(Choice::Cublas));
        }
        if let Some(convolution) = call.problem.convolution {
            let cudnn = started(&mut self.cudnn, || Cudnn::new(context))?;
            let found = cudnn.algorithms(request, convolution);
            candidates.extend(found.into_iter().flatten().map(Choice::Cudnn));
        }
        Ok(candidates)
    }
}

/// The first of the quickest candidates, among those that are tried within [`MAX_TUNING_TIME`].
fn fastest<T>(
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

fn started<T>(library: &mut Option<Arc<T>>, start: impl FnOnce() -> Result<T>) -> Result<&Arc<T>> {
    match library {
        Some(library) => Ok(library),
        None => Ok(library.insert(Arc::new(start()?))),
    }
}

impl Trial<'_> {
    /// Whether a `float16` layer gives NaN for an input of NaN. The libraries do not say which of
    /// their kernels do, and some ignore a request for it.
    ///
    /// # Safety
    /// As for [`Tuner::choose`].
    unsafe fn keeps_nan(&self, call: &LibraryCall, choice: &Choice) -> Result<bool> {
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
    /// As for [`Tuner::choose`].
    unsafe fn time(&self, choice: &Choice) -> Result<Duration> {
        let enqueue = |times: u32| {
            let mut enqueuer = Enqueuer::new(self.slice, self.stream);
            // SAFETY: the caller's promise.
            (0..times).try_for_each(|_| unsafe {
                enqueuer.launch(self.launch, choice, self.rows, self.addresses)
            })
        };
        let timed = |run: &dyn Fn() -> Result<()>| {
            let start = Instant::now();
            run()
                .and_then(|()| self.stream.synchronize())
                .map(|()| start.elapsed())
        };

        // The first run loads the kernel, and the second shows roughly how long it takes.
        let first = timed(&|| enqueue(1))?;
        let once = timed(&|| enqueue(1))?;
        if once.min(first) >= VERY_SLOW {
            return Ok(once.min(first));
        }
        let repeats = if once < SLOW { REPEATS } else { 1 };

        let graph = self.stream.capture(|| enqueue(repeats))?;
        // SAFETY: the caller's promise.
        let replay = || unsafe { self.stream.replay(&graph) };
        let mut best = Duration::MAX;
        for _ in 0..TRIALS {
            best = best.min(timed(&replay)?);
        }
        Ok(best / repeats)
    }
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
