//! A thread for each connection, and only so many at once.
//!
//! A newcomer takes the place of the connection that has the least claim to it. Were it turned away
//! instead, a few clients that say nothing could shut everybody else out.

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::JoinHandle;
use std::time::Instant;

use microtome_os::thread::lock;
use rustix::net::Shutdown;
use tracing::warn;

pub(crate) struct Connections<S> {
    /// What they are to, for the log.
    name: &'static str,
    limit: usize,
    open: Vec<(Weak<Connection<S>>, JoinHandle<()>)>,
    /// Whether the log has been told of the present crowd.
    has_warned: bool,
}

pub(crate) struct Connection<S> {
    pub stream: S,
    state: Mutex<State>,
}

/// In the order in which they give way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Dismissed,
    /// It has made no request since it came.
    Silent(Instant),
    /// Its last request was carried out then.
    Idle(Instant),
    Busy,
}

impl<S: AsFd + Send + Sync + 'static> Connections<S> {
    pub(crate) fn new(name: &'static str, limit: usize) -> Self {
        Self {
            name,
            limit,
            open: Vec::new(),
            has_warned: false,
        }
    }

    /// Runs `converse` on a thread. Outside [`Connection::work`] it must wait for nothing but the
    /// stream. If there can be no thread, the stream is closed.
    pub(crate) fn serve(
        &mut self,
        stream: S,
        thread_name: &str,
        converse: impl FnOnce(&Connection<S>) + Send + 'static,
    ) {
        if !self.make_room() {
            return;
        }
        let connection = Arc::new(Connection {
            stream,
            state: Mutex::new(State::Silent(Instant::now())),
        });
        let watched = Arc::downgrade(&connection);
        if let Ok(thread) = microtome_os::thread::spawn(thread_name, move || converse(&connection))
        {
            self.open.push((watched, thread));
        }
    }

    fn make_room(&mut self) -> bool {
        self.open.retain(|(_, thread)| !thread.is_finished());
        if self.open.len() < self.limit {
            self.has_warned &= self.open.len() > self.limit / 2;
            return true;
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            let Self { name, limit, .. } = self;
            warn!("{name} has {limit} connections, which is the most: the least active are closed");
        }

        let connection = |index: usize| self.open[index].0.upgrade();
        let weakest = (0..self.limit).min_by_key(|&index| connection(index).map(|it| *it.state()));
        let Some(index) = weakest.filter(|&index| connection(index).is_none_or(|it| it.dismiss()))
        else {
            return false;
        };
        let _ = self.open.swap_remove(index).1.join();
        true
    }
}

impl<S: AsFd> Connection<S> {
    /// Carries out a request, during which the connection keeps its place, unless it has lost it.
    pub(crate) fn work<T>(&self, request: impl FnOnce() -> T) -> Option<T> {
        match &mut *self.state() {
            State::Dismissed => return None,
            state => *state = State::Busy,
        }
        let result = request();
        *self.state() = State::Idle(Instant::now());
        Some(result)
    }

    /// Ends the conversation, unless a request is being carried out.
    fn dismiss(&self) -> bool {
        match &mut *self.state() {
            State::Busy => return false,
            state => *state = State::Dismissed,
        }
        let _ = rustix::net::shutdown(&self.stream, Shutdown::Both);
        true
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
