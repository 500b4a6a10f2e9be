//! The tiles of `multiply.cuh`, and a rough model of which are quickest.

use std::fmt;

use super::{Grid, Target};
use crate::Capability;
use crate::schedule::{Arguments, narrow};

/// As in `multiply.cuh`.
const STEP_BYTES: usize = 128;

/// The height, width and stages of each tile. Two blocks of any of them fit on an SM of Hopper.
const SHAPES: [[usize; 3]; 6] = [
    [64, 32, 8],
    [64, 64, 6],
    [128, 16, 4],
    [128, 32, 4],
    [128, 64, 4],
    [128, 128, 3],
];

/// The most blocks in a cluster that every card with clusters takes.
const MAX_SPLIT: usize = 8;

/// Each further candidate may cost a compilation.
const MAX_CANDIDATES: usize = 3;

/// A product of `pixels` by `depth_bytes` times that by `width`, in each group of each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProductSize {
    pub(crate) pixels: usize,
    pub(crate) depth_bytes: usize,
    pub(crate) width: usize,
    pub(crate) groups: usize,
    /// Whether all rows have the same right factor, so that a tile may span rows.
    pub(crate) shares_weights: bool,
    /// In the output of one row.
    pub(crate) packs: usize,
}

/// What one block of a product computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    height: usize,
    width: usize,
    stages: usize,
    /// How many blocks share its depth. Tiles that differ only in this are one kernel.
    split: usize,
}

impl ProductSize {
    pub(crate) fn steps(self) -> usize {
        self.depth_bytes.div_ceil(STEP_BYTES)
    }

    /// The blocks of one row, where tiles are smallest.
    pub(crate) fn max_blocks(self) -> usize {
        let [height, width, _] = SHAPES[0];
        self.pixels.div_ceil(height) * self.width.div_ceil(width) * self.groups
    }

    pub(super) fn all_tiles(self, capability: Capability) -> impl Iterator<Item = Tile> {
        let max_split = match capability.has_clusters() {
            true => (self.steps() / 2).clamp(1, MAX_SPLIT),
            false => 1,
        };
        let shapes = move |power: u32| {
            SHAPES.map(|[height, width, stages]| Tile {
                height,
                width,
                stages: if capability.has_async_copy() {
                    stages
                } else {
                    2
                },
                split: 1 << power,
            })
        };
        let tiles = (0..=max_split.ilog2()).flat_map(shapes);
        tiles.filter(move |tile| tile.shared_bytes(self) <= capability.max_shared_bytes())
    }

    /// The likeliest tiles. At least one is not split, since a slice may have no room for a cluster.
    pub(super) fn tiles(self, rows: usize, target: Target) -> impl Iterator<Item = Tile> {
        let mut tiles = Vec::from_iter(self.all_tiles(target.capability));
        let cycles = |tile: &Tile| tile.cycles(self, rows, target.sms);
        tiles.sort_by_key(cycles);
        let whole = tiles.iter().copied().find(|tile| tile.split == 1);
        let limit = cycles(&tiles[0]).saturating_mul(3) / 2;
        tiles.retain(|tile| cycles(tile) <= limit);
        tiles.truncate(MAX_CANDIDATES);
        tiles.extend(whole.filter(|whole| !tiles.contains(whole)));
        tiles.into_iter()
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "tiles of {} by {}", self.height, self.width)?;
        match self.split {
            1 => Ok(()),
            parts => write!(formatter, " in {parts} parts"),
        }
    }
}

impl Tile {
    pub(super) fn is_split(self) -> bool {
        self.split > 1
    }

    pub(super) fn type_name(self) -> String {
        format!("Tile<{}, {}, {}>", self.height, self.width, self.stages)
    }

    /// The stages, whose memory then takes the sums.
    fn shared_bytes(self, size: ProductSize) -> usize {
        let stages = self.stages.min(size.steps().div_ceil(self.split));
        let sums = self.height * (self.width + 8) * size_of::<f32>();
        sums.max(stages * (self.height + self.width) * STEP_BYTES)
    }

    /// The pixels that share their weights, and the grid's blocks.
    fn cover(self, size: ProductSize, rows: usize) -> (usize, [usize; 2]) {
        let (pixels, rows) = match size.shares_weights {
            true => (size.pixels * rows, 1),
            false => (size.pixels, rows),
        };
        let tiles = pixels.div_ceil(self.height) * size.width.div_ceil(self.width) * size.groups;
        (pixels, [tiles * self.split, rows])
    }

    /// Roughly the time of the busiest SM. It only has to rank the tiles.
    fn cycles(self, size: ProductSize, rows: usize, sms: usize) -> usize {
        let (_, [blocks, rows]) = self.cover(size, rows);
        let area = self.height * self.width;
        // A step waits for the L2 cache, and not for the tensor cores.
        let step = 3 * (self.height + self.width);
        let joining = if self.is_split() { 600 + area / 16 } else { 0 };
        let block = size.steps().div_ceil(self.split) * step + area / 8 / self.split + joining;
        (blocks * rows).div_ceil(sms).saturating_mul(block + 500)
    }

    pub(super) fn prepare(
        self,
        size: ProductSize,
        rows: usize,
        arguments: Arguments,
    ) -> (Grid, Arguments) {
        let (pixels, blocks) = self.cover(size, rows);
        let grid = Grid {
            cluster: narrow(self.split),
            ..Grid::new(blocks, 2 * self.height, self.shared_bytes(size))
        };
        let column_tiles = size.width.div_ceil(self.width);
        let arguments = tiling(arguments, [pixels, self.split, column_tiles, size.groups]);
        (grid, arguments)
    }
}

/// Adds `Tiling` of `multiply.cuh`.
pub(super) fn tiling(arguments: Arguments, [pixels, divisors @ ..]: [usize; 4]) -> Arguments {
    (divisors.into_iter()).fold(arguments.counts([pixels]), Arguments::divisor)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tiles([pixels, depth, width]: [usize; 3], capability: u32) -> (ProductSize, Vec<Tile>) {
        let size = ProductSize {
            pixels,
            depth_bytes: 2 * depth,
            width,
            groups: 1,
            shares_weights: true,
            packs: pixels * width,
        };
        let target = Target {
            capability: Capability(capability),
            sms: 132,
        };
        (size, size.tiles(1, target).collect())
    }

    #[test]
    fn a_deep_product_of_few_pixels_is_split_only_where_there_are_clusters() {
        let (_, on_hopper) = tiles([49, 4608, 512], 90);
        assert!(on_hopper[0].is_split());
        assert!(on_hopper.iter().any(|tile| !tile.is_split()));
        assert!(!tiles([49, 4608, 512], 89).1.iter().any(|it| it.is_split()));
    }

    #[test]
    fn every_tile_fits_the_shared_memory_of_its_card() {
        // From the table of compute capabilities in CUDA's programming guide.
        for (capability, kibibytes) in [(75, 64), (80, 163), (86, 99), (90, 227), (120, 99)] {
            for shape in [[1, 2, 1], [100_000, 4096, 4096], [100_000, 64, 128]] {
                let (size, tiles) = tiles(shape, capability);
                let largest = tiles.iter().map(|tile| tile.shared_bytes(size)).max();
                assert!(largest.unwrap() <= kibibytes << 10);
            }
        }
    }
}
