//! Who runs admin commands: a thread of their own or, on an inline device, the driver that kicks.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{JoinHandle, Thread};
use std::time::Duration;

use microtome_abi::QueueId;
use microtome_abi::admin::Failure;
use microtome_abi::doorbell::SleepFlag;
use microtome_os::{thread, topology};

use super::answer;
use super::tenancy::Tenancy;
use crate::data::Ring;
use crate::floating_point::DefaultMode;
use crate::link::Link;
use crate::{Drivers, Engine, lock};

const THREAD_NAME: &str = "microtome-admin";

/// The owner of an enabled function's models and queues. Dropping it drops them.
pub(crate) struct Admin {
    server: Arc<Server>,
    /// Absent on an inline device.
    thread: Option<JoinHandle<()>>,
    /// Open for as long as the thread has models and queues.
    ended: Receiver<()>,
}

/// How to have the commands in the admin ring answered.
pub(crate) enum Kick {
    Wake(Thread),
    Serve(Arc<Server>),
}

pub(crate) struct Server {
    link: Arc<Link>,
    /// Absent once the function has failed or been reset.
    state: Mutex<Option<(Tenancy, Ring)>>,
}

impl Admin {
    pub(crate) fn start(engine: Arc<Engine>, link: Arc<Link>, ring: Ring) -> io::Result<Self> {
        let tenancy = Tenancy::new(engine.clone(), link.clone());
        let server = Arc::new(Server {
            link: link.clone(),
            state: Mutex::new(Some((tenancy, ring))),
        });

        engine.add_client(&server);

        let (running, ended) = mpsc::channel();
        if let Drivers::Inline { .. } = engine.settings().drivers {
            let weak = Arc::downgrade(&server);
            link.on_failure(move || weak.upgrade().into_iter().for_each(Server::report_failure));
            server.serve();
            return Ok(Self {
                server,
                thread: None,
                ended,
            });
        }

        let theirs = server.clone();
        let thread = thread::spawn(THREAD_NAME, move || {
            topology::move_to(&engine.settings().cores);
            let this = std::thread::current();
            link.on_failure(move || this.unpark());
            while theirs.serve() {
                std::thread::park();
            }
            drop(running);
        })?;
        Ok(Self {
            server,
            thread: Some(thread),
            ended,
        })
    }

    /// Cancels all work, and returns whether the models and queues were dropped within `timeout`.
    pub(crate) fn stop(&self, timeout: Duration) -> bool {
        // The command in hand may be waiting for a long batch.
        self.server.link.begin_reset();
        self.kicker().deliver();
        self.ended.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout)
    }

    pub(crate) fn kicker(&self) -> Kick {
        match &self.thread {
            Some(thread) => Kick::Wake(thread.thread().clone()),
            None => Kick::Serve(self.server.clone()),
        }
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Kick {
    pub(crate) fn deliver(&self) {
        match self {
            Self::Wake(thread) => thread.unpark(),
            Self::Serve(server) => _ = server.serve(),
        }
    }
}

impl Server {
    /// Answers commands until the ring is empty. Returns false, with the models and queues dropped,
    /// if the function has failed or is being reset.
    fn serve(&self) -> bool {
        let (link, _mode) = (&self.link, DefaultMode::enter());
        let mut state = lock(&self.state);
        while let Some((tenancy, ring)) = state.as_mut().filter(|_| !link.is_resetting()) {
            if link.has_failed() {
                let failure = tenancy.engine.backend.failure();
                let reason = failure.unwrap_or_else(|| "an engine thread has crashed".to_owned());
                // In this order, because a driver that hears of the failure takes its buffers back.
                *state = None;
                link.signals.fail(&reason);
                break;
            }

            SleepFlag::of_engine(&link.doorbells, QueueId::ADMIN).raise();
            let Some(descriptor) = link.with_dma(|dma| ring.fetch(dma)) else {
                return true;
            };

            let completion = answer(tenancy, &descriptor).unwrap_or_else(|refusal| refusal);
            tenancy.engine.publish_memory_use();
            // Whatever the command then said, its cause is the loss of the device.
            if tenancy.engine.backend.failure().is_some() {
                link.fail();
            } else if !tenancy.engine.is_retired() {
                link.with_dma(|dma| ring.complete(dma, std::iter::once(completion)));
                link.notify(QueueId::ADMIN);
            }
        }
        *state = None;
        false
    }

    /// See [`Tenancy::spread_queues`]. Like the next, it runs between two of the client's commands.
    pub(crate) fn spread_queues(&self) {
        if let Some((tenancy, _)) = &*lock(&self.state) {
            tenancy.spread_queues();
        }
    }

    pub(crate) fn prepare_again(&self) -> Result<(), Failure> {
        let (mut state, _mode) = (lock(&self.state), DefaultMode::enter());
        state
            .as_mut()
            .map_or(Ok(()), |(tenancy, _)| tenancy.prepare_again())
    }

    /// Ends a failed inline device, on a new thread because the one that noticed holds a queue.
    fn report_failure(self: Arc<Self>) {
        let link = self.link.clone();
        if let Err(error) = thread::spawn(THREAD_NAME, move || self.serve()) {
            let reason = format!("it has failed, and no thread could clear it: {error}");
            link.signals.fail(&reason);
        }
    }
}
