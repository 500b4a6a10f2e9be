//! Where the left operand of a product lies in memory.

use super::WORD;

/// The rows of a left operand. Each is a run of words at every tap, counted from the row's start.
///
/// Starts and taps are in bytes and need no alignment.
#[derive(Clone, Copy)]
pub struct Patches<'a> {
    /// Without a list, rows are `stride` apart.
    starts: Option<&'a [usize]>,
    stride: usize,
    taps: &'a [usize],
    run: usize,
    /// Bytes to the end of the furthest run: of any listed row, or else of the first.
    reach: usize,
    mask: Option<Mask<'a>>,
}

/// Says which taps of rows of floats lie in the input. The others are zeros, and a tile leaves out a tap
/// that is so for all its rows. That needs what [`skip_zeros`](super::Packed::skip_zeros) needs.
#[derive(Clone, Copy)]
pub struct Mask<'a> {
    /// For each row, a bit for each tap.
    pub inside: &'a [u64],
    /// One run.
    pub zeros: &'a [u8],
}

impl Mask<'_> {
    pub const MAX_TAPS: usize = u64::BITS as usize;

    /// Points the runs of a tap that are outside at the zeros, and says whether any is inside.
    #[inline(always)]
    pub(super) fn apply<T, const HEIGHT: usize>(
        &self,
        first: usize,
        tap: usize,
        runs: &mut [*const T; HEIGHT],
    ) -> bool {
        let (inside, mut any) = (&self.inside[first..][..HEIGHT], 0);
        for (run, bits) in runs.iter_mut().zip(inside) {
            any |= bits;
            if bits >> tap & 1 == 0 {
                *run = self.zeros.as_ptr().cast();
            }
        }
        any >> tap & 1 == 1
    }
}

impl<'a> Patches<'a> {
    #[inline]
    pub fn new(starts: &'a [usize], taps: &'a [usize], run: usize) -> Self {
        let furthest = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0);
        let last_run = furthest(starts).saturating_add(furthest(taps));
        Self {
            starts: Some(starts),
            stride: 0,
            taps,
            run,
            mask: None,
            reach: last_run.saturating_add(run.saturating_mul(WORD)),
        }
    }

    /// Rows with several taps, whose starts may have wrapped below zero.
    pub fn masked(starts: &'a [usize], taps: &'a [usize], run: usize, mask: Mask<'a>) -> Self {
        assert!((2..=Mask::MAX_TAPS).contains(&taps.len()));
        assert!(mask.inside.len() == starts.len() && mask.zeros.len() >= run * WORD);
        let mut last_run = 0;
        for (start, inside) in starts.iter().zip(mask.inside) {
            for (index, &tap) in taps.iter().enumerate() {
                if inside >> index & 1 == 1 {
                    last_run = start.wrapping_add(tap).max(last_run);
                }
            }
        }
        Self {
            reach: last_run.saturating_add(run * WORD),
            mask: Some(mask),
            ..Self::new(starts, taps, run)
        }
    }

    #[inline(always)]
    pub fn mask(&self) -> Option<&Mask<'a>> {
        self.mask.as_ref()
    }

    /// A plain matrix whose rows are `stride` bytes apart and `depth` words long.
    #[inline]
    pub fn matrix(stride: usize, depth: usize) -> Self {
        Self {
            starts: None,
            stride,
            taps: &[0],
            run: depth,
            mask: None,
            reach: depth.saturating_mul(WORD),
        }
    }

    /// The same with shorter runs.
    #[inline]
    pub fn with_run(self, run: usize) -> Self {
        let reach = self.reach.strict_sub(self.run.strict_sub(run) * WORD);
        Self { run, reach, ..self }
    }

    /// Words in a row.
    #[inline]
    pub fn depth(&self) -> usize {
        self.taps.len() * self.run
    }

    /// Enough bytes of input for the first `rows` rows.
    #[inline]
    pub fn extent(&self, rows: usize) -> usize {
        let before = |last: usize| last.saturating_mul(self.stride).saturating_add(self.reach);
        rows.checked_sub(1).map_or(0, before)
    }

    /// The starts of `HEIGHT` rows.
    #[inline(always)]
    pub fn starts<const HEIGHT: usize>(&self, first: usize) -> [usize; HEIGHT] {
        let mut starts = [0; HEIGHT];
        match self.starts {
            Some(list) => starts.copy_from_slice(&list[first..][..HEIGHT]),
            None => {
                for (row, start) in starts.iter_mut().enumerate() {
                    *start = (first + row) * self.stride;
                }
            }
        }
        starts
    }

    #[inline(always)]
    pub fn start(&self, row: usize) -> usize {
        self.starts::<1>(row)[0]
    }

    #[inline]
    pub fn taps(&self) -> &'a [usize] {
        self.taps
    }

    #[inline]
    pub fn run(&self) -> usize {
        self.run
    }
}
