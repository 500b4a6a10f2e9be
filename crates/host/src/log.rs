//! The daemon's log, which it never waits for.
//!
//! Every tenant that comes or goes adds a line. If the daemon wrote them itself, a pipe that nobody
//! reads or a paused terminal would in the end stop every VF from taking tenants.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::Duration;

use crate::Error;

/// Room for all that 255 VFs say at once.
const MAX_WAITING_LINES: usize = 1024;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// Takes a line with each write, and passes it to a thread. Lines that find no room are counted.
pub struct Log {
    entries: SyncSender<Entry>,
    lost: AtomicU64,
}

enum Entry {
    Line { text: Vec<u8>, lost_before: u64 },
    Flush(Sender<()>),
}

impl Log {
    /// Starts the thread that writes to `output`.
    pub fn start(mut output: impl Write + Send + 'static) -> Result<Self, Error> {
        let (entries, waiting) = mpsc::sync_channel(MAX_WAITING_LINES);
        // If the output has closed there is nowhere left to complain.
        let write = move |entry| match entry {
            Entry::Line { text, lost_before } => {
                if lost_before > 0 {
                    let _ = writeln!(output, "the log was not read; lines lost: {lost_before}");
                }
                let _ = output.write_all(&text);
            }
            Entry::Flush(done) => drop(done),
        };
        microtome_os::thread::spawn("microtome-log", || waiting.into_iter().for_each(write))
            .map_err(Error::cannot("start the log's thread"))?;
        Ok(Self {
            entries,
            lost: AtomicU64::new(0),
        })
    }

    /// Gives the lines so far a moment to be written, before the process ends.
    pub fn finish(&self) {
        let (done, written) = mpsc::channel();
        if self.entries.try_send(Entry::Flush(done)).is_ok() {
            let _ = written.recv_timeout(FLUSH_LIMIT);
        }
    }
}

impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let lost_before = self.lost.swap(0, Relaxed);
        let entry = Entry::Line {
            text: line.to_vec(),
            lost_before,
        };
        if self.entries.try_send(entry).is_err() {
            self.lost.fetch_add(lost_before + 1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn every_line_is_written_or_counted_as_lost() {
        const LINES: usize = 4 * MAX_WAITING_LINES;

        let (reader, writer) = io::pipe().unwrap();
        let log = Log::start(writer).unwrap();
        let line = "x".repeat(1023) + "\n";
        for _ in 0..LINES {
            (&log).write_all(line.as_bytes()).unwrap();
        }

        // The count comes with the next line that finds room.
        let mut read = BufReader::new(reader).lines().map(Result::unwrap);
        let mut lines: Vec<_> = read.by_ref().take(MAX_WAITING_LINES).collect();
        (&log).write_all(line.as_bytes()).unwrap();
        drop(log);
        lines.extend(read);

        let stands_for = |line: &String| match line.split_once("lines lost: ") {
            Some((_, count)) => count.parse().unwrap(),
            None => 1,
        };
        assert!(lines.len() < LINES);
        assert_eq!(lines.iter().map(stands_for).sum::<usize>(), LINES + 1);
    }
}
