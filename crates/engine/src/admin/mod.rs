//! The admin queue. Its commands run off the threads that poll, so a slow one stalls no I/O queue.

mod graphs;
mod kernels;
mod label;
mod memory;
mod metrics;
mod models;
mod plans;
mod queues;
mod replies;
mod selftest;
mod server;
mod sharing;
mod staging;
mod stats;
mod tenancy;
mod tensors;

use std::panic::{AssertUnwindSafe, catch_unwind};

use microtome_abi::admin::{Failure, FailureKind, MAX_MESSAGE_BYTES, Reply, Request, Response};
use microtome_abi::ring::{Completion, Descriptor, Status};
use microtome_abi::{Iova, to_usize};
use prost::Message;

pub(crate) use self::server::{Admin, Kick, Server};
pub(crate) use self::sharing::SharedModels;
use self::tenancy::Tenancy;
use crate::dma::{Access, Hint, Unmapped};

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
