//! Decides how a plan runs each of its numbers of rows: by which kernels, and in which order.

use std::sync::Arc;
use std::time::Duration;

use microtome_compiler::Error;
use microtome_compiler::arena::Layout;

use super::GraphBuilder;
use super::branches::{Footprint, predecessors};
use super::enqueue::{Addresses, Enqueuer};
use super::estimate::Estimate;
use super::sizing::{Role, Sizes};
use super::trial::{Trial, time_graph};
use super::tune::{Choice, Offer, Race};
use crate::cache::fingerprint;
use crate::error::Result;
use crate::nvidia::stream::Stream;
use crate::schedule::{Launch, Schedule};
use crate::{Precision, Slice};

/// With more rows than this, a launch usually fills its slice by itself.
const MAX_BRANCHING_ROWS: usize = 4;

/// A longer batch is not run several times over only to order its launches.
const MAX_BRANCHING_TIME: Duration = Duration::from_secs(1);

/// How one number of rows runs.
pub(super) struct Bucket {
    pub rows: usize,
    /// Of the device's part of a lane.
    pub device_bytes: usize,
    pub offsets: Vec<usize>,
    pub choices: Vec<Arc<Choice>>,
    /// What each launch must follow, if some may run side by side.
    predecessors: Option<Vec<Vec<usize>>>,
    /// The worst-case time of its launches.
    pub longest_time: Duration,
}

impl Bucket {
    /// Gives `rows` rows to a stream that is capturing.
    ///
    /// # Safety
    /// As for every method of [`Enqueuer`].
    pub(super) unsafe fn capture(
        &self,
        enqueuer: &mut Enqueuer,
        launches: &[Launch],
        rows: usize,
        at: &Addresses,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let launch = |enqueuer: &mut Enqueuer, position: usize| unsafe {
            enqueuer.launch(&launches[position], &self.choices[position], rows, at)
        };
        match &self.predecessors {
            // SAFETY: the caller's promise.
            Some(predecessors) => unsafe { enqueuer.branch(predecessors, launch) },
            None => (0..launches.len()).try_for_each(|position| launch(enqueuer, position)),
        }
    }
}

/// A schedule whose weights are on the card, and memory in which to try it.
pub(super) struct Draft<'a> {
    pub slice: &'a Slice,
    pub schedule: &'a Schedule,
    pub sizes: &'a Sizes,
    pub weights: &'a [usize],
    pub role: Role,
    pub precision: Precision,
    /// As large as the device's part of a lane, if the schedule has choices.
    pub scratch: usize,
}

impl Draft<'_> {
    /// Too many rows end the buckets, and one row that is too slow refuses the plan.
    ///
    /// # Safety
    /// Nothing else uses the scratch.
    pub(super) unsafe fn buckets(&self, builder: &mut GraphBuilder) -> Result<Vec<Bucket>, Error> {
        let (launches, slice) = (&self.schedule.launches, self.slice);
        let is_in_time =
            |&rows: &usize| Estimate::untimed(launches, rows, slice.worst_case_sms()).is_in_time();
        let offer_all = |rows| {
            let offer = |launch| builder.tuner.offer(launch, rows, self.role, slice.target());
            (rows, Vec::from_iter(launches.iter().map(offer)))
        };
        let sizes = self.sizes.buckets.iter().copied().take_while(is_in_time);
        let offers: Vec<_> = sizes.map(offer_all).collect();

        let pairs = offers.iter().flat_map(|it| launches.iter().zip(&it.1));
        let kernels = pairs.flat_map(|(launch, offer)| offer.kernels().map(move |it| (launch, it)));
        builder.modules.load(slice, kernels)?;

        let mut buckets = Vec::new();
        for (rows, offers) in &offers {
            // SAFETY: the caller's promise.
            let (bucket, estimate) = unsafe { self.tune(builder, *rows, offers) }?;
            if !buckets.is_empty() && !estimate.is_in_time() {
                break;
            }
            estimate.require_in_time()?;
            // SAFETY: the caller's promise.
            buckets.push(unsafe { self.with_best_order(&builder.stream, bucket) }?);
        }
        Ok(buckets)
    }

    fn addresses<'a>(&'a self, offsets: &'a [usize]) -> Addresses<'a> {
        Addresses {
            device: self.scratch,
            faults: self.scratch,
            workspace: self.sizes.workspace.clone(),
            offsets,
            weights: self.weights,
        }
    }

    /// It stops at the launch that makes the estimate too long.
    ///
    /// # Safety
    /// Nothing else uses the scratch.
    unsafe fn tune(
        &self,
        builder: &mut GraphBuilder,
        rows: usize,
        offers: &[Offer],
    ) -> Result<(Bucket, Estimate<'_>)> {
        let Layout { offsets, bytes } = self.schedule.layout(rows);
        let addresses = self.addresses(&offsets);
        let (mut choices, mut estimate) = (Vec::new(), Estimate::default());
        for (launch, offer) in self.schedule.launches.iter().zip(offers) {
            let race = Race {
                trial: Trial {
                    slice: self.slice,
                    stream: &builder.stream,
                    launch,
                    rows,
                    addresses: &addresses,
                },
                offer,
                modules: &builder.modules,
                precision: self.precision,
            };
            // SAFETY: only a launch with choices is tried, and then the scratch holds every bucket.
            let (choice, time) = unsafe { builder.tuner.choose(&race) }?;
            choices.push(choice);
            estimate.add(launch, time);
            if !estimate.is_in_time() {
                break;
            }
        }

        let bucket = Bucket {
            rows,
            device_bytes: self.sizes.workspace.end + bytes,
            offsets,
            choices,
            predecessors: None,
            longest_time: estimate.total,
        };
        Ok((bucket, estimate))
    }

    /// `line`, or the same launches in branches if that is quicker. A kernel that follows two others
    /// cannot start early, so it often is not.
    ///
    /// # Safety
    /// Nothing else uses the scratch.
    unsafe fn with_best_order(&self, stream: &Stream, line: Bucket) -> Result<Bucket> {
        let may_branch = self.role == Role::Model
            && self.schedule.has_choices()
            && line.rows <= MAX_BRANCHING_ROWS
            && line.longest_time <= MAX_BRANCHING_TIME;
        let Some(branched) = may_branch.then(|| self.branched(&line)).flatten() else {
            return Ok(line);
        };

        let launches = &self.schedule.launches;
        let families = Vec::from_iter(launches.iter().map(|launch| launch.family));
        let shape = format!("{families:?} {:?}", branched.predecessors);
        let key = format!("branches {} {:x}", line.rows, fingerprint(&shape));
        let time = |bucket: &Bucket| {
            self.slice.check_abandoned()?;
            let at = self.addresses(&bucket.offsets);
            let enqueuer = &mut Enqueuer::new(self.slice, stream);
            // SAFETY: the caller's promise. Every kernel checks what it takes from its inputs.
            unsafe {
                time_graph(stream, || {
                    bucket.capture(enqueuer, launches, bucket.rows, &at)
                })
            }
        };
        let is_quicker = match self.slice.recall(&key) {
            Some(outcome) => outcome == [1],
            None => {
                let is_quicker = time(&branched)? < time(&line)?;
                self.slice.remember(&key, &[is_quicker.into()]);
                is_quicker
            }
        };
        Ok(if is_quicker { branched } else { line })
    }

    fn branched(&self, line: &Bucket) -> Option<Bucket> {
        let (schedule, workspace) = (self.schedule, &self.sizes.workspace);
        // A lane has room for the largest bucket, which often spares a small one all reuse.
        let roomy = schedule.roomy_layout(line.rows);
        let (offsets, device_bytes) = match workspace.end.saturating_add(roomy.bytes) {
            bytes if bytes <= self.sizes.device_bytes => (roomy.offsets, bytes),
            _ => (line.offsets.clone(), line.device_bytes),
        };

        let range_of = |buffer: usize| {
            let start = workspace.end + offsets[buffer];
            start..start + schedule.buffers[buffer] * line.rows
        };
        let footprint = |(launch, choice): (&Launch, &Arc<Choice>)| {
            Footprint::of(
                launch,
                range_of,
                choice.is_library().then(|| workspace.clone()),
            )
        };
        let footprints = schedule.launches.iter().zip(&line.choices).map(footprint);
        Some(Bucket {
            predecessors: Some(predecessors(&Vec::from_iter(footprints))?),
            choices: line.choices.clone(),
            offsets,
            device_bytes,
            ..*line
        })
    }
}
