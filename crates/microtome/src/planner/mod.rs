//! The rules that turn a model and its user's wishes into plans, for every way of using a device.

mod batches;
mod cache;
mod shapes;

pub(crate) use batches::FirstAxes;
pub use batches::{Batches, Batching};
pub(crate) use cache::PlanCache;
pub use shapes::{OpenAxis, Shapes};
