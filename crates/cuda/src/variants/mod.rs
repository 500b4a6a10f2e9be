//! The shapes in which one generated kernel can be compiled and launched. It is pure.
//!
//! The best shape depends on the rows of a batch and on the slice, which the lowering does not know.
//! So it gives each launch a [`Family`], and the tuner times the family's likeliest [`Variant`]s.

mod attention;
mod strips;
mod tiles;

use std::fmt;
use std::sync::Arc;

pub use attention::{AttentionSize, AttentionTile};
pub use strips::{SlideSize, Strip};
pub use tiles::{ProductSize, Tile};

use crate::Capability;
use crate::schedule::{Arguments, Call, Launch, narrow};

/// The threads of a block of `Tail` in `multiply.cuh`.
const TAIL_THREADS: usize = 256;

/// What a plan runs on.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// That for which kernels are compiled.
    pub capability: Capability,
    /// Of the slice.
    pub sms: usize,
}

/// The kind of a launch, with all that the choice of its variant depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// It runs only as its [`Call`] says.
    Fixed,
    /// The same, and it has only maps, so it can share a launch with its like.
    Maps,
    /// A product on the tensor cores.
    Product(ProductSize),
    /// A depthwise convolution or a pool.
    Slide(SlideSize),
    /// Attention on the tensor cores.
    Attention(AttentionSize),
}

/// One shape of a generated kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    /// The launch has no other.
    Only,
    /// A product in tiles of one size.
    Tile(Tile),
    /// The maps that follow a product, where a library has computed its sums.
    Tail,
    /// A window that slides over strips of one size.
    Strip(Strip),
    /// Attention in tiles of one size.
    Attention(AttentionTile),
}

impl Variant {
    pub(crate) fn needs_cluster(self) -> bool {
        matches!(self, Self::Tile(tile) if tile.is_split())
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tile(tile) => write!(formatter, "generated, {tile}"),
            Self::Strip(strip) => write!(formatter, "generated, {strip}"),
            Self::Attention(tile) => write!(formatter, "generated, {tile}"),
            _ => formatter.write_str("generated"),
        }
    }
}

/// The size of a launch.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub blocks: [u32; 2],
    pub threads: u32,
    pub shared_bytes: u32,
    /// How many neighbouring blocks run together and see each other's shared memory.
    pub cluster: u32,
}

impl Grid {
    pub(crate) fn new(blocks: [usize; 2], threads: usize, shared_bytes: usize) -> Self {
        Self {
            blocks: blocks.map(narrow),
            threads: narrow(threads),
            shared_bytes: narrow(shared_bytes),
            cluster: 1,
        }
    }
}

impl Launch {
    /// The variants that may be quickest for `rows` rows, the likeliest first. A launch whose kernel
    /// is not generated has none.
    pub fn variants(&self, rows: usize, target: Target) -> Vec<Variant> {
        match self.family {
            _ if self.source.is_none() => Vec::new(),
            Family::Fixed | Family::Maps => vec![Variant::Only],
            Family::Product(size) => Vec::from_iter(size.tiles(rows, target).map(Variant::Tile)),
            Family::Slide(size) => Vec::from_iter(size.strips(rows, target).map(Variant::Strip)),
            Family::Attention(size) => {
                Vec::from_iter(size.tiles(rows, target).map(Variant::Attention))
            }
        }
    }

    /// Every variant that can run it on a card, however slowly.
    pub fn all_variants(&self, capability: Capability) -> Vec<Variant> {
        match self.family {
            _ if self.source.is_none() => Vec::new(),
            Family::Fixed | Family::Maps => vec![Variant::Only],
            Family::Product(size) => Vec::from_iter(size.all_tiles(capability).map(Variant::Tile)),
            Family::Slide(size) => Vec::from_iter(size.all_strips().map(Variant::Strip)),
            Family::Attention(size) => {
                Vec::from_iter(size.all_tiles(capability).map(Variant::Attention))
            }
        }
    }

    /// The whole source of a variant of its generated kernel.
    pub fn source_of(&self, variant: Variant) -> Arc<str> {
        let name = match variant {
            Variant::Only => "Bounds<512, 1>".to_owned(),
            Variant::Tile(tile) => tile.type_name(),
            Variant::Tail => "Tail".to_owned(),
            Variant::Strip(strip) => strip.type_name(),
            Variant::Attention(tile) => tile.type_name(),
        };
        let source = self.source.as_deref().unwrap_or_default();
        format!("using Variant = {name};\n\n{source}").into()
    }

    /// The size of the kernel's parameter in a variant.
    pub fn parameter_bytes(&self, variant: Variant) -> usize {
        self.prepare(variant, 1).1.size()
    }

    /// The grid and the whole parameter with which a variant computes `rows` rows.
    pub(crate) fn prepare(&self, variant: Variant, rows: usize) -> (Grid, Arguments) {
        let Call {
            blocks, threads, ..
        } = self.call;
        let arguments = self.call.arguments.clone();
        match (self.family, variant) {
            (Family::Product(size), Variant::Tile(tile)) => tile.prepare(size, rows, arguments),
            (Family::Product(size), _) => {
                let grid = Grid::new([size.packs.div_ceil(TAIL_THREADS), rows], TAIL_THREADS, 0);
                (grid, tiles::tiling(arguments, [1; 4]))
            }
            (Family::Slide(size), Variant::Strip(strip)) => strip.prepare(size, rows, arguments),
            (Family::Attention(size), Variant::Attention(tile)) => {
                (tile.grid(size, rows), arguments)
            }
            _ => {
                let grid = Grid {
                    blocks: [blocks, narrow(rows)],
                    threads,
                    shared_bytes: self.call.shared_bytes,
                    cluster: 1,
                };
                (grid, arguments)
            }
        }
    }
}
