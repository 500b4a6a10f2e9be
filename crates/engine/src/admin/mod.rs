//! The admin queue. Its commands run on a thread of their own, so a slow one stalls no I/O queue.

mod graphs;
mod kernels;
mod label;
mod memory;
mod metrics;
mod models;
mod queues;
mod replies;
mod selftest;
mod staging;
mod stats;
mod tenancy;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

use microtome_abi::admin::{Failure, FailureKind, MAX_MESSAGE_BYTES, Reply, Request, Response};
use microtome_abi::doorbell::SleepFlag;
use microtome_abi::ring::{Completion, Descriptor, Status};
use microtome_abi::{Iova, QueueId, to_usize};
use prost::Message;

use self::tenancy::Tenancy;
use crate::Engine;
use crate::data::Ring;
use crate::dma::{Access, Hint, Unmapped};
use crate::floating_point::DefaultMode;
use crate::link::Link;

/// The thread that owns an enabled function's models and queues. Dropping it drops them.
pub(crate) struct AdminThread {
    link: Arc<Link>,
    thread: Option<JoinHandle<()>>,
}

impl AdminThread {
    pub(crate) fn start(engine: Arc<Engine>, link: Arc<Link>, ring: Ring) -> io::Result<Self> {
        let thread_link = link.clone();
        let thread = microtome_os::thread::spawn("microtome-admin", move || {
            microtome_os::topology::move_to(&engine.settings.cores);
            let _mode = DefaultMode::enter();
            serve(Tenancy::new(engine, thread_link), ring);
        })?;
        Ok(Self {
            link,
            thread: Some(thread),
        })
    }

    pub(crate) fn wake(&self) {
        if let Some(thread) = &self.thread {
            thread.thread().unpark();
        }
    }
}

impl Drop for AdminThread {
    fn drop(&mut self) {
        // The command in hand may be waiting for a long batch.
        self.link.begin_reset();
        self.wake();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn serve(mut tenancy: Tenancy, mut ring: Ring) {
    let link = tenancy.link.clone();
    let asleep = SleepFlag::of_engine(&link.doorbells, QueueId::ADMIN);

    link.become_admin_thread();
    while !link.is_resetting() {
        if link.has_failed() {
            let failure = tenancy.engine.backend.failure();
            let reason = failure.unwrap_or_else(|| "an engine thread has crashed".to_owned());
            // In this order, because a driver that hears of the failure takes its buffers back.
            drop(tenancy);
            return link.signals.fail(&reason);
        }

        asleep.raise();
        let Some(descriptor) = link.with_dma(|dma| ring.fetch(dma)) else {
            std::thread::park();
            continue;
        };

        let completion = answer(&mut tenancy, &descriptor).unwrap_or_else(|refusal| refusal);
        tenancy.engine.publish_memory_use();
        // Whatever the command then said, its cause is the loss of the device.
        if tenancy.engine.backend.failure().is_some() {
            link.fail();
            continue;
        }
        if tenancy.engine.is_retired() {
            continue;
        }
        link.with_dma(|dma| ring.complete(dma, std::iter::once(completion)));
        link.notify(QueueId::ADMIN);
    }
}

/// Reads a request, runs it and writes the response.
fn answer(tenancy: &mut Tenancy, descriptor: &Descriptor) -> Result<Completion, Completion> {
    let Descriptor { input, output, .. } = *descriptor;
    let well_formed = Descriptor {
        opcode: Descriptor::ADMIN,
        input,
        output,
        ..Descriptor::default()
    };
    if *descriptor != well_formed || to_usize(input.length) > MAX_MESSAGE_BYTES {
        return Err(Completion::new(Status::INVALID_DESCRIPTOR, 0));
    }
    // Checked first, so that no command takes effect whose response cannot be given.
    if to_usize(output.length) < MAX_MESSAGE_BYTES {
        return Err(Completion::new(
            Status::OUTPUT_TOO_SHORT,
            MAX_MESSAGE_BYTES as u64,
        ));
    }

    let link = tenancy.link.clone();
    let bad_address = |Unmapped(address)| Completion::new(Status::BAD_ADDRESS, address.0);
    let mut request = vec![0; to_usize(input.length)];
    link.with_dma(|dma| {
        let (response, hint) = (Iova(output.address), &mut Hint::default());
        dma.walk(response, MAX_MESSAGE_BYTES, Access::WRITE, hint, |_, _| {})?;
        dma.read(Iova(input.address), &mut request, hint)
    })
    .map_err(bad_address)?;

    let reply = execute(tenancy, &request).and_then(replies::fit);
    let reply = reply.unwrap_or_else(|failure| Reply::Failure(replies::shorten(failure)));
    let response = Response { reply: Some(reply) }.encode_to_vec();
    link.with_dma(|dma| dma.write(Iova(output.address), &response, &mut Hint::default()))
        .map_err(bad_address)?;
    Ok(Completion::new(Status::SUCCESS, response.len() as u64))
}

fn execute(tenancy: &mut Tenancy, request: &[u8]) -> Result<Reply, Failure> {
    let request = Request::decode(request).map_err(|error| {
        Failure::new(
            FailureKind::InvalidArgument,
            format!("the admin request is corrupt: {error}"),
        )
    })?;
    let command = request.command.ok_or_else(|| {
        Failure::new(
            FailureKind::Unsupported,
            "this device does not know the admin command",
        )
    })?;

    // Commands build first and commit last, so one that panics has changed nothing.
    catch_unwind(AssertUnwindSafe(|| tenancy.execute(command))).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text
            .or_else(|| panic.downcast_ref::<&str>().copied())
            .unwrap_or("no message");
        Err(Failure::new(
            FailureKind::Internal,
            format!("a fault in Microtome itself: {text}"),
        ))
    })
}
