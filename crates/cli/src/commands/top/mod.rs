//! `microtome top`

mod command;
mod history;
mod view;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use microtome::operator::{PhysicalFunction, VfActivity};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::history::History;
use self::view::View;

/// The first figures come after this, however long the interval is.
const FIRST_INTERVAL: Duration = Duration::from_millis(200);
/// The wait for a key is this short, because neither a signal nor a new reading interrupts it.
const KEY_POLL_INTERVAL: Duration = Duration::from_millis(40);
/// A reading that is this late means that the daemon is stopped or stuck.
const READING_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the process may outlive its terminal.
const HANG_UP_INTERVAL: Duration = Duration::from_millis(200);

type Reading = microtome::Result<Vec<VfActivity>>;

#[derive(clap::Args)]
pub struct Top {
    /// Seconds between readings
    #[arg(long, value_name = "S", default_value = "1", value_parser = parse_interval)]
    interval: Duration,
}

impl Top {
    pub fn execute(self) -> Result<()> {
        let mut daemon = PhysicalFunction::connect()?;
        let mut history = History::default();
        history.add(daemon.activity()?);
        ensure!(
            io::stdout().is_terminal(),
            "`top` needs a terminal: in a script, use `microtome vf list --json`"
        );

        exit_with_the_terminal();

        // Ending in the usual way gives the terminal back as it was.
        let ended = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, ended.clone())?;
        }
        let readings = watch(daemon, self.interval);
        let shown = ratatui::try_init()
            .and_then(|terminal| self.show(terminal, &readings, history, &ended));
        let _ = ratatui::try_restore();
        shown.context("cannot use the terminal")
    }

    fn show(
        &self,
        mut terminal: DefaultTerminal,
        readings: &Receiver<Reading>,
        mut history: History,
        ended: &AtomicBool,
    ) -> io::Result<()> {
        let mut view = View::default();
        let mut due = Instant::now() + READING_TIMEOUT;
        let mut is_stale = true;

        while !ended.load(Ordering::Relaxed) {
            let reading = match readings.try_recv() {
                Ok(reading) => Some(reading.map_err(|error| error.to_string())),
                Err(_) if Instant::now() < due => None,
                Err(_) => Some(Err("the daemon does not answer".to_owned())),
            };
            if let Some(reading) = reading {
                view.problem = reading.map(|vfs| history.add(vfs)).err();
                if view.problem.is_some() {
                    history = History::default();
                }
                (due, is_stale) = (Instant::now() + self.interval + READING_TIMEOUT, true);
            }
            if std::mem::take(&mut is_stale) {
                terminal.draw(|frame| view.draw(frame, &history))?;
            }

            if !event::poll(KEY_POLL_INTERVAL)? {
                continue;
            }
            is_stale = true;
            if let Event::Key(key) = event::read()? {
                match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => break,
                    KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
                    KeyCode::Down | KeyCode::Char('j') => view.vfs.select_next(),
                    KeyCode::Up | KeyCode::Char('k') => view.vfs.select_previous(),
                    KeyCode::Home => view.vfs.select_first(),
                    KeyCode::End => view.vfs.select_last(),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// Once the terminal has gone, the wait for a key spins and never returns. `SIGHUP` cannot be relied
/// on to end it: the signal may be ignored, and only a controlling terminal sends it.
fn exit_with_the_terminal() {
    std::thread::spawn(|| {
        while io::stdout().is_terminal() {
            std::thread::sleep(HANG_UP_INTERVAL);
        }
        std::process::exit(128 + SIGHUP);
    });
}

/// Reads on a thread of its own, so that the keys work whatever the daemon does. It reconnects
/// to a daemon that has restarted.
fn watch(mut daemon: PhysicalFunction, interval: Duration) -> Receiver<Reading> {
    let (sender, readings) = mpsc::sync_channel(1);
    let mut read = move || {
        let mut vfs = daemon.activity().or_else(|_| {
            daemon = PhysicalFunction::connect()?;
            daemon.activity()
        })?;
        for tenant in vfs.iter_mut().filter_map(|it| it.vf.tenants.first_mut()) {
            if let Some(line) = command::command_line(tenant) {
                tenant.command = line;
            }
        }
        Ok(vfs)
    };
    std::thread::spawn(move || {
        std::thread::sleep(interval.min(FIRST_INTERVAL));
        while sender.send(read()).is_ok() {
            std::thread::sleep(interval);
        }
    });
    readings
}

fn parse_interval(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok().filter(|it| (0.05..=3600.0).contains(it));
    seconds
        .map(Duration::from_secs_f64)
        .context("write a number of seconds from 0.05 to 3600")
}
