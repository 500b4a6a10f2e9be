//! Computation on slices. Nothing here knows of graphs, arenas or batches.

pub mod attention;
pub mod cells;
pub mod copy;
pub mod depthwise;
pub mod forest;
pub mod fourier;
pub mod gemm;
pub mod grid;
pub mod maps;
pub mod math;
pub mod matmul;
pub mod mix;
pub mod narrow;
pub mod norm;
pub mod pool;
pub mod reduce;
pub mod resize;
pub mod sliding;
pub mod stack;
pub mod top;
pub mod walk;
pub mod winograd;
