//! Drives the real `microtome` program, as a user does.

mod bench;
mod info;
mod input_files;
mod memory;
mod output_files;
mod run;
mod stages;
mod support;
mod usage;
