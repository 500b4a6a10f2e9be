//! What each VF did between the last two readings, and how busy it was before.

use std::collections::{BTreeMap, VecDeque};

use microtome::operator::{VfActivity, VfInfo, Work};

/// More readings than a terminal has columns.
const MAX_READINGS: usize = 512;

/// By the VF's id.
#[derive(Default)]
pub struct History(pub BTreeMap<u32, VfHistory>);

pub struct VfHistory {
    latest: VfActivity,
    /// The share of each interval for which it was active, the newest last.
    pub utilisation: VecDeque<f64>,
    /// Absent until there are two readings.
    pub interval: Option<Interval>,
}

pub struct Interval {
    pub seconds: f64,
    /// How many cores or SMs of its neighbours it had at work, on average.
    pub borrowed: f64,
    pub work: Work,
    /// The one with the most ops first.
    pub models: Vec<(String, Work)>,
}

impl History {
    pub fn add(&mut self, vfs: Vec<VfActivity>) {
        let mut earlier = std::mem::take(&mut self.0);
        for latest in vfs {
            let id = latest.vf.id;
            let mut track = VfHistory {
                latest,
                utilisation: VecDeque::new(),
                interval: None,
            };
            let is_same = |before: &VfHistory| {
                let (before, now) = (before.vf(), track.vf());
                before.generation == now.generation && before.sampled_ns < now.sampled_ns
            };
            if let Some(before) = earlier.remove(&id).filter(is_same) {
                track.follow(before);
            }
            self.0.insert(id, track);
        }
    }
}

impl VfHistory {
    pub fn vf(&self) -> &VfInfo {
        &self.latest.vf
    }

    fn follow(&mut self, before: Self) {
        let sampled = (self.vf().sampled_ns - before.vf().sampled_ns) as f64;
        let active = self.vf().active_ns.saturating_sub(before.vf().active_ns) as f64;
        let borrowed = (self.vf().borrowed_ns).saturating_sub(before.vf().borrowed_ns);
        self.utilisation = before.utilisation;
        self.utilisation.push_back(active / sampled);
        if self.utilisation.len() > MAX_READINGS {
            self.utilisation.pop_front();
        }

        let change = |(name, work): (&String, &Work)| {
            let earlier = before.latest.models.get(name);
            (
                name.clone(),
                work.since(earlier.unwrap_or(&Work::default())),
            )
        };
        let mut models = Vec::from_iter(self.latest.models.iter().map(change));
        models.sort_by_key(|(_, work)| std::cmp::Reverse(work.ops));
        self.interval = Some(Interval {
            seconds: sampled / 1e9,
            borrowed: borrowed as f64 / sampled,
            work: self.latest.work.since(&before.latest.work),
            models,
        });
    }
}
