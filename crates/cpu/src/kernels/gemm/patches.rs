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
            reach: last_run.saturating_add(run.saturating_mul(WORD)),
        }
    }

    /// A plain matrix whose rows are `stride` bytes apart and `depth` words long.
    #[inline]
    pub fn matrix(stride: usize, depth: usize) -> Self {
        Self {
            starts: None,
            stride,
            taps: &[0],
            run: depth,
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
