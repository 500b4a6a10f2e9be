//! Where the elements of a tensor lie, whatever shape the graph gives it.

use microtome_compiler::ir::{View, dense_strides};

/// An extent, and the distance in elements between its steps.
pub type Axis = (usize, isize);

/// Counting through the axes, last one first, visits a tensor's elements in row-major order.
///
/// Axes that continue each other are merged, so a layout does not change with a reshape, and two
/// layouts are equal if they visit the same places. A *packed* one has no offset, gap or repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub offset: usize,
    axes: Vec<Axis>,
}

impl Layout {
    pub fn new(offset: usize, axes: impl IntoIterator<Item = Axis>) -> Self {
        let mut merged: Vec<Axis> = Vec::new();
        for (extent, stride) in axes.into_iter().filter(|&(extent, _)| extent != 1) {
            match merged.last_mut() {
                Some(outer) if outer.1 == stride * extent.cast_signed() => {
                    *outer = (outer.0 * extent, stride);
                }
                _ => merged.push((extent, stride)),
            }
        }
        Self {
            offset,
            axes: merged,
        }
    }

    /// Row-major.
    pub fn dense(elements: usize) -> Self {
        Self::new(0, [(elements, 1)])
    }

    pub fn of(view: &View) -> Self {
        let axes = view.shape.iter().copied().zip(view.strides.iter().copied());
        Self::new(view.offset, axes)
    }

    /// The view that broadcasts a tensor of shape `own` to `whole`.
    pub fn broadcast(own: &[usize], whole: &[usize]) -> Self {
        let (added, aligned) = whole.split_at(whole.len() - own.len());
        let strides = own.iter().zip(dense_strides(own));
        let strides =
            strides.map(|(&extent, stride)| stride.cast_signed() * isize::from(extent != 1));
        let added = added.iter().map(|&extent| (extent, 0));
        Self::new(0, added.chain(aligned.iter().copied().zip(strides)))
    }

    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    pub fn elements(&self) -> usize {
        self.axes.iter().map(|&(extent, _)| extent).product()
    }

    pub fn is_dense(&self) -> bool {
        self.offset == 0 && matches!(self.axes[..], [] | [(_, 1)])
    }

    /// Each axis from the last, with the number of elements that one of its steps passes.
    pub fn weighted(&self) -> impl Iterator<Item = (Axis, usize)> {
        self.axes.iter().rev().scan(1, |weight, &axis| {
            Some((axis, std::mem::replace(weight, *weight * axis.0)))
        })
    }

    /// Where the element with this index lies.
    pub fn place(&self, index: usize) -> usize {
        let digit = |((extent, stride), weight): (Axis, usize)| {
            (index / weight % extent).cast_signed() * stride
        };
        (self.offset).strict_add_signed(self.weighted().map(digit).sum())
    }

    /// Where the elements lie that `view` selects from this tensor, if strides can say that.
    pub fn through(&self, view: &Self) -> Option<Self> {
        if self.is_dense() {
            return Some(view.clone());
        }

        // An index has a digit for each axis. Strides hold as long as no digit carries.
        let digits: Vec<_> = self.weighted().collect();
        let mut offset = self.offset.cast_signed();
        let mut ranges = Vec::new();
        for &((extent, stride), weight) in &digits {
            let first = (view.offset / weight % extent).cast_signed();
            offset += first * stride;
            ranges.push((first, first));
        }

        let mut axes = Vec::new();
        for &(mut count, mut step) in view.axes.iter().rev() {
            while step != 0 && count > 1 {
                let digit = (digits.iter()).rposition(|&(_, it)| it <= step.unsigned_abs())?;
                let ((extent, stride), weight) = digits[digit];
                let leap = step / weight.cast_signed();
                let taken = count.min(extent.div_ceil(leap.unsigned_abs()));
                if step % weight.cast_signed() != 0 || taken == 1 || count % taken != 0 {
                    return None;
                }

                let (reach, (low, high)) = (leap * (taken - 1).cast_signed(), ranges[digit]);
                ranges[digit] = (low + reach.min(0), high + reach.max(0));
                if ranges[digit].0 < 0 || ranges[digit].1 >= extent.cast_signed() {
                    return None;
                }
                axes.push((taken, leap * stride));
                (count, step) = (count / taken, step * taken.cast_signed());
            }
            axes.push((count, 0));
        }
        Some(Self::new(offset.cast_unsigned(), axes.into_iter().rev()))
    }

    /// The positions of the axes, from the outermost in memory.
    fn memory_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.axes.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.axes[axis].1.abs()));
        order
    }

    /// The packed layout that has the axes in the same order in memory.
    pub fn packed(&self) -> Self {
        let (mut axes, mut stride) = (self.axes.clone(), 1);
        for axis in self.memory_order().into_iter().rev() {
            axes[axis].1 = stride;
            stride *= axes[axis].0.cast_signed();
        }
        Self::new(0, axes)
    }

    /// The view that visits this tensor's elements in the order in which they lie.
    pub fn in_memory_order(&self) -> Self {
        let extents: Vec<usize> = self.axes.iter().map(|&(extent, _)| extent).collect();
        let weights = dense_strides(&extents);
        let axis = |axis: usize| (extents[axis], weights[axis].cast_signed());
        Self::new(0, self.memory_order().into_iter().map(axis))
    }

    /// The stride of each of `extents`, none of which may span two axes.
    pub fn strides(&self, extents: &[usize]) -> Vec<isize> {
        let mut axes = self.axes.iter().rev();
        let (mut left, mut stride) = (1, 1);
        let mut strides = vec![1; extents.len()];
        for (own, &extent) in strides.iter_mut().zip(extents).rev() {
            if extent > 1 {
                if left == 1 {
                    (left, stride) = *axes.next().expect("the extents are this tensor's");
                }
                assert!(left.is_multiple_of(extent));
                *own = stride;
                (left, stride) = (left / extent, stride * extent.cast_signed());
            }
        }
        strides
    }

    /// This packed layout around one axis of a tensor, if that axis has a single stride.
    pub fn around(&self, [outer, length, inner]: [usize; 3]) -> Option<Around> {
        if self.is_dense() {
            return Some(Around::dense([outer, length, inner]));
        }
        let mut cuts = Cuts::new(outer * length * inner);
        let fits = length > 1 && cuts.add(self) && cuts.add_all([inner, length * inner]);
        let extents = Some(cuts.extents()).filter(|_| fits)?;

        let axes: Vec<Axis> = extents
            .iter()
            .copied()
            .zip(self.strides(&extents))
            .collect();
        let position = cuts.0.iter().rev().skip(1).position(|&cut| cut == inner)?;
        let stride = axes[position].1.cast_unsigned();
        (axes[position].0 == length).then(|| Around {
            sizes: [outer * inner / stride, length, stride],
            axes,
            position,
        })
    }
}

/// A packed layout, and one axis of it.
pub struct Around {
    /// The number of elements before, along and after the axis in memory.
    pub sizes: [usize; 3],
    axes: Vec<Axis>,
    position: usize,
}

impl Around {
    pub fn dense(sizes @ [outer, length, inner]: [usize; 3]) -> Self {
        let axes = [(outer, length * inner), (length, inner), (inner, 1)];
        Self {
            sizes,
            axes: (axes.map(|(extent, stride)| (extent, stride.cast_signed()))).into(),
            position: 1,
        }
    }

    /// The same order in memory, with `length` entries along the axis.
    pub fn resized(&self, length: usize) -> Layout {
        self.part(length, 0, (length, 1))
    }

    /// Some entries of [`Self::resized`]: `count` of them from `first` on, `step` apart.
    pub fn part(&self, length: usize, first: usize, (count, step): Axis) -> Layout {
        let [_, own, inner] = self.sizes.map(usize::cast_signed);
        let axis = |(position, &(extent, stride)): (usize, &Axis)| match stride {
            _ if position == self.position => (count, step * inner),
            _ if stride >= own * inner => (extent, stride / own * length.cast_signed()),
            _ => (extent, stride),
        };
        Layout::new(
            first * self.sizes[2],
            self.axes.iter().enumerate().map(axis),
        )
    }
}

/// The places at which several layouts start a new axis, as numbers of elements, each dividing the next.
pub struct Cuts(Vec<usize>);

impl Cuts {
    pub fn new(elements: usize) -> Self {
        let mut cuts = vec![1, elements];
        cuts.dedup();
        Self(cuts)
    }

    /// Whether one set of loops can serve `layout` too. If not, nothing changes.
    pub fn add(&mut self, layout: &Layout) -> bool {
        layout.axes.len() < 2 || self.add_all(layout.weighted().map(|(_, weight)| weight))
    }

    pub fn add_all(&mut self, more: impl IntoIterator<Item = usize>) -> bool {
        let mut cuts: Vec<usize> = self.0.iter().copied().chain(more).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let fits = cuts.windows(2).all(|it| it[1].is_multiple_of(it[0]));
        if fits {
            self.0 = cuts;
        }
        fits
    }

    /// The extents of those loops, from the outermost.
    pub fn extents(&self) -> Vec<usize> {
        self.0.windows(2).rev().map(|it| it[1] / it[0]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(layout: &Layout) -> Vec<usize> {
        let spread = |places: Vec<usize>, &(extent, stride): &Axis| {
            let steps = move |place: usize| {
                (0..extent.cast_signed()).map(move |step| place.strict_add_signed(step * stride))
            };
            places.into_iter().flat_map(steps).collect()
        };
        layout.axes.iter().fold(vec![layout.offset], spread)
    }

    /// A transpose of a slice of a tensor that has `elements`, in some shape.
    fn random_view(random: &mut fastrand::Rng, mut elements: usize) -> Layout {
        let (mut axes, mut offset, mut weight) = (Vec::new(), 0, 1_usize);
        while elements > 1 {
            let divisors = (2..=elements).filter(|&it| elements.is_multiple_of(it));
            let extent = random.choice(divisors.collect::<Vec<_>>()).unwrap();
            let (first, count, step) = match random.u8(..8) {
                0 => (extent - 1, extent, -1),
                1 => (1, extent / 2, 2),
                2 => (1, extent - 1, 1),
                3 => (1, 3, 0),
                _ => (0, extent, 1),
            };
            axes.push((count, step * weight.cast_signed()));
            offset += first * weight;
            (weight, elements) = (weight * extent, elements / extent);
        }
        random.shuffle(&mut axes);
        Layout::new(offset, axes)
    }

    #[test]
    fn a_view_of_a_view_selects_what_two_copies_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut composed = 0;
        for _ in 0..3000 {
            let first = random_view(&mut random, 144);
            let second = random_view(&mut random, first.elements());
            if let Some(both) = first.through(&second) {
                let inner = places(&first);
                let expected: Vec<_> = places(&second).iter().map(|&at| inner[at]).collect();
                assert_eq!(places(&both), expected, "{second:?} of {first:?}");
                composed += 1;
            }
        }
        assert!(composed > 1000, "only {composed} views had strides");
    }
}
