//! Chooses how each launch runs, by timing the candidates in the slice itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::estimate::{even_time, longest_time};
use super::modules::{Loaded, Modules};
use super::sizing::Role;
use super::trial::{Trial, fastest};
use crate::cache::fingerprint;
use crate::error::Result;
use crate::kernels::Kernel;
use crate::nvidia::Request;
use crate::nvidia::cublas::{self, Cublas};
use crate::nvidia::cudnn::{self, Cudnn};
use crate::schedule::{Activation, Launch, LibraryCall};
use crate::variants::{Family, Target, Variant};
use crate::{Precision, Slice};

/// Bounds what a tenant can make a slice remember.
const MAX_CHOICES: usize = 4096;

/// How many of a library's suggestions are timed.
const CANDIDATES: usize = 8;

/// A stage is planned while its op waits, and perhaps for lengths that never come again.
const STAGE_CANDIDATES: usize = 2;

/// A kernel that uses no tensor cores is slow on large layers, and timing it there would waste time.
const WORTH_TIMING: Duration = Duration::from_micros(200);

/// Below so many operations for each SM, a product is mostly latency, and ours has the least.
const LIBRARY_WORK_PER_SM: usize = 8 << 20;

/// How much slower than in its trial a launch may run, beside a second batch and busy neighbours.
const MARGIN: u32 = 4;

pub(super) enum Choice {
    /// The kernel that the launch's call names.
    Ours,
    Generated(Loaded),
    Cublas(cublas::Algorithm),
    Cudnn(cudnn::Algorithm),
    /// A library's layer, and then a kernel for the maps that follow it.
    WithTail(Arc<Choice>, Loaded),
}

impl Choice {
    pub(super) fn is_library(&self) -> bool {
        !matches!(self, Self::Ours | Self::Generated(_))
    }

    pub(super) fn name(&self, launch: &Launch) -> String {
        match self {
            Self::Ours => launch.call.kernel.name().into(),
            Self::Generated(kernel) => kernel.variant.to_string(),
            Self::Cublas(_) => "cuBLASLt".into(),
            Self::Cudnn(_) => "cuDNN".into(),
            Self::WithTail(layer, _) => {
                format!("{}, {}", layer.name(launch), Kernel::Generated.name())
            }
        }
    }
}

/// The ways in which a launch may run for some number of rows.
pub(super) struct Offer<'a> {
    variants: Vec<Variant>,
    library: Option<&'a LibraryCall>,
    /// How many suggestions each library is asked for.
    suggestions: usize,
}

impl Offer<'_> {
    /// The variants that must be loaded before it is tuned.
    pub(super) fn kernels(&self) -> impl Iterator<Item = Variant> {
        let tail = self.library.filter(|call| call.needs_tail);
        (self.variants.iter().copied()).chain(tail.map(|_| Variant::Tail))
    }
}

/// Who has a candidate.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Maker {
    Microtome,
    Cublas,
    Cudnn,
}

const MAKERS: [Maker; 3] = [Maker::Microtome, Maker::Cublas, Maker::Cudnn];

/// The winner of a race.
#[derive(Clone)]
struct Winner {
    maker: Maker,
    /// Among its maker's candidates.
    position: usize,
    /// Zero if it was not timed.
    time: Duration,
    /// Present if its maker is a library.
    algorithm: Option<Arc<Choice>>,
}

/// The libraries are started when a layer first needs them, which takes a good part of a second.
#[derive(Default)]
pub(super) struct Tuner {
    pub are_libraries_disabled: bool,
    /// For tests: every launch runs in this one of its variants, counted round, and is not timed.
    #[cfg(feature = "internal-testing")]
    pub forced_variant: Option<usize>,
    /// By a description of the race.
    winners: HashMap<String, Winner>,
    cublas: Option<Arc<Cublas>>,
    cudnn: Option<Arc<Cudnn>>,
}

/// One launch at one number of rows, with its candidates.
pub(super) struct Race<'a> {
    pub trial: Trial<'a>,
    pub offer: &'a Offer<'a>,
    pub modules: &'a Modules,
    pub precision: Precision,
}

impl Tuner {
    pub(super) fn forget(&mut self) {
        self.winners.clear();
    }

    /// Also drops the libraries' handles, which belong to one context.
    pub(super) fn restart(&mut self) {
        self.forget();
        (self.cublas, self.cudnn) = (None, None);
    }

    pub(super) fn offer<'a>(
        &self,
        launch: &'a Launch,
        rows: usize,
        role: Role,
        target: Target,
    ) -> Offer<'a> {
        let mut variants = launch.variants(rows, target);
        if role == Role::Stage {
            // Every further kernel would be compiled while an op waits.
            let first = variants.first().map(|&it| launch.source_of(it));
            let is_whole = |it: &Variant| !it.needs_cluster();
            let whole = variants.iter().copied().find(is_whole);
            variants.retain(|&it| Some(launch.source_of(it)) == first || Some(it) == whole);
        }
        #[cfg(feature = "internal-testing")]
        if let Some(number) = self.forced_variant {
            let all = launch.all_variants(target.capability);
            return Offer {
                variants: Vec::from_iter(all.into_iter().cycle().nth(number)),
                library: None,
                suggestions: 0,
            };
        }

        let is_ours_best = matches!(launch.family, Family::Product(_))
            && target.capability.has_tuned_products()
            && (role == Role::Stage
                || launch.work.saturating_mul(rows) < target.sms * LIBRARY_WORK_PER_SM);
        Offer {
            variants,
            library: (launch.library.as_ref())
                .filter(|_| !self.are_libraries_disabled && !is_ours_best),
            suggestions: match role {
                Role::Model => CANDIDATES,
                Role::Stage => STAGE_CANDIDATES,
            },
        }
    }

    /// How to run a launch, and its worst-case time that way.
    ///
    /// # Safety
    /// The trial's addresses are valid, and nothing else uses its buffers.
    pub(super) unsafe fn choose(&mut self, race: &Race) -> Result<(Arc<Choice>, Duration)> {
        // SAFETY: the caller's promise.
        let winner = unsafe { self.winner(race) }?;
        let (trial, choice) = (&race.trial, race.choice(&winner));
        let sms = trial.slice.worst_case_sms();
        let estimated = longest_time(trial.launch, choice.is_library(), trial.rows, sms);
        Ok((choice, estimated.max(winner.time.saturating_mul(MARGIN))))
    }

    /// # Safety
    /// As for [`Self::choose`].
    unsafe fn winner(&mut self, race: &Race) -> Result<Winner> {
        if race.offer.library.is_none() && race.offer.variants.len() <= 1 {
            return Ok(Winner::ours(0));
        }
        let (key, slice) = (race.describe(), race.trial.slice);
        if let Some(known) = self.winners.get(&key) {
            return Ok(known.clone());
        }

        slice.check_abandoned()?;
        let winner = match self.recall(race, &key) {
            Some(winner) => winner,
            None => {
                // SAFETY: the caller's promise.
                let winner = unsafe { self.run(race) }?;
                slice.remember(&key, &winner.to_bytes());
                winner
            }
        };
        if self.winners.len() == MAX_CHOICES {
            self.forget();
        }
        self.winners.insert(key, winner.clone());
        Ok(winner)
    }

    /// The winner that an earlier process found.
    fn recall(&mut self, race: &Race, key: &str) -> Option<Winner> {
        let bytes = race.trial.slice.recall(key)?;
        let (&[maker, position], nanoseconds) = bytes.split_first_chunk()?;
        let (maker, position) = (*MAKERS.get(usize::from(maker))?, usize::from(position));
        let mut candidates = self.candidates(race, maker, position + 1).ok()?.into_iter();
        Some(Winner {
            time: Duration::from_nanos(u64::from_le_bytes(nanoseconds.try_into().ok()?)),
            ..candidates.nth(position)?
        })
    }

    /// # Safety
    /// As for [`Self::choose`].
    unsafe fn run(&mut self, race: &Race) -> Result<Winner> {
        let (trial, mut candidates) = (&race.trial, Vec::new());
        for maker in MAKERS {
            candidates.extend(self.candidates(race, maker, usize::MAX)?);
        }
        let (launch, sms) = (trial.launch, trial.slice.sm_count());
        candidates.retain(
            |candidate| match (&candidate.algorithm, race.offer.library) {
                // A library's ReLU may turn NaN into zero.
                (Some(algorithm), Some(call)) if call.problem.activation == Activation::Relu => {
                    // SAFETY: the caller's promise.
                    unsafe { trial.keeps_nan(call, algorithm) == Ok(true) }
                }
                (Some(_), _) => true,
                _ => launch.source.is_some() || even_time(launch, trial.rows, sms) <= WORTH_TIMING,
            },
        );

        // SAFETY: the caller's promise.
        let time = |candidate: &Winner| unsafe { trial.time(&race.choice(candidate)) };
        let fastest = fastest(candidates, time, || trial.slice.check_abandoned());
        trial.stream.synchronize()?;
        let whole = (race.offer.variants.iter()).position(|it| !it.needs_cluster());
        let untimed = Winner::ours(whole.unwrap_or(0));
        Ok(fastest?.map_or(untimed, |(time, winner)| Winner { time, ..winner }))
    }

    /// A maker's candidates, of which only the first `wanted` need be there. A library that
    /// declines a problem has none, and our kernel is left to run it.
    fn candidates(&mut self, race: &Race, maker: Maker, wanted: usize) -> Result<Vec<Winner>> {
        if maker == Maker::Microtome {
            return Ok(Vec::from_iter(
                (0..race.offer.variants.len().max(1)).map(Winner::ours),
            ));
        }
        let Some((call, request)) = race.offer.library.zip(race.request()) else {
            return Ok(Vec::new());
        };

        let (trial, context) = (&race.trial, &race.trial.slice.context());
        let algorithms: Vec<_> = match (maker, call.problem.product, call.problem.convolution) {
            (Maker::Cublas, Some(product), _) => {
                let cublas = started(&mut self.cublas, || Cublas::new(context))?;
                let bias = trial.addresses.of(call.operands.bias.place);
                let found = cublas.algorithms(&request, product, bias);
                found.into_iter().flatten().map(Choice::Cublas).collect()
            }
            (Maker::Cudnn, _, Some(convolution)) => {
                let cudnn = started(&mut self.cudnn, || Cudnn::new(context))?;
                let found = cudnn.algorithms(&request, convolution, wanted);
                found.into_iter().flatten().map(Choice::Cudnn).collect()
            }
            _ => Vec::new(),
        };
        let candidate = |(position, algorithm)| Winner {
            maker,
            algorithm: Some(Arc::new(algorithm)),
            ..Winner::ours(position)
        };
        Ok(algorithms.into_iter().enumerate().map(candidate).collect())
    }
}

impl Winner {
    fn ours(position: usize) -> Self {
        Self {
            maker: Maker::Microtome,
            position,
            time: Duration::ZERO,
            algorithm: None,
        }
    }

    fn to_bytes(&self) -> Vec<u8> {
        let position = u8::try_from(self.position).expect("no maker has so many candidates");
        let nanoseconds = u64::try_from(self.time.as_nanos()).unwrap_or(u64::MAX);
        [
            &[self.maker as u8, position][..],
            &nanoseconds.to_le_bytes(),
        ]
        .concat()
    }
}

impl Race<'_> {
    fn request(&self) -> Option<Request> {
        let (slice, sms) = (self.trial.slice, self.trial.slice.sm_count());
        Some(Request {
            problem: self.offer.library?.problem.clone(),
            rows: self.trial.rows,
            precision: self.precision,
            sm_limit: Some(sms).filter(|&sms| sms < slice.card().sm_count()),
            workspace_bytes: self.trial.addresses.workspace.len(),
            candidates: self.offer.suggestions,
        })
    }

    /// All that the outcome depends on, within one slice.
    fn describe(&self) -> String {
        let Trial { launch, rows, .. } = self.trial;
        let (family, variants, request) = (launch.family, &self.offer.variants, self.request());
        let source = launch.source.as_deref().map(fingerprint);
        format!("{rows} {source:?} {family:?} {variants:?} {request:?}")
    }

    fn choice(&self, winner: &Winner) -> Arc<Choice> {
        let kernel = |variant| self.modules.get(self.trial.launch, variant);
        let needs_tail = self.offer.library.is_some_and(|call| call.needs_tail);
        Arc::new(
            match (&winner.algorithm, self.offer.variants.get(winner.position)) {
                (Some(library), _) if needs_tail => {
                    Choice::WithTail(library.clone(), kernel(Variant::Tail))
                }
                (Some(library), _) => return library.clone(),
                (None, Some(&variant)) => Choice::Generated(kernel(variant)),
                (None, None) => Choice::Ours,
            },
        )
    }
}

impl Slice {
    /// What the outcome of a race depends on, beyond its `description`.
    fn cache_key(&self, description: &str) -> Option<String> {
        let libraries = [
            cublas::Api::get().ok()?.version(),
            cudnn::Api::get().ok()?.version(),
        ];
        let (card, sms) = (self.card(), self.sm_count());
        let (name, compiler) = (card.name(), &card.compiler.identity);
        Some(format!(
            "{name} {sms} {compiler} {libraries:?} {description}"
        ))
    }

    /// The outcome of a race, if the card has a cache and that has it.
    pub(super) fn recall(&self, description: &str) -> Option<Vec<u8>> {
        (self.card().cache.as_ref()?).get(&self.cache_key(description)?)
    }

    pub(super) fn remember(&self, description: &str, outcome: &[u8]) {
        if let Some((cache, key)) = self.card().cache.as_ref().zip(self.cache_key(description)) {
            cache.put(&key, outcome);
        }
    }
}

fn started<T>(library: &mut Option<Arc<T>>, start: impl FnOnce() -> Result<T>) -> Result<&Arc<T>> {
    match library {
        Some(library) => Ok(library),
        None => Ok(library.insert(Arc::new(start()?))),
    }
}
