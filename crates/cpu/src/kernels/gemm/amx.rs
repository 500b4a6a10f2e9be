//! Products of bytes or of `bfloat16` in the tile registers of AMX, for which Rust has no stable intrinsics.
//!
//! Registers 0 to 3 hold the sums of 32 rows by one panel, 4 and 5 the input, and 6 and 7 the weights.
//! A panel's lines are already what a register wants, and the input is copied to suit.

use std::arch::asm;
use std::arch::x86_64::__m512;
use std::sync::atomic::Ordering;

use zerocopy::FromZeros;

use super::{Arithmetic, Epilogue, PANEL, Product, WORD};
use crate::buffer::LINE;
use crate::simd::Amx;

/// The rows of a register, and the words in each.
const SIDE: usize = 16;

/// Rows that are multiplied together.
const ROWS: usize = 2 * SIDE;

/// With fewer rows, most of a register would idle.
pub const MIN_ROWS: usize = 6;

/// Palette 1, with eight registers of the full size.
#[repr(C, align(64))]
struct Configuration {
    palette: [u8; 16],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

static CONFIGURATION: Configuration = Configuration {
    palette: [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    row_bytes: [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
    rows: [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
};

/// Bytes from one copied row to the next. An odd number of lines spreads them over the cache's sets.
fn pitch(depth: usize) -> usize {
    ((depth / SIDE + 2) | 1) * LINE
}

/// What [`Product::run_in_tiles`] needs for rows of `depth` words.
pub fn scratch_bytes(depth: usize) -> usize {
    ROWS * pitch(depth)
}

impl Product<'_> {
    pub(super) fn suits_tiles(&self) -> bool {
        self.weights.depth() >= SIDE && self.weights.pitch() == PANEL
    }

    /// As [`Self::run_whole`] for words of four bytes or two `bfloat16`, if it [`Self::suits_tiles`].
    pub(super) fn run_in_tiles<A: Arithmetic>(
        &self,
        amx: Amx,
        scratch: &mut [u8],
        epilogue: &mut impl Epilogue,
    ) {
        self.check::<A>(epilogue);
        let (weights, depth) = (self.weights, self.weights.depth());
        assert!(self.suits_tiles() && scratch.len() >= scratch_bytes(depth));
        let (mut sums, pitch) = (<[[__m512; 2]; ROWS]>::new_zeroed(), pitch(depth));

        // SAFETY: `amx` proves that the instructions may run.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &CONFIGURATION, options(nostack, readonly)) };
        for first in (0..self.rows).step_by(ROWS) {
            if self.cancelled.load(Ordering::Relaxed) {
                break;
            }
            let height = ROWS.min(self.rows - first);
            for (row, target) in (first..first + height).zip(scratch.chunks_mut(pitch)) {
                self.copy_row(row, target);
            }
            for column in (0..weights.columns()).step_by(PANEL) {
                let panel = &weights.words()[weights.offset(column)..][..depth * PANEL];
                let (input, columns) = ((scratch.as_ptr(), pitch), column..weights.columns());
                // SAFETY: the registers are configured, the scratch has every row, and the product is checked.
                unsafe {
                    multiply::<A>(input, panel.as_flattened(), height > SIDE, &mut sums);
                    epilogue.store_rows(
                        amx.vectors(),
                        (sums[..height].as_flattened(), 2),
                        first,
                        columns,
                    );
                }
            }
        }
        // SAFETY: as above. Released registers need not be saved when threads switch.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }

    /// Writes the words that are left over from whole steps, padded with zeros, as the first line of
    /// `target`, and the other words from its third line on.
    fn copy_row(&self, row: usize, target: &mut [u8]) {
        let (start, run) = (self.patches.start(row), self.patches.run() * WORD);
        let odd = self.weights.depth() % SIDE * WORD;
        let (head, rest) = target.split_at_mut(2 * LINE - odd);
        for (tap, target) in self.patches.taps().iter().zip(rest.chunks_mut(run)) {
            target.copy_from_slice(&self.input[start + tap..][..run]);
        }
        if odd > 0 {
            head[..LINE].fill(0);
            head[..odd].copy_from_slice(&rest[..odd]);
        }
    }
}

/// Multiplies copied rows by a panel. Unless it `is_tall`, only the first half of the sums are written.
///
/// # Safety
/// The registers must be configured, and `input` must have [`ROWS`] rows as deep as the panel, which
/// has at least [`SIDE`] lines.
#[inline(always)]
unsafe fn multiply<A: Arithmetic>(
    (input, pitch): (*const u8, usize),
    panel: &[u8],
    is_tall: bool,
    sums: &mut [[__m512; 2]; ROWS],
) {
    const STRIDE: usize = PANEL * WORD;
    let depth = panel.len() / STRIDE;
    let odd = depth % SIDE;
    let whole = (0..depth / SIDE).map(|step| ((step + 2) * LINE, odd + step * SIDE));

    // SAFETY: the caller's promises. Each step reads `SIDE` lines that the panel has.
    unsafe {
        asm!(
            "tilezero tmm0",
            "tilezero tmm1",
            "tilezero tmm2",
            "tilezero tmm3",
            options(nostack, nomem)
        );
        for (offset, line) in (odd > 0).then_some((0, 0)).into_iter().chain(whole) {
            macro_rules! step {
                ($dot:literal) => {{
                    asm!(
                        "tileloadd tmm4, [{input} + {pitch}]",
                        "tileloaddt1 tmm6, [{weights} + {stride}]",
                        concat!($dot, " tmm0, tmm4, tmm6"),
                        "tileloaddt1 tmm7, [{weights} + {stride} + 64]",
                        concat!($dot, " tmm1, tmm4, tmm7"),
                        input = in(reg) input.add(offset),
                        pitch = in(reg) pitch,
                        weights = in(reg) panel.as_ptr().add(line * STRIDE),
                        stride = in(reg) STRIDE,
                        options(nostack, readonly),
                    );
                    if is_tall {
                        asm!(
                            "tileloadd tmm5, [{input} + {pitch}]",
                            concat!($dot, " tmm2, tmm5, tmm6"),
                            concat!($dot, " tmm3, tmm5, tmm7"),
                            input = in(reg) input.add(SIDE * pitch + offset),
                            pitch = in(reg) pitch,
                            options(nostack, readonly),
                        );
                    }
                }};
            }
            match A::ELEMENTS {
                WORD => step!("tdpbusd"),
                _ => step!("tdpbf16ps"),
            }
        }

        asm!(
            "tilestored [{sums} + {stride}], tmm0",
            "tilestored [{sums} + {stride} + 64], tmm1",
            sums = in(reg) sums.as_mut_ptr(),
            stride = in(reg) STRIDE,
            options(nostack),
        );
        if is_tall {
            asm!(
                "tilestored [{sums} + {stride}], tmm2",
                "tilestored [{sums} + {stride} + 64], tmm3",
                sums = in(reg) sums[SIDE..].as_mut_ptr(),
                stride = in(reg) STRIDE,
                options(nostack),
            );
        }
    }
}
