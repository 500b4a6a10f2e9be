//! The messages of the vfio-user protocol that a VF's socket speaks.
//!
//! Fields have the names that the protocol's specification and `linux/vfio.h` give them.
#![allow(missing_docs)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use microtome_os::socket;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most data in one region access.
pub const MAX_TRANSFER_BYTES: usize = 4096;
/// The longest body that is accepted.
pub const MAX_BODY_BYTES: usize = 2 * MAX_TRANSFER_BYTES;
/// The most ranges that one attachment may map. A guest maps page by page.
pub const MAX_MAPPINGS: usize = 65_535;

/// A client puts `true` under this key, beside its capabilities, if it waits for each reply however long that takes.
pub const NO_TIMEOUT_KEY: &str = "microtome_no_timeout";
/// The most files that they may lie in. Each costs a worker one of the kernel's memory areas.
pub const MAX_MAPPED_FILES: usize = 4096;

/// The numbers of commands.
pub mod command {
    pub const VERSION: u16 = 1;
    pub const DMA_MAP: u16 = 2;
    pub const DMA_UNMAP: u16 = 3;
    pub const DEVICE_GET_INFO: u16 = 4;
    pub const DEVICE_GET_REGION_INFO: u16 = 5;
    pub const DEVICE_GET_IRQ_INFO: u16 = 7;
    pub const DEVICE_SET_IRQS: u16 = 8;
    pub const REGION_READ: u16 = 9;
    pub const REGION_WRITE: u16 = 10;
    pub const DEVICE_RESET: u16 = 13;
}

pub const BAR0_REGION: u32 = 0;
pub const CONFIG_REGION: u32 = 7;
pub const REGION_COUNT: u32 = 9;
pub const MSIX_IRQ: u32 = 2;
pub const IRQ_COUNT: u32 = 5;

macro_rules! wire_structs {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
        pub struct $name {
            $(pub $field: $type),*
        }
    )*};
}

wire_structs! {
    Header { id: u16, command: u16, size: u32, flags: u32, error: u32 }
    Version { major: u16, minor: u16 }
    DmaMap { argsz: u32, flags: u32, offset: u64, address: u64, size: u64 }
    DmaUnmap { argsz: u32, flags: u32, address: u64, size: u64 }
    DeviceInfo { argsz: u32, flags: u32, num_regions: u32, num_irqs: u32 }
    RegionInfo { argsz: u32, flags: u32, index: u32, cap_offset: u32, size: u64, offset: u64 }
    SparseMmap { id: u16, version: u16, next: u32, nr_areas: u32, reserved: u32, offset: u64, size: u64 }
    IrqInfo { argsz: u32, flags: u32, index: u32, count: u32 }
    SetIrqs { argsz: u32, flags: u32, index: u32, start: u32, count: u32 }
    RegionAccess { offset: u64, region: u32, count: u32 }
}

impl Header {
    pub const TYPE_MASK: u32 = 0xf;
    pub const REPLY: u32 = 1;
    pub const NO_REPLY: u32 = 1 << 4;
    pub const ERROR: u32 = 1 << 5;

    /// The header that answers this one, with an errno or zero.
    #[must_use]
    pub fn reply(self, error: i32) -> Self {
        let flags = if error == 0 {
            Self::REPLY
        } else {
            Self::REPLY | Self::ERROR
        };
        Self {
            flags,
            error: error.cast_unsigned(),
            ..self
        }
    }
}

impl Version {
    pub const CURRENT: Self = Self { major: 0, minor: 1 };
}

impl DmaMap {
    pub const READ: u32 = 1;
    pub const WRITE: u32 = 2;
}

impl DmaUnmap {
    pub const ALL: u32 = 2;
}

impl DeviceInfo {
    pub const RESET: u32 = 1;
    pub const PCI: u32 = 2;
}

impl RegionInfo {
    pub const READ: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const MMAP: u32 = 4;
    pub const CAPS: u32 = 8;
}

impl IrqInfo {
    pub const EVENTFD: u32 = 1;
}

impl SetIrqs {
    pub const DATA_NONE: u32 = 1;
    pub const DATA_EVENTFD: u32 = 4;
    pub const ACTION_TRIGGER: u32 = 32;
}

/// The `argsz` of a `T`.
pub fn argsz<T>() -> u32 {
    u32::try_from(size_of::<T>()).expect("wire structs are small")
}

/// A whole message.
#[derive(Debug)]
pub struct Message {
    pub header: Header,
    pub body: Vec<u8>,
    pub files: Vec<OwnedFd>,
}

impl Message {
    /// Waits for the next message. After an error the stream has lost its framing.
    pub fn receive(socket: impl AsFd) -> io::Result<Self> {
        let (mut header, mut files) = (Header::default(), Vec::new());
        socket::receive(&socket, header.as_mut_bytes(), &mut files)?;

        let length = (header.size as usize).checked_sub(size_of::<Header>());
        let length = length
            .filter(|&length| length <= MAX_BODY_BYTES)
            .ok_or_else(|| {
                let message = format!(
                    "a vfio-user message claims to be {} bytes long, and its body may have {MAX_BODY_BYTES}",
                    header.size
                );
                io::Error::new(io::ErrorKind::InvalidData, message)
            })?;
        let mut body = vec![0; length];
        socket::receive(&socket, &mut body, &mut files)?;
        Ok(Self {
            header,
            body,
            files,
        })
    }
}

/// Sends a message whose body is `parts`, and fills in its size.
pub fn send(
    socket: impl AsFd,
    mut header: Header,
    parts: &[&[u8]],
    files: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let length = size_of::<Header>() + parts.iter().map(|part| part.len()).sum::<usize>();
    header.size = u32::try_from(length).map_err(|_| io::ErrorKind::InvalidInput)?;

    // A kick is sent from the data path, which does not allocate.
    let mut bytes = [0; size_of::<Header>() + MAX_BODY_BYTES];
    let bytes = bytes.get_mut(..length).ok_or(io::ErrorKind::InvalidInput)?;
    let mut filled = 0;
    for part in [header.as_bytes()].iter().chain(parts) {
        bytes[filled..][..part.len()].copy_from_slice(part);
        filled += part.len();
    }
    socket::send(socket, bytes, files)
}
