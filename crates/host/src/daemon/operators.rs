//! The admin socket. Each connection has a thread, which passes its commands to the daemon's thread.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use microtome_abi::operator::{self, Command, Request, Response};
use rustix::event::EventfdFlags;

use super::client::Credentials;
use super::listener::Listener;
use super::run_directory::RunDirectory;
use crate::Error;
use crate::connections::{Connection, Connections};

const MAX_CONNECTIONS: usize = 256;

/// A request, and where its response goes.
pub(super) struct Call {
    pub request: Request,
    pub reply: Sender<Response>,
}

pub(super) struct Operators {
    listener: Listener,
    connections: Connections<UnixStream>,
    calls: Receiver<Call>,
    handle: DaemonHandle,
}

/// How another thread sends requests to the daemon's thread.
#[derive(Clone)]
pub(crate) struct DaemonHandle {
    calls: Sender<Call>,
    wakeup: Arc<OwnedFd>,
}

impl Operators {
    pub(super) fn listen(directory: &RunDirectory) -> Result<Self, Error> {
        let wakeup = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let wakeup = Arc::new(wakeup.map_err(Error::cannot("create an eventfd"))?);
        let (sender, calls) = mpsc::channel();
        Ok(Self {
            listener: directory.listen_for_operators()?,
            connections: Connections::new("the admin socket", MAX_CONNECTIONS),
            calls,
            handle: DaemonHandle {
                calls: sender,
                wakeup,
            },
        })
    }

    pub(super) fn handle(&self) -> DaemonHandle {
        self.handle.clone()
    }

    pub(super) fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.listener.socket.as_fd(), self.handle.wakeup.as_fd()].into_iter()
    }

    /// Accepts a new connection, if there is one, and returns the calls that are waiting.
    pub(super) fn take_calls(&mut self) -> Vec<Call> {
        if let Some(socket) = self.listener.accept()
            && Credentials::of(&socket).is_ok_and(|peer| peer.is_owner())
        {
            let handle = self.handle.clone();
            let serve = move |operator: &_| while handle.relay(operator).is_some() {};
            self.connections.serve(socket, "microtome-admin", serve);
        }

        let _ = rustix::io::read(&self.handle.wakeup, &mut [0; 8]);
        self.calls.try_iter().collect()
    }
}

impl DaemonHandle {
    /// Carries one request and its response. Returns `None` when either side has gone.
    fn relay(&self, connection: &Connection<UnixStream>) -> Option<()> {
        let request = operator::receive(&connection.stream).ok()?;
        let response = connection.work(|| self.call(request)?.recv().ok())??;
        operator::send(&connection.stream, &response).ok()
    }

    /// The daemon's response, if it comes in time.
    pub(crate) fn ask(&self, command: Command, limit: Duration) -> Option<Response> {
        let command = Some(command);
        self.call(Request { command })?.recv_timeout(limit).ok()
    }

    fn call(&self, request: Request) -> Option<Receiver<Response>> {
        let (reply, response) = mpsc::channel();
        self.calls.send(Call { request, reply }).ok()?;
        rustix::io::write(&self.wakeup, &1_u64.to_ne_bytes()).ok()?;
        Some(response)
    }
}
