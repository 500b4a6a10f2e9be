//! Linux's VFIO calls, in the form with groups and containers that every kernel has.

use std::ffi::{CString, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::path::Path;
use std::ptr;

use microtome_abi::Iova;
use microtome_abi::vfio_user::argsz;
use microtome_os::SharedMemory;
use microtome_pci::PciAddress;
use vfio_bindings::bindings::vfio::{
    VFIO_BASE, VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE, VFIO_GROUP_FLAGS_VIABLE,
    VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD, VFIO_TYPE, VFIO_TYPE1v2_IOMMU,
    vfio_group_status, vfio_iommu_type1_dma_map, vfio_iommu_type1_dma_unmap, vfio_irq_set,
    vfio_region_info,
};

/// An ioctl, as its distance from `VFIO_BASE`.
#[derive(Clone, Copy)]
enum Request {
    SetIommu = 2,
    GroupStatus = 3,
    SetContainer = 4,
    DeviceFile = 6,
    RegionInfo = 8,
    SetIrqs = 10,
    MapDma = 13,
    UnmapDma = 14,
}

/// # Safety
///
/// `argument` must be what `linux/vfio.h` says that `request` takes.
unsafe fn ioctl(file: &File, request: Request, argument: *mut c_void) -> io::Result<c_int> {
    let number = libc::_IO(VFIO_TYPE.into(), VFIO_BASE + request as u32);
    // SAFETY: the caller's promise.
    match unsafe { libc::ioctl(file.as_raw_fd(), number, argument) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// One address space for DMA.
pub(super) struct Container(File);

impl Container {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        open(path).map(Self)
    }

    /// Puts the group's devices behind this address space.
    pub(super) fn attach(&self, group: &Group) -> io::Result<()> {
        let mut container = self.0.as_raw_fd();
        let model = ptr::without_provenance_mut(VFIO_TYPE1v2_IOMMU as usize);

        // SAFETY: the request takes a pointer to a file descriptor.
        unsafe { ioctl(&group.0, Request::SetContainer, (&raw mut container).cast()) }?;
        // SAFETY: the request takes a number.
        unsafe { ioctl(&self.0, Request::SetIommu, model) }.map(drop)
    }

    /// Pins `memory` and lets the device read and write it.
    pub(super) fn map(&self, address: Iova, memory: &SharedMemory) -> io::Result<()> {
        let mut map = vfio_iommu_type1_dma_map {
            argsz: argsz::<vfio_iommu_type1_dma_map>(),
            flags: VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
            vaddr: memory.as_ptr().addr().get() as u64,
            iova: address.0,
            size: memory.window().size() as u64,
        };
        // SAFETY: the request takes this structure, and shared memory may change at any moment.
        unsafe { ioctl(&self.0, Request::MapDma, (&raw mut map).cast()) }.map(drop)
    }

    pub(super) fn unmap(&self, address: Iova, length: usize) -> io::Result<()> {
        let mut unmap = vfio_iommu_type1_dma_unmap {
            argsz: argsz::<vfio_iommu_type1_dma_unmap>(),
            iova: address.0,
            size: length as u64,
            ..Default::default()
        };
        // SAFETY: the request takes this structure, and without flags nothing follows it.
        unsafe { ioctl(&self.0, Request::UnmapDma, (&raw mut unmap).cast()) }.map(drop)
    }
}

/// The devices that the IOMMU cannot tell apart. One process at a time may open it.
pub(super) struct Group(File);

impl Group {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        open(path).map(Self)
    }

    /// Whether no driver of the kernel's own does DMA through this group.
    pub(super) fn is_viable(&self) -> io::Result<bool> {
        let mut status = vfio_group_status {
            argsz: argsz::<vfio_group_status>(),
            flags: 0,
        };
        // SAFETY: the request takes this structure.
        unsafe { ioctl(&self.0, Request::GroupStatus, (&raw mut status).cast()) }?;
        Ok(status.flags & VFIO_GROUP_FLAGS_VIABLE != 0)
    }

    /// Opens a device of the group. The kernel resets it now, and again when it is closed.
    pub(super) fn device(&self, address: PciAddress) -> io::Result<Device> {
        let name = CString::new(address.to_string())?;
        // SAFETY: the request reads a string, and returns a new descriptor that is ours alone.
        unsafe {
            let file = ioctl(
                &self.0,
                Request::DeviceFile,
                name.as_ptr().cast_mut().cast(),
            )?;
            Ok(Device(File::from_raw_fd(file)))
        }
    }
}

/// A PCI function, whose regions are ranges of one file.
pub(super) struct Device(File);

impl Device {
    pub(super) fn file(&self) -> &File {
        &self.0
    }

    pub(super) fn region(&self, index: u32) -> io::Result<vfio_region_info> {
        let mut region = vfio_region_info {
            argsz: argsz::<vfio_region_info>(),
            index,
            ..Default::default()
        };
        // SAFETY: the request takes this structure, and writes no more than `argsz` bytes.
        unsafe { ioctl(&self.0, Request::RegionInfo, (&raw mut region).cast()) }?;
        Ok(region)
    }

    /// Makes consecutive vectors, from `start`, signal these eventfds or nothing.
    pub(super) fn route(
        &self,
        index: u32,
        start: u32,
        events: &[Option<BorrowedFd<'_>>],
    ) -> io::Result<()> {
        let count = u32::try_from(events.len()).map_err(io::Error::other)?;
        let size = argsz::<vfio_irq_set>() + count * argsz::<c_int>();
        let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;

        let files = events
            .iter()
            .map(|event| event.map_or(-1, |event| event.as_raw_fd()));
        let mut words = vec![size, flags, index, start, count];
        words.extend(files.map(c_int::cast_unsigned));

        // SAFETY: the words are the fields of `vfio_irq_set`, then `count` descriptors.
        unsafe { ioctl(&self.0, Request::SetIrqs, words.as_mut_ptr().cast()) }.map(drop)
    }
}
