//! The thread that waits in a blocking call, and may give up.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::driver::releases::Collector;
use crate::{Error, ErrorKind, Result};

/// How long a call waits before it asks its caller whether to go on.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The default is a caller that never gives up.
#[derive(Default)]
pub(super) struct Caller<'a> {
    keep_going: Option<&'a mut dyn FnMut() -> bool>,
    has_given_up: bool,
    /// Present if it may give up.
    releases: Option<Collector>,
}

impl<'a> Caller<'a> {
    pub(super) fn asking(keep_going: &'a mut dyn FnMut() -> bool) -> Self {
        Self {
            keep_going: Some(keep_going),
            has_given_up: false,
            releases: Some(Collector::new()),
        }
    }

    pub(super) fn may_give_up(&self) -> bool {
        self.keep_going.is_some()
    }

    /// Fails if the call is no longer wanted, and from then on.
    pub(super) fn check(&mut self) -> Result<()> {
        self.has_given_up = self.has_given_up || self.keep_going.as_mut().is_some_and(|ask| !ask());
        match self.has_given_up {
            true => Err(abandoned()),
            false => Ok(()),
        }
    }

    /// Makes a call that has no timeout of its own, such as an admin command.
    ///
    /// For a caller that may give up it is made on another thread, where it goes on to its end.
    pub(super) fn wait_for<T: Send + 'static>(
        &mut self,
        call: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Some(releases) = &self.releases else {
            return call();
        };
        if self.has_given_up {
            return Err(abandoned());
        }

        // The call may need the room that the releases make.
        let (releases, (sender, answer)) = (releases.take(), mpsc::sync_channel(1));
        in_background(move || {
            releases.into_iter().for_each(|release| release());
            drop(sender.send(call()));
        })?;
        loop {
            match answer.recv_timeout(POLL_INTERVAL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => self.check()?,
                Err(RecvTimeoutError::Disconnected) => {
                    let message = "a fault in Microtome itself: a thread has panicked";
                    return Err(Error::new(ErrorKind::Internal, message));
                }
            }
        }
    }

    /// Makes a call that is sure to be quick on this thread, since starting another would take longer.
    pub(super) fn call_here<T>(&mut self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.has_given_up {
            return Err(abandoned());
        }
        let releases = self.releases.iter().flat_map(Collector::take);
        releases.for_each(|release| release());
        call()
    }
}

impl Drop for Caller<'_> {
    #[inline]
    fn drop(&mut self) {
        let releases = self.releases.as_ref().map(Collector::take);
        if let Some(releases) = releases.filter(|it| !it.is_empty()) {
            let release = move || releases.into_iter().for_each(|release| release());
            // An error is the caller's giving up, or leaves the things to go with their device.
            let _ = match self.has_given_up {
                true => in_background(release),
                false => self.wait_for(move || {
                    release();
                    Ok(())
                }),
            };
        }
    }
}

pub(super) fn in_background(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = microtome_os::thread::spawn("microtome-call", work);
    thread.map(drop).map_err(|error| {
        let message = format!("cannot start a thread: {error}");
        Error::new(ErrorKind::OutOfMemory, message)
    })
}

fn abandoned() -> Error {
    Error::new(ErrorKind::WrongState, "the run was abandoned")
}
