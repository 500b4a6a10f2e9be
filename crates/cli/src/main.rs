//! The `microtome` program.
//!
//! It owns flags and what is printed, and is internal. It holds no rule about
//! models or devices: it reaches them through the public library, as any other user would.

#![forbid(unsafe_code)]

mod commands;
mod feed;
mod log;
mod table;
mod target;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use microtome_files::{self as files, array, value};

/// Runs ONNX models on CPU cores or a GPU, in this process or on an isolated virtual function (VF)
#[derive(Parser)]
#[command(name = "microtome", version)]
struct Program {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    match Program::parse().command.execute() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::error(&error);
            ExitCode::FAILURE
        }
    }
}
