//! Notices that work which is being polled for will never end.

use std::time::{Duration, Instant};

use microtome_engine::backend::Outcome;

use crate::Card;
use crate::error::{Error, Result};
use crate::nvidia::stream::Stream;

/// A kernel that faults writes no word, so a long wait asks the driver this often.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// Reading the clock costs as much as many polls.
const POLLS_PER_READING: u32 = 256;
/// Of a longer gap between two readings only this counts. The process was stopped, as by Ctrl-Z, and
/// the batch may have ended since it was last polled.
const MAX_GAP: Duration = Duration::from_secs(1);

/// How long a batch has been waited for.
#[derive(Default)]
pub(super) struct Watchdog {
    polls: u32,
    last_reading: Option<Instant>,
    waited: Duration,
    next_check: Duration,
}

impl Watchdog {
    /// Call it after each poll that found the work unfinished.
    pub(super) fn check(&mut self, card: &Card, stream: &Stream) -> Result<()> {
        self.polls = self.polls.wrapping_add(1);
        if !self.polls.is_multiple_of(POLLS_PER_READING) {
            return Ok(());
        }

        let waited = self.waited_until(Instant::now());
        if let Some(fault) = card.fault() {
            return Err(Error::Refused(fault));
        }
        if waited >= card.deadline {
            let message = format!("a batch was not done after {:?}", card.deadline);
            return Err(Error::Refused(message));
        }
        if waited >= self.next_check + CHECK_INTERVAL {
            self.next_check = waited;
            stream.try_check()?;
        }
        Ok(())
    }

    fn waited_until(&mut self, now: Instant) -> Duration {
        let last = self.last_reading.replace(now).unwrap_or(now);
        self.waited += (now - last).min(MAX_GAP);
        self.waited
    }
}

/// Fails the card, and with it the work at hand.
#[cold]
pub(super) fn fail_card(card: &Card, error: &Error) -> Outcome {
    card.fail(error);
    Outcome::DeviceFailed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::card::DEADLINE;

    #[test]
    fn a_process_that_was_stopped_has_not_missed_the_deadline() {
        let (mut watchdog, start) = (Watchdog::default(), Instant::now());
        let mut after = |time| watchdog.waited_until(start + time);
        let hour = Duration::from_hours(1);

        assert_eq!(after(Duration::ZERO), Duration::ZERO);
        assert_eq!(after(CHECK_INTERVAL), CHECK_INTERVAL);
        assert!(after(hour) < DEADLINE / 10);

        let polled = (1..=3000).map(|reading| after(hour + CHECK_INTERVAL * reading));
        assert!(polled.max().unwrap() >= DEADLINE);
    }
}
