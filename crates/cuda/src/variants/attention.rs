//! The tiles of `attention.cuh`.

use std::fmt;

use super::{Grid, Target};
use crate::Capability;

const WARPS: usize = 4;

/// The attention of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionSize {
    /// Of all images.
    pub(crate) heads: usize,
    pub(crate) queries: usize,
    pub(crate) keys: usize,
    /// Of the keys, and of the values.
    pub(crate) depths: [usize; 2],
    /// Whether an edit loads something for each score, which takes registers.
    pub(crate) has_operands: bool,
}

/// `AttentionTile` in `attention.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionTile {
    key_warps: usize,
    bands: usize,
    keys: usize,
}

impl AttentionSize {
    /// A warp keeps 16 queries of this depth and their sums in its registers.
    pub(crate) const MAX_DEPTH: usize = 256;

    /// The tile that serves any size on any card.
    pub(crate) fn usual_tile(self) -> AttentionTile {
        AttentionTile {
            key_warps: 1,
            bands: 1,
            keys: match self.depths[0].max(self.depths[1]) {
                ..=64 => 64,
                65..=128 => 32,
                _ => 16,
            },
        }
    }

    pub(super) fn all_tiles(self, capability: Capability) -> impl Iterator<Item = AttentionTile> {
        let usual = self.usual_tile();
        // The warps share the keys, which gives four times the blocks.
        let for_few = AttentionTile {
            key_warps: WARPS,
            keys: usual.keys / 2,
            ..usual
        };
        // Two warps share them, which reads them half as often as that does.
        let for_some = AttentionTile {
            key_warps: 2,
            ..usual
        };
        // A warp uses each key that it loads twice, if it has the registers.
        let for_many = AttentionTile { bands: 2, ..usual };

        let tiles = [
            (for_few.keys >= 16).then_some(for_few),
            Some(usual),
            (usual.keys >= 32).then_some(for_some),
            (usual.keys == 64 && !self.has_operands).then_some(for_many),
        ];
        let limit = capability.max_shared_bytes();
        (tiles.into_iter().flatten()).filter(move |tile| tile.shared_bytes(self) <= limit)
    }

    pub(super) fn tiles(self, rows: usize, target: Target) -> impl Iterator<Item = AttentionTile> {
        let fills_slice = self.usual_tile().blocks(self) * rows >= 2 * target.sms;
        (self.all_tiles(target.capability)).filter(move |tile| match (tile.key_warps, tile.bands) {
            (1, 1) => true,
            (2, _) => !fills_slice && self.keys >= 512 && self.queries > 16,
            (1, _) => fills_slice && self.queries > 64,
            _ => (!fills_slice || self.queries <= 16) && self.keys > tile.keys,
        })
    }
}

impl fmt::Display for AttentionTile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.key_warps * self.keys;
        write!(formatter, "tiles of {} by {keys}", self.queries())
    }
}

impl AttentionTile {
    fn queries(self) -> usize {
        WARPS / self.key_warps * self.bands * 16
    }

    pub(super) fn type_name(self) -> String {
        format!(
            "AttentionTile<{}, {}, {}>",
            self.key_warps, self.bands, self.keys
        )
    }

    fn blocks(self, size: AttentionSize) -> usize {
        size.heads * size.queries.div_ceil(self.queries())
    }

    /// Two stages of `Tokens`, for the keys and for the values.
    fn shared_bytes(self, size: AttentionSize) -> usize {
        let pitches = size.depths.map(|depth| depth.next_multiple_of(16) + 8);
        2 * self.key_warps * self.keys * (pitches[0] + pitches[1]) * size_of::<u16>()
    }

    pub(crate) fn grid(self, size: AttentionSize, rows: usize) -> Grid {
        Grid::new(
            [self.blocks(size), rows],
            WARPS * 32,
            self.shared_bytes(size),
        )
    }
}
