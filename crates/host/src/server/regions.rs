//! Accesses to BAR0 and to configuration space.

use microtome_abi::doorbell::PAGE_BYTES;
use microtome_abi::registers::{BAR_BYTES, DOORBELLS, Register};
use microtome_abi::to_usize;
use microtome_abi::vfio_user::{
    BAR0_REGION, CONFIG_REGION, MAX_TRANSFER_BYTES, REGION_COUNT, RegionAccess, RegionInfo,
    SparseMmap, argsz,
};
use microtome_os::Window;
use microtome_pci::{CONFIG_BYTES, Effect};
use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::{Reply, Session, parse};

pub(super) fn describe(body: &[u8]) -> Result<Reply, Errno> {
    let (query, _) = parse::<RegionInfo>(body)?;
    let absent = RegionInfo {
        argsz: argsz::<RegionInfo>(),
        index: query.index,
        ..RegionInfo::default()
    };
    let flags = RegionInfo::READ | RegionInfo::WRITE;
    match query.index {
        BAR0_REGION => Ok(describe_bar(
            RegionInfo {
                flags,
                size: BAR_BYTES,
                ..absent
            },
            query.argsz,
        )),
        CONFIG_REGION => Ok(Reply::of(&[RegionInfo {
            flags,
            size: CONFIG_BYTES as u64,
            ..absent
        }
        .as_bytes()])),
        index if index < REGION_COUNT => Ok(Reply::of(&[absent.as_bytes()])),
        _ => Err(Errno::INVAL),
    }
}

/// A client that left no `room` for the capability learns how much it needs, and asks again.
fn describe_bar(mut info: RegionInfo, room: u32) -> Reply {
    let doorbells = SparseMmap {
        id: 1,
        version: 1,
        nr_areas: 1,
        offset: DOORBELLS,
        size: PAGE_BYTES as u64,
        ..SparseMmap::default()
    };
    info.flags |= RegionInfo::MMAP;
    info.argsz += argsz::<SparseMmap>();

    let mut capability = &[][..];
    if room >= info.argsz {
        // Unlike the kernel's clients, QEMU refuses this flag in a reply without the capability.
        info.flags |= RegionInfo::CAPS;
        info.cap_offset = argsz::<RegionInfo>();
        capability = doorbells.as_bytes();
    }
    Reply {
        with_doorbells: true,
        ..Reply::of(&[info.as_bytes(), capability])
    }
}

impl Session {
    pub(super) fn read_region(&self, body: &[u8]) -> Result<Reply, Errno> {
        let (access, _) = parse::<RegionAccess>(body)?;
        let mut room = [0; MAX_TRANSFER_BYTES];
        let data = room.get_mut(..access.count as usize).ok_or(Errno::INVAL)?;
        match access.region {
            CONFIG_REGION => self
                .config
                .read(access.offset, data)
                .map_err(|_| Errno::INVAL)?,
            BAR0_REGION => self.read_bar(access.offset, data)?,
            _ => return Err(Errno::INVAL),
        }
        Ok(Reply::of(&[access.as_bytes(), data]))
    }

    pub(super) fn write_region(&mut self, body: &[u8]) -> Result<Reply, Errno> {
        let (access, data) = parse::<RegionAccess>(body)?;
        match access.region {
            _ if data.len() != access.count as usize => return Err(Errno::INVAL),
            CONFIG_REGION => match self
                .config
                .write(access.offset, data)
                .map_err(|_| Errno::INVAL)?
            {
                Effect::FunctionLevelReset => self.reset(),
                Effect::None => {}
            },
            BAR0_REGION => self.write_bar(access.offset, data)?,
            _ => return Err(Errno::INVAL),
        }
        Ok(Reply::of(&[access.as_bytes()]))
    }

    fn read_bar(&self, offset: u64, data: &mut [u8]) -> Result<(), Errno> {
        check_bounds(offset, data.len())?;
        if self.msix.contains(offset) {
            return self.msix.read(offset, data).map_err(|_| Errno::INVAL);
        }
        match self.doorbells_at(offset, data.len()) {
            Some(doorbells) => doorbells.read(data),
            None => {
                for (at, byte) in (offset..).zip(data) {
                    let word =
                        Register::at(at & !3).map_or(0, |register| self.function.read(register));
                    *byte = word.to_le_bytes()[to_usize(at & 3)];
                }
            }
        }
        Ok(())
    }

    fn write_bar(&mut self, offset: u64, data: &[u8]) -> Result<(), Errno> {
        check_bounds(offset, data.len())?;
        if self.msix.contains(offset) {
            return self.msix.write(offset, data).map_err(|_| Errno::INVAL);
        }
        match (self.doorbells_at(offset, data.len()), data.as_chunks()) {
            (Some(doorbells), _) => doorbells.write(data),
            (None, (words, [])) if offset.is_multiple_of(4) => {
                for (at, &word) in (offset..).step_by(4).zip(words) {
                    if let Some(register) = Register::at(at) {
                        self.function.write(register, u32::from_le_bytes(word));
                    }
                }
            }
            (None, _) => return Err(Errno::INVAL),
        }
        Ok(())
    }

    /// For a client that has not mapped the page.
    fn doorbells_at(&self, offset: u64, length: usize) -> Option<Window<'_>> {
        let start = to_usize(offset.checked_sub(DOORBELLS)?);
        (start + length <= PAGE_BYTES)
            .then(|| self.function.doorbells().window().part(start, length))
    }
}

fn check_bounds(offset: u64, length: usize) -> Result<(), Errno> {
    if offset.saturating_add(length as u64) <= BAR_BYTES {
        Ok(())
    } else {
        Err(Errno::INVAL)
    }
}
