//! The two ends of a call: the caller's future, and the job that a worker answers.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::backlog::{Backlog, Ticket};
use crate::{Error, ErrorKind, Result, Tensor, lock};

/// What a [`Call`] gives.
#[derive(Debug)]
#[non_exhaustive]
pub struct Answer {
    /// The outputs that were asked for, in that order.
    pub outputs: Vec<Tensor>,
    /// How long the call waited before it went to the device.
    pub waited: Duration,
    /// How long it was on the device, with the calls that shared its burst.
    pub ran: Duration,
}

/// A call that goes on whether it is polled or not.
///
/// Dropping it withdraws it. If the device has it already, it is cancelled there unless most of its
/// burst is still wanted.
#[must_use = "dropping a call withdraws it"]
pub struct Call {
    reply: Arc<Mutex<Reply>>,
    /// Absent once it has been answered.
    place: Option<(Arc<Backlog>, Ticket)>,
}

#[derive(Default)]
struct Reply {
    answer: Option<Result<Answer>>,
    waker: Option<Waker>,
}

pub(super) struct Job {
    pub outputs: Arc<[usize]>,
    pub inputs: Arc<[Tensor]>,
    /// The size of its inputs, to which its cost is taken to be proportional.
    pub bytes: u64,
    submitted: Instant,
    /// Absent once it has been answered.
    reply: Option<Arc<Mutex<Reply>>>,
}

impl Job {
    pub(super) fn new(outputs: Arc<[usize]>, inputs: Arc<[Tensor]>) -> Self {
        let size = |input: &Tensor| {
            let strings = input.strings().into_iter().flatten();
            input.as_bytes().len() + strings.map(str::len).sum::<usize>()
        };
        Self {
            bytes: inputs.iter().map(size).sum::<usize>().max(1) as u64,
            outputs,
            inputs,
            submitted: Instant::now(),
            reply: Some(Arc::default()),
        }
    }

    pub(super) fn call(&self, backlog: &Arc<Backlog>, ticket: Ticket) -> Call {
        Call {
            reply: self.reply.clone().expect("the job is new"),
            place: Some((backlog.clone(), ticket)),
        }
    }

    /// Whether its [`Call`] still exists.
    pub(super) fn is_wanted(&self) -> bool {
        (self.reply.as_ref()).is_some_and(|reply| Arc::strong_count(reply) > 1)
    }

    /// Answers a job that went to the device at `started`.
    pub(super) fn answer(mut self, outputs: Result<Vec<Tensor>>, started: Instant) {
        let waited = started.saturating_duration_since(self.submitted);
        self.reply(outputs.map(|outputs| Answer {
            outputs,
            waited,
            ran: started.elapsed(),
        }));
    }

    fn reply(&mut self, answer: Result<Answer>) {
        let Some(reply) = self.reply.take() else {
            return;
        };
        let mut reply = lock(&reply);
        reply.answer = Some(answer);
        let waker = reply.waker.take();
        drop(reply);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let message = "the device was closed before the call had run";
        self.reply(Err(Error::new(ErrorKind::DeviceLost, message)));
    }
}

impl Future for Call {
    type Output = Result<Answer>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut reply = lock(&self.reply);
        let Some(answer) = reply.answer.take() else {
            reply.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        drop(reply);
        self.place = None;
        Poll::Ready(answer)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some((backlog, ticket)) = self.place.take() {
            lock(&self.reply).waker = None;
            backlog.withdraw(ticket);
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Call").finish_non_exhaustive()
    }
}
