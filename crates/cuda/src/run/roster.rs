//! A list of things that others own.

use std::sync::{Arc, Weak};

pub(super) struct Roster<T>(Vec<Weak<T>>);

impl<T> Default for Roster<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Roster<T> {
    /// Also forgets those that have been dropped, since an entry keeps its item's allocation.
    pub(super) fn add(&mut self, item: &Arc<T>) {
        self.0.retain(|known| known.strong_count() > 0);
        self.0.push(Arc::downgrade(item));
    }

    pub(super) fn alive(&self) -> impl Iterator<Item = Arc<T>> {
        self.0.iter().filter_map(Weak::upgrade)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_that_come_and_go_do_not_pile_up() {
        let (mut roster, staying) = (Roster::default(), Arc::new(0));
        roster.add(&staying);
        (1..100).for_each(|number| roster.add(&Arc::new(number)));

        assert_eq!(Vec::from_iter(roster.alive()), [staying]);
        assert_eq!(roster.0.len(), 2);
    }
}
