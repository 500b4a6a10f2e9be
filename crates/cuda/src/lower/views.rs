//! Strided walks over tensors, and the axes that several of them have in common.

use std::collections::BTreeSet;

use microtome_compiler::ir::{View, dense_strides};

use super::tensors::ChannelsLast;

/// The most axes of a [`Space`]. Any copy of a tensor in any order has no more.
pub(super) const MAX_AXES: usize = 12;

/// A walk from the first element of a tensor.
pub(super) fn walk(shape: &[usize], strides: &[usize]) -> View {
    let strides: Vec<_> = strides.iter().map(|it| it.cast_signed()).collect();
    View::merged(0, shape, &strides)
}

/// Where each element of a tensor lies, when it is stored in `order`.
pub(super) fn stored(order: Option<ChannelsLast>, elements: usize) -> View {
    match order {
        Some(ChannelsLast(shape @ [_, channels, pixels])) => {
            walk(&shape, &[channels * pixels, 1, channels])
        }
        None => walk(&[elements], &[1]),
    }
}

/// The order that [`stored`] turns into `view`, if there is one.
pub(super) fn order_of(view: &View) -> Option<Option<ChannelsLast>> {
    let order = match view.shape[..] {
        [channels, pixels] => Some(ChannelsLast([1, channels, pixels])),
        [images, channels, pixels] => Some(ChannelsLast([images, channels, pixels])),
        _ => None,
    };
    (stored(order, view.shape.iter().product()) == *view).then_some(order)
}

/// Whether `view` repeats nothing, and its neighbours in memory are those of `order`.
pub(super) fn suits(view: &View, ChannelsLast([_, _, pixels]): ChannelsLast) -> bool {
    !view.strides.contains(&0) && stride_at(view, pixels) == 1
}

/// The walk over the input of `inner` that visits what `outer` visits of its output, if strides can
/// express it. They can when no step of `outer` carries from one axis of `inner` into the next.
pub(super) fn compose(outer: &View, inner: &View) -> Option<View> {
    if let [factor] = inner.strides[..] {
        let offset = (inner.offset).checked_add_signed(outer.offset.cast_signed() * factor)?;
        let strides: Vec<_> = outer.strides.iter().map(|it| it * factor).collect();
        return Some(View::merged(offset, &outer.shape, &strides));
    }

    // A reversed axis is followed from its end, and what it becomes is reversed again.
    let axes = outer.shape.iter().zip(&outer.strides);
    let back = axes.map(|(length, stride)| (length - 1) * stride.min(&0).unsigned_abs());
    let start = outer.offset.checked_sub(back.sum())?;

    let places = dense_strides(&inner.shape);
    let digit = |(place, length): (&usize, &usize)| start / place % length;
    let mut furthest: Vec<_> = places.iter().zip(&inner.shape).map(digit).collect();
    let first = furthest.iter().zip(&inner.strides);
    let first = first.map(|(step, stride)| step.cast_signed() * stride);
    let mut offset = inner.offset.checked_add_signed(first.sum())?;

    // Built from the innermost axis outward.
    let mut axes = Vec::new();
    for (&length, &stride) in outer.shape.iter().zip(&outer.strides).rev() {
        let (mut left, mut step) = (length, stride.unsigned_abs());
        while left > 1 && step > 0 {
            let axis = places.iter().position(|&place| place <= step)?;
            let (steps, room) = (step / places[axis], inner.shape[axis]);
            let run = match (left - 1) * steps < room {
                true => left,
                false => room / steps,
            };
            if run < 2 || !step.is_multiple_of(places[axis]) || !left.is_multiple_of(run) {
                return None;
            }
            furthest[axis] += (run - 1) * steps;
            let forward = steps.cast_signed() * inner.strides[axis];
            if stride < 0 {
                offset = offset.checked_add_signed((run - 1).cast_signed() * forward)?;
            }
            axes.push((run, forward * stride.signum()));
            (left, step) = (left / run, step * run);
        }
        axes.push((left, 0));
    }

    let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().rev().unzip();
    let never_carries = furthest.iter().zip(&inner.shape).all(|(at, end)| at < end);
    never_carries.then(|| View::merged(offset, &shape, &strides))
}

/// How far `view` moves from its first step to step number `place`.
pub(super) fn stride_at(view: &View, place: usize) -> isize {
    let mut axes = dense_strides(&view.shape).into_iter().zip(&view.strides);
    let found = axes.find(|&(own, _)| own <= place);
    found.map_or(0, |(own, stride)| stride * (place / own).cast_signed())
}

/// Axes that split those of several walks of one length, so that each walk has a stride along each.
#[derive(Clone)]
pub(super) struct Space {
    /// The steps in one turn of each axis, and then in the whole walk. Each divides the next.
    places: BTreeSet<usize>,
}

impl Space {
    pub(super) fn of(view: &View) -> Self {
        let places = dense_strides(&view.shape).into_iter();
        Self {
            places: places.chain([view.shape.iter().product()]).collect(),
        }
    }

    /// Splits its axes to suit `view` too, if that can be done.
    pub(super) fn admit(&mut self, view: &View) -> bool {
        let places = &self.places | &Self::of(view).places;
        let mut pairs = places.iter().zip(places.iter().skip(1));
        let fits = places.len() <= MAX_AXES + 1
            && pairs.all(|(inner, outer)| outer.is_multiple_of(*inner));
        if fits {
            self.places = places;
        }
        fits
    }

    /// The length of each axis, with the stride of each of `views` along it. They are in the order
    /// in which `target` lies in memory, the innermost first, and joined where all walks allow.
    pub(super) fn axes(&self, target: &View, views: &[&View]) -> Vec<(usize, Vec<isize>)> {
        let mut spans: Vec<_> = self.places.iter().zip(self.places.iter().skip(1)).collect();
        spans.sort_by_key(|&(&place, _)| stride_at(target, place));

        let mut axes: Vec<(usize, Vec<isize>)> = Vec::new();
        for (&place, &end) in spans {
            let strides: Vec<_> = views.iter().map(|view| stride_at(view, place)).collect();
            match axes.last_mut() {
                Some((length, inner))
                    if (inner.iter().zip(&strides))
                        .all(|(inner, &outer)| inner * length.cast_signed() == outer) =>
                {
                    *length *= end / place;
                }
                _ => axes.push((end / place, strides)),
            }
        }
        if axes.is_empty() {
            axes.push((1, vec![0; views.len()]));
        }
        axes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The elements that a walk with the innermost axis first visits.
    fn visits(offset: usize, axes: impl Iterator<Item = (usize, isize)>) -> Vec<usize> {
        axes.fold(vec![offset], |inner, (length, stride)| {
            let moved = |step: usize| {
                (inner.iter()).map(move |at| at.strict_add_signed(step.cast_signed() * stride))
            };
            (0..length).flat_map(moved).collect()
        })
    }

    fn visits_of(view: &View) -> Vec<usize> {
        let axes = view.shape.iter().copied().zip(view.strides.iter().copied());
        visits(view.offset, axes.rev())
    }

    /// A transposed, sliced, reversed or repeated tensor of `elements`.
    fn random_view(random: &mut fastrand::Rng, mut elements: usize) -> View {
        let (mut axes, mut place, mut offset) = (Vec::new(), 1, 0);
        while elements > 1 {
            let length = random.usize(2..=elements);
            if elements.is_multiple_of(length) {
                let stride = isize::try_from(place).unwrap();
                let (start, axis) = match random.u8(..10) {
                    0 => (length / 2, (length - length / 2, stride)),
                    1 => (length - 1, (length, -stride)),
                    2 => (0, (length, 0)),
                    3 => (0, (length.div_ceil(2), 2 * stride)),
                    _ => (0, (length, stride)),
                };
                axes.push(axis);
                (offset, place, elements) =
                    (offset + start * place, place * length, elements / length);
            }
        }
        random.shuffle(&mut axes);
        let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        View::merged(offset, &shape, &strides)
    }

    #[test]
    fn a_composed_walk_visits_what_one_copy_after_the_other_gives() {
        let (mut random, mut composed) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let inner = random_view(&mut random, 144);
            let between = visits_of(&inner);
            let outer = random_view(&mut random, between.len());

            if let Some(both) = compose(&outer, &inner) {
                let expected: Vec<_> = visits_of(&outer).iter().map(|&at| between[at]).collect();
                assert_eq!(visits_of(&both), expected, "{outer:?} of {inner:?}");
                composed += 1;
            }
        }
        assert!(composed > 1000, "{composed}");
    }

    #[test]
    fn a_space_pairs_each_element_of_the_target_with_its_source() {
        let (mut random, mut admitted) = (fastrand::Rng::with_seed(2), 0);
        let target = stored(Some(ChannelsLast([2, 6, 12])), 144);
        for _ in 0..2000 {
            let (view, mut space) = (random_view(&mut random, 144), Space::of(&target));
            if visits_of(&view).len() == 144 && space.admit(&view) {
                let axes = space.axes(&target, &[&view]);
                let read = visits(view.offset, axes.iter().map(|it| (it.0, it.1[0])));

                let in_order: Vec<_> = visits_of(&target).iter().map(|&at| read[at]).collect();
                assert_eq!(in_order, visits_of(&view), "{view:?}");
                admitted += 1;
            }
        }
        assert!(admitted > 200, "{admitted}");
    }
}
