//! One GPU, from which slices are cut.

use std::ffi::CString;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::groups::Groups;
use crate::health::Health;
use crate::kernels::{Compiler, fixed_programs};
use crate::lending::{GroupSet, GroupTable, InUse};
use crate::nvidia::driver::{Context, Device, Resource};
use crate::nvidia::{cublas, cudnn, nvrtc};
use crate::{Capability, Slice, lock};

/// cuDNN and cuBLASLt fail in a smaller slice.
const MIN_GROUP_SMS: u32 = 8;
/// Plans are refused if a batch might take a third as long.
pub(crate) const DEADLINE: Duration = Duration::from_secs(30);

/// A GPU, with our kernels compiled for it. Its slices share one fault domain.
pub struct Card {
    name: String,
    sm_count: usize,
    device: Device,
    pub(crate) primary: Arc<Context>,
    resources: Vec<Resource>,
    groups: Mutex<Groups>,
    pub(crate) table: Arc<GroupTable>,
    health: Health,
    /// CUPTI's name for it, once its counters have been asked for.
    pub(crate) chip: OnceLock<Result<CString>>,
    pub(crate) compiler: Compiler,
    /// The code of each of [`fixed_programs`].
    pub(crate) images: Vec<Vec<u8>>,
    pub(crate) cache: Option<Cache>,
    /// That for which the kernels were compiled.
    pub(crate) capability: Capability,
    /// After this long, a batch that is not done fails the card.
    pub(crate) deadline: Duration,
    #[cfg(feature = "internal-testing")]
    pub(crate) trapping_rows: Option<usize>,
}

/// Groups of SMs, which are free again when this is dropped.
pub(crate) struct Lease {
    pub card: Arc<Card>,
    groups: Mutex<Vec<usize>>,
    /// Present unless the groups are lent while they are idle.
    reservation: Mutex<Option<InUse>>,
}

impl Card {
    /// Loads the libraries, and opens the GPU that the driver numbers `ordinal`.
    ///
    /// It keeps nothing on disk, so no slice can learn what another has loaded.
    pub fn open(ordinal: u32) -> Result<Arc<Self>> {
        let device = Device::open(ordinal)?;
        Self::new(device, device.capability()?, None).map(Arc::new)
    }

    /// The same for a process that runs only its own user's models. Kernels and timed choices are
    /// kept in that user's cache.
    pub fn open_with_cache(ordinal: u32) -> Result<Arc<Self>> {
        let device = Device::open(ordinal)?;
        Self::new(device, device.capability()?, Cache::of_user()).map(Arc::new)
    }

    pub(crate) fn new(
        device: Device,
        capability: Capability,
        cache: Option<Cache>,
    ) -> Result<Self> {
        let name = device.name()?;
        if capability < Capability::MIN {
            return Err(Error::Refused(format!(
                "{name} has compute capability {capability}, and the GPU back end needs {} or later",
                Capability::MIN
            )));
        }

        // cuDNN comes last, because it looks for the other two among the libraries already loaded.
        nvrtc::Api::get()?;
        cublas::Api::get()?;
        cudnn::Api::get()?;

        let compiler = Compiler::new(
            capability,
            capability != device.capability()?,
            cache.clone(),
        )?;
        let primary = Arc::new(Context::primary(device)?);
        let resources = device.split(MIN_GROUP_SMS)?;
        let group_sms = resources
            .first()
            .map_or(MIN_GROUP_SMS, |group| group.sm_count);
        Ok(Self {
            name,
            sm_count: device.sm_count()?,
            device,
            primary,
            groups: Mutex::new(Groups::new(resources.len(), group_sms as usize)),
            table: GroupTable::new(resources.len()),
            resources,
            health: Health::default(),
            chip: OnceLock::new(),
            images: compiler.build(fixed_programs().map(|(program, _)| program))?,
            compiler,
            cache,
            capability,
            deadline: DEADLINE,
            #[cfg(feature = "internal-testing")]
            trapping_rows: None,
        })
    }

    /// The product's name, such as `NVIDIA H200`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// That for which its kernels are compiled.
    pub fn capability(&self) -> Capability {
        self.capability
    }

    /// Every SM, those in no group too.
    pub fn sm_count(&self) -> usize {
        self.sm_count
    }

    /// The SMs in a group. A slice is made of whole groups.
    pub fn group_sms(&self) -> usize {
        lock(&self.groups).size()
    }

    /// The number of groups, and so the most slices.
    pub fn group_count(&self) -> usize {
        self.resources.len()
    }

    /// The groups that are in no slice.
    pub fn free_groups(&self) -> usize {
        lock(&self.groups).free()
    }

    /// The memory that no process has taken.
    pub fn free_memory_bytes(&self) -> Result<usize> {
        self.primary.free_bytes()
    }

    /// Why the card has failed, if it has. Then no batch runs again until the process is replaced.
    pub fn fault(&self) -> Option<String> {
        self.health.fault().cloned()
    }

    /// Has the thread that finds the card failed call `alarm` with the reason, before it drops
    /// anything: dropping waits for kernels that may never end. Only the first alarm is kept.
    pub fn on_failure(&self, alarm: fn(&str)) {
        self.health.set_alarm(alarm);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.health.fault().is_some()
    }

    pub(crate) fn fail(&self, reason: impl ToString) {
        self.health.fail(&reason.to_string());
    }

    /// Cuts a slice of `sms` SMs that no other slice has, with an arena of `arena_bytes`.
    pub fn slice(self: &Arc<Self>, sms: usize, arena_bytes: usize) -> Result<Arc<Slice>> {
        let lease = self.lease(sms, arena_bytes)?;
        let context = self.green(&lock(&lease.groups))?;
        Slice::new(lease, context, sms, arena_bytes)
    }

    /// The whole card as one slice, with the SMs that are in no group too.
    pub fn whole(self: &Arc<Self>, arena_bytes: usize) -> Result<Arc<Slice>> {
        let lease = self.lease(self.group_count() * self.group_sms(), arena_bytes)?;
        Slice::new(
            lease,
            Context::primary(self.device)?,
            self.sm_count,
            arena_bytes,
        )
    }

    fn green(&self, groups: &[usize]) -> Result<Context> {
        let resources = groups.iter().map(|&group| self.resources[group]);
        Context::green(&self.primary, resources.collect())
    }

    fn lease(self: &Arc<Self>, sms: usize, arena_bytes: usize) -> Result<Lease> {
        let free = self.free_memory_bytes()?;
        if !(1..=free).contains(&arena_bytes) {
            return Err(Error::Refused(format!(
                "cannot reserve {arena_bytes} bytes on {}, which has {free} free",
                self.name
            )));
        }
        let lease = Lease {
            groups: lock(&self.groups).take(sms)?.into(),
            reservation: Mutex::default(),
            card: self.clone(),
        };
        lease.set_lent(false);
        Ok(lease)
    }

    /// A context of some groups, whoever has them, and its number of SMs.
    pub(crate) fn overlapping_context(&self, groups: GroupSet) -> Result<(Context, usize)> {
        if groups.count() == self.group_count() {
            return Ok((Context::primary(self.device)?, self.sm_count));
        }
        let context = self.green(&Vec::from_iter(groups.iter()))?;
        Ok((context, groups.count() * self.group_sms()))
    }
}

impl Lease {
    pub(crate) fn group_set(&self) -> GroupSet {
        lock(&self.groups).iter().copied().collect()
    }

    pub(crate) fn set_lent(&self, is_lent: bool) {
        *lock(&self.reservation) = (!is_lent).then(|| self.card.table.mark(self.group_set()));
    }

    /// Takes or gives back groups until it has `sms` SMs, and returns a context for those.
    pub(crate) fn resize(&self, sms: usize) -> Result<Context> {
        let (card, mut held) = (&self.card, lock(&self.groups));
        let is_whole = sms == card.sm_count;
        let in_groups = sms.min(card.group_count() * card.group_sms());
        lock(&card.groups).resize(&mut held, in_groups)?;
        if let Some(reservation) = &mut *lock(&self.reservation) {
            *reservation = card.table.mark(held.iter().copied().collect());
        }
        match is_whole {
            true => Context::primary(card.device),
            false => card.green(&held),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.card.groups).give_back(&lock(&self.groups));
    }
}
