//! A device's place on the PCI bus.

use microtome_abi::registers::BAR_BYTES;
use microtome_pci::PciAddress;

use super::device::{Managed, connect};
use crate::boundary::{Array, Count, Failure, Properties, Result, serve, zeroed};
use crate::compute::Device;
use crate::sys::*;

/// There is no link whose speed could be known.
const UNKNOWN_SPEED: zes_pci_speed_t = zes_pci_speed_t {
    r#gen: -1,
    width: -1,
    maxBandwidth: -1,
};

serve! {
    zesDevicePciGetProperties => properties,
    zesDevicePciGetState => state,
    zesDevicePciGetBars => bars,
}

pub fn split_address(address: PciAddress) -> zes_pci_address_t {
    let [bus, slot] = address.routing_id.to_be_bytes().map(u32::from);
    zes_pci_address_t {
        domain: address.domain,
        bus,
        device: slot >> 3,
        function: slot & 7,
    }
}

/// An address as the daemon writes it.
pub fn parse_address(text: &str) -> Result<zes_pci_address_t> {
    let address = text.parse::<PciAddress>();
    let unknown = |error| Failure::new(ZE_RESULT_ERROR_UNKNOWN, format!("the daemon: {error}"));
    address.map(split_address).map_err(unknown)
}

fn address(device: Managed) -> Result<zes_pci_address_t> {
    match device {
        Managed::Physical => parse_address(&connect()?.info()?.address),
        Managed::Own => Device::get().pci_address().map(split_address),
    }
}

fn properties(device: Managed, target: Properties<zes_pci_properties_t>) -> Result {
    target.fill(zes_pci_properties_t {
        address: address(device)?,
        maxSpeed: UNKNOWN_SPEED,
        ..zeroed()
    })
}

fn state(device: Managed, target: Properties<zes_pci_state_t>) -> Result {
    address(device)?;
    target.fill(zes_pci_state_t {
        status: ZES_PCI_LINK_STATUS_UNKNOWN,
        speed: UNKNOWN_SPEED,
        ..zeroed()
    })
}

/// Every device has one BAR, its registers, whether or not it is on a bus. Its base is left zero.
fn bars(device: Managed, count: Count, array: Array<zes_pci_bar_properties_t>) -> Result {
    device.summary()?;
    for target in count.targets(&array, 1)? {
        target
            .extensions(&[ZES_STRUCTURE_TYPE_PCI_BAR_PROPERTIES])
            .fill(
                ZES_STRUCTURE_TYPE_PCI_BAR_PROPERTIES_1_2,
                zes_pci_bar_properties_1_2_t {
                    type_: ZES_PCI_BAR_TYPE_MMIO,
                    size: BAR_BYTES,
                    ..zeroed()
                },
            )?;
        target.fill(zes_pci_bar_properties_t {
            type_: ZES_PCI_BAR_TYPE_MMIO,
            size: BAR_BYTES,
            ..zeroed()
        })?;
    }
    Ok(())
}
