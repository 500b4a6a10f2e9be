//! The driver's end of the admin queue: one command at a time.

use std::sync::Arc;
use std::time::Duration;

use microtome_abi::admin::{Command, MAX_MESSAGE_BYTES, Reply, Request, Response};
use microtome_abi::registers::{CONTROL_ENABLE, MAGIC, Register, State, Version};
use microtome_abi::ring::{Completion, Cursor, Descriptor, Layout, Segment, Status};
use microtome_abi::{QueueId, to_usize};
use prost::Message;

use super::{Port, Region, unexpected_reply};
use crate::{Error, ErrorKind, Result};

/// The rings come first. A request and then its response take turns in the bytes after them.
const MESSAGE_OFFSET: usize = 128;

/// How often the status is read while a slow reset goes on.
const RESET_POLL: Duration = Duration::from_millis(10);

pub(super) struct AdminQueue {
    region: Region,
    layout: Layout,
    cursor: Cursor,
}

impl AdminQueue {
    /// Checks what the function is, gives it an admin queue and enables it.
    pub(super) fn enable(port: &Arc<Port>) -> Result<Self> {
        let transport = port.transport();
        if transport.read(Register::Magic)? != MAGIC {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the device is not a Microtome VF",
            ));
        }

        let layout = Layout::new(1).expect("a ring may have one entry");
        let region = Region::new(port, MESSAGE_OFFSET + MAX_MESSAGE_BYTES)?;
        let [low, high]: [u32; 2] = zerocopy::transmute!(region.address().0);
        port.enable_interrupt_for_waits(QueueId::ADMIN)?;
        transport.write(Register::Control, 0)?;
        while transport.read(Register::Status)? == State::Resetting as u32 {
            std::thread::sleep(RESET_POLL);
        }
        for (register, value) in [
            (Register::DriverVersion, Version::CURRENT.0),
            (Register::AdminRingLow, low),
            (Register::AdminRingHigh, high),
            (Register::AdminDepth, 1),
            (Register::Control, CONTROL_ENABLE),
        ] {
            transport.write(register, value)?;
        }
        port.mark_device();

        match transport.read(Register::Status)? {
            status if status == State::Ready as u32 => Ok(Self {
                region,
                layout,
                cursor: Cursor::START,
            }),
            status if status == State::VersionRefused as u32 => {
                let (device, driver) = (
                    Version(transport.read(Register::Version)?),
                    Version::CURRENT,
                );
                let message = format!(
                    "the device has interface version {device}, and does not serve this library's {driver}"
                );
                Err(Error::new(ErrorKind::Unsupported, message))
            }
            status => Err(Error::new(
                ErrorKind::DeviceLost,
                format!("the device would not start: its status is {status}"),
            )),
        }
    }

    pub(super) fn exchange(&mut self, port: &Port, command: Command) -> Result<Reply> {
        // The command before may have lost the device, and left the ring out of step.
        port.check()?;
        let request = Request {
            command: Some(command),
        }
        .encode_to_vec();
        if request.len() > MAX_MESSAGE_BYTES {
            let length = request.len();
            return Err(Error::invalid(format!(
                "the request takes {length} bytes, and the limit is {MAX_MESSAGE_BYTES}"
            )));
        }

        let memory = self.region.window();
        let message = memory.part(MESSAGE_OFFSET, MAX_MESSAGE_BYTES);
        let address = self.region.address().offset(MESSAGE_OFFSET);
        message.write(&request);
        let descriptor = Descriptor {
            opcode: Descriptor::ADMIN,
            input: Segment::new(address, request.len()),
            output: Segment::new(address, MAX_MESSAGE_BYTES),
            ..Descriptor::default()
        };

        let cursor = self.cursor;
        self.cursor.advance(self.layout);
        descriptor.publish(
            memory
                .part(self.layout.descriptor(cursor), Descriptor::BYTES)
                .words(),
            cursor,
        );
        port.ring_doorbell(QueueId::ADMIN);

        let entry = memory
            .part(self.layout.completion(cursor), Completion::BYTES)
            .words();
        let completion = port.wait(QueueId::ADMIN, None, || Completion::fetch(entry, cursor))?;
        let length = completion
            .filter(|completion| completion.status == Status::SUCCESS)
            .map(|completion| to_usize(completion.value).min(MAX_MESSAGE_BYTES))
            .ok_or_else(unexpected_reply)?;

        let mut response = vec![0; length];
        message.read(&mut response);
        Response::decode(&response[..])
            .ok()
            .and_then(|response| response.reply)
            .ok_or_else(unexpected_reply)
    }
}
