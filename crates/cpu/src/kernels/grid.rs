//! Cuts a matrix of results into rectangles, so that all threads end at about the same time.

use super::walk::Tile;
use crate::team::{Team, cut};

/// A matrix to compute, and how it may be cut.
#[derive(Clone, Copy)]
pub struct Work {
    pub rows: usize,
    pub columns: usize,
    /// The most rows in a part. It is at least `row_unit`, or all the rows.
    pub max_rows: usize,
    /// Parts start at multiples of these.
    pub row_unit: usize,
    pub column_unit: usize,
    pub cycles: Cycles,
}

/// What a part costs.
#[derive(Clone, Copy)]
pub struct Cycles {
    pub per_element: f32,
    /// For fetching and preparing the input of each of its rows.
    pub per_row: f32,
    /// For fetching the weights of each of its columns.
    pub per_column: f32,
}

/// For claiming a part and starting its loops.
const CYCLES_PER_PART: f32 = 1500.0;

/// Threads start late or run slowly, which makes a launch wait for about this much of one more part.
const LATENESS: f32 = 0.3;

/// The parts of a [`Work`].
#[derive(Clone, Copy)]
pub struct Grid {
    work: Work,
    down: usize,
    across: usize,
    pub team: Team,
}

impl Work {
    #[inline]
    #[allow(clippy::cast_possible_truncation, reason = "it is an estimate")]
    pub fn grid(self, team: Team) -> Grid {
        // Weights that one thread can serve are mostly in its cache.
        let per_column = self.rows as f32 * self.cycles.per_element + self.cycles.per_column / 4.0;
        let threads = team.threads((self.columns as f32 * per_column) as usize);
        let down = match self.rows <= self.max_rows {
            true => 1,
            false => (self.rows.div_ceil(self.row_unit)).div_ceil(self.max_rows / self.row_unit),
        };
        let [down, across] = match threads {
            1 => [down, 1],
            _ => self.quickest(threads, down),
        };
        Grid {
            work: self,
            down,
            across,
            team: if threads == 1 { Team::ALONE } else { team },
        }
    }

    /// Tries a few grids whose parts make whole turns of the threads.
    fn quickest(&self, threads: usize, min_down: usize) -> [usize; 2] {
        let (bands, strips) = (
            self.rows.div_ceil(self.row_unit),
            self.columns.div_ceil(self.column_unit),
        );
        let mut best = (f32::INFINITY, [min_down, 1]);

        let few = [1, 2, 3, 4, 6, 8, 12].into_iter();
        let many = [threads, 2 * threads, 4 * threads, 8 * threads].into_iter();
        for across in few
            .filter(|&it| it < strips)
            .chain(many.map(|it| it.min(strips)))
        {
            let columns = self.columns.min(strips.div_ceil(across) * self.column_unit) as f32;
            let min_turns = (min_down * across).div_ceil(threads);
            for turns in [min_turns, 2 * min_turns, 4 * min_turns] {
                let down = bands.min(turns * threads / across);
                let rows = self.rows.min(bands.div_ceil(down) * self.row_unit) as f32;

                let Cycles {
                    per_element,
                    per_row,
                    per_column,
                } = self.cycles;
                let part = rows * (columns * per_element + per_row) + columns * per_column;
                let turns = (down * across).div_ceil(threads) as f32 + LATENESS;
                let cycles = turns * (part + CYCLES_PER_PART);
                if cycles < best.0 {
                    best = (cycles, [down, across]);
                }
            }
        }
        best.1
    }
}

impl Grid {
    #[inline]
    pub fn parts(&self) -> usize {
        self.down * self.across
    }

    /// A thread takes neighbouring parts, so those share whichever is larger: the input or the weights.
    #[inline]
    pub fn part(&self, part: usize) -> Tile {
        let Work {
            rows,
            columns,
            cycles,
            ..
        } = self.work;
        if self.parts() == 1 {
            return Tile {
                lines: 0..rows,
                columns: 0..columns,
            };
        }
        let (band, strip) = match rows as f32 * cycles.per_row < columns as f32 * cycles.per_column
        {
            true => (part % self.down, part / self.down),
            false => (part / self.across, part % self.across),
        };
        Tile {
            lines: cut(rows, self.work.row_unit, self.down, band),
            columns: cut(columns, self.work.column_unit, self.across, strip),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::gemm;

    /// The share of the threads' time in which they have sums to compute.
    fn efficiency([rows, columns, depth]: [usize; 3], threads: usize) -> f32 {
        let work = gemm::work(rows, columns, depth);
        let [down, across] = work.quickest(threads, rows.div_ceil(work.max_rows));
        let grid = Grid {
            work,
            down,
            across,
            team: Team::ALONE,
        };

        let mut loads = vec![0; threads];
        for Tile { lines, columns } in (0..grid.parts()).map(|part| grid.part(part)) {
            assert!(lines.len() <= work.max_rows);
            *loads.iter_mut().min().unwrap() += lines.len() * columns.len();
        }
        assert_eq!(loads.iter().sum::<usize>(), rows * columns);
        (rows * columns) as f32 / (loads.iter().max().unwrap() * threads) as f32
    }

    #[test]
    fn products_of_any_proportions_keep_all_threads_busy() {
        for sizes in [
            [1, 4096, 4096],
            [49, 512, 4608],
            [128, 384, 1536],
            [196, 96, 576],
            [12544, 32, 27],
        ] {
            for threads in [2, 8, 16] {
                let efficiency = efficiency(sizes, threads);
                assert!(
                    efficiency > 0.8,
                    "{sizes:?} on {threads} threads: {efficiency}"
                );
            }
        }
    }
}
