//! `microtome serve` with real workers and tenants. Every process here is started by the test.

mod conformance;
mod counters;
mod faults;
mod labels;
mod lending;
mod metrics;
mod operator;
mod protocol;
mod recut;
mod reliability;
mod reload;
mod sharing;
mod support;
mod surroundings;
mod tenancy;
mod tenant;
