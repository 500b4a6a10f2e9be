//! What the device says about itself. A property that has no meaning for it is zero.

use microtome::DeviceInfo;
use microtome_pci::Identity;

use super::Device;
use super::device::list_nothing;
use super::queue_group::MAX_QUEUES;
use crate::boundary::{Array, Count, Handle, Properties, Result, fixed_text, serve, zeroed};
use crate::identity::{self, Uuid};
use crate::saturate;
use crate::sys::*;

const TICKS_PER_SECOND: u64 = 1_000_000_000;

serve! {
    zeDeviceGetProperties => general,
    zeDeviceGetComputeProperties => compute,
    zeDeviceGetModuleProperties => modules,
    zeDeviceGetMemoryProperties => memory,
    zeDeviceGetMemoryAccessProperties => memory_access,
    zeDeviceGetCacheProperties => list_nothing,
    zeDeviceGetImageProperties => none,
    zeDeviceGetExternalMemoryProperties => none,
    zeDeviceGetP2PProperties => peer,
    zeDevicePciGetPropertiesExt => pci,
}

/// What the core API and sysman both say of a device.
pub struct Summary {
    /// Its name, without the brand.
    pub model: String,
    pub uuid: Uuid,
    pub vendor_id: u16,
    pub device_id: u16,
    pub execution_units: usize,
    pub memory_bytes: u64,
    /// Whether its memory is the host's.
    pub is_integrated: bool,
}

impl Summary {
    pub fn of(device: &Device) -> Result<Self> {
        let DeviceInfo {
            backend,
            threads,
            memory_bytes,
            ..
        } = device.open()?.info()?;
        let identity = Identity::default();
        let (role, device_id) = match device.vf {
            Some(_) => ("VF", identity.vf_device),
            None => ("embedded", identity.device),
        };
        Ok(Self {
            model: format!("{role} {backend}"),
            uuid: device.uuid(),
            vendor_id: identity.vendor,
            device_id,
            execution_units: threads,
            memory_bytes,
            is_integrated: backend.starts_with("cpu"),
        })
    }

    /// The properties, as a structure of this type holds them.
    pub fn properties(&self, structure_type: u32) -> ze_device_properties_t {
        ze_device_properties_t {
            // Clients pass over a device of any other type.
            type_: ZE_DEVICE_TYPE_GPU,
            vendorId: self.vendor_id.into(),
            deviceId: self.device_id.into(),
            flags: u32::from(self.is_integrated) * ZE_DEVICE_PROPERTY_FLAG_INTEGRATED,
            maxMemAllocSize: self.memory_bytes,
            maxHardwareContexts: MAX_QUEUES,
            numThreadsPerEU: 1,
            physicalEUSimdWidth: 1,
            numEUsPerSubslice: saturate(self.execution_units),
            numSubslicesPerSlice: 1,
            numSlices: 1,
            // Version 1.2 turned nanoseconds per tick into ticks per second.
            timerResolution: match structure_type {
                ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 => TICKS_PER_SECOND,
                _ => 1,
            },
            timestampValidBits: u64::BITS,
            kernelTimestampValidBits: u64::BITS,
            uuid: ze_device_uuid_t { id: self.uuid },
            name: fixed_text(&format!("Microtome {}", self.model)),
            ..zeroed()
        }
    }
}

fn general(device: Handle<Device>, target: Properties<ze_device_properties_t>) -> Result {
    let types = [
        ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES,
        ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2,
    ];
    target.extensions(&types).fill(
        ZE_STRUCTURE_TYPE_RECORD_REPLAY_GRAPH_EXT_PROPERTIES,
        ze_record_replay_graph_ext_properties_t {
            graphFlags: ZE_RECORD_REPLAY_GRAPH_EXT_FLAG_IMMUTABLE_GRAPH
                | ZE_RECORD_REPLAY_GRAPH_EXT_FLAG_APPEND_COMMANDLIST,
            ..zeroed()
        },
    )?;
    target.fill(Summary::of(&device)?.properties(target.structure_type()))
}

/// A group is one row of a batch.
fn compute(_: Handle<Device>, target: Properties<ze_device_compute_properties_t>) -> Result {
    target.fill(ze_device_compute_properties_t {
        maxTotalGroupSize: 1,
        maxGroupSizeX: 1,
        maxGroupSizeY: 1,
        maxGroupSizeZ: 1,
        maxGroupCountX: u32::MAX,
        maxGroupCountY: 1,
        maxGroupCountZ: 1,
        numSubGroupSizes: 1,
        subGroupSizes: [1, 0, 0, 0, 0, 0, 0, 0],
        ..zeroed()
    })
}

fn modules(_: Handle<Device>, target: Properties<ze_device_module_properties_t>) -> Result {
    target.fill(ze_device_module_properties_t {
        fp32flags: ZE_DEVICE_FP_FLAG_INF_NAN | ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST,
        maxArgumentsSize: u32::MAX,
        nativeKernelSupported: ze_native_kernel_uuid_t {
            id: identity::named("ONNX"),
        },
        ..zeroed()
    })
}

fn memory(
    device: Handle<Device>,
    count: Count,
    memories: Array<ze_device_memory_properties_t>,
) -> Result {
    let quota = ze_device_memory_properties_t {
        totalSize: Summary::of(&device)?.memory_bytes,
        name: fixed_text("Quota"),
        ..zeroed()
    };
    count.list_properties(&memories, &[quota])
}

fn memory_access(
    _: Handle<Device>,
    target: Properties<ze_device_memory_access_properties_t>,
) -> Result {
    target.fill(ze_device_memory_access_properties_t {
        hostAllocCapabilities: ZE_MEMORY_ACCESS_CAP_FLAG_RW,
        deviceAllocCapabilities: ZE_MEMORY_ACCESS_CAP_FLAG_RW,
        sharedSingleDeviceAllocCapabilities: ZE_MEMORY_ACCESS_CAP_FLAG_RW,
        sharedSystemAllocCapabilities: ZE_MEMORY_ACCESS_CAP_FLAG_RW,
        ..zeroed()
    })
}

fn none<T: Copy>(_: Handle<Device>, target: Properties<T>) -> Result {
    target.fill(zeroed())
}

fn peer(
    _: Handle<Device>,
    _: Handle<Device>,
    target: Properties<ze_device_p2p_properties_t>,
) -> Result {
    target.fill(ze_device_p2p_properties_t {
        flags: ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS,
        ..zeroed()
    })
}

fn pci(device: Handle<Device>, target: Properties<ze_pci_ext_properties_t>) -> Result {
    let address = crate::sysman::split_address(device.pci_address()?);
    target.fill(ze_pci_ext_properties_t {
        address: ze_pci_address_ext_t {
            domain: address.domain,
            bus: address.bus,
            device: address.device,
            function: address.function,
        },
        maxSpeed: ze_pci_speed_ext_t {
            genVersion: -1,
            width: -1,
            maxBandwidth: -1,
        },
        ..zeroed()
    })
}
