//! What the daemon and a worker say to each other. They are the same program, so this has no versions.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::PciConfig;
use crate::partition::Partition;

const MAX_PACKET_BYTES: usize = 64 << 10;

/// From the daemon, about one VF.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) enum Order {
    /// Make an engine for the VF. The file of its counters comes with it.
    Open {
        partition: Box<Partition>,
        pci: PciConfig,
        /// How many threads the counters have room for.
        thread_room: usize,
    },
    /// Serve a client, whose socket comes with it.
    Attach,
    /// Take another partition, and keep the tenant.
    Recut {
        number: u64,
        partition: Box<Partition>,
    },
    /// Follows the opening of an elastic VF of cores. The file of its own words comes with it.
    Join(WordsId),
    /// The file of an elastic VF's words comes with this, for reading alone.
    Neighbour(WordsId),
    /// Borrow on these terms from now on.
    Lend(LendingTerms),
    /// Whether a CPU worker's waits may yield, as they may while no other tenant can be on its cores.
    Yield(bool),
    /// Open this GPU instead, and take [`CardOrder`]s from now on.
    OpenCard(u32),
    /// From a GPU's worker: start a worker on the channel that comes with this.
    Launch,
    /// From a GPU's worker: try a model, whose bytes come with this.
    Try(Box<Trial>),
}

/// Names the words by which one worker tells its neighbours when it is idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(crate) struct WordsId(pub u64);

/// Who may borrow what.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct LendingTerms {
    pub vfs: Vec<Member>,
    /// The processors and the NUMA node of each core that belongs to elastic VFs alone.
    pub cores: Vec<(Vec<usize>, Option<u32>)>,
}

/// An elastic VF that has a tenant.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Member {
    pub words: WordsId,
    pub priority: i32,
    pub processors: Vec<usize>,
    pub numa_node: Option<u32>,
}

/// Steps of the compiler, to be taken once before a shared worker takes them.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Trial {
    pub partition: Partition,
    pub quantized_io: bool,
    /// The model's file is this long. New parameters may follow it.
    pub file_bytes: usize,
    pub parameter_bytes: Option<usize>,
    pub shapes: Option<Vec<Vec<usize>>>,
}

/// From the daemon, to the worker of a GPU.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) enum CardOrder {
    /// Take [`Order`]s from the channel that comes with this, and clear that VF when they end.
    Serve,
}

/// From a worker, which the daemon does not trust.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) enum Report {
    /// The VF can take a tenant.
    Ready { landlock: bool },
    /// The VF, or the card, could not be opened.
    Failed(String),
    /// The [`Order::Recut`] of this number has been carried out, or has changed nothing for a reason.
    Recut {
        number: u64,
        refusal: Option<String>,
    },
    /// The card is open.
    Card(CardInfo),
    /// Nothing of the tenancy is left on the card.
    Cleared,
    /// A [`Trial`] has come to its end, whether or not the model is good.
    Survived,
}

/// What there is to cut on a GPU.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct CardInfo {
    pub sms: usize,
    pub group_sms: usize,
    pub groups: usize,
    pub free_bytes: u64,
}

/// One end of a connection that carries whole messages.
pub(crate) struct Channel(pub OwnedFd);

impl Channel {
    /// The daemon's end, which never blocks, and the worker's.
    pub(crate) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let ours = Self(ours);
        ours.set_blocking(false).map(|()| (ours, theirs))
    }

    pub(crate) fn set_blocking(&self, blocking: bool) -> io::Result<()> {
        Ok(rustix::io::ioctl_fionbio(&self.0, !blocking)?)
    }

    pub(crate) fn send(
        &self,
        message: &impl Serialize,
        file: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        microtome_os::socket::send(&self.0, &serde_json::to_vec(message)?, file.as_slice())
    }

    /// The next message. When the other end has gone, the error is `UnexpectedEof`.
    pub(crate) fn receive<M: DeserializeOwned>(&self) -> io::Result<(M, Option<OwnedFd>)> {
        let mut packet = vec![0; MAX_PACKET_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut packet)],
                &mut ancillary,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }

        let file = ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        let message = serde_json::from_slice(&packet[..received.bytes]);
        Ok((
            message.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?,
            file,
        ))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
