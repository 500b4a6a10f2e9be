//! BAR0: a page of 32-bit registers, the MSI-X table and the doorbell page.

use std::fmt;

/// Bytes in BAR0.
pub const BAR_BYTES: u64 = 0x4000;
/// Where the MSI-X table starts.
pub const MSIX_TABLE: u64 = 0x1000;
/// Where the MSI-X pending bits start.
pub const MSIX_PENDING: u64 = 0x1800;
/// Where the doorbell page starts. It alone can be mapped.
pub const DOORBELLS: u64 = 0x2000;

/// What [`Register::Magic`] reads: `MTOM`.
pub const MAGIC: u32 = u32::from_le_bytes(*b"MTOM");
/// The bit of [`Register::Control`] that enables the function. Clearing it resets the function.
pub const CONTROL_ENABLE: u32 = 1;

/// A register, whose value is its offset. Other offsets read zero and ignore writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    /// Reads [`MAGIC`].
    Magic = 0x00,
    /// Reads the device's [`Version`].
    Version = 0x04,
    /// The driver writes its [`Version`] here before it enables the function.
    DriverVersion = 0x08,
    /// Holds [`CONTROL_ENABLE`].
    Control = 0x0c,
    /// Reads the [`State`].
    Status = 0x10,
    /// Writing a queue's number wakes the thread that serves it.
    Kick = 0x14,
    /// The low half of the admin ring's address.
    AdminRingLow = 0x18,
    /// The high half of the admin ring's address.
    AdminRingHigh = 0x1c,
    /// Entries in the admin ring.
    AdminDepth = 0x20,
}

impl Register {
    const ALL: [Self; 9] = [
        Self::Magic,
        Self::Version,
        Self::DriverVersion,
        Self::Control,
        Self::Status,
        Self::Kick,
        Self::AdminRingLow,
        Self::AdminRingHigh,
        Self::AdminDepth,
    ];

    /// The register at this offset in BAR0.
    pub fn at(offset: u64) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|register| register.offset() == offset)
    }

    /// This register's offset in BAR0.
    pub const fn offset(self) -> u64 {
        self as u64
    }
}

/// What [`Register::Status`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Not enabled.
    Disabled = 0,
    /// The admin queue takes commands.
    Ready = 1,
    /// Enabling failed: the device does not serve the driver's version.
    VersionRefused = 2,
    /// Enabling failed: the admin ring is misaligned or has a bad depth.
    BadAdminRing = 3,
    /// The function has failed and must be reset.
    Failed = 4,
    /// A reset is still dropping models and queues. The function cannot be enabled until it is over.
    Resetting = 5,
}

/// A version of the device interface. A device serves drivers of its major version that are no newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(pub u32);

impl Version {
    /// The version that this crate describes: the major number is in the upper half.
    pub const CURRENT: Self = Self(1 << 16);

    /// Whether a device of this version serves `driver`.
    pub const fn serves(self, driver: Self) -> bool {
        self.0 >> 16 == driver.0 >> 16 && driver.0 <= self.0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0 >> 16, self.0 & 0xffff)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_serves_older_drivers_of_its_own_major_version() {
        let device = Version(0x0002_0003);
        assert!(device.serves(Version(0x0002_0000)));
        assert!(device.serves(device));
        assert!(!device.serves(Version(0x0002_0004)));
        assert!(!device.serves(Version(0x0001_0003)));
    }
}
