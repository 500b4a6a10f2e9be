//! Whole plans, on both sets of kernels, against the compiler's reference run.

mod allocator;
mod attention;
mod bfloats;
mod composites;
mod convolutions;
mod layers;
mod layouts;
mod lifecycle;
mod maps;
mod narrow;
mod not_a_number;
mod quantized;
mod quota;
mod recurrent;
mod segments;
mod support;
mod tensors;
mod transformers;
mod trees;
