//! Finds the best few values of a line, by selection.

use crate::buffer::Plain;

/// How many values are tested against the threshold at once.
const BLOCK: usize = 32;

/// Up to this many, the best values so far are kept in order.
const MAX_INSERTED: usize = 8;

/// A value that can be ranked by an unsigned number.
pub trait Ranked: Plain + Send + Sync {
    type Rank: Copy + Ord;
    /// A rank above a position, so that ties go to the earlier value.
    type Key: Plain + Ord;
    const BEST: Self::Key;
    const WORST: Self::Key;

    /// Less for a better value. NaN counts as infinity.
    fn rank(self, largest: bool) -> Self::Rank;
    fn key(rank: Self::Rank, position: usize) -> Self::Key;
    /// The rank and the position in a key.
    fn parts(key: Self::Key) -> (Self::Rank, i64);
}

macro_rules! ranked {
    ($type:ty, $rank:ty, $key:ty, |$value:ident| $signed:expr) => {
        #[allow(clippy::cast_possible_truncation, reason = "a key has two halves")]
        impl Ranked for $type {
            type Rank = $rank;
            type Key = $key;
            const BEST: $key = 0;
            const WORST: $key = <$key>::MAX;

            #[inline(always)]
            fn rank(self, largest: bool) -> $rank {
                let ($value, below_sign) = (self, <$rank>::MAX >> 1);
                $signed.cast_unsigned() ^ if largest { below_sign } else { !below_sign }
            }

            #[inline(always)]
            fn key(rank: $rank, position: usize) -> $key {
                <$key>::from(rank) << <$rank>::BITS | position as $key
            }

            #[inline(always)]
            fn parts(key: $key) -> ($rank, i64) {
                ((key >> <$rank>::BITS) as $rank, key as $rank as i64)
            }
        }
    };
    ($type:ty, $rank:ty, $key:ty) => {
        ranked!($type, $rank, $key, |value| {
            // Adding zero makes the two zeros equal.
            let value = if value < <$type>::INFINITY {
                value + 0.0
            } else {
                <$type>::INFINITY
            };
            let bits = value.to_bits().cast_signed();
            bits ^ ((bits >> (<$rank>::BITS - 1)).cast_unsigned() >> 1).cast_signed()
        });
    };
}

ranked!(f32, u32, u64);
ranked!(f64, u64, u128);
ranked!(i32, u32, u64, |value| value);
ranked!(i64, u64, u128, |value| value);

/// How many keys [`select`] needs room for. If that is most of them, it takes them all at once.
pub fn room(length: usize, count: usize) -> usize {
    if length <= 8 * count {
        length
    } else {
        2 * count
    }
}

/// Leaves the keys of the best `count` of `values` at the start of `keys`, in order.
#[inline(always)]
pub fn select<T: Ranked>(values: &[T], count: usize, largest: bool, keys: &mut [T::Key]) {
    match count {
        ..=2 => insert::<T, 2>(values, largest, &mut keys[..count]),
        3..=MAX_INSERTED => insert::<T, MAX_INSERTED>(values, largest, &mut keys[..count]),
        _ => {
            let kept = collect(values, count, largest, keys);
            keys[..kept].select_nth_unstable(count - 1);
            keys[..count].sort_unstable();
        }
    }
}

/// Keeps the best so far in order, in registers.
#[inline(always)]
fn insert<T: Ranked, const ROOM: usize>(values: &[T], largest: bool, keys: &mut [T::Key]) {
    // The slots that are not needed come first, and no key displaces theirs.
    let mut best = [T::WORST; ROOM];
    for (index, slot) in best.iter_mut().enumerate() {
        *slot = if index + keys.len() < ROOM {
            T::BEST
        } else {
            T::WORST
        };
    }
    candidates(
        values,
        largest,
        #[inline(always)]
        |mut key| {
            for slot in &mut best {
                (*slot, key) = (key.min(*slot), key.max(*slot));
            }
            best[ROOM - 1]
        },
    );
    for (key, best) in keys.iter_mut().rev().zip(best.into_iter().rev()) {
        *key = best;
    }
}

/// Puts keys that include the best `count` at the start of `keys`, and returns how many.
#[inline(always)]
fn collect<T: Ranked>(values: &[T], count: usize, largest: bool, keys: &mut [T::Key]) -> usize {
    if keys.len() >= values.len() {
        for (position, (key, value)) in keys.iter_mut().zip(values).enumerate() {
            *key = T::key(value.rank(largest), position);
        }
        return values.len();
    }

    let (mut kept, mut last) = (0, T::WORST);
    candidates(
        values,
        largest,
        #[inline(always)]
        |key| {
            keys[kept] = key;
            kept += 1;
            if kept == keys.len() {
                (kept, last) = (count, *keys.select_nth_unstable(count - 1).1);
            }
            last
        },
    );
    kept
}

/// Gives `keep` the key of each value that may be among the best. It answers with the key to beat.
#[inline(always)]
fn candidates<T: Ranked>(values: &[T], largest: bool, mut keep: impl FnMut(T::Key) -> T::Key) {
    let mut last = T::WORST;
    let (blocks, rest) = values.as_chunks::<BLOCK>();
    for (index, block) in blocks.iter().enumerate() {
        let (threshold, mut passed) = (T::parts(last).0, 0_u32);
        for (lane, value) in block.iter().enumerate() {
            passed |= u32::from(value.rank(largest) < threshold) << lane;
        }
        // An integer may have the very worst rank.
        if last == T::WORST {
            passed = u32::MAX;
        }
        while passed != 0 {
            let lane = passed.trailing_zeros() as usize;
            last = keep(T::key(block[lane].rank(largest), index * BLOCK + lane));
            passed &= passed - 1;
        }
    }
    for (position, value) in (values.len() - rest.len()..).zip(rest) {
        keep(T::key(value.rank(largest), position));
    }
}
