//! Waiting without the GIL, in ways that Ctrl-C ends.
//!
//! Python runs its signal handlers only when asked to, so no wait here outlasts [`PATIENCE`].

use std::ops::Deref;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::{Error, OrRaise, OutOfMemory};

/// Short for a person, and long beside the 5 ms that it can take to get the GIL back.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// How long garbage collection waits for a device to let go of something.
const RELEASE_LIMIT: Duration = Duration::from_secs(1);

/// Makes a call that has no timeout of its own, such as an admin command, on another thread.
///
/// After Ctrl-C the call goes on to its end there, and its result is dropped.
pub fn interruptibly<T: Send + 'static>(
    py: Python<'_>,
    call: impl FnOnce() -> microtome::Result<T> + Send + 'static,
) -> PyResult<T> {
    let mut answer = in_background(call)
        .map_err(|error| OutOfMemory::new_err(format!("cannot start a thread: {error}")))?;
    loop {
        let answer = &mut answer;
        match py.detach(move || answer.recv_timeout(PATIENCE)) {
            Ok(result) => return result.or_raise(),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new_err("Microtome has panicked: see stderr"));
            }
        }
    }
}

fn in_background<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<Receiver<T>> {
    // With no room in the channel, a result that nobody takes is dropped by the other thread.
    let (sender, receiver) = mpsc::sync_channel(0);
    microtome_os::thread::spawn("microtome-call", move || drop(sender.send(call())))?;
    Ok(receiver)
}

/// Calls `wait` with short timeouts until it returns true, or `timeout` seconds have passed.
pub fn until(
    py: Python<'_>,
    timeout: Option<f64>,
    mut wait: impl FnMut(Duration) -> microtome::Result<bool> + Send,
) -> PyResult<bool> {
    let limit = match timeout {
        Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
            let message = format!("a timeout is 0 or more seconds, or None, and not {seconds}");
            return Err(PyValueError::new_err(message));
        }
        Some(seconds) => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        None => Duration::MAX,
    };

    let start = Instant::now();
    let mut left = limit;
    loop {
        if py.detach(|| wait(left.min(PATIENCE))).or_raise()? {
            return Ok(true);
        }
        py.check_signals()?;
        left = limit.saturating_sub(start.elapsed());
        if left.is_zero() {
            return Ok(false);
        }
    }
}

/// A Python object's hold on something of a device's.
///
/// Dropping such a thing is an admin command, which a stopped worker never answers. That must hold
/// up neither the other threads nor the interpreter's exit.
pub struct Handle<T: Send + Sync + 'static>(Option<Arc<T>>);

impl<T: Send + Sync + 'static> Handle<T> {
    pub fn new(value: T) -> Self {
        Self(Some(Arc::new(value)))
    }

    /// Calls the device through it, [`interruptibly`].
    pub fn call<R: Send + 'static>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&T) -> microtome::Result<R> + Send + 'static,
    ) -> PyResult<R> {
        let value = self.shared();
        interruptibly(py, move || call(&value))
    }

    pub fn shared(&self) -> Arc<T> {
        self.0.clone().expect("the handle is alive")
    }
}

impl<T: Send + Sync + 'static> Deref for Handle<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("the handle is alive")
    }
}

impl<T: Send + Sync + 'static> Drop for Handle<T> {
    fn drop(&mut self) {
        let last = self.0.take().and_then(Arc::into_inner);
        if let Some(Ok(done)) = last.map(|value| in_background(move || drop(value))) {
            // At the interpreter's exit there is no waiting: the end of the process frees it all.
            // SAFETY: it may be called at any time. It gives 0 once the exit handlers have run.
            if unsafe { pyo3::ffi::Py_IsInitialized() } != 0 {
                Python::try_attach(|py| py.detach(move || done.recv_timeout(RELEASE_LIMIT)));
            }
        }
    }
}
