//! `microtome completions` and `microtome manual`, which are made from the flags' own help.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Program, terminal};

#[derive(clap::Args)]
pub struct Completions {
    /// The shell to complete in
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Result<()> {
        // In memory first, because the generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut public_commands(), "microtome", &mut script);
        terminal::print(|out| out.write_all(&script))
    }
}

#[derive(clap::Args)]
pub struct Manual {
    /// Where to write a page for each command
    folder: PathBuf,
}

impl Manual {
    pub fn execute(self) -> Result<()> {
        fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(public_commands(), &self.folder))
            .with_context(|| format!("cannot write the manual to {}", self.folder.display()))
    }
}

/// Leaves out the hidden commands, which the generators would otherwise show.
fn public_commands() -> clap::Command {
    let program = Program::command();
    let public = program
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    clap::Command::new("microtome")
        .version(env!("CARGO_PKG_VERSION"))
        .about(program.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(public.cloned())
}
