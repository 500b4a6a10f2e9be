//! What a tenant runs. The daemon knows only the program's name, which is often just `python3`.

use std::fs::{self, File};
use std::io::Read;

use microtome::operator::Tenant;

const MAX_BYTES: u64 = 512;

/// Its command line, with each path cut to its file's name so that more of it fits.
///
/// This is read here and not by the daemon, since a process can make the read wait.
pub fn command_line(tenant: &Tenant) -> Option<String> {
    let folder = format!("/proc/{}", tenant.pid?);
    // In another PID namespace than the daemon's, the number is somebody else's.
    let name = fs::read_to_string(format!("{folder}/comm")).ok()?;
    let mut line = Vec::new();
    let file = File::open(format!("{folder}/cmdline")).ok()?;
    file.take(MAX_BYTES).read_to_end(&mut line).ok()?;

    let line = String::from_utf8_lossy(&line);
    let words = line.split('\0').filter(|word| !word.is_empty());
    let words = Vec::from_iter(words.map(|word| match word.strip_prefix('/') {
        Some(path) if !path.contains(' ') => path.rsplit('/').next().unwrap_or(word),
        _ => word,
    }));
    (name.trim_end() == tenant.command && !words.is_empty()).then(|| words.join(" "))
}
