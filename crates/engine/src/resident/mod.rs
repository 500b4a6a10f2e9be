//! Tensors that stay in device memory between ops.
//!
//! A tensor never changes, so any number of queues may read it at once, and a tenant cannot change
//! it under a kernel. Its tenant names it by a number of its own choice. An op that names tensors
//! allocates and takes a lock, as one that runs in stages does.

mod lane;
mod plan;
mod row;
mod table;
mod tensor;

pub(crate) use lane::ResidentBatch;
pub(crate) use plan::ResidentPlan;
pub(crate) use table::TensorTable;
pub(crate) use tensor::TensorError;
