//! The daemon's handles on worker processes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;

use microtome_os::Hardware;
use rustix::net::Shutdown;

use super::process::Process;
use crate::Error;
use crate::control::{CardInfo, CardOrder, Channel, Order, Report};

/// Starts workers. A CPU VF gets a process of its own. The VFs of a GPU share one, because separate
/// processes would take turns on the card.
#[derive(Default)]
pub(super) struct Spawner {
    /// By the card's number.
    cards: RefCell<BTreeMap<u32, (Rc<Process>, Channel)>>,
}

impl Spawner {
    /// Starts the processes of these cards, and waits for their descriptions of the cards, which the
    /// daemon itself never opens.
    pub(super) fn describe_cards(
        &self,
        ordinals: &[u32],
    ) -> Result<BTreeMap<u32, CardInfo>, Error> {
        let cannot = |ordinal| Error::cannot(format!("start the worker of cuda:{ordinal}"));
        // Opening a card takes seconds, so all are started before any is waited for.
        for &ordinal in ordinals {
            self.with_card(ordinal, |_, _| Ok(()))
                .map_err(cannot(ordinal))?;
        }

        let describe = |&ordinal: &u32| {
            let (_, channel) = &self.cards.borrow()[&ordinal];
            let report = channel.set_blocking(true).and_then(|()| channel.receive());
            match channel
                .set_blocking(false)
                .and(report)
                .map_err(cannot(ordinal))?
            {
                (Report::Card(info), _) => Ok((ordinal, info)),
                (Report::Failed(reason), _) => Err(Error(reason)),
                (report, _) => Err(Error(format!("the card's worker said {report:?}"))),
            }
        };
        ordinals.iter().map(describe).collect()
    }

    /// Ends the processes of the cards that are not wanted.
    pub(super) fn keep_cards(&self, is_wanted: impl Fn(u32) -> bool) {
        self.cards
            .borrow_mut()
            .retain(|&ordinal, _| is_wanted(ordinal));
    }

    fn with_card<T>(
        &self,
        ordinal: u32,
        action: impl FnOnce(&Rc<Process>, &Channel) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut cards = self.cards.borrow_mut();
        if !cards
            .get(&ordinal)
            .is_some_and(|(process, _)| process.is_running())
        {
            let (process, channel) = Process::spawn(Hardware::Cuda(ordinal))?;
            channel.send(&Order::OpenCard(ordinal), None)?;
            cards.insert(ordinal, (process, channel));
        }
        let (process, channel) = &cards[&ordinal];
        action(process, channel)
    }

    pub(super) fn spawn(&self, device: Hardware) -> io::Result<Worker> {
        let Hardware::Cuda(ordinal) = device else {
            let (process, channel) = Process::spawn(device)?;
            return Ok(Worker {
                channel,
                process,
                tenancy: None,
                shares_process: false,
                is_cleared: false,
            });
        };
        self.with_card(ordinal, |process, card| {
            let (channel, theirs) = Channel::pair()?;
            card.send(&CardOrder::Serve, Some(theirs.as_fd()))?;
            Ok(Worker {
                channel,
                process: process.clone(),
                tenancy: None,
                shares_process: true,
                is_cleared: false,
            })
        })
    }
}

#[cfg(test)]
impl Spawner {
    /// A spawner whose card process does nothing, and the channel on which its orders arrive.
    pub(super) fn with_fake_card() -> (Self, Channel) {
        let (channel, theirs) = Channel::pair().unwrap();
        let child = std::process::Command::new("sleep").arg("600").spawn();
        let process = Process::of(child.unwrap(), Hardware::Cuda(0));
        let spawner = Self::default();
        spawner.cards.borrow_mut().insert(0, (process, channel));
        (spawner, Channel(theirs))
    }

    pub(super) fn has_running_card(&self) -> bool {
        (self.cards.borrow().get(&0)).is_some_and(|(process, _)| process.is_running())
    }
}

/// The process, or on a GPU the thread, that serves one tenancy of one VF. Once this handle has
/// been dropped, the worker no longer touches the tenant's memory.
pub(super) struct Worker {
    pub channel: Channel,
    process: Rc<Process>,
    tenancy: Option<Rc<()>>,
    shares_process: bool,
    /// The worker has reported that it holds nothing, so its shared process need not be killed.
    is_cleared: bool,
}

/// What a worker's channel yields.
pub(super) enum WorkerEvent {
    Report(Report),
    /// It has ended, in this way.
    Ended(String),
}

impl Worker {
    pub(super) fn pid(&self) -> u32 {
        self.process.pid
    }

    /// Its process, unless it shares that with the workers of other VFs.
    pub(super) fn own_process(&self) -> Option<&Process> {
        (!self.shares_process).then_some(&self.process)
    }

    pub(super) fn note_tenant(&mut self) {
        self.tenancy = Some(self.process.tenancies.clone());
    }

    /// Whether killing its process would cost some tenant its device.
    pub(super) fn process_has_tenants(&self) -> bool {
        Rc::strong_count(&self.process.tenancies) > 1
    }

    /// Whether its end leaves the workers of other VFs running.
    pub(super) fn ends_alone(&self) -> bool {
        self.is_cleared || !self.shares_process
    }

    /// Starts to end the tenancy, which is over when [`WorkerEvent::Ended`] comes.
    pub(super) fn stop(&mut self) {
        self.tenancy = None;
        if self.shares_process {
            let _ = rustix::net::shutdown(&self.channel, Shutdown::Write);
        } else {
            self.process.kill();
        }
    }

    pub(super) fn next_event(&mut self) -> Option<WorkerEvent> {
        let received = self.channel.receive().map(|(report, _)| report);
        self.is_cleared |=
            self.shares_process && matches!(received, Ok(Report::Cleared | Report::Failed(_)));
        match received {
            Ok(Report::Cleared) => Some(WorkerEvent::Ended("cleared".to_owned())),
            Ok(report) => Some(WorkerEvent::Report(report)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            Err(_) => Some(WorkerEvent::Ended(self.process.end())),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if !self.is_cleared {
            self.process.end();
        }
    }
}
