//! A list of weak references.

use std::sync::{Arc, Weak};

pub(super) struct WeakList<T>(Vec<Weak<T>>);

impl<T> Default for WeakList<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> WeakList<T> {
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
        let (mut list, staying) = (WeakList::default(), Arc::new(0));
        list.add(&staying);
        (1..100).for_each(|number| list.add(&Arc::new(number)));

        assert_eq!(Vec::from_iter(list.alive()), [staying]);
        assert_eq!(list.0.len(), 2);
    }
}
