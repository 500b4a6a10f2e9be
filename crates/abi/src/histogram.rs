//! The buckets in which latencies are counted: eight to each doubling, from 128 ns to 34 s.

/// How many buckets there are. The first takes all that is shorter, and the last all that is longer.
pub const BUCKETS: usize = DOUBLINGS * PER_DOUBLING;

/// How many buckets span a factor of two.
pub const PER_DOUBLING: usize = 1 << FINE_BITS;

const DOUBLINGS: usize = 28;
const FINE_BITS: usize = 3;
const MIN_BITS: usize = 7;

/// The bucket that counts a latency.
#[inline]
pub fn bucket(nanoseconds: u64) -> usize {
    // A bucket holds its upper bound, as one of Prometheus does.
    let below = nanoseconds.saturating_sub(1).max(1 << MIN_BITS);
    let bits = below.ilog2() as usize;
    let fine = crate::to_usize(below >> (bits - FINE_BITS)) % PER_DOUBLING;
    ((bits - MIN_BITS) * PER_DOUBLING + fine).min(BUCKETS - 1)
}

/// The longest latency that a bucket counts, in nanoseconds.
pub fn upper_bound(bucket: usize) -> u64 {
    let steps = PER_DOUBLING + bucket % PER_DOUBLING + 1;
    (steps as u64) << (bucket / PER_DOUBLING + MIN_BITS - FINE_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_ends_at_its_bound_and_the_next_begins_there() {
        for number in 0..BUCKETS - 1 {
            assert_eq!(bucket(upper_bound(number)), number);
            assert_eq!(bucket(upper_bound(number) + 1), number + 1);
        }
        assert_eq!((bucket(0), bucket(u64::MAX)), (0, BUCKETS - 1));
        assert_eq!(upper_bound(0), 144);
        assert_eq!(upper_bound(BUCKETS - 1), 1 << 35);
    }
}
