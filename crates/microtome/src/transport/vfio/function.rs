//! Takes a PCI function from the kernel, or says what stands in the way.

use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use microtome_abi::QueueId;
use microtome_abi::registers::{BAR_BYTES, MAGIC, Register};
use microtome_pci::PciAddress;
use vfio_bindings::bindings::vfio::{
    VFIO_PCI_BAR0_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_MSIX_IRQ_INDEX,
};

use super::kernel::{Container, Device, Group};
use crate::{Error, ErrorKind, Result};

const DEVICES: &str = "/sys/bus/pci/devices";
const NODES: &str = "/dev/vfio";

/// How sysfs shows a processing accelerator. The ids say nothing, since an operator may choose them.
const ACCELERATOR_CLASS: &str = "0x120000";

const COMMAND_REGISTER: u64 = 0x04;
const MEMORY_AND_BUS_MASTER: u16 = 0b110;

/// An open Microtome function, with DMA and MSI-X enabled.
pub(super) struct Function {
    pub device: Device,
    /// Where BAR0 starts in the device's file.
    pub bar: u64,
    _group: Group,
    pub container: Container,
}

impl Function {
    pub(super) fn open(address: PciAddress) -> Result<Self> {
        let node = group_node(address)?;
        let group = Group::open(&node).map_err(|error| node_error(address, &node, &error))?;
        if !group
            .is_viable()
            .map_err(Error::io("ask about the IOMMU group"))?
        {
            let message = format!(
                "{address} shares its IOMMU group with a device that the kernel drives: \
                 give the VF a pcie-root-port of its own"
            );
            return Err(Error::new(ErrorKind::Busy, message));
        }

        let node = Path::new(NODES).join("vfio");
        let container =
            Container::open(&node).map_err(|error| node_error(address, &node, &error))?;
        container
            .attach(&group)
            .map_err(|error| attach_error(address, &error))?;

        let device = group
            .device(address)
            .map_err(Error::io("open the VFIO device"))?;
        let bar = device
            .region(VFIO_PCI_BAR0_REGION_INDEX)
            .map_err(Error::io("describe BAR0"))?;
        let function = Self {
            device,
            bar: bar.offset,
            _group: group,
            container,
        };

        if bar.size < BAR_BYTES || function.read(Register::Magic).ok() != Some(MAGIC) {
            return Err(not_microtome(address));
        }

        function
            .enable()
            .map_err(Error::io("enable DMA and MSI-X"))?;
        Ok(function)
    }

    /// Closes the device. The kernel waits a minute for a dead one to come out of reset, so that is
    /// left to another thread.
    pub(super) fn give_back(self) {
        if self.read(Register::Magic).ok() != Some(MAGIC) {
            let _ = microtome_os::thread::spawn("microtome-close", move || drop(self));
        }
    }

    /// A register of a device that has gone reads all ones.
    pub(super) fn read(&self, register: Register) -> io::Result<u32> {
        let mut value = [0; 4];
        self.device
            .file()
            .read_exact_at(&mut value, self.bar + register.offset())?;
        Ok(u32::from_le_bytes(value))
    }

    /// Starts a write, which may still be on its way when this returns.
    pub(super) fn post(&self, register: Register, value: u32) -> io::Result<()> {
        self.device
            .file()
            .write_all_at(&value.to_le_bytes(), self.bar + register.offset())
    }

    pub(super) fn write(&self, register: Register, value: u32) -> io::Result<()> {
        self.post(register, value)?;
        // On PCI, a read does not overtake a write.
        self.read(Register::Magic).map(drop)
    }

    fn enable(&self) -> io::Result<()> {
        let offset = self.device.region(VFIO_PCI_CONFIG_REGION_INDEX)?.offset + COMMAND_REGISTER;
        let mut command = [0; 2];
        self.device.file().read_exact_at(&mut command, offset)?;
        let command = u16::from_le_bytes(command) | MEMORY_AND_BUS_MASTER;
        self.device
            .file()
            .write_all_at(&command.to_le_bytes(), offset)?;

        // Older kernels cannot add a vector once MSI-X is on, so all are reserved now.
        self.device
            .route(VFIO_PCI_MSIX_IRQ_INDEX, 0, &[None; QueueId::COUNT])
    }
}

/// Finds the device's group by sysfs alone, because opening a device resets it.
fn group_node(address: PciAddress) -> Result<PathBuf> {
    let folder = Path::new(DEVICES).join(address.to_string());
    let linked_name = |link: &str| {
        let target = fs::read_link(folder.join(link)).ok()?;
        Some(target.file_name()?.to_string_lossy().into_owned())
    };

    if !folder.exists() {
        return Err(absent(address));
    }
    if !is_accelerator(&folder) {
        return Err(not_microtome(address));
    }

    if is_silent(&folder) {
        return Err(silent(address));
    }

    let Some(group) = linked_name("iommu_group") else {
        let message = format!(
            "{address} is behind no IOMMU: give the guest `-device intel-iommu,intremap=on,\
             caching-mode=on`, and its kernel `intel_iommu=on`"
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    };

    let message = match linked_name("driver").as_deref() {
        Some("vfio-pci") => return Ok(Path::new(NODES).join(group)),
        Some(driver) => format!("{address} is bound to {driver}, not to vfio-pci"),
        None => format!(
            "{address} is not bound to vfio-pci; as root, run: modprobe vfio-pci; \
             echo vfio-pci > {DEVICES}/{address}/driver_override; \
             echo {address} > /sys/bus/pci/drivers_probe"
        ),
    };
    Err(Error::new(ErrorKind::WrongState, message))
}

fn is_accelerator(folder: &Path) -> bool {
    fs::read_to_string(folder.join("class")).is_ok_and(|class| class.trim() == ACCELERATOR_CLASS)
}

/// The other files of sysfs remember the device, but `config` asks it.
fn is_silent(folder: &Path) -> bool {
    let mut command = [0; 2];
    let read = fs::File::open(folder.join("config"))
        .and_then(|config| config.read_exact_at(&mut command, COMMAND_REGISTER));
    read.is_ok() && command == [0xff; 2]
}

fn absent(address: PciAddress) -> Error {
    let mut accelerators: Vec<_> = (fs::read_dir(DEVICES).into_iter().flatten().flatten())
        .filter(|entry| is_accelerator(&entry.path()))
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    accelerators.sort();

    let advice = if accelerators.is_empty() {
        "an address names a VF inside a guest; on the host, use its id or socket".to_owned()
    } else {
        format!(
            "this machine's accelerators are at {}",
            accelerators.join(", ")
        )
    };
    let message = format!("there is no PCI device at {address}: {advice}");
    Error::new(ErrorKind::NotFound, message)
}

fn not_microtome(address: PciAddress) -> Error {
    let message = format!("the PCI device at {address} is not a Microtome VF");
    Error::new(ErrorKind::Unsupported, message)
}

fn silent(address: PciAddress) -> Error {
    let message = format!(
        "the device at {address} does not answer: if the host has taken the VF away, \
         QEMU must be restarted"
    );
    Error::new(ErrorKind::DeviceLost, message)
}

fn node_error(address: PciAddress, node: &Path, error: &io::Error) -> Error {
    let node = node.display();
    let (kind, message) = match error.kind() {
        io::ErrorKind::ResourceBusy => (
            ErrorKind::Busy,
            format!("the VF at {address} is busy: a process has {node} open"),
        ),
        io::ErrorKind::PermissionDenied => (
            ErrorKind::PermissionDenied,
            format!("this user may not use the VF at {address}; as root, run: chown USER {node}"),
        ),
        io::ErrorKind::NotFound => (
            ErrorKind::NotFound,
            format!(
                "the VF at {address} needs {node}, which is missing: a container must be given it"
            ),
        ),
        _ => (ErrorKind::Io, format!("cannot open {node}: {error}")),
    };
    Error::new(kind, message)
}

fn attach_error(address: PciAddress, error: &io::Error) -> Error {
    let advice = match error.raw_os_error() {
        Some(libc::EPERM) => "; the guest's IOMMU needs `intremap=on`",
        Some(libc::ENODEV) => "; as root, run: modprobe vfio_iommu_type1",
        _ => "",
    };
    let message = format!("cannot set up the IOMMU for {address}: {error}{advice}");
    Error::new(ErrorKind::Io, message)
}
