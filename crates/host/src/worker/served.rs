//! One tenancy of one VF: an engine, and a session for each client.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use microtome_abi::to_usize;
use microtome_engine::backend::Backend;
use microtome_engine::counters::Counters;
use microtome_engine::{Drivers, Engine, Settings};

use super::lending::Neighbours;
use super::recut::{Recuts, Resources};
use super::{next_order, unexpected};
use crate::Error;
use crate::config::PciConfig;
use crate::control::{Channel, Order, Report};
use crate::partition::Partition;
use crate::server::{Session, Terms};

/// How long a client of a shared worker may leave its replies unread, and so hold up a reset.
const REPLY_LIMIT: Duration = Duration::from_millis(500);

pub(super) fn settings(partition: &Partition) -> Settings {
    Settings {
        cores: partition.cores.clone(),
        threads: partition.threads(),
        numa_node: partition.numa_node,
        memory_bytes: to_usize(partition.memory_bytes),
        dma_bytes: partition.dma_bytes,
        never_sleep: partition.never_sleep,
        drivers: Drivers::Remote,
        lending: None,
    }
}

pub(super) struct Served {
    pub resources: Resources,
    recuts: Recuts,
    terms: Terms,
    /// Present if it was opened to borrow cores.
    neighbours: Option<Neighbours>,
    /// Each socket is open for as long as its thread serves it.
    sessions: Vec<(Weak<UnixStream>, JoinHandle<()>)>,
}

impl Served {
    pub(super) fn open(
        backend: Arc<dyn Backend>,
        partition: &Partition,
        pci: PciConfig,
        (counters, thread_room): (OwnedFd, usize),
        neighbours: Option<Neighbours>,
    ) -> Result<Self, Error> {
        let counters =
            Counters::open(counters, thread_room).map_err(Error::cannot("map the counters"))?;
        let settings = Settings {
            lending: neighbours.as_ref().map(|it| it.own_words.clone()),
            ..settings(partition)
        };
        let terms = Terms {
            description: pci.description()?,
            shares_process: partition.card.is_some(),
        };
        Ok(Self {
            resources: Resources {
                engine: Engine::new(backend, settings, counters),
                partition: Arc::new(partition.clone().into()),
                card: None,
            },
            recuts: Recuts::default(),
            terms,
            neighbours,
            sessions: Vec::new(),
        })
    }

    /// Says that the VF is ready, and takes clients until the daemon has no more to give.
    pub(super) fn serve(&mut self, channel: &Channel, landlock: bool) -> Result<(), Error> {
        channel
            .send(&Report::Ready { landlock }, None)
            .map_err(Error::cannot("report"))?;
        while let Some(order) = next_order(channel)? {
            match (order, &mut self.neighbours) {
                ((Order::Attach, Some(socket)), _) => {
                    // If this fails, the client's socket has been shut, and the others go on.
                    if let Err(error) = self.attach(socket.into()) {
                        eprintln!("a worker cannot serve a client: {error}");
                    }
                }
                ((Order::Recut { number, partition }, _), _) => {
                    let started = self
                        .recuts
                        .start(&self.resources, (number, *partition), channel);
                    if let Err(error) = started {
                        let refusal = Some(error.to_string());
                        let report = Report::Recut { number, refusal };
                        channel
                            .send(&report, None)
                            .map_err(Error::cannot("report"))?;
                    }
                }
                ((Order::Neighbour(id), file), Some(neighbours)) => {
                    file.into_iter().for_each(|file| neighbours.add(id, file));
                }
                ((Order::Lend(terms), _), Some(neighbours)) => {
                    self.resources
                        .engine
                        .set_neighbourhood(neighbours.follow(terms));
                }
                ((Order::Yield(may_yield), _), _) => microtome_os::wait::allow_yielding(may_yield),
                ((order, _), _) => return Err(unexpected(&order)),
            }
        }
        Ok(())
    }

    fn attach(&mut self, socket: UnixStream) -> io::Result<()> {
        self.sessions.retain(|(_, thread)| !thread.is_finished());
        let copy = socket.try_clone();
        let session = Session::new(socket, self.resources.engine.clone(), self.terms.clone())?;
        let copy = Arc::new(copy?);
        if self.terms.shares_process {
            copy.set_write_timeout(Some(REPLY_LIMIT))?;
        }
        let watched = Arc::downgrade(&copy);
        let thread = microtome_os::thread::spawn("microtome-serve", move || {
            session.serve();
            drop(copy);
        })?;
        self.sessions.push((watched, thread));
        Ok(())
    }

    /// Ends every session. When it returns, their work is over and their models are dropped.
    pub(super) fn close(self) {
        for socket in self.sessions.iter().filter_map(|(it, _)| it.upgrade()) {
            let _ = socket.shutdown(Shutdown::Read);
        }
        for (_, thread) in self.sessions {
            let _ = thread.join();
        }
        self.recuts.finish();
    }
}
