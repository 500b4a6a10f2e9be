//! The peak resident memory of the program while it serves a model.

use std::io;
use std::mem::MaybeUninit;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::table::Table;

/// Call this while this process is small: Linux starts a child's peak at its parent's.
pub fn measure(program: &Path, model: &Path) -> Result<Table> {
    let child = Command::new(program)
        .arg("bench")
        .arg(model)
        .args(["--burst", "32", "--seconds", "1"])
        .stdout(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot start {}", program.display()))?;

    let process = libc::pid_t::try_from(child.id())?;
    let mut status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::uninit();

    // SAFETY: both pointers are to room for their types, and a successful call fills them.
    let usage = unsafe {
        let waited = libc::wait4(process, &raw mut status, 0, usage.as_mut_ptr());
        ensure!(waited == process, io::Error::last_os_error());
        usage.assume_init()
    };
    ensure!(status == 0, "`{} bench` failed", program.display());

    let peak = usage.ru_maxrss as f64 / 1024.0;
    let mut table = Table::new(&["process", "peak resident MiB"]);
    table.push(["`microtome bench`, tiny MLP".into(), format!("{peak:.1}")]);
    Ok(table)
}
