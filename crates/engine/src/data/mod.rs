//! The data path. While nothing changes, it neither allocates, waits for a lock nor calls the kernel.
//! Only the ops that run in stages or name resident tensors do.

mod batch;
mod buffer;
mod lanes;
mod member;
mod model_counters;
mod models;
mod queue;
mod ring;
mod runner;
mod stage_times;
mod staged;
mod work;

pub(crate) use lanes::Lanes;
pub(crate) use model_counters::{ModelCounters, Totals};
pub(crate) use models::{ModelEntry, ModelTable, ServedPlan};
pub(crate) use queue::Queue;
pub(crate) use ring::Ring;
pub(crate) use runner::Runner;
pub(crate) use staged::{Runtime, StagedPlan};
pub(crate) use work::{INVALID, NOT_PROCESSED, SUCCESS, explain_fault};
