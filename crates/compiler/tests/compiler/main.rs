//! The compiler through its public face, on models that the tests build.

mod arena;
mod cases;
mod control;
mod files;
mod groups;
mod hostile;
mod memory;
mod models;
mod operators;
mod passes;
mod rows;
mod rules;
mod staged;
mod support;
