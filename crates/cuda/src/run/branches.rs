//! Which launches of a batch must wait for which, so that the others can run side by side. It is pure.

use std::ops::Range;

use crate::schedule::{Launch, Place};

/// The search takes time in the square of the launches, so a longer plan runs in a line.
const MAX_LAUNCHES: usize = 1024;

/// The bytes of a lane that a launch touches.
#[derive(Default)]
pub(super) struct Footprint {
    reads: Vec<Range<usize>>,
    writes: Vec<Range<usize>>,
}

impl Footprint {
    /// `range_of` says where a buffer lies. A library also writes its `workspace`.
    pub(super) fn of(
        launch: &Launch,
        range_of: impl Fn(usize) -> Range<usize>,
        workspace: Option<Range<usize>>,
    ) -> Self {
        let mut footprint = Self {
            reads: Vec::new(),
            writes: Vec::from_iter(workspace),
        };
        for place in launch.call.arguments.places() {
            if let Place::Buffer(buffer) = place {
                match launch.may_write(place) {
                    true => footprint.writes.push(range_of(buffer)),
                    false => footprint.reads.push(range_of(buffer)),
                }
            }
        }
        footprint
    }

    fn disturbs(&self, other: &Self) -> bool {
        let touches = |write: &Range<usize>| {
            let mut touched = other.reads.iter().chain(&other.writes);
            touched.any(|range| range.start < write.end && write.start < range.end)
        };
        self.writes.iter().any(touches)
    }
}

/// For each launch, the fewest earlier ones that it must follow. `None` if few could overlap.
pub(super) fn predecessors(footprints: &[Footprint]) -> Option<Vec<Vec<usize>>> {
    let count = footprints.len();
    if count > MAX_LAUNCHES {
        return None;
    }

    let (mut lists, mut depths) = (Vec::<Vec<usize>>::new(), Vec::new());
    for (position, own) in footprints.iter().enumerate() {
        let (mut list, mut is_implied) = (Vec::new(), vec![false; position]);
        for (earlier, other) in footprints[..position].iter().enumerate().rev() {
            if !is_implied[earlier] {
                if !own.disturbs(other) && !other.disturbs(own) {
                    continue;
                }
                list.push(earlier);
            }
            lists[earlier].iter().for_each(|&it| is_implied[it] = true);
        }
        depths.push(1 + list.iter().map(|&it| depths[it]).max().unwrap_or(0));
        lists.push(list);
    }
    let longest: usize = depths.into_iter().max()?;
    (50 * longest <= 49 * count).then_some(lists)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each number stands for a byte.
    fn launch(reads: &[usize], write: usize) -> Footprint {
        let byte = |&at: &usize| at..at + 1;
        Footprint {
            reads: reads.iter().map(byte).collect(),
            writes: vec![byte(&write)],
        }
    }

    #[test]
    fn two_branches_part_and_join() {
        let diamond = [
            launch(&[], 0),
            launch(&[0], 1),
            launch(&[0], 2),
            launch(&[0, 1, 2], 3),
        ];
        let expected = [vec![], vec![0], vec![0], vec![2, 1]];
        assert_eq!(predecessors(&diamond).unwrap(), expected);
    }

    #[test]
    fn memory_is_not_written_again_until_its_readers_are_done() {
        let reuse = [launch(&[], 0), launch(&[0], 1), launch(&[], 0)];
        assert_eq!(predecessors(&reuse), None);
    }
}
