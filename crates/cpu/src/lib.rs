//! The CPU back end.
//!
//! It owns the SIMD kernels, the packed form of weights, and the lowering of a graph to a list of
//! steps over one arena. It knows nothing of ONNX, queues or tenants, and starts no thread. It is
//! internal to Microtome.
//!
//! From the bottom up: `simd` hides the instruction set, `kernels` compute on slices, `steps` match
//! the nodes of a graph to kernels, `lower` lays the steps out as a `plan`, and a `lane` runs one.
//! A model with open lengths is `segmented` into several plans, whose batches are `ragged`.
//! A large step cuts its work into parts for its `team`, the engine's idle threads.
#![cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, reason = "some is only for wide vectors")
)]

mod backend;
mod batch;
mod buffer;
mod kernels;
mod lane;
mod lone_row;
mod lower;
mod plan;
mod program;
mod ragged;
mod segmented;
mod simd;
mod steps;
mod team;

pub use backend::CpuBackend;
