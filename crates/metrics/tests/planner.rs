//! The planner against an exhaustive search that shares none of its code.

use microtome_abi::metrics::{Group, Share};
use microtome_metrics::{EXACT_GROUPS, check, domains, plan};
use proptest::collection::vec;
use proptest::prelude::*;

const CAPACITIES: [u32; 2] = [6, 10];
const QUALITIES: u32 = 12;

/// A group as numbers: what it takes of each resource, and bit masks of qualities.
#[derive(Clone, Copy, Debug, Default)]
struct Needs {
    amounts: [u32; 2],
    disturbs: u32,
    measures: u32,
}

impl Needs {
    fn group(&self, name: usize) -> Group {
        let qualities = |mask: u32| {
            let set = (0..QUALITIES).filter(|bit| mask >> bit & 1 == 1);
            set.map(|bit| format!("quality {bit}")).collect()
        };
        let share = |resource: usize| Share {
            resource: format!("slots of kind {resource}"),
            amount: self.amounts[resource],
            capacity: CAPACITIES[resource],
        };
        Group {
            name: format!("g{name}"),
            occupies: (0..2).map(share).filter(|it| it.amount > 0).collect(),
            disturbs: qualities(self.disturbs),
            measures: qualities(self.measures),
            ..Group::default()
        }
    }

    /// The needs of a pass with one more group, if it fits.
    fn with(self, other: Self) -> Option<Self> {
        let amounts = [0, 1].map(|kind| self.amounts[kind] + other.amounts[kind]);
        let fits = amounts[0] <= CAPACITIES[0]
            && amounts[1] <= CAPACITIES[1]
            && self.disturbs & other.measures == 0
            && self.measures & other.disturbs == 0;
        fits.then_some(Self {
            amounts,
            disturbs: self.disturbs | other.disturbs,
            measures: self.measures | other.measures,
        })
    }
}

fn needs() -> impl Strategy<Value = Needs> {
    let few = || vec(0..QUALITIES, 0..3).prop_map(|bits| bits.iter().fold(0, |m, b| m | 1 << b));
    (0..4_u32, 0..6_u32, few(), few()).prop_map(|(first, second, disturbs, measures)| Needs {
        amounts: [first, second],
        disturbs,
        measures,
    })
}

/// Tries every way to put `left` into the passes there are, and up to `spare` new ones.
fn can_pack(left: &[Needs], passes: &mut Vec<Needs>, spare: usize) -> bool {
    let Some((&next, left)) = left.split_first() else {
        return true;
    };
    for index in 0..passes.len() {
        let before = passes[index];
        if let Some(after) = before.with(next) {
            passes[index] = after;
            if can_pack(left, passes, spare) {
                return true;
            }
            passes[index] = before;
        }
    }
    spare > 0 && can_pack(left, &mut [passes, &[next][..]].concat(), spare - 1)
}

fn groups(needs: &[Needs]) -> Vec<Group> {
    let numbered = needs.iter().enumerate();
    numbered.map(|(name, needs)| needs.group(name)).collect()
}

fn together(needs: impl IntoIterator<Item = Needs>) -> bool {
    let mut needs = needs.into_iter();
    needs.try_fold(Needs::default(), Needs::with).is_some()
}

/// How many passes are planned, which must hold each group once and no conflict.
fn passes(needs: &[Needs]) -> usize {
    let passes = plan(&Vec::from_iter(&groups(needs)));

    let mut placed = passes.concat();
    placed.sort_unstable();
    assert_eq!(placed, Vec::from_iter(0..needs.len()));
    for pass in &passes {
        assert!(together(pass.iter().map(|&position| needs[position])));
    }
    passes.len()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn no_plan_has_fewer_passes(needs in vec(needs(), 1..=12)) {
        prop_assert!(!can_pack(&needs, &mut Vec::new(), passes(&needs) - 1));
    }

    #[test]
    fn a_conflict_is_reported_exactly_when_there_is_one(needs in vec(needs(), 0..5)) {
        prop_assert_eq!(check(&Vec::from_iter(&groups(&needs))).is_ok(), together(needs));
    }

    #[test]
    fn the_groups_of_a_domain_all_conflict_and_no_two_domains_could_be_one(
        needs in vec(needs(), 0..12),
    ) {
        let domains = domains(&Vec::from_iter(&groups(&needs)));
        let mut placed = domains.concat();
        placed.sort_unstable();
        prop_assert_eq!(placed, Vec::from_iter(0..needs.len()));

        let excludes = |a: usize, b: usize| a == b || !together([needs[a], needs[b]]);
        for first in &domains {
            for second in &domains {
                let all_conflict = first.iter().all(|&a| second.iter().all(|&b| excludes(a, b)));
                prop_assert_eq!(all_conflict, first == second);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(6))]

    #[test]
    fn nor_at_the_limit_of_the_exact_search(mut needs in vec(needs(), EXACT_GROUPS)) {
        let planned = passes(&needs);
        // The largest first, or the exhaustive search would take minutes.
        needs.sort_by_key(|it| std::cmp::Reverse(it.amounts[0] + it.amounts[1]));
        prop_assert!(!can_pack(&needs, &mut Vec::new(), planned - 1));
    }

    #[test]
    fn hundreds_of_groups_get_a_sound_plan(needs in vec(needs(), 200..300)) {
        prop_assert!(passes(&needs) < needs.len() / 2);
    }
}

fn slots(amount: u32) -> Needs {
    Needs {
        amounts: [0, amount],
        ..Needs::default()
    }
}

#[test]
fn a_packing_that_first_fit_misses_is_found() {
    assert_eq!(passes(&[4, 4, 3, 3, 3, 3].map(slots)), 2);
    assert_eq!(passes(&[]), 0);
}

#[test]
fn a_conflict_names_the_resource_and_who_holds_it() {
    let message = |needs: &[Needs]| {
        let groups = groups(needs);
        check(&Vec::from_iter(&groups)).unwrap_err().to_string()
    };
    assert_eq!(
        message(&[5, 0, 3, 4].map(slots)),
        r#""g3" needs 4 of the 10 slots of kind 1, and "g0" holds 5, and "g2" holds 3"#
    );

    let [disturbs, measures] = [(1, 0), (0, 1)].map(|(disturbs, measures)| Needs {
        disturbs,
        measures,
        ..Needs::default()
    });
    assert_eq!(
        message(&[disturbs, measures]),
        r#""g0" disturbs quality 0, which "g1" measures"#
    );
}
