//! The groups that there are, what each needs, and whether this device can collect it.

use microtome_abi::metrics::{Group, Share};

use super::perf::{self, EventSet};
use super::{Definition, define, layers, os, totals, values};
use crate::Engine;
use crate::probe::CardCounter::{
    self, DramRead, DramWritten, L2Traffic, Occupancy, SmActive, TensorActive,
};
use crate::probe::Probe;

const END_TO_END: &str = "end-to-end time";
const LAYER_TIME: &str = "the time of each layer";
const CPU_WORK: &str = "the processor's work";
const CARD_CACHE: &str = "the card's caches";

/// The name, the description and the counters of each group of a GPU.
const CARD_SETS: [(&str, &str, &[CardCounter]); 4] = [
    (
        "gpu-sm",
        "SM and tensor core activity per layer",
        &[SmActive, TensorActive],
    ),
    ("gpu-occupancy", "Warp occupancy per layer", &[Occupancy]),
    (
        "gpu-dram",
        "DRAM traffic per layer",
        &[DramRead, DramWritten],
    ),
    ("gpu-l2", "L2 traffic per layer", &[L2Traffic]),
];

/// How a group is collected.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Queue,
    Latency,
    Os,
    Cpu(&'static EventSet),
    Layers(Probe<'static>),
}

/// Every group, and at the same position its kind.
#[derive(Default)]
pub(crate) struct Catalogue {
    pub groups: Vec<Group>,
    pub kinds: Vec<Kind>,
}

impl Catalogue {
    /// Tries what the kernel and the back end offer.
    pub(crate) fn discover(engine: &Engine) -> Self {
        let mut catalogue = Self::default();
        catalogue.add_totals();
        catalogue.add_layers();
        catalogue.add_thread_counters();
        catalogue.add_card_counters(|counters| match engine.settings().is_embedded() {
            true => engine.backend.counter_passes(counters),
            false => Err(
                "a card's counters span every VF, so they are the operator's: \
                          use --device cuda:N"
                    .to_owned(),
            ),
        });
        catalogue
    }

    fn add(&mut self, kind: Kind, about: [&str; 2], metrics: &[Definition]) -> &mut Group {
        let [name, description] = about.map(str::to_owned);
        let per_layer = matches!(kind, Kind::Layers(_));
        let position = if per_layer {
            &[layers::POSITION][..]
        } else {
            &[]
        };

        self.kinds.push(kind);
        self.groups.push_mut(Group {
            name,
            description,
            metrics: define(&[position, metrics].concat()),
            per_layer,
            streams: matches!(kind, Kind::Queue | Kind::Latency),
            ..Group::default()
        })
    }

    fn add_totals(&mut self) {
        let about = ["queue", "Ops, rows, batches and busy time"];
        self.add(Kind::Queue, about, totals::QUEUE).measures = names(&[END_TO_END]);

        let about = [
            "latency",
            "Latency, split into waiting, copying and computing",
        ];
        self.add(Kind::Latency, about, totals::LATENCY).measures = names(&[END_TO_END]);
    }

    fn add_layers(&mut self) {
        let about = ["layers", "Time, FLOP/s and bytes per layer"];
        let group = self.add(Kind::Layers(Probe::Time), about, layers::TIME);
        group.measures = names(&[LAYER_TIME]);
        group.disturbs = names(&[END_TO_END, CPU_WORK]);

        // It reads every tensor once more, between the layers.
        let about = ["values", "Ranges, NaNs and saturation per tensor"];
        let group = self.add(Kind::Layers(Probe::Values), about, values::METRICS);
        group.disturbs = names(&[END_TO_END, LAYER_TIME, CPU_WORK, CARD_CACHE]);
    }

    fn add_thread_counters(&mut self) {
        let about = ["os", "Processor time, page faults and context switches"];
        let group = self.add(Kind::Os, about, os::METRICS);
        group.measures = names(&[CPU_WORK]);
        group.unavailable = os::Usage::read()
            .err()
            .map(|error| format!("getrusage fails: {error}"));

        for set in &perf::SETS {
            let group = self.add(Kind::Cpu(set), [set.name, set.description], &set.metrics);
            group.measures = names(&[CPU_WORK]);
            match perf::slots(&set.events, perf::try_events) {
                Ok((amount, capacity)) => group.occupies.push(Share {
                    resource: "PMU slots".to_owned(),
                    amount,
                    capacity,
                }),
                Err(reason) => group.unavailable = Some(reason),
            }
        }
    }

    /// `passes` asks the card how many passes some counters need. The planner knows only
    /// resources, so each smallest set of groups that does not fit in one pass is declared as a
    /// resource with room for all of those groups but one.
    fn add_card_counters(&mut self, passes: impl Fn(&[CardCounter]) -> Result<usize, String>) {
        let first = self.groups.len();
        for (name, description, counters) in CARD_SETS {
            let metrics = Vec::from_iter(counters.iter().copied().map(layers::counter_metric));
            let kind = Kind::Layers(Probe::Counters(counters));
            let group = self.add(kind, [name, description], &metrics);
            group.measures = names(&[CARD_CACHE]);
            group.disturbs = names(&[END_TO_END, LAYER_TIME, CPU_WORK]);
        }
        let groups = &mut self.groups[first..];

        // Each set is a bit mask, so counting up visits its subsets before it.
        let mut refused: Vec<u32> = Vec::new();
        for set in 1..1_u32 << CARD_SETS.len() {
            if refused.iter().any(|smaller| smaller & !set == 0) {
                continue;
            }
            let members = Vec::from_iter((0..CARD_SETS.len()).filter(|it| set >> it & 1 == 1));
            let counters = members.iter().flat_map(|&member| CARD_SETS[member].2);
            let reason = match passes(&Vec::from_iter(counters.copied())) {
                Ok(..=1) => continue,
                Ok(count) => format!("this card needs {count} passes for it"),
                Err(reason) => reason,
            };
            refused.push(set);

            if let [only] = members[..] {
                groups[only].unavailable = Some(reason);
                continue;
            }
            let rivals = Vec::from_iter(members.iter().map(|&member| CARD_SETS[member].0));
            let share = Share {
                resource: format!("places in a CUPTI pass for {}", rivals.join(", ")),
                amount: 1,
                capacity: set.count_ones() - 1,
            };
            for member in members {
                groups[member].occupies.push(share.clone());
            }
        }
    }
}

fn names(resources: &[&str]) -> Vec<String> {
    resources.iter().copied().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cards_groups_conflict_exactly_where_its_own_rule_needs_a_second_pass() {
        for room in 1..=CardCounter::ALL.len() {
            let mut catalogue = Catalogue::default();
            catalogue.add_card_counters(|counters| Ok(counters.len().div_ceil(room)));

            for set in 1..1 << CARD_SETS.len() {
                let members = (0..CARD_SETS.len()).filter(|it| set >> it & 1 == 1);
                let groups = Vec::from_iter(members.clone().map(|it| &catalogue.groups[it]));
                let counters: usize = members.map(|it| CARD_SETS[it].2.len()).sum();

                let allowed = groups.iter().all(|group| group.unavailable.is_none())
                    && microtome_metrics::check(&groups).is_ok();
                assert_eq!(
                    allowed,
                    counters <= room,
                    "set {set:04b} in room for {room}"
                );
            }
        }
    }
}
