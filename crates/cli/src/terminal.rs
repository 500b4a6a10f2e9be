//! Everything the program says: results on stdout, messages and progress on stderr.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
pub use microtome_files::wording::counted;
use serde::Serialize;

/// Writes results to stdout. A reader that has seen enough, as `head` has, is no failure.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());

    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

pub fn note(message: impl Display) {
    say("note", &message.to_string());
}

pub fn error(error: &anyhow::Error) {
    let mut message = String::new();

    // Some errors already end with the text of their source.
    for cause in error.chain().map(ToString::to_string) {
        if message.is_empty() {
            message = cause;
        } else if !message.ends_with(&cause) {
            message = format!("{message}: {cause}");
        }
    }

    say("error", &message);
}

fn say(label: &str, message: &str) {
    // If stderr is closed there is nowhere left to complain.
    let _ = writeln!(io::stderr(), "{label}: {}", Escaped(message));
}

/// Text from a file, with the characters that would steer a terminal made visible.
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::with_capacity(self.0.len());

        for character in self.0.chars() {
            let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');

            if character.is_control() || reorders {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }

        formatter.pad(&text)
    }
}

/// A bar that appears once the work has proved long, and only if stderr is a terminal.
pub struct Progress {
    label: &'static str,
    start: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    const DELAY: Duration = Duration::from_millis(300);

    pub fn new(label: &'static str) -> Self {
        Self {
            label,
            start: Instant::now(),
            bar: None,
        }
    }

    pub fn set(&mut self, done: usize, total: usize) {
        let done = done as u64;

        if self.bar.is_none() && self.start.elapsed() >= Self::DELAY {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%, {eta} left")
                .expect("the template is valid");
            let bar = ProgressBar::new(total as u64).with_style(style);

            self.bar = Some(bar.with_message(self.label).with_position(done));
        }

        if let Some(bar) = &self.bar {
            bar.set_position(done);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
