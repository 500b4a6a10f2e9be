//! Written by `generate-bindings`, from the headers of Level Zero 1.17.
//! The headers are Copyright (C) Intel Corporation, under the MIT licence.

use std::ffi::*;

use super::Function;

pub const ZE_PCI_PROPERTIES_EXT_NAME: &[u8; 28usize] = b"ZE_extension_pci_properties\0";
pub const ZE_MEMORY_FREE_POLICIES_EXT_NAME: &[u8; 34usize] = b"ZE_extension_memory_free_policies\0";
pub const ZE_EVENT_POOL_COUNTER_BASED_EXP_NAME: &[u8; 41usize] =
    b"ZE_experimental_event_pool_counter_based\0";
pub const ZE_IMMEDIATE_COMMAND_LIST_APPEND_EXP_NAME: &[u8; 46usize] =
    b"ZE_experimental_immediate_command_list_append\0";
pub const ZE_DRIVER_DDI_HANDLES_EXT_NAME: &[u8; 32usize] = b"ZE_extension_driver_ddi_handles\0";
pub const ZE_RECORD_REPLAY_GRAPH_EXT_NAME: &[u8; 33usize] = b"ZE_extension_record_replay_graph\0";
pub const ZET_MULTI_METRICS_EXP_NAME: &[u8; 44usize] =
    b"ZET_experimental_calculate_multiple_metrics\0";
pub const ZET_CONCURRENT_METRIC_GROUPS_EXP_NAME: &[u8; 42usize] =
    b"ZET_experimental_concurrent_metric_groups\0";
pub const ZES_ENGINE_ACTIVITY_EXT_NAME: &[u8; 30usize] = b"ZES_extension_engine_activity\0";
pub const ZES_SYSMAN_DEVICE_MAPPING_EXP_NAME: &[u8; 39usize] =
    b"ZES_experimental_sysman_device_mapping\0";
pub const ZES_VIRTUAL_FUNCTION_MANAGEMENT_EXP_NAME: &[u8; 45usize] =
    b"ZES_experimental_virtual_function_management\0";
pub type ze_bool_t = u8;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_driver_handle_t {
    _unused: [u8; 0],
}
pub type ze_driver_handle_t = *mut _ze_driver_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_device_handle_t {
    _unused: [u8; 0],
}
pub type ze_device_handle_t = *mut _ze_device_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_context_handle_t {
    _unused: [u8; 0],
}
pub type ze_context_handle_t = *mut _ze_context_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_command_queue_handle_t {
    _unused: [u8; 0],
}
pub type ze_command_queue_handle_t = *mut _ze_command_queue_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_command_list_handle_t {
    _unused: [u8; 0],
}
pub type ze_command_list_handle_t = *mut _ze_command_list_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_fence_handle_t {
    _unused: [u8; 0],
}
pub type ze_fence_handle_t = *mut _ze_fence_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_event_pool_handle_t {
    _unused: [u8; 0],
}
pub type ze_event_pool_handle_t = *mut _ze_event_pool_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_event_handle_t {
    _unused: [u8; 0],
}
pub type ze_event_handle_t = *mut _ze_event_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_module_handle_t {
    _unused: [u8; 0],
}
pub type ze_module_handle_t = *mut _ze_module_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_graph_handle_t {
    _unused: [u8; 0],
}
pub type ze_graph_handle_t = *mut _ze_graph_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_module_build_log_handle_t {
    _unused: [u8; 0],
}
pub type ze_module_build_log_handle_t = *mut _ze_module_build_log_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_kernel_handle_t {
    _unused: [u8; 0],
}
pub type ze_kernel_handle_t = *mut _ze_kernel_handle_t;
pub const ZE_RESULT_SUCCESS: ze_result_t = 0;
pub const ZE_RESULT_NOT_READY: ze_result_t = 1;
pub const ZE_RESULT_ERROR_DEVICE_LOST: ze_result_t = 1879048193;
pub const ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY: ze_result_t = 1879048194;
pub const ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY: ze_result_t = 1879048195;
pub const ZE_RESULT_ERROR_MODULE_BUILD_FAILURE: ze_result_t = 1879048196;
pub const ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS: ze_result_t = 1879113728;
pub const ZE_RESULT_ERROR_NOT_AVAILABLE: ze_result_t = 1879113729;
pub const ZE_RESULT_WARNING_DROPPED_DATA: ze_result_t = 1879179265;
pub const ZE_RESULT_ERROR_UNINITIALIZED: ze_result_t = 2013265921;
pub const ZE_RESULT_ERROR_UNSUPPORTED_VERSION: ze_result_t = 2013265922;
pub const ZE_RESULT_ERROR_UNSUPPORTED_FEATURE: ze_result_t = 2013265923;
pub const ZE_RESULT_ERROR_INVALID_ARGUMENT: ze_result_t = 2013265924;
pub const ZE_RESULT_ERROR_INVALID_NULL_HANDLE: ze_result_t = 2013265925;
pub const ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE: ze_result_t = 2013265926;
pub const ZE_RESULT_ERROR_INVALID_NULL_POINTER: ze_result_t = 2013265927;
pub const ZE_RESULT_ERROR_INVALID_SIZE: ze_result_t = 2013265928;
pub const ZE_RESULT_ERROR_UNSUPPORTED_SIZE: ze_result_t = 2013265929;
pub const ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT: ze_result_t = 2013265930;
pub const ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT: ze_result_t = 2013265931;
pub const ZE_RESULT_ERROR_INVALID_ENUMERATION: ze_result_t = 2013265932;
pub const ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION: ze_result_t = 2013265933;
pub const ZE_RESULT_ERROR_INVALID_NATIVE_BINARY: ze_result_t = 2013265935;
pub const ZE_RESULT_ERROR_INVALID_KERNEL_NAME: ze_result_t = 2013265937;
pub const ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION: ze_result_t = 2013265939;
pub const ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION: ze_result_t = 2013265940;
pub const ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX: ze_result_t = 2013265941;
pub const ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE: ze_result_t = 2013265942;
pub const ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE: ze_result_t = 2013265945;
pub const ZE_RESULT_ERROR_OVERLAPPING_REGIONS: ze_result_t = 2013265946;
pub const ZE_RESULT_ERROR_ADDRESS_NOT_FOUND: ze_result_t = 2013265953;
pub const ZE_RESULT_QUERY_TRUE: ze_result_t = 2013265954;
pub const ZE_RESULT_QUERY_FALSE: ze_result_t = 2013265955;
pub const ZE_RESULT_ERROR_INVALID_GRAPH: ze_result_t = 2013265956;
pub const ZE_RESULT_ERROR_GRAPH_CAPTURE_UNSUPPORTED: ze_result_t = 2013265957;
pub const ZE_RESULT_ERROR_GRAPH_CAPTURE_MERGE_ATTEMPT: ze_result_t = 2013265959;
pub const ZE_RESULT_ERROR_COMMAND_LIST_NOT_CAPTURING: ze_result_t = 2013265960;
pub const ZE_RESULT_ERROR_GRAPH_UNJOINED_FORKS: ze_result_t = 2013265961;
pub const ZE_RESULT_ERROR_GRAPH_INTERNAL_EVENT: ze_result_t = 2013265962;
pub const ZE_RESULT_ERROR_UNKNOWN: ze_result_t = 2147483646;
pub type ze_result_t = c_uint;
pub const ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES: ze_structure_type_t = 1;
pub const ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES: ze_structure_type_t = 3;
pub const ZE_STRUCTURE_TYPE_DRIVER_MEMORY_FREE_EXT_PROPERTIES: ze_structure_type_t = 65545;
pub const ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2: ze_structure_type_t = 131078;
pub const ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC: ze_structure_type_t = 131092;
pub const ZE_STRUCTURE_TYPE_DRIVER_DDI_HANDLES_EXT_PROPERTIES: ze_structure_type_t = 131111;
pub const ZE_STRUCTURE_TYPE_RECORD_REPLAY_GRAPH_EXT_PROPERTIES: ze_structure_type_t = 131143;
pub const ZE_STRUCTURE_TYPE_RECORD_REPLAY_GRAPH_EXT_DUMP_DESC: ze_structure_type_t = 131144;
pub type ze_structure_type_t = c_uint;
pub type ze_external_memory_type_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_base_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
}
pub type ze_init_flags_t = u32;
pub const ZE_INIT_FLAG_VPU_ONLY: ze_init_flag_t = 2;
pub type ze_init_flag_t = c_uint;
pub type ze_init_driver_type_flags_t = u32;
pub const ZE_INIT_DRIVER_TYPE_FLAG_GPU: ze_init_driver_type_flag_t = 1;
pub type ze_init_driver_type_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_init_driver_type_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub flags: ze_init_driver_type_flags_t,
}
pub type ze_api_version_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_driver_uuid_t {
    pub id: [u8; 16usize],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_driver_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub uuid: ze_driver_uuid_t,
    pub driverVersion: u32,
}
pub type ze_ipc_property_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_driver_ipc_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub flags: ze_ipc_property_flags_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_driver_extension_properties_t {
    pub name: [c_char; 256usize],
    pub version: u32,
}
pub const ZE_DEVICE_TYPE_GPU: ze_device_type_t = 1;
pub type ze_device_type_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_device_uuid_t {
    pub id: [u8; 16usize],
}
pub type ze_device_property_flags_t = u32;
pub const ZE_DEVICE_PROPERTY_FLAG_INTEGRATED: ze_device_property_flag_t = 1;
pub type ze_device_property_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_device_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub type_: ze_device_type_t,
    pub vendorId: u32,
    pub deviceId: u32,
    pub flags: ze_device_property_flags_t,
    pub subdeviceId: u32,
    pub coreClockRate: u32,
    pub maxMemAllocSize: u64,
    pub maxHardwareContexts: u32,
    pub maxCommandQueuePriority: u32,
    pub numThreadsPerEU: u32,
    pub physicalEUSimdWidth: u32,
    pub numEUsPerSubslice: u32,
    pub numSubslicesPerSlice: u32,
    pub numSlices: u32,
    pub timerResolution: u64,
    pub timestampValidBits: u32,
    pub kernelTimestampValidBits: u32,
    pub uuid: ze_device_uuid_t,
    pub name: [c_char; 256usize],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_device_compute_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub maxTotalGroupSize: u32,
    pub maxGroupSizeX: u32,
    pub maxGroupSizeY: u32,
    pub maxGroupSizeZ: u32,
    pub maxGroupCountX: u32,
    pub maxGroupCountY: u32,
    pub maxGroupCountZ: u32,
    pub maxSharedLocalMemory: u32,
    pub numSubGroupSizes: u32,
    pub subGroupSizes: [u32; 8usize],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_native_kernel_uuid_t {
    pub id: [u8; 16usize],
}
pub type ze_device_module_flags_t = u32;
pub type ze_device_fp_flags_t = u32;
pub const ZE_DEVICE_FP_FLAG_INF_NAN: ze_device_fp_flag_t = 2;
pub const ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST: ze_device_fp_flag_t = 4;
pub type ze_device_fp_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_device_module_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub spirvVersionSupported: u32,
    pub flags: ze_device_module_flags_t,
    pub fp16flags: ze_device_fp_flags_t,
    pub fp32flags: ze_device_fp_flags_t,
    pub fp64flags: ze_device_fp_flags_t,
    pub maxArgumentsSize: u32,
    pub printfBufferSize: u32,
    pub nativeKernelSupported: ze_native_kernel_uuid_t,
}
pub type ze_command_queue_group_property_flags_t = u32;
pub const ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE: ze_command_queue_group_property_flag_t = 1;
pub const ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY: ze_command_queue_group_property_flag_t = 2;
pub const ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_METRICS: ze_command_queue_group_property_flag_t = 8;
pub type ze_command_queue_group_property_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_command_queue_group_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub flags: ze_command_queue_group_property_flags_t,
    pub maxMemoryFillPatternSize: usize,
    pub numQueues: u32,
}
pub type ze_device_memory_property_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_device_memory_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub flags: ze_device_memory_property_flags_t,
    pub maxClockRate: u32,
    pub maxBusWidth: u32,
    pub totalSize: u64,
    pub name: [c_char; 256usize],
}
pub type ze_memory_access_cap_flags_t = u32;
pub const ZE_MEMORY_ACCESS_CAP_FLAG_RW: ze_memory_access_cap_flag_t = 1;
pub type ze_memory_access_cap_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_device_memory_access_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub hostAllocCapabilities: ze_memory_access_cap_flags_t,
    pub deviceAllocCapabilities: ze_memory_access_cap_flags_t,
    pub sharedSingleDeviceAllocCapabilities: ze_memory_access_cap_flags_t,
    pub sharedCrossDeviceAllocCapabilities: ze_memory_access_cap_flags_t,
    pub sharedSystemAllocCapabilities: ze_memory_access_cap_flags_t,
}
pub type ze_device_cache_property_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_device_cache_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub flags: ze_device_cache_property_flags_t,
    pub cacheSize: usize,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_device_image_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub maxImageDims1D: u32,
    pub maxImageDims2D: u32,
    pub maxImageDims3D: u32,
    pub maxImageBufferSize: u64,
    pub maxImageArraySlices: u32,
    pub maxSamplers: u32,
    pub maxReadImageArgs: u32,
    pub maxWriteImageArgs: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_device_external_memory_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub memoryAllocationImportTypes: ze_external_memory_type_flags_t,
    pub memoryAllocationExportTypes: ze_external_memory_type_flags_t,
    pub imageImportTypes: ze_external_memory_type_flags_t,
    pub imageExportTypes: ze_external_memory_type_flags_t,
}
pub type ze_device_p2p_property_flags_t = u32;
pub const ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS: ze_device_p2p_property_flag_t = 1;
pub type ze_device_p2p_property_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_device_p2p_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub flags: ze_device_p2p_property_flags_t,
}
pub type ze_context_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_context_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub flags: ze_context_flags_t,
}
pub type ze_command_queue_flags_t = u32;
pub const ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS: ze_command_queue_mode_t = 1;
pub const ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS: ze_command_queue_mode_t = 2;
pub type ze_command_queue_mode_t = c_uint;
pub type ze_command_queue_priority_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_command_queue_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub ordinal: u32,
    pub index: u32,
    pub flags: ze_command_queue_flags_t,
    pub mode: ze_command_queue_mode_t,
    pub priority: ze_command_queue_priority_t,
}
pub type ze_command_list_flags_t = u32;
pub const ZE_COMMAND_LIST_FLAG_IN_ORDER: ze_command_list_flag_t = 8;
pub type ze_command_list_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_command_list_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub commandQueueGroupOrdinal: u32,
    pub flags: ze_command_list_flags_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_copy_region_t {
    pub originX: u32,
    pub originY: u32,
    pub originZ: u32,
    pub width: u32,
    pub height: u32,
    pub depth: u32,
}
pub type ze_memory_advice_t = c_uint;
pub type ze_event_pool_flags_t = u32;
pub const ZE_EVENT_POOL_FLAG_IPC: ze_event_pool_flag_t = 2;
pub const ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP: ze_event_pool_flag_t = 4;
pub const ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP: ze_event_pool_flag_t = 8;
pub type ze_event_pool_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_event_pool_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub flags: ze_event_pool_flags_t,
    pub count: u32,
}
pub type ze_event_scope_flags_t = u32;
pub type ze_event_counter_based_flags_t = u32;
pub const ZE_EVENT_COUNTER_BASED_FLAG_IMMEDIATE: ze_event_counter_based_flag_t = 1;
pub const ZE_EVENT_COUNTER_BASED_FLAG_NON_IMMEDIATE: ze_event_counter_based_flag_t = 2;
pub const ZE_EVENT_COUNTER_BASED_FLAG_IPC: ze_event_counter_based_flag_t = 8;
pub const ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP: ze_event_counter_based_flag_t = 16;
pub const ZE_EVENT_COUNTER_BASED_FLAG_HOST_TIMESTAMP: ze_event_counter_based_flag_t = 32;
pub const ZE_EVENT_COUNTER_BASED_FLAG_GRAPH_EXTERNAL: ze_event_counter_based_flag_t = 64;
pub type ze_event_counter_based_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_event_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub index: u32,
    pub signal: ze_event_scope_flags_t,
    pub wait: ze_event_scope_flags_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_event_counter_based_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub flags: ze_event_counter_based_flags_t,
    pub signal: ze_event_scope_flags_t,
    pub wait: ze_event_scope_flags_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_kernel_timestamp_data_t {
    pub kernelStart: u64,
    pub kernelEnd: u64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_kernel_timestamp_result_t {
    pub global: ze_kernel_timestamp_data_t,
    pub context: ze_kernel_timestamp_data_t,
}
pub type ze_fence_flags_t = u32;
pub const ZE_FENCE_FLAG_SIGNALED: ze_fence_flag_t = 1;
pub type ze_fence_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_fence_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub flags: ze_fence_flags_t,
}
pub type ze_device_mem_alloc_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_device_mem_alloc_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub flags: ze_device_mem_alloc_flags_t,
    pub ordinal: u32,
}
pub type ze_host_mem_alloc_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_host_mem_alloc_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub flags: ze_host_mem_alloc_flags_t,
}
pub const ZE_MEMORY_TYPE_UNKNOWN: ze_memory_type_t = 0;
pub const ZE_MEMORY_TYPE_HOST: ze_memory_type_t = 1;
pub const ZE_MEMORY_TYPE_DEVICE: ze_memory_type_t = 2;
pub const ZE_MEMORY_TYPE_SHARED: ze_memory_type_t = 3;
pub type ze_memory_type_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_memory_allocation_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub type_: ze_memory_type_t,
    pub id: u64,
    pub pageSize: u64,
}
pub const ZE_MODULE_FORMAT_IL_SPIRV: ze_module_format_t = 0;
pub const ZE_MODULE_FORMAT_NATIVE: ze_module_format_t = 1;
pub type ze_module_format_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_module_constants_t {
    pub numConstants: u32,
    pub pConstantIds: *const u32,
    pub pConstantValues: *mut *const c_void,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_module_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub format: ze_module_format_t,
    pub inputSize: usize,
    pub pInputModule: *const u8,
    pub pBuildFlags: *const c_char,
    pub pConstants: *const ze_module_constants_t,
}
pub type ze_module_property_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_module_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub flags: ze_module_property_flags_t,
}
pub type ze_kernel_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_kernel_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub flags: ze_kernel_flags_t,
    pub pKernelName: *const c_char,
}
pub type ze_kernel_indirect_access_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_kernel_uuid_t {
    pub kid: [u8; 16usize],
    pub mid: [u8; 16usize],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_kernel_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub numKernelArgs: u32,
    pub requiredGroupSizeX: u32,
    pub requiredGroupSizeY: u32,
    pub requiredGroupSizeZ: u32,
    pub requiredNumSubGroups: u32,
    pub requiredSubgroupSize: u32,
    pub maxSubgroupSize: u32,
    pub maxNumSubgroups: u32,
    pub localMemSize: u32,
    pub privateMemSize: u32,
    pub spillMemSize: u32,
    pub uuid: ze_kernel_uuid_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_group_count_t {
    pub groupCountX: u32,
    pub groupCountY: u32,
    pub groupCountZ: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_group_size_t {
    pub groupSizeX: u32,
    pub groupSizeY: u32,
    pub groupSizeZ: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_pci_address_ext_t {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
    pub function: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_pci_speed_ext_t {
    pub genVersion: i32,
    pub width: i32,
    pub maxBandwidth: i64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_pci_ext_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub address: ze_pci_address_ext_t,
    pub maxSpeed: ze_pci_speed_ext_t,
}
pub type ze_driver_memory_free_policy_ext_flags_t = u32;
pub const ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE:
    ze_driver_memory_free_policy_ext_flag_t = 1;
pub const ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE:
    ze_driver_memory_free_policy_ext_flag_t = 2;
pub type ze_driver_memory_free_policy_ext_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_driver_memory_free_ext_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub freePolicies: ze_driver_memory_free_policy_ext_flags_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_memory_free_ext_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub freePolicy: ze_driver_memory_free_policy_ext_flags_t,
}
pub type ze_event_pool_counter_based_exp_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_event_pool_counter_based_exp_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub flags: ze_event_pool_counter_based_exp_flags_t,
}
pub type ze_driver_ddi_handle_ext_flags_t = u32;
pub const ZE_DRIVER_DDI_HANDLE_EXT_FLAG_DDI_HANDLE_EXT_SUPPORTED: ze_driver_ddi_handle_ext_flag_t =
    1;
pub type ze_driver_ddi_handle_ext_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_driver_ddi_handles_ext_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub flags: ze_driver_ddi_handle_ext_flags_t,
}
pub type ze_record_replay_graph_ext_flags_t = u32;
pub const ZE_RECORD_REPLAY_GRAPH_EXT_FLAG_IMMUTABLE_GRAPH: ze_record_replay_graph_ext_flag_t = 1;
pub const ZE_RECORD_REPLAY_GRAPH_EXT_FLAG_APPEND_COMMANDLIST: ze_record_replay_graph_ext_flag_t = 8;
pub type ze_record_replay_graph_ext_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_record_replay_graph_ext_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut c_void,
    pub graphFlags: ze_record_replay_graph_ext_flags_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _ze_executable_graph_handle_t {
    _unused: [u8; 0],
}
pub type ze_executable_graph_handle_t = *mut _ze_executable_graph_handle_t;
pub const ZE_RECORD_REPLAY_GRAPH_EXT_DUMP_MODE_DETAILED: ze_record_replay_graph_ext_dump_mode_t = 0;
pub const ZE_RECORD_REPLAY_GRAPH_EXT_DUMP_MODE_SIMPLE: ze_record_replay_graph_ext_dump_mode_t = 1;
pub type ze_record_replay_graph_ext_dump_mode_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ze_record_replay_graph_ext_dump_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const c_void,
    pub mode: ze_record_replay_graph_ext_dump_mode_t,
}
pub type zex_mem_graph_free_callback_fn_t = Option<unsafe extern "C" fn(pUserData: *mut c_void)>;
pub type ze_host_function_callback_t = Option<unsafe extern "C" fn(pUserData: *mut c_void)>;
pub type ze_pfnInit_t = Option<unsafe extern "C" fn(arg1: ze_init_flags_t) -> ze_result_t>;
pub type ze_pfnInitDrivers_t = Option<
    unsafe extern "C" fn(
        arg1: *mut u32,
        arg2: *mut ze_driver_handle_t,
        arg3: *mut ze_init_driver_type_desc_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDriverGet_t =
    Option<unsafe extern "C" fn(arg1: *mut u32, arg2: *mut ze_driver_handle_t) -> ze_result_t>;
pub type ze_pfnDriverGetApiVersion_t = Option<
    unsafe extern "C" fn(arg1: ze_driver_handle_t, arg2: *mut ze_api_version_t) -> ze_result_t,
>;
pub type ze_pfnDriverGetProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_driver_handle_t,
        arg2: *mut ze_driver_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDriverGetIpcProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_driver_handle_t,
        arg2: *mut ze_driver_ipc_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDriverGetExtensionProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_driver_handle_t,
        arg2: *mut u32,
        arg3: *mut ze_driver_extension_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDriverGetExtensionFunctionAddress_t = Option<
    unsafe extern "C" fn(
        arg1: ze_driver_handle_t,
        arg2: *const c_char,
        arg3: *mut *mut c_void,
    ) -> ze_result_t,
>;
pub type ze_pfnDriverGetLastErrorDescription_t =
    Option<unsafe extern "C" fn(arg1: ze_driver_handle_t, arg2: *mut *const c_char) -> ze_result_t>;
pub type ze_pfnDriverGetDefaultContext_t =
    Option<unsafe extern "C" fn(arg1: ze_driver_handle_t) -> ze_context_handle_t>;
pub type ze_pfnDeviceGet_t = Option<
    unsafe extern "C" fn(
        arg1: ze_driver_handle_t,
        arg2: *mut u32,
        arg3: *mut ze_device_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetSubDevices_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: *mut u32,
        arg3: *mut ze_device_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: *mut ze_device_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetComputeProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: *mut ze_device_compute_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetModuleProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: *mut ze_device_module_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetCommandQueueGroupProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: *mut u32,
        arg3: *mut ze_command_queue_group_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetMemoryProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: *mut u32,
        arg3: *mut ze_device_memory_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetMemoryAccessProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: *mut ze_device_memory_access_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetCacheProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: *mut u32,
        arg3: *mut ze_device_cache_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetImageProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: *mut ze_device_image_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetExternalMemoryProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: *mut ze_device_external_memory_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetP2PProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: ze_device_handle_t,
        arg3: *mut ze_device_p2p_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceCanAccessPeer_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: ze_device_handle_t,
        arg3: *mut ze_bool_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetStatus_t =
    Option<unsafe extern "C" fn(arg1: ze_device_handle_t) -> ze_result_t>;
pub type ze_pfnDeviceGetGlobalTimestamps_t = Option<
    unsafe extern "C" fn(arg1: ze_device_handle_t, arg2: *mut u64, arg3: *mut u64) -> ze_result_t,
>;
pub type ze_pfnDevicePciGetPropertiesExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_device_handle_t,
        arg2: *mut ze_pci_ext_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnDeviceGetRootDevice_t = Option<
    unsafe extern "C" fn(arg1: ze_device_handle_t, arg2: *mut ze_device_handle_t) -> ze_result_t,
>;
pub type ze_pfnDeviceSynchronize_t =
    Option<unsafe extern "C" fn(arg1: ze_device_handle_t) -> ze_result_t>;
pub type ze_pfnContextCreate_t = Option<
    unsafe extern "C" fn(
        arg1: ze_driver_handle_t,
        arg2: *const ze_context_desc_t,
        arg3: *mut ze_context_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnContextDestroy_t =
    Option<unsafe extern "C" fn(arg1: ze_context_handle_t) -> ze_result_t>;
pub type ze_pfnContextGetStatus_t =
    Option<unsafe extern "C" fn(arg1: ze_context_handle_t) -> ze_result_t>;
pub type ze_pfnContextSystemBarrier_t = Option<
    unsafe extern "C" fn(arg1: ze_context_handle_t, arg2: ze_device_handle_t) -> ze_result_t,
>;
pub type ze_pfnContextMakeMemoryResident_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: ze_device_handle_t,
        arg3: *mut c_void,
        arg4: usize,
    ) -> ze_result_t,
>;
pub type ze_pfnContextEvictMemory_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: ze_device_handle_t,
        arg3: *mut c_void,
        arg4: usize,
    ) -> ze_result_t,
>;
pub type ze_pfnContextCreateEx_t = Option<
    unsafe extern "C" fn(
        arg1: ze_driver_handle_t,
        arg2: *const ze_context_desc_t,
        arg3: u32,
        arg4: *mut ze_device_handle_t,
        arg5: *mut ze_context_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandQueueCreate_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: ze_device_handle_t,
        arg3: *const ze_command_queue_desc_t,
        arg4: *mut ze_command_queue_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandQueueDestroy_t =
    Option<unsafe extern "C" fn(arg1: ze_command_queue_handle_t) -> ze_result_t>;
pub type ze_pfnCommandQueueExecuteCommandLists_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_queue_handle_t,
        arg2: u32,
        arg3: *mut ze_command_list_handle_t,
        arg4: ze_fence_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandQueueSynchronize_t =
    Option<unsafe extern "C" fn(arg1: ze_command_queue_handle_t, arg2: u64) -> ze_result_t>;
pub type ze_pfnCommandQueueGetOrdinal_t =
    Option<unsafe extern "C" fn(arg1: ze_command_queue_handle_t, arg2: *mut u32) -> ze_result_t>;
pub type ze_pfnCommandQueueGetIndex_t =
    Option<unsafe extern "C" fn(arg1: ze_command_queue_handle_t, arg2: *mut u32) -> ze_result_t>;
pub type ze_pfnCommandQueueGetFlags_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_queue_handle_t,
        arg2: *mut ze_command_queue_flags_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandQueueGetMode_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_queue_handle_t,
        arg2: *mut ze_command_queue_mode_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandQueueGetPriority_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_queue_handle_t,
        arg2: *mut ze_command_queue_priority_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListCreate_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: ze_device_handle_t,
        arg3: *const ze_command_list_desc_t,
        arg4: *mut ze_command_list_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListCreateImmediate_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: ze_device_handle_t,
        arg3: *const ze_command_queue_desc_t,
        arg4: *mut ze_command_list_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListDestroy_t =
    Option<unsafe extern "C" fn(arg1: ze_command_list_handle_t) -> ze_result_t>;
pub type ze_pfnCommandListClose_t =
    Option<unsafe extern "C" fn(arg1: ze_command_list_handle_t) -> ze_result_t>;
pub type ze_pfnCommandListReset_t =
    Option<unsafe extern "C" fn(arg1: ze_command_list_handle_t) -> ze_result_t>;
pub type ze_pfnCommandListAppendWriteGlobalTimestamp_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut u64,
        arg3: ze_event_handle_t,
        arg4: u32,
        arg5: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendBarrier_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: ze_event_handle_t,
        arg3: u32,
        arg4: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendMemoryRangesBarrier_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: u32,
        arg3: *const usize,
        arg4: *mut *const c_void,
        arg5: ze_event_handle_t,
        arg6: u32,
        arg7: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendMemoryCopy_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut c_void,
        arg3: *const c_void,
        arg4: usize,
        arg5: ze_event_handle_t,
        arg6: u32,
        arg7: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendMemoryFill_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut c_void,
        arg3: *const c_void,
        arg4: usize,
        arg5: usize,
        arg6: ze_event_handle_t,
        arg7: u32,
        arg8: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendMemoryCopyRegion_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut c_void,
        arg3: *const ze_copy_region_t,
        arg4: u32,
        arg5: u32,
        arg6: *const c_void,
        arg7: *const ze_copy_region_t,
        arg8: u32,
        arg9: u32,
        arg10: ze_event_handle_t,
        arg11: u32,
        arg12: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendMemoryCopyFromContext_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut c_void,
        arg3: ze_context_handle_t,
        arg4: *const c_void,
        arg5: usize,
        arg6: ze_event_handle_t,
        arg7: u32,
        arg8: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendMemoryPrefetch_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *const c_void,
        arg3: usize,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendMemAdvise_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: ze_device_handle_t,
        arg3: *const c_void,
        arg4: usize,
        arg5: ze_memory_advice_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendSignalEvent_t = Option<
    unsafe extern "C" fn(arg1: ze_command_list_handle_t, arg2: ze_event_handle_t) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendWaitOnEvents_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: u32,
        arg3: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendEventReset_t = Option<
    unsafe extern "C" fn(arg1: ze_command_list_handle_t, arg2: ze_event_handle_t) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendQueryKernelTimestamps_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: u32,
        arg3: *mut ze_event_handle_t,
        arg4: *mut c_void,
        arg5: *const usize,
        arg6: ze_event_handle_t,
        arg7: u32,
        arg8: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendLaunchKernel_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: ze_kernel_handle_t,
        arg3: *const ze_group_count_t,
        arg4: ze_event_handle_t,
        arg5: u32,
        arg6: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListHostSynchronize_t =
    Option<unsafe extern "C" fn(arg1: ze_command_list_handle_t, arg2: u64) -> ze_result_t>;
pub type ze_pfnCommandListGetDeviceHandle_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut ze_device_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListGetContextHandle_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut ze_context_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListGetOrdinal_t =
    Option<unsafe extern "C" fn(arg1: ze_command_list_handle_t, arg2: *mut u32) -> ze_result_t>;
pub type ze_pfnCommandListImmediateGetIndex_t =
    Option<unsafe extern "C" fn(arg1: ze_command_list_handle_t, arg2: *mut u32) -> ze_result_t>;
pub type ze_pfnCommandListIsImmediate_t = Option<
    unsafe extern "C" fn(arg1: ze_command_list_handle_t, arg2: *mut ze_bool_t) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendLaunchKernelWithParameters_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: ze_kernel_handle_t,
        arg3: *const ze_group_count_t,
        arg4: *const c_void,
        arg5: ze_event_handle_t,
        arg6: u32,
        arg7: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendLaunchKernelWithArguments_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: ze_kernel_handle_t,
        arg3: ze_group_count_t,
        arg4: ze_group_size_t,
        arg5: *mut *mut c_void,
        arg6: *const c_void,
        arg7: ze_event_handle_t,
        arg8: u32,
        arg9: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendMemoryCopyWithParameters_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut c_void,
        arg3: *const c_void,
        arg4: usize,
        arg5: *const c_void,
        arg6: ze_event_handle_t,
        arg7: u32,
        arg8: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendMemoryFillWithParameters_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut c_void,
        arg3: *const c_void,
        arg4: usize,
        arg5: usize,
        arg6: *const c_void,
        arg7: ze_event_handle_t,
        arg8: u32,
        arg9: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListImmediateAppendCommandListsWithParameters_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: u32,
        arg3: *mut ze_command_list_handle_t,
        arg4: *const c_void,
        arg5: ze_event_handle_t,
        arg6: u32,
        arg7: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListGetFlags_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut ze_command_list_flags_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListImmediateGetFlags_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut ze_command_queue_flags_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListImmediateGetMode_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut ze_command_queue_mode_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListImmediateGetPriority_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut ze_command_queue_priority_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListBeginGraphCaptureExt_t = Option<
    unsafe extern "C" fn(arg1: ze_command_list_handle_t, arg2: *const c_void) -> ze_result_t,
>;
pub type ze_pfnCommandListBeginCaptureIntoGraphExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: ze_graph_handle_t,
        arg3: *const c_void,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListIsGraphCaptureEnabledExt_t =
    Option<unsafe extern "C" fn(arg1: ze_command_list_handle_t) -> ze_result_t>;
pub type ze_pfnCommandListEndGraphCaptureExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *const c_void,
        arg3: *mut ze_graph_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListGetGraphExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: *mut ze_graph_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendGraphExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: ze_executable_graph_handle_t,
        arg3: *const c_void,
        arg4: ze_event_handle_t,
        arg5: u32,
        arg6: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListAppendHostFunction_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: ze_host_function_callback_t,
        arg3: *mut c_void,
        arg4: *const c_void,
        arg5: ze_event_handle_t,
        arg6: u32,
        arg7: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnCommandListImmediateAppendCommandListsExp_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_list_handle_t,
        arg2: u32,
        arg3: *mut ze_command_list_handle_t,
        arg4: ze_event_handle_t,
        arg5: u32,
        arg6: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnMemAllocShared_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: *const ze_device_mem_alloc_desc_t,
        arg3: *const ze_host_mem_alloc_desc_t,
        arg4: usize,
        arg5: usize,
        arg6: ze_device_handle_t,
        arg7: *mut *mut c_void,
    ) -> ze_result_t,
>;
pub type ze_pfnMemAllocDevice_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: *const ze_device_mem_alloc_desc_t,
        arg3: usize,
        arg4: usize,
        arg5: ze_device_handle_t,
        arg6: *mut *mut c_void,
    ) -> ze_result_t,
>;
pub type ze_pfnMemAllocHost_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: *const ze_host_mem_alloc_desc_t,
        arg3: usize,
        arg4: usize,
        arg5: *mut *mut c_void,
    ) -> ze_result_t,
>;
pub type ze_pfnMemFree_t =
    Option<unsafe extern "C" fn(arg1: ze_context_handle_t, arg2: *mut c_void) -> ze_result_t>;
pub type ze_pfnMemGetAllocProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: *const c_void,
        arg3: *mut ze_memory_allocation_properties_t,
        arg4: *mut ze_device_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnMemGetAddressRange_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: *const c_void,
        arg3: *mut *mut c_void,
        arg4: *mut usize,
    ) -> ze_result_t,
>;
pub type ze_pfnMemFreeExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: *const ze_memory_free_ext_desc_t,
        arg3: *mut c_void,
    ) -> ze_result_t,
>;
pub type ze_pfnFenceCreate_t = Option<
    unsafe extern "C" fn(
        arg1: ze_command_queue_handle_t,
        arg2: *const ze_fence_desc_t,
        arg3: *mut ze_fence_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnFenceDestroy_t =
    Option<unsafe extern "C" fn(arg1: ze_fence_handle_t) -> ze_result_t>;
pub type ze_pfnFenceHostSynchronize_t =
    Option<unsafe extern "C" fn(arg1: ze_fence_handle_t, arg2: u64) -> ze_result_t>;
pub type ze_pfnFenceQueryStatus_t =
    Option<unsafe extern "C" fn(arg1: ze_fence_handle_t) -> ze_result_t>;
pub type ze_pfnFenceReset_t = Option<unsafe extern "C" fn(arg1: ze_fence_handle_t) -> ze_result_t>;
pub type ze_pfnEventPoolCreate_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: *const ze_event_pool_desc_t,
        arg3: u32,
        arg4: *mut ze_device_handle_t,
        arg5: *mut ze_event_pool_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnEventPoolDestroy_t =
    Option<unsafe extern "C" fn(arg1: ze_event_pool_handle_t) -> ze_result_t>;
pub type ze_pfnEventPoolGetContextHandle_t = Option<
    unsafe extern "C" fn(
        arg1: ze_event_pool_handle_t,
        arg2: *mut ze_context_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnEventPoolGetFlags_t = Option<
    unsafe extern "C" fn(
        arg1: ze_event_pool_handle_t,
        arg2: *mut ze_event_pool_flags_t,
    ) -> ze_result_t,
>;
pub type ze_pfnEventCreate_t = Option<
    unsafe extern "C" fn(
        arg1: ze_event_pool_handle_t,
        arg2: *const ze_event_desc_t,
        arg3: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnEventDestroy_t =
    Option<unsafe extern "C" fn(arg1: ze_event_handle_t) -> ze_result_t>;
pub type ze_pfnEventHostSignal_t =
    Option<unsafe extern "C" fn(arg1: ze_event_handle_t) -> ze_result_t>;
pub type ze_pfnEventHostSynchronize_t =
    Option<unsafe extern "C" fn(arg1: ze_event_handle_t, arg2: u64) -> ze_result_t>;
pub type ze_pfnEventQueryStatus_t =
    Option<unsafe extern "C" fn(arg1: ze_event_handle_t) -> ze_result_t>;
pub type ze_pfnEventHostReset_t =
    Option<unsafe extern "C" fn(arg1: ze_event_handle_t) -> ze_result_t>;
pub type ze_pfnEventQueryKernelTimestamp_t = Option<
    unsafe extern "C" fn(
        arg1: ze_event_handle_t,
        arg2: *mut ze_kernel_timestamp_result_t,
    ) -> ze_result_t,
>;
pub type ze_pfnEventGetEventPool_t = Option<
    unsafe extern "C" fn(arg1: ze_event_handle_t, arg2: *mut ze_event_pool_handle_t) -> ze_result_t,
>;
pub type ze_pfnEventGetSignalScope_t = Option<
    unsafe extern "C" fn(arg1: ze_event_handle_t, arg2: *mut ze_event_scope_flags_t) -> ze_result_t,
>;
pub type ze_pfnEventGetWaitScope_t = Option<
    unsafe extern "C" fn(arg1: ze_event_handle_t, arg2: *mut ze_event_scope_flags_t) -> ze_result_t,
>;
pub type ze_pfnEventCounterBasedCreate_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: ze_device_handle_t,
        arg3: *const ze_event_counter_based_desc_t,
        arg4: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnEventGetCounterBasedFlags_t = Option<
    unsafe extern "C" fn(
        arg1: ze_event_handle_t,
        arg2: *mut ze_event_counter_based_flags_t,
    ) -> ze_result_t,
>;
pub type ze_pfnModuleCreate_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: ze_device_handle_t,
        arg3: *const ze_module_desc_t,
        arg4: *mut ze_module_handle_t,
        arg5: *mut ze_module_build_log_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnModuleDestroy_t =
    Option<unsafe extern "C" fn(arg1: ze_module_handle_t) -> ze_result_t>;
pub type ze_pfnModuleGetNativeBinary_t = Option<
    unsafe extern "C" fn(arg1: ze_module_handle_t, arg2: *mut usize, arg3: *mut u8) -> ze_result_t,
>;
pub type ze_pfnModuleGetKernelNames_t = Option<
    unsafe extern "C" fn(
        arg1: ze_module_handle_t,
        arg2: *mut u32,
        arg3: *mut *const c_char,
    ) -> ze_result_t,
>;
pub type ze_pfnModuleGetProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_module_handle_t,
        arg2: *mut ze_module_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnModuleBuildLogDestroy_t =
    Option<unsafe extern "C" fn(arg1: ze_module_build_log_handle_t) -> ze_result_t>;
pub type ze_pfnModuleBuildLogGetString_t = Option<
    unsafe extern "C" fn(
        arg1: ze_module_build_log_handle_t,
        arg2: *mut usize,
        arg3: *mut c_char,
    ) -> ze_result_t,
>;
pub type ze_pfnKernelCreate_t = Option<
    unsafe extern "C" fn(
        arg1: ze_module_handle_t,
        arg2: *const ze_kernel_desc_t,
        arg3: *mut ze_kernel_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnKernelDestroy_t =
    Option<unsafe extern "C" fn(arg1: ze_kernel_handle_t) -> ze_result_t>;
pub type ze_pfnKernelSetGroupSize_t = Option<
    unsafe extern "C" fn(arg1: ze_kernel_handle_t, arg2: u32, arg3: u32, arg4: u32) -> ze_result_t,
>;
pub type ze_pfnKernelSuggestGroupSize_t = Option<
    unsafe extern "C" fn(
        arg1: ze_kernel_handle_t,
        arg2: u32,
        arg3: u32,
        arg4: u32,
        arg5: *mut u32,
        arg6: *mut u32,
        arg7: *mut u32,
    ) -> ze_result_t,
>;
pub type ze_pfnKernelSetArgumentValue_t = Option<
    unsafe extern "C" fn(
        arg1: ze_kernel_handle_t,
        arg2: u32,
        arg3: usize,
        arg4: *const c_void,
    ) -> ze_result_t,
>;
pub type ze_pfnKernelSetIndirectAccess_t = Option<
    unsafe extern "C" fn(
        arg1: ze_kernel_handle_t,
        arg2: ze_kernel_indirect_access_flags_t,
    ) -> ze_result_t,
>;
pub type ze_pfnKernelGetIndirectAccess_t = Option<
    unsafe extern "C" fn(
        arg1: ze_kernel_handle_t,
        arg2: *mut ze_kernel_indirect_access_flags_t,
    ) -> ze_result_t,
>;
pub type ze_pfnKernelGetProperties_t = Option<
    unsafe extern "C" fn(
        arg1: ze_kernel_handle_t,
        arg2: *mut ze_kernel_properties_t,
    ) -> ze_result_t,
>;
pub type ze_pfnKernelGetName_t = Option<
    unsafe extern "C" fn(
        arg1: ze_kernel_handle_t,
        arg2: *mut usize,
        arg3: *mut c_char,
    ) -> ze_result_t,
>;
pub type ze_pfnGraphCreateExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_context_handle_t,
        arg2: *const c_void,
        arg3: *mut ze_graph_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnGraphGetPrimaryCommandListExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_graph_handle_t,
        arg2: *mut ze_command_list_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnGraphSetDestructionCallbackExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_graph_handle_t,
        arg2: zex_mem_graph_free_callback_fn_t,
        arg3: *mut c_void,
        arg4: *const c_void,
    ) -> ze_result_t,
>;
pub type ze_pfnGraphInstantiateExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_graph_handle_t,
        arg2: *const c_void,
        arg3: *mut ze_executable_graph_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnGraphIsEmptyExt_t =
    Option<unsafe extern "C" fn(arg1: ze_graph_handle_t) -> ze_result_t>;
pub type ze_pfnGraphDumpContentsExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_graph_handle_t,
        arg2: *const c_char,
        arg3: *const c_void,
    ) -> ze_result_t,
>;
pub type ze_pfnGraphDestroyExt_t =
    Option<unsafe extern "C" fn(arg1: ze_graph_handle_t) -> ze_result_t>;
pub type ze_pfnExecutableGraphGetSourceGraphExt_t = Option<
    unsafe extern "C" fn(
        arg1: ze_executable_graph_handle_t,
        arg2: *mut ze_graph_handle_t,
    ) -> ze_result_t,
>;
pub type ze_pfnExecutableGraphDestroyExt_t =
    Option<unsafe extern "C" fn(arg1: ze_executable_graph_handle_t) -> ze_result_t>;
pub type zet_device_handle_t = ze_device_handle_t;
pub type zet_context_handle_t = ze_context_handle_t;
pub type zet_command_list_handle_t = ze_command_list_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _zet_metric_group_handle_t {
    _unused: [u8; 0],
}
pub type zet_metric_group_handle_t = *mut _zet_metric_group_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _zet_metric_handle_t {
    _unused: [u8; 0],
}
pub type zet_metric_handle_t = *mut _zet_metric_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _zet_metric_streamer_handle_t {
    _unused: [u8; 0],
}
pub type zet_metric_streamer_handle_t = *mut _zet_metric_streamer_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _zet_metric_query_pool_handle_t {
    _unused: [u8; 0],
}
pub type zet_metric_query_pool_handle_t = *mut _zet_metric_query_pool_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _zet_metric_query_handle_t {
    _unused: [u8; 0],
}
pub type zet_metric_query_handle_t = *mut _zet_metric_query_handle_t;
pub type zet_structure_type_t = c_uint;
pub const ZET_VALUE_TYPE_UINT64: zet_value_type_t = 1;
pub const ZET_VALUE_TYPE_FLOAT64: zet_value_type_t = 3;
pub type zet_value_type_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub union zet_value_t {
    pub ui32: u32,
    pub ui64: u64,
    pub fp32: f32,
    pub fp64: f64,
    pub b8: ze_bool_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zet_typed_value_t {
    pub type_: zet_value_type_t,
    pub value: zet_value_t,
}
pub type zet_metric_group_sampling_type_flags_t = u32;
pub const ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_EVENT_BASED: zet_metric_group_sampling_type_flag_t =
    1;
pub const ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED: zet_metric_group_sampling_type_flag_t = 2;
pub type zet_metric_group_sampling_type_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zet_metric_group_properties_t {
    pub stype: zet_structure_type_t,
    pub pNext: *mut c_void,
    pub name: [c_char; 256usize],
    pub description: [c_char; 256usize],
    pub samplingType: zet_metric_group_sampling_type_flags_t,
    pub domain: u32,
    pub metricCount: u32,
}
pub const ZET_METRIC_TYPE_DURATION: zet_metric_type_t = 0;
pub const ZET_METRIC_TYPE_EVENT: zet_metric_type_t = 1;
pub const ZET_METRIC_TYPE_THROUGHPUT: zet_metric_type_t = 3;
pub const ZET_METRIC_TYPE_RATIO: zet_metric_type_t = 6;
pub const ZET_METRIC_TYPE_RAW: zet_metric_type_t = 7;
pub type zet_metric_type_t = c_uint;
pub const ZET_METRIC_GROUP_CALCULATION_TYPE_METRIC_VALUES: zet_metric_group_calculation_type_t = 0;
pub type zet_metric_group_calculation_type_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zet_metric_properties_t {
    pub stype: zet_structure_type_t,
    pub pNext: *mut c_void,
    pub name: [c_char; 256usize],
    pub description: [c_char; 256usize],
    pub component: [c_char; 256usize],
    pub tierNumber: u32,
    pub metricType: zet_metric_type_t,
    pub resultType: zet_value_type_t,
    pub resultUnits: [c_char; 256usize],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zet_metric_streamer_desc_t {
    pub stype: zet_structure_type_t,
    pub pNext: *const c_void,
    pub notifyEveryNReports: u32,
    pub samplingPeriod: u32,
}
pub const ZET_METRIC_QUERY_POOL_TYPE_PERFORMANCE: zet_metric_query_pool_type_t = 0;
pub type zet_metric_query_pool_type_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zet_metric_query_pool_desc_t {
    pub stype: zet_structure_type_t,
    pub pNext: *const c_void,
    pub type_: zet_metric_query_pool_type_t,
    pub count: u32,
}
pub type zet_pfnDeviceGetConcurrentMetricGroupsExp_t = Option<
    unsafe extern "C" fn(
        arg1: zet_device_handle_t,
        arg2: u32,
        arg3: *mut zet_metric_group_handle_t,
        arg4: *mut u32,
        arg5: *mut u32,
    ) -> ze_result_t,
>;
pub type zet_pfnContextActivateMetricGroups_t = Option<
    unsafe extern "C" fn(
        arg1: zet_context_handle_t,
        arg2: zet_device_handle_t,
        arg3: u32,
        arg4: *mut zet_metric_group_handle_t,
    ) -> ze_result_t,
>;
pub type zet_pfnCommandListAppendMetricQueryBegin_t = Option<
    unsafe extern "C" fn(
        arg1: zet_command_list_handle_t,
        arg2: zet_metric_query_handle_t,
    ) -> ze_result_t,
>;
pub type zet_pfnCommandListAppendMetricQueryEnd_t = Option<
    unsafe extern "C" fn(
        arg1: zet_command_list_handle_t,
        arg2: zet_metric_query_handle_t,
        arg3: ze_event_handle_t,
        arg4: u32,
        arg5: *mut ze_event_handle_t,
    ) -> ze_result_t,
>;
pub type zet_pfnCommandListAppendMetricMemoryBarrier_t =
    Option<unsafe extern "C" fn(arg1: zet_command_list_handle_t) -> ze_result_t>;
pub type zet_pfnMetricGet_t = Option<
    unsafe extern "C" fn(
        arg1: zet_metric_group_handle_t,
        arg2: *mut u32,
        arg3: *mut zet_metric_handle_t,
    ) -> ze_result_t,
>;
pub type zet_pfnMetricGetProperties_t = Option<
    unsafe extern "C" fn(
        arg1: zet_metric_handle_t,
        arg2: *mut zet_metric_properties_t,
    ) -> ze_result_t,
>;
pub type zet_pfnMetricGroupGet_t = Option<
    unsafe extern "C" fn(
        arg1: zet_device_handle_t,
        arg2: *mut u32,
        arg3: *mut zet_metric_group_handle_t,
    ) -> ze_result_t,
>;
pub type zet_pfnMetricGroupGetProperties_t = Option<
    unsafe extern "C" fn(
        arg1: zet_metric_group_handle_t,
        arg2: *mut zet_metric_group_properties_t,
    ) -> ze_result_t,
>;
pub type zet_pfnMetricGroupCalculateMetricValues_t = Option<
    unsafe extern "C" fn(
        arg1: zet_metric_group_handle_t,
        arg2: zet_metric_group_calculation_type_t,
        arg3: usize,
        arg4: *const u8,
        arg5: *mut u32,
        arg6: *mut zet_typed_value_t,
    ) -> ze_result_t,
>;
pub type zet_pfnMetricGroupCalculateMultipleMetricValuesExp_t = Option<
    unsafe extern "C" fn(
        arg1: zet_metric_group_handle_t,
        arg2: zet_metric_group_calculation_type_t,
        arg3: usize,
        arg4: *const u8,
        arg5: *mut u32,
        arg6: *mut u32,
        arg7: *mut u32,
        arg8: *mut zet_typed_value_t,
    ) -> ze_result_t,
>;
pub type zet_pfnMetricStreamerOpen_t = Option<
    unsafe extern "C" fn(
        arg1: zet_context_handle_t,
        arg2: zet_device_handle_t,
        arg3: zet_metric_group_handle_t,
        arg4: *mut zet_metric_streamer_desc_t,
        arg5: ze_event_handle_t,
        arg6: *mut zet_metric_streamer_handle_t,
    ) -> ze_result_t,
>;
pub type zet_pfnMetricStreamerClose_t =
    Option<unsafe extern "C" fn(arg1: zet_metric_streamer_handle_t) -> ze_result_t>;
pub type zet_pfnMetricStreamerReadData_t = Option<
    unsafe extern "C" fn(
        arg1: zet_metric_streamer_handle_t,
        arg2: u32,
        arg3: *mut usize,
        arg4: *mut u8,
    ) -> ze_result_t,
>;
pub type zet_pfnMetricQueryPoolCreate_t = Option<
    unsafe extern "C" fn(
        arg1: zet_context_handle_t,
        arg2: zet_device_handle_t,
        arg3: zet_metric_group_handle_t,
        arg4: *const zet_metric_query_pool_desc_t,
        arg5: *mut zet_metric_query_pool_handle_t,
    ) -> ze_result_t,
>;
pub type zet_pfnMetricQueryPoolDestroy_t =
    Option<unsafe extern "C" fn(arg1: zet_metric_query_pool_handle_t) -> ze_result_t>;
pub type zet_pfnMetricQueryCreate_t = Option<
    unsafe extern "C" fn(
        arg1: zet_metric_query_pool_handle_t,
        arg2: u32,
        arg3: *mut zet_metric_query_handle_t,
    ) -> ze_result_t,
>;
pub type zet_pfnMetricQueryDestroy_t =
    Option<unsafe extern "C" fn(arg1: zet_metric_query_handle_t) -> ze_result_t>;
pub type zet_pfnMetricQueryReset_t =
    Option<unsafe extern "C" fn(arg1: zet_metric_query_handle_t) -> ze_result_t>;
pub type zet_pfnMetricQueryGetData_t = Option<
    unsafe extern "C" fn(
        arg1: zet_metric_query_handle_t,
        arg2: *mut usize,
        arg3: *mut u8,
    ) -> ze_result_t,
>;
pub type zes_driver_handle_t = ze_driver_handle_t;
pub type zes_device_handle_t = ze_device_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _zes_engine_handle_t {
    _unused: [u8; 0],
}
pub type zes_engine_handle_t = *mut _zes_engine_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _zes_mem_handle_t {
    _unused: [u8; 0],
}
pub type zes_mem_handle_t = *mut _zes_mem_handle_t;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct _zes_vf_handle_t {
    _unused: [u8; 0],
}
pub type zes_vf_handle_t = *mut _zes_vf_handle_t;
pub const ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES: zes_structure_type_t = 1;
pub const ZES_STRUCTURE_TYPE_PCI_BAR_PROPERTIES: zes_structure_type_t = 3;
pub const ZES_STRUCTURE_TYPE_ENGINE_PROPERTIES: zes_structure_type_t = 5;
pub const ZES_STRUCTURE_TYPE_PCI_BAR_PROPERTIES_1_2: zes_structure_type_t = 36;
pub const ZES_STRUCTURE_TYPE_ENGINE_EXT_PROPERTIES: zes_structure_type_t = 43;
pub const ZES_STRUCTURE_TYPE_DEVICE_EXT_PROPERTIES: zes_structure_type_t = 45;
pub type zes_structure_type_t = c_uint;
pub type zes_init_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_driver_extension_properties_t {
    pub name: [c_char; 256usize],
    pub version: u32,
}
pub type zes_engine_type_flags_t = u32;
pub const ZES_ENGINE_TYPE_FLAG_COMPUTE: zes_engine_type_flag_t = 2;
pub type zes_engine_type_flag_t = c_uint;
pub const ZES_REPAIR_STATUS_UNSUPPORTED: zes_repair_status_t = 0;
pub type zes_repair_status_t = c_uint;
pub type zes_reset_reason_flags_t = u32;
pub const ZES_RESET_TYPE_FLR: zes_reset_type_t = 2;
pub type zes_reset_type_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_device_state_t {
    pub stype: zes_structure_type_t,
    pub pNext: *const c_void,
    pub reset: zes_reset_reason_flags_t,
    pub repaired: zes_repair_status_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_reset_properties_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub force: ze_bool_t,
    pub resetType: zes_reset_type_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_uuid_t {
    pub id: [u8; 16usize],
}
pub const ZES_DEVICE_TYPE_GPU: zes_device_type_t = 1;
pub type zes_device_type_t = c_uint;
pub type zes_device_property_flags_t = u32;
pub const ZES_DEVICE_PROPERTY_FLAG_INTEGRATED: zes_device_property_flag_t = 1;
pub type zes_device_property_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_device_properties_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub core: ze_device_properties_t,
    pub numSubdevices: u32,
    pub serialNumber: [c_char; 64usize],
    pub boardNumber: [c_char; 64usize],
    pub brandName: [c_char; 64usize],
    pub modelName: [c_char; 64usize],
    pub vendorName: [c_char; 64usize],
    pub driverVersion: [c_char; 64usize],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_device_ext_properties_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub uuid: zes_uuid_t,
    pub type_: zes_device_type_t,
    pub flags: zes_device_property_flags_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_process_state_t {
    pub stype: zes_structure_type_t,
    pub pNext: *const c_void,
    pub processId: u32,
    pub memSize: u64,
    pub sharedSize: u64,
    pub engines: zes_engine_type_flags_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_pci_address_t {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
    pub function: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_pci_speed_t {
    pub r#gen: i32,
    pub width: i32,
    pub maxBandwidth: i64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_pci_properties_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub address: zes_pci_address_t,
    pub maxSpeed: zes_pci_speed_t,
    pub haveBandwidthCounters: ze_bool_t,
    pub havePacketCounters: ze_bool_t,
    pub haveReplayCounters: ze_bool_t,
}
pub const ZES_PCI_LINK_STATUS_UNKNOWN: zes_pci_link_status_t = 0;
pub type zes_pci_link_status_t = c_uint;
pub type zes_pci_link_qual_issue_flags_t = u32;
pub type zes_pci_link_stab_issue_flags_t = u32;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_pci_state_t {
    pub stype: zes_structure_type_t,
    pub pNext: *const c_void,
    pub status: zes_pci_link_status_t,
    pub qualityIssues: zes_pci_link_qual_issue_flags_t,
    pub stabilityIssues: zes_pci_link_stab_issue_flags_t,
    pub speed: zes_pci_speed_t,
}
pub const ZES_PCI_BAR_TYPE_MMIO: zes_pci_bar_type_t = 0;
pub type zes_pci_bar_type_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_pci_bar_properties_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub type_: zes_pci_bar_type_t,
    pub index: u32,
    pub base: u64,
    pub size: u64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_pci_bar_properties_1_2_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub type_: zes_pci_bar_type_t,
    pub index: u32,
    pub base: u64,
    pub size: u64,
    pub resizableBarSupported: ze_bool_t,
    pub resizableBarEnabled: ze_bool_t,
}
pub const ZES_ENGINE_GROUP_ALL: zes_engine_group_t = 0;
pub const ZES_ENGINE_GROUP_COMPUTE_ALL: zes_engine_group_t = 1;
pub const ZES_ENGINE_GROUP_COPY_ALL: zes_engine_group_t = 3;
pub const ZES_ENGINE_GROUP_COMPUTE_SINGLE: zes_engine_group_t = 4;
pub type zes_engine_group_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_engine_properties_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub type_: zes_engine_group_t,
    pub onSubdevice: ze_bool_t,
    pub subdeviceId: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_engine_stats_t {
    pub activeTime: u64,
    pub timestamp: u64,
}
pub const ZES_MEM_TYPE_DDR: zes_mem_type_t = 1;
pub const ZES_MEM_TYPE_FORCE_UINT32: zes_mem_type_t = 2147483647;
pub type zes_mem_type_t = c_uint;
pub const ZES_MEM_LOC_SYSTEM: zes_mem_loc_t = 0;
pub const ZES_MEM_LOC_DEVICE: zes_mem_loc_t = 1;
pub type zes_mem_loc_t = c_uint;
pub const ZES_MEM_HEALTH_UNKNOWN: zes_mem_health_t = 0;
pub type zes_mem_health_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_mem_properties_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub type_: zes_mem_type_t,
    pub onSubdevice: ze_bool_t,
    pub subdeviceId: u32,
    pub location: zes_mem_loc_t,
    pub physicalSize: u64,
    pub busWidth: i32,
    pub numChannels: i32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_mem_state_t {
    pub stype: zes_structure_type_t,
    pub pNext: *const c_void,
    pub health: zes_mem_health_t,
    pub free: u64,
    pub size: u64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_engine_ext_properties_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub countOfVirtualFunctionInstance: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_subdevice_exp_properties_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub subdeviceId: u32,
    pub uuid: zes_uuid_t,
}
pub type zes_vf_info_mem_type_exp_flags_t = u32;
pub const ZES_VF_INFO_MEM_TYPE_EXP_FLAG_MEM_TYPE_SYSTEM: zes_vf_info_mem_type_exp_flag_t = 1;
pub const ZES_VF_INFO_MEM_TYPE_EXP_FLAG_MEM_TYPE_DEVICE: zes_vf_info_mem_type_exp_flag_t = 2;
pub type zes_vf_info_mem_type_exp_flag_t = c_uint;
pub type zes_vf_info_util_exp_flags_t = u32;
pub const ZES_VF_INFO_UTIL_EXP_FLAG_INFO_NONE: zes_vf_info_util_exp_flag_t = 1;
pub const ZES_VF_INFO_UTIL_EXP_FLAG_INFO_MEM_CPU: zes_vf_info_util_exp_flag_t = 2;
pub const ZES_VF_INFO_UTIL_EXP_FLAG_INFO_MEM_GPU: zes_vf_info_util_exp_flag_t = 4;
pub const ZES_VF_INFO_UTIL_EXP_FLAG_INFO_ENGINE: zes_vf_info_util_exp_flag_t = 8;
pub type zes_vf_info_util_exp_flag_t = c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_vf_exp_properties_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub address: zes_pci_address_t,
    pub uuid: zes_uuid_t,
    pub flags: zes_vf_info_util_exp_flags_t,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_vf_util_mem_exp_t {
    pub stype: zes_structure_type_t,
    pub pNext: *const c_void,
    pub memTypeFlags: zes_vf_info_mem_type_exp_flags_t,
    pub free: u64,
    pub size: u64,
    pub timestamp: u64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_vf_util_engine_exp_t {
    pub stype: zes_structure_type_t,
    pub pNext: *const c_void,
    pub type_: zes_engine_group_t,
    pub activeCounterValue: u64,
    pub samplingCounterValue: u64,
    pub timestamp: u64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_vf_exp_capabilities_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub address: zes_pci_address_t,
    pub vfDeviceMemSize: u32,
    pub vfID: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_vf_exp2_capabilities_t {
    pub stype: zes_structure_type_t,
    pub pNext: *mut c_void,
    pub address: zes_pci_address_t,
    pub vfDeviceMemSize: u64,
    pub vfID: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_vf_util_mem_exp2_t {
    pub stype: zes_structure_type_t,
    pub pNext: *const c_void,
    pub vfMemLocation: zes_mem_loc_t,
    pub vfMemUtilized: u64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct zes_vf_util_engine_exp2_t {
    pub stype: zes_structure_type_t,
    pub pNext: *const c_void,
    pub vfEngineType: zes_engine_group_t,
    pub activeCounterValue: u64,
    pub samplingCounterValue: u64,
}
pub type zes_pfnInit_t = Option<unsafe extern "C" fn(arg1: zes_init_flags_t) -> ze_result_t>;
pub type zes_pfnDeviceGetProperties_t = Option<
    unsafe extern "C" fn(
        arg1: zes_device_handle_t,
        arg2: *mut zes_device_properties_t,
    ) -> ze_result_t,
>;
pub type zes_pfnDeviceGetState_t = Option<
    unsafe extern "C" fn(arg1: zes_device_handle_t, arg2: *mut zes_device_state_t) -> ze_result_t,
>;
pub type zes_pfnDeviceReset_t =
    Option<unsafe extern "C" fn(arg1: zes_device_handle_t, arg2: ze_bool_t) -> ze_result_t>;
pub type zes_pfnDeviceProcessesGetState_t = Option<
    unsafe extern "C" fn(
        arg1: zes_device_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_process_state_t,
    ) -> ze_result_t,
>;
pub type zes_pfnDevicePciGetProperties_t = Option<
    unsafe extern "C" fn(arg1: zes_device_handle_t, arg2: *mut zes_pci_properties_t) -> ze_result_t,
>;
pub type zes_pfnDevicePciGetState_t = Option<
    unsafe extern "C" fn(arg1: zes_device_handle_t, arg2: *mut zes_pci_state_t) -> ze_result_t,
>;
pub type zes_pfnDevicePciGetBars_t = Option<
    unsafe extern "C" fn(
        arg1: zes_device_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_pci_bar_properties_t,
    ) -> ze_result_t,
>;
pub type zes_pfnDeviceEnumEngineGroups_t = Option<
    unsafe extern "C" fn(
        arg1: zes_device_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_engine_handle_t,
    ) -> ze_result_t,
>;
pub type zes_pfnDeviceEnumMemoryModules_t = Option<
    unsafe extern "C" fn(
        arg1: zes_device_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_mem_handle_t,
    ) -> ze_result_t,
>;
pub type zes_pfnDeviceGet_t = Option<
    unsafe extern "C" fn(
        arg1: zes_driver_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_device_handle_t,
    ) -> ze_result_t,
>;
pub type zes_pfnDeviceResetExt_t = Option<
    unsafe extern "C" fn(
        arg1: zes_device_handle_t,
        arg2: *mut zes_reset_properties_t,
    ) -> ze_result_t,
>;
pub type zes_pfnDeviceGetSubDevicePropertiesExp_t = Option<
    unsafe extern "C" fn(
        arg1: zes_device_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_subdevice_exp_properties_t,
    ) -> ze_result_t,
>;
pub type zes_pfnDeviceEnumActiveVFExp_t = Option<
    unsafe extern "C" fn(
        arg1: zes_device_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_vf_handle_t,
    ) -> ze_result_t,
>;
pub type zes_pfnDeviceEnumEnabledVFExp_t = Option<
    unsafe extern "C" fn(
        arg1: zes_device_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_vf_handle_t,
    ) -> ze_result_t,
>;
pub type zes_pfnDriverGet_t =
    Option<unsafe extern "C" fn(arg1: *mut u32, arg2: *mut zes_driver_handle_t) -> ze_result_t>;
pub type zes_pfnDriverGetExtensionProperties_t = Option<
    unsafe extern "C" fn(
        arg1: zes_driver_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_driver_extension_properties_t,
    ) -> ze_result_t,
>;
pub type zes_pfnDriverGetExtensionFunctionAddress_t = Option<
    unsafe extern "C" fn(
        arg1: zes_driver_handle_t,
        arg2: *const c_char,
        arg3: *mut *mut c_void,
    ) -> ze_result_t,
>;
pub type zes_pfnDriverGetDeviceByUuidExp_t = Option<
    unsafe extern "C" fn(
        arg1: zes_driver_handle_t,
        arg2: zes_uuid_t,
        arg3: *mut zes_device_handle_t,
        arg4: *mut ze_bool_t,
        arg5: *mut u32,
    ) -> ze_result_t,
>;
pub type zes_pfnEngineGetProperties_t = Option<
    unsafe extern "C" fn(
        arg1: zes_engine_handle_t,
        arg2: *mut zes_engine_properties_t,
    ) -> ze_result_t,
>;
pub type zes_pfnEngineGetActivity_t = Option<
    unsafe extern "C" fn(arg1: zes_engine_handle_t, arg2: *mut zes_engine_stats_t) -> ze_result_t,
>;
pub type zes_pfnEngineGetActivityExt_t = Option<
    unsafe extern "C" fn(
        arg1: zes_engine_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_engine_stats_t,
    ) -> ze_result_t,
>;
pub type zes_pfnMemoryGetProperties_t = Option<
    unsafe extern "C" fn(arg1: zes_mem_handle_t, arg2: *mut zes_mem_properties_t) -> ze_result_t,
>;
pub type zes_pfnMemoryGetState_t =
    Option<unsafe extern "C" fn(arg1: zes_mem_handle_t, arg2: *mut zes_mem_state_t) -> ze_result_t>;
pub type zes_pfnVFManagementGetVFPropertiesExp_t = Option<
    unsafe extern "C" fn(arg1: zes_vf_handle_t, arg2: *mut zes_vf_exp_properties_t) -> ze_result_t,
>;
pub type zes_pfnVFManagementGetVFMemoryUtilizationExp_t = Option<
    unsafe extern "C" fn(
        arg1: zes_vf_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_vf_util_mem_exp_t,
    ) -> ze_result_t,
>;
pub type zes_pfnVFManagementGetVFEngineUtilizationExp_t = Option<
    unsafe extern "C" fn(
        arg1: zes_vf_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_vf_util_engine_exp_t,
    ) -> ze_result_t,
>;
pub type zes_pfnVFManagementSetVFTelemetryModeExp_t = Option<
    unsafe extern "C" fn(
        arg1: zes_vf_handle_t,
        arg2: zes_vf_info_util_exp_flags_t,
        arg3: ze_bool_t,
    ) -> ze_result_t,
>;
pub type zes_pfnVFManagementSetVFTelemetrySamplingIntervalExp_t = Option<
    unsafe extern "C" fn(
        arg1: zes_vf_handle_t,
        arg2: zes_vf_info_util_exp_flags_t,
        arg3: u64,
    ) -> ze_result_t,
>;
pub type zes_pfnVFManagementGetVFCapabilitiesExp_t = Option<
    unsafe extern "C" fn(
        arg1: zes_vf_handle_t,
        arg2: *mut zes_vf_exp_capabilities_t,
    ) -> ze_result_t,
>;
pub type zes_pfnVFManagementGetVFMemoryUtilizationExp2_t = Option<
    unsafe extern "C" fn(
        arg1: zes_vf_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_vf_util_mem_exp2_t,
    ) -> ze_result_t,
>;
pub type zes_pfnVFManagementGetVFEngineUtilizationExp2_t = Option<
    unsafe extern "C" fn(
        arg1: zes_vf_handle_t,
        arg2: *mut u32,
        arg3: *mut zes_vf_util_engine_exp2_t,
    ) -> ze_result_t,
>;
pub type zes_pfnVFManagementGetVFCapabilitiesExp2_t = Option<
    unsafe extern "C" fn(
        arg1: zes_vf_handle_t,
        arg2: *mut zes_vf_exp2_capabilities_t,
    ) -> ze_result_t,
>;
pub type zer_pfnGetLastErrorDescription_t =
    Option<unsafe extern "C" fn(arg1: *mut *const c_char) -> ze_result_t>;
pub type zer_pfnTranslateDeviceHandleToIdentifier_t =
    Option<unsafe extern "C" fn(arg1: ze_device_handle_t) -> u32>;
pub type zer_pfnTranslateIdentifierToDeviceHandle_t =
    Option<unsafe extern "C" fn(arg1: u32) -> ze_device_handle_t>;
pub type zer_pfnGetDefaultContext_t = Option<unsafe extern "C" fn() -> ze_context_handle_t>;
pub const zeCommandListAppendBarrier: Function<ze_pfnCommandListAppendBarrier_t> =
    Function::new("zeGetCommandListProcAddrTable", 6);
pub const zeCommandListAppendEventReset: Function<ze_pfnCommandListAppendEventReset_t> =
    Function::new("zeGetCommandListProcAddrTable", 20);
pub const zeCommandListAppendGraphExt: Function<ze_pfnCommandListAppendGraphExt_t> =
    Function::new("zeGetCommandListProcAddrTable", 50);
pub const zeCommandListAppendHostFunction: Function<ze_pfnCommandListAppendHostFunction_t> =
    Function::new("zeGetCommandListProcAddrTable", 51);
pub const zeCommandListAppendLaunchKernel: Function<ze_pfnCommandListAppendLaunchKernel_t> =
    Function::new("zeGetCommandListProcAddrTable", 22);
pub const zeCommandListAppendLaunchKernelWithArguments: Function<
    ze_pfnCommandListAppendLaunchKernelWithArguments_t,
> = Function::new("zeGetCommandListProcAddrTable", 37);
pub const zeCommandListAppendLaunchKernelWithParameters: Function<
    ze_pfnCommandListAppendLaunchKernelWithParameters_t,
> = Function::new("zeGetCommandListProcAddrTable", 36);
pub const zeCommandListAppendMemAdvise: Function<ze_pfnCommandListAppendMemAdvise_t> =
    Function::new("zeGetCommandListProcAddrTable", 17);
pub const zeCommandListAppendMemoryCopy: Function<ze_pfnCommandListAppendMemoryCopy_t> =
    Function::new("zeGetCommandListProcAddrTable", 8);
pub const zeCommandListAppendMemoryCopyFromContext: Function<
    ze_pfnCommandListAppendMemoryCopyFromContext_t,
> = Function::new("zeGetCommandListProcAddrTable", 11);
pub const zeCommandListAppendMemoryCopyRegion: Function<ze_pfnCommandListAppendMemoryCopyRegion_t> =
    Function::new("zeGetCommandListProcAddrTable", 10);
pub const zeCommandListAppendMemoryCopyWithParameters: Function<
    ze_pfnCommandListAppendMemoryCopyWithParameters_t,
> = Function::new("zeGetCommandListProcAddrTable", 38);
pub const zeCommandListAppendMemoryFill: Function<ze_pfnCommandListAppendMemoryFill_t> =
    Function::new("zeGetCommandListProcAddrTable", 9);
pub const zeCommandListAppendMemoryFillWithParameters: Function<
    ze_pfnCommandListAppendMemoryFillWithParameters_t,
> = Function::new("zeGetCommandListProcAddrTable", 39);
pub const zeCommandListAppendMemoryPrefetch: Function<ze_pfnCommandListAppendMemoryPrefetch_t> =
    Function::new("zeGetCommandListProcAddrTable", 16);
pub const zeCommandListAppendMemoryRangesBarrier: Function<
    ze_pfnCommandListAppendMemoryRangesBarrier_t,
> = Function::new("zeGetCommandListProcAddrTable", 7);
pub const zeCommandListAppendQueryKernelTimestamps: Function<
    ze_pfnCommandListAppendQueryKernelTimestamps_t,
> = Function::new("zeGetCommandListProcAddrTable", 21);
pub const zeCommandListAppendSignalEvent: Function<ze_pfnCommandListAppendSignalEvent_t> =
    Function::new("zeGetCommandListProcAddrTable", 18);
pub const zeCommandListAppendWaitOnEvents: Function<ze_pfnCommandListAppendWaitOnEvents_t> =
    Function::new("zeGetCommandListProcAddrTable", 19);
pub const zeCommandListAppendWriteGlobalTimestamp: Function<
    ze_pfnCommandListAppendWriteGlobalTimestamp_t,
> = Function::new("zeGetCommandListProcAddrTable", 5);
pub const zeCommandListBeginCaptureIntoGraphExt: Function<
    ze_pfnCommandListBeginCaptureIntoGraphExt_t,
> = Function::new("zeGetCommandListProcAddrTable", 46);
pub const zeCommandListBeginGraphCaptureExt: Function<ze_pfnCommandListBeginGraphCaptureExt_t> =
    Function::new("zeGetCommandListProcAddrTable", 45);
pub const zeCommandListClose: Function<ze_pfnCommandListClose_t> =
    Function::new("zeGetCommandListProcAddrTable", 3);
pub const zeCommandListCreate: Function<ze_pfnCommandListCreate_t> =
    Function::new("zeGetCommandListProcAddrTable", 0);
pub const zeCommandListCreateImmediate: Function<ze_pfnCommandListCreateImmediate_t> =
    Function::new("zeGetCommandListProcAddrTable", 1);
pub const zeCommandListDestroy: Function<ze_pfnCommandListDestroy_t> =
    Function::new("zeGetCommandListProcAddrTable", 2);
pub const zeCommandListEndGraphCaptureExt: Function<ze_pfnCommandListEndGraphCaptureExt_t> =
    Function::new("zeGetCommandListProcAddrTable", 48);
pub const zeCommandListGetContextHandle: Function<ze_pfnCommandListGetContextHandle_t> =
    Function::new("zeGetCommandListProcAddrTable", 30);
pub const zeCommandListGetDeviceHandle: Function<ze_pfnCommandListGetDeviceHandle_t> =
    Function::new("zeGetCommandListProcAddrTable", 29);
pub const zeCommandListGetFlags: Function<ze_pfnCommandListGetFlags_t> =
    Function::new("zeGetCommandListProcAddrTable", 41);
pub const zeCommandListGetGraphExt: Function<ze_pfnCommandListGetGraphExt_t> =
    Function::new("zeGetCommandListProcAddrTable", 49);
pub const zeCommandListGetOrdinal: Function<ze_pfnCommandListGetOrdinal_t> =
    Function::new("zeGetCommandListProcAddrTable", 31);
pub const zeCommandListHostSynchronize: Function<ze_pfnCommandListHostSynchronize_t> =
    Function::new("zeGetCommandListProcAddrTable", 28);
pub const zeCommandListImmediateAppendCommandListsExp: Function<
    ze_pfnCommandListImmediateAppendCommandListsExp_t,
> = Function::new("zeGetCommandListExpProcAddrTable", 1);
pub const zeCommandListImmediateAppendCommandListsWithParameters: Function<
    ze_pfnCommandListImmediateAppendCommandListsWithParameters_t,
> = Function::new("zeGetCommandListProcAddrTable", 40);
pub const zeCommandListImmediateGetFlags: Function<ze_pfnCommandListImmediateGetFlags_t> =
    Function::new("zeGetCommandListProcAddrTable", 42);
pub const zeCommandListImmediateGetIndex: Function<ze_pfnCommandListImmediateGetIndex_t> =
    Function::new("zeGetCommandListProcAddrTable", 32);
pub const zeCommandListImmediateGetMode: Function<ze_pfnCommandListImmediateGetMode_t> =
    Function::new("zeGetCommandListProcAddrTable", 43);
pub const zeCommandListImmediateGetPriority: Function<ze_pfnCommandListImmediateGetPriority_t> =
    Function::new("zeGetCommandListProcAddrTable", 44);
pub const zeCommandListIsGraphCaptureEnabledExt: Function<
    ze_pfnCommandListIsGraphCaptureEnabledExt_t,
> = Function::new("zeGetCommandListProcAddrTable", 47);
pub const zeCommandListIsImmediate: Function<ze_pfnCommandListIsImmediate_t> =
    Function::new("zeGetCommandListProcAddrTable", 33);
pub const zeCommandListReset: Function<ze_pfnCommandListReset_t> =
    Function::new("zeGetCommandListProcAddrTable", 4);
pub const zeCommandQueueCreate: Function<ze_pfnCommandQueueCreate_t> =
    Function::new("zeGetCommandQueueProcAddrTable", 0);
pub const zeCommandQueueDestroy: Function<ze_pfnCommandQueueDestroy_t> =
    Function::new("zeGetCommandQueueProcAddrTable", 1);
pub const zeCommandQueueExecuteCommandLists: Function<ze_pfnCommandQueueExecuteCommandLists_t> =
    Function::new("zeGetCommandQueueProcAddrTable", 2);
pub const zeCommandQueueGetFlags: Function<ze_pfnCommandQueueGetFlags_t> =
    Function::new("zeGetCommandQueueProcAddrTable", 6);
pub const zeCommandQueueGetIndex: Function<ze_pfnCommandQueueGetIndex_t> =
    Function::new("zeGetCommandQueueProcAddrTable", 5);
pub const zeCommandQueueGetMode: Function<ze_pfnCommandQueueGetMode_t> =
    Function::new("zeGetCommandQueueProcAddrTable", 7);
pub const zeCommandQueueGetOrdinal: Function<ze_pfnCommandQueueGetOrdinal_t> =
    Function::new("zeGetCommandQueueProcAddrTable", 4);
pub const zeCommandQueueGetPriority: Function<ze_pfnCommandQueueGetPriority_t> =
    Function::new("zeGetCommandQueueProcAddrTable", 8);
pub const zeCommandQueueSynchronize: Function<ze_pfnCommandQueueSynchronize_t> =
    Function::new("zeGetCommandQueueProcAddrTable", 3);
pub const zeContextCreate: Function<ze_pfnContextCreate_t> =
    Function::new("zeGetContextProcAddrTable", 0);
pub const zeContextCreateEx: Function<ze_pfnContextCreateEx_t> =
    Function::new("zeGetContextProcAddrTable", 8);
pub const zeContextDestroy: Function<ze_pfnContextDestroy_t> =
    Function::new("zeGetContextProcAddrTable", 1);
pub const zeContextEvictMemory: Function<ze_pfnContextEvictMemory_t> =
    Function::new("zeGetContextProcAddrTable", 5);
pub const zeContextGetStatus: Function<ze_pfnContextGetStatus_t> =
    Function::new("zeGetContextProcAddrTable", 2);
pub const zeContextMakeMemoryResident: Function<ze_pfnContextMakeMemoryResident_t> =
    Function::new("zeGetContextProcAddrTable", 4);
pub const zeContextSystemBarrier: Function<ze_pfnContextSystemBarrier_t> =
    Function::new("zeGetContextProcAddrTable", 3);
pub const zeDeviceCanAccessPeer: Function<ze_pfnDeviceCanAccessPeer_t> =
    Function::new("zeGetDeviceProcAddrTable", 12);
pub const zeDeviceGet: Function<ze_pfnDeviceGet_t> = Function::new("zeGetDeviceProcAddrTable", 0);
pub const zeDeviceGetCacheProperties: Function<ze_pfnDeviceGetCacheProperties_t> =
    Function::new("zeGetDeviceProcAddrTable", 8);
pub const zeDeviceGetCommandQueueGroupProperties: Function<
    ze_pfnDeviceGetCommandQueueGroupProperties_t,
> = Function::new("zeGetDeviceProcAddrTable", 5);
pub const zeDeviceGetComputeProperties: Function<ze_pfnDeviceGetComputeProperties_t> =
    Function::new("zeGetDeviceProcAddrTable", 3);
pub const zeDeviceGetExternalMemoryProperties: Function<ze_pfnDeviceGetExternalMemoryProperties_t> =
    Function::new("zeGetDeviceProcAddrTable", 10);
pub const zeDeviceGetGlobalTimestamps: Function<ze_pfnDeviceGetGlobalTimestamps_t> =
    Function::new("zeGetDeviceProcAddrTable", 14);
pub const zeDeviceGetImageProperties: Function<ze_pfnDeviceGetImageProperties_t> =
    Function::new("zeGetDeviceProcAddrTable", 9);
pub const zeDeviceGetMemoryAccessProperties: Function<ze_pfnDeviceGetMemoryAccessProperties_t> =
    Function::new("zeGetDeviceProcAddrTable", 7);
pub const zeDeviceGetMemoryProperties: Function<ze_pfnDeviceGetMemoryProperties_t> =
    Function::new("zeGetDeviceProcAddrTable", 6);
pub const zeDeviceGetModuleProperties: Function<ze_pfnDeviceGetModuleProperties_t> =
    Function::new("zeGetDeviceProcAddrTable", 4);
pub const zeDeviceGetP2PProperties: Function<ze_pfnDeviceGetP2PProperties_t> =
    Function::new("zeGetDeviceProcAddrTable", 11);
pub const zeDeviceGetProperties: Function<ze_pfnDeviceGetProperties_t> =
    Function::new("zeGetDeviceProcAddrTable", 2);
pub const zeDeviceGetRootDevice: Function<ze_pfnDeviceGetRootDevice_t> =
    Function::new("zeGetDeviceProcAddrTable", 18);
pub const zeDeviceGetStatus: Function<ze_pfnDeviceGetStatus_t> =
    Function::new("zeGetDeviceProcAddrTable", 13);
pub const zeDeviceGetSubDevices: Function<ze_pfnDeviceGetSubDevices_t> =
    Function::new("zeGetDeviceProcAddrTable", 1);
pub const zeDevicePciGetPropertiesExt: Function<ze_pfnDevicePciGetPropertiesExt_t> =
    Function::new("zeGetDeviceProcAddrTable", 17);
pub const zeDeviceSynchronize: Function<ze_pfnDeviceSynchronize_t> =
    Function::new("zeGetDeviceProcAddrTable", 22);
pub const zeDriverGet: Function<ze_pfnDriverGet_t> = Function::new("zeGetDriverProcAddrTable", 0);
pub const zeDriverGetApiVersion: Function<ze_pfnDriverGetApiVersion_t> =
    Function::new("zeGetDriverProcAddrTable", 1);
pub const zeDriverGetDefaultContext: Function<ze_pfnDriverGetDefaultContext_t> =
    Function::new("zeGetDriverProcAddrTable", 8);
pub const zeDriverGetExtensionFunctionAddress: Function<ze_pfnDriverGetExtensionFunctionAddress_t> =
    Function::new("zeGetDriverProcAddrTable", 5);
pub const zeDriverGetExtensionProperties: Function<ze_pfnDriverGetExtensionProperties_t> =
    Function::new("zeGetDriverProcAddrTable", 4);
pub const zeDriverGetIpcProperties: Function<ze_pfnDriverGetIpcProperties_t> =
    Function::new("zeGetDriverProcAddrTable", 3);
pub const zeDriverGetLastErrorDescription: Function<ze_pfnDriverGetLastErrorDescription_t> =
    Function::new("zeGetDriverProcAddrTable", 6);
pub const zeDriverGetProperties: Function<ze_pfnDriverGetProperties_t> =
    Function::new("zeGetDriverProcAddrTable", 2);
pub const zeEventCounterBasedCreate: Function<ze_pfnEventCounterBasedCreate_t> =
    Function::new("zeGetEventProcAddrTable", 11);
pub const zeEventCreate: Function<ze_pfnEventCreate_t> =
    Function::new("zeGetEventProcAddrTable", 0);
pub const zeEventDestroy: Function<ze_pfnEventDestroy_t> =
    Function::new("zeGetEventProcAddrTable", 1);
pub const zeEventGetCounterBasedFlags: Function<ze_pfnEventGetCounterBasedFlags_t> =
    Function::new("zeGetEventProcAddrTable", 16);
pub const zeEventGetEventPool: Function<ze_pfnEventGetEventPool_t> =
    Function::new("zeGetEventProcAddrTable", 8);
pub const zeEventGetSignalScope: Function<ze_pfnEventGetSignalScope_t> =
    Function::new("zeGetEventProcAddrTable", 9);
pub const zeEventGetWaitScope: Function<ze_pfnEventGetWaitScope_t> =
    Function::new("zeGetEventProcAddrTable", 10);
pub const zeEventHostReset: Function<ze_pfnEventHostReset_t> =
    Function::new("zeGetEventProcAddrTable", 5);
pub const zeEventHostSignal: Function<ze_pfnEventHostSignal_t> =
    Function::new("zeGetEventProcAddrTable", 2);
pub const zeEventHostSynchronize: Function<ze_pfnEventHostSynchronize_t> =
    Function::new("zeGetEventProcAddrTable", 3);
pub const zeEventPoolCreate: Function<ze_pfnEventPoolCreate_t> =
    Function::new("zeGetEventPoolProcAddrTable", 0);
pub const zeEventPoolDestroy: Function<ze_pfnEventPoolDestroy_t> =
    Function::new("zeGetEventPoolProcAddrTable", 1);
pub const zeEventPoolGetContextHandle: Function<ze_pfnEventPoolGetContextHandle_t> =
    Function::new("zeGetEventPoolProcAddrTable", 6);
pub const zeEventPoolGetFlags: Function<ze_pfnEventPoolGetFlags_t> =
    Function::new("zeGetEventPoolProcAddrTable", 7);
pub const zeEventQueryKernelTimestamp: Function<ze_pfnEventQueryKernelTimestamp_t> =
    Function::new("zeGetEventProcAddrTable", 6);
pub const zeEventQueryStatus: Function<ze_pfnEventQueryStatus_t> =
    Function::new("zeGetEventProcAddrTable", 4);
pub const zeExecutableGraphDestroyExt: Function<ze_pfnExecutableGraphDestroyExt_t> =
    Function::new("zeGetExecutableGraphProcAddrTable", 1);
pub const zeExecutableGraphGetSourceGraphExt: Function<ze_pfnExecutableGraphGetSourceGraphExt_t> =
    Function::new("zeGetExecutableGraphProcAddrTable", 0);
pub const zeFenceCreate: Function<ze_pfnFenceCreate_t> =
    Function::new("zeGetFenceProcAddrTable", 0);
pub const zeFenceDestroy: Function<ze_pfnFenceDestroy_t> =
    Function::new("zeGetFenceProcAddrTable", 1);
pub const zeFenceHostSynchronize: Function<ze_pfnFenceHostSynchronize_t> =
    Function::new("zeGetFenceProcAddrTable", 2);
pub const zeFenceQueryStatus: Function<ze_pfnFenceQueryStatus_t> =
    Function::new("zeGetFenceProcAddrTable", 3);
pub const zeFenceReset: Function<ze_pfnFenceReset_t> = Function::new("zeGetFenceProcAddrTable", 4);
pub const zeGraphCreateExt: Function<ze_pfnGraphCreateExt_t> =
    Function::new("zeGetGraphProcAddrTable", 0);
pub const zeGraphDestroyExt: Function<ze_pfnGraphDestroyExt_t> =
    Function::new("zeGetGraphProcAddrTable", 6);
pub const zeGraphDumpContentsExt: Function<ze_pfnGraphDumpContentsExt_t> =
    Function::new("zeGetGraphProcAddrTable", 5);
pub const zeGraphGetPrimaryCommandListExt: Function<ze_pfnGraphGetPrimaryCommandListExt_t> =
    Function::new("zeGetGraphProcAddrTable", 1);
pub const zeGraphInstantiateExt: Function<ze_pfnGraphInstantiateExt_t> =
    Function::new("zeGetGraphProcAddrTable", 3);
pub const zeGraphIsEmptyExt: Function<ze_pfnGraphIsEmptyExt_t> =
    Function::new("zeGetGraphProcAddrTable", 4);
pub const zeGraphSetDestructionCallbackExt: Function<ze_pfnGraphSetDestructionCallbackExt_t> =
    Function::new("zeGetGraphProcAddrTable", 2);
pub const zeInit: Function<ze_pfnInit_t> = Function::new("zeGetGlobalProcAddrTable", 0);
pub const zeInitDrivers: Function<ze_pfnInitDrivers_t> =
    Function::new("zeGetGlobalProcAddrTable", 1);
pub const zeKernelCreate: Function<ze_pfnKernelCreate_t> =
    Function::new("zeGetKernelProcAddrTable", 0);
pub const zeKernelDestroy: Function<ze_pfnKernelDestroy_t> =
    Function::new("zeGetKernelProcAddrTable", 1);
pub const zeKernelGetIndirectAccess: Function<ze_pfnKernelGetIndirectAccess_t> =
    Function::new("zeGetKernelProcAddrTable", 8);
pub const zeKernelGetName: Function<ze_pfnKernelGetName_t> =
    Function::new("zeGetKernelProcAddrTable", 11);
pub const zeKernelGetProperties: Function<ze_pfnKernelGetProperties_t> =
    Function::new("zeGetKernelProcAddrTable", 10);
pub const zeKernelSetArgumentValue: Function<ze_pfnKernelSetArgumentValue_t> =
    Function::new("zeGetKernelProcAddrTable", 6);
pub const zeKernelSetGroupSize: Function<ze_pfnKernelSetGroupSize_t> =
    Function::new("zeGetKernelProcAddrTable", 3);
pub const zeKernelSetIndirectAccess: Function<ze_pfnKernelSetIndirectAccess_t> =
    Function::new("zeGetKernelProcAddrTable", 7);
pub const zeKernelSuggestGroupSize: Function<ze_pfnKernelSuggestGroupSize_t> =
    Function::new("zeGetKernelProcAddrTable", 4);
pub const zeMemAllocDevice: Function<ze_pfnMemAllocDevice_t> =
    Function::new("zeGetMemProcAddrTable", 1);
pub const zeMemAllocHost: Function<ze_pfnMemAllocHost_t> =
    Function::new("zeGetMemProcAddrTable", 2);
pub const zeMemAllocShared: Function<ze_pfnMemAllocShared_t> =
    Function::new("zeGetMemProcAddrTable", 0);
pub const zeMemFree: Function<ze_pfnMemFree_t> = Function::new("zeGetMemProcAddrTable", 3);
pub const zeMemFreeExt: Function<ze_pfnMemFreeExt_t> = Function::new("zeGetMemProcAddrTable", 9);
pub const zeMemGetAddressRange: Function<ze_pfnMemGetAddressRange_t> =
    Function::new("zeGetMemProcAddrTable", 5);
pub const zeMemGetAllocProperties: Function<ze_pfnMemGetAllocProperties_t> =
    Function::new("zeGetMemProcAddrTable", 4);
pub const zeModuleBuildLogDestroy: Function<ze_pfnModuleBuildLogDestroy_t> =
    Function::new("zeGetModuleBuildLogProcAddrTable", 0);
pub const zeModuleBuildLogGetString: Function<ze_pfnModuleBuildLogGetString_t> =
    Function::new("zeGetModuleBuildLogProcAddrTable", 1);
pub const zeModuleCreate: Function<ze_pfnModuleCreate_t> =
    Function::new("zeGetModuleProcAddrTable", 0);
pub const zeModuleDestroy: Function<ze_pfnModuleDestroy_t> =
    Function::new("zeGetModuleProcAddrTable", 1);
pub const zeModuleGetKernelNames: Function<ze_pfnModuleGetKernelNames_t> =
    Function::new("zeGetModuleProcAddrTable", 5);
pub const zeModuleGetNativeBinary: Function<ze_pfnModuleGetNativeBinary_t> =
    Function::new("zeGetModuleProcAddrTable", 3);
pub const zeModuleGetProperties: Function<ze_pfnModuleGetProperties_t> =
    Function::new("zeGetModuleProcAddrTable", 6);
pub const zerGetDefaultContext: Function<zer_pfnGetDefaultContext_t> =
    Function::new("zerGetGlobalProcAddrTable", 3);
pub const zerGetLastErrorDescription: Function<zer_pfnGetLastErrorDescription_t> =
    Function::new("zerGetGlobalProcAddrTable", 0);
pub const zerTranslateDeviceHandleToIdentifier: Function<
    zer_pfnTranslateDeviceHandleToIdentifier_t,
> = Function::new("zerGetGlobalProcAddrTable", 1);
pub const zerTranslateIdentifierToDeviceHandle: Function<
    zer_pfnTranslateIdentifierToDeviceHandle_t,
> = Function::new("zerGetGlobalProcAddrTable", 2);
pub const zesDeviceEnumActiveVFExp: Function<zes_pfnDeviceEnumActiveVFExp_t> =
    Function::new("zesGetDeviceExpProcAddrTable", 1);
pub const zesDeviceEnumEnabledVFExp: Function<zes_pfnDeviceEnumEnabledVFExp_t> =
    Function::new("zesGetDeviceExpProcAddrTable", 2);
pub const zesDeviceEnumEngineGroups: Function<zes_pfnDeviceEnumEngineGroups_t> =
    Function::new("zesGetDeviceProcAddrTable", 9);
pub const zesDeviceEnumMemoryModules: Function<zes_pfnDeviceEnumMemoryModules_t> =
    Function::new("zesGetDeviceProcAddrTable", 16);
pub const zesDeviceGet: Function<zes_pfnDeviceGet_t> =
    Function::new("zesGetDeviceProcAddrTable", 29);
pub const zesDeviceGetProperties: Function<zes_pfnDeviceGetProperties_t> =
    Function::new("zesGetDeviceProcAddrTable", 0);
pub const zesDeviceGetState: Function<zes_pfnDeviceGetState_t> =
    Function::new("zesGetDeviceProcAddrTable", 1);
pub const zesDeviceGetSubDevicePropertiesExp: Function<zes_pfnDeviceGetSubDevicePropertiesExp_t> =
    Function::new("zesGetDeviceExpProcAddrTable", 0);
pub const zesDevicePciGetBars: Function<zes_pfnDevicePciGetBars_t> =
    Function::new("zesGetDeviceProcAddrTable", 6);
pub const zesDevicePciGetProperties: Function<zes_pfnDevicePciGetProperties_t> =
    Function::new("zesGetDeviceProcAddrTable", 4);
pub const zesDevicePciGetState: Function<zes_pfnDevicePciGetState_t> =
    Function::new("zesGetDeviceProcAddrTable", 5);
pub const zesDeviceProcessesGetState: Function<zes_pfnDeviceProcessesGetState_t> =
    Function::new("zesGetDeviceProcAddrTable", 3);
pub const zesDeviceReset: Function<zes_pfnDeviceReset_t> =
    Function::new("zesGetDeviceProcAddrTable", 2);
pub const zesDeviceResetExt: Function<zes_pfnDeviceResetExt_t> =
    Function::new("zesGetDeviceProcAddrTable", 36);
pub const zesDriverGet: Function<zes_pfnDriverGet_t> =
    Function::new("zesGetDriverProcAddrTable", 2);
pub const zesDriverGetDeviceByUuidExp: Function<zes_pfnDriverGetDeviceByUuidExp_t> =
    Function::new("zesGetDriverExpProcAddrTable", 0);
pub const zesDriverGetExtensionFunctionAddress: Function<
    zes_pfnDriverGetExtensionFunctionAddress_t,
> = Function::new("zesGetDriverProcAddrTable", 4);
pub const zesDriverGetExtensionProperties: Function<zes_pfnDriverGetExtensionProperties_t> =
    Function::new("zesGetDriverProcAddrTable", 3);
pub const zesEngineGetActivity: Function<zes_pfnEngineGetActivity_t> =
    Function::new("zesGetEngineProcAddrTable", 1);
pub const zesEngineGetActivityExt: Function<zes_pfnEngineGetActivityExt_t> =
    Function::new("zesGetEngineProcAddrTable", 2);
pub const zesEngineGetProperties: Function<zes_pfnEngineGetProperties_t> =
    Function::new("zesGetEngineProcAddrTable", 0);
pub const zesInit: Function<zes_pfnInit_t> = Function::new("zesGetGlobalProcAddrTable", 0);
pub const zesMemoryGetProperties: Function<zes_pfnMemoryGetProperties_t> =
    Function::new("zesGetMemoryProcAddrTable", 0);
pub const zesMemoryGetState: Function<zes_pfnMemoryGetState_t> =
    Function::new("zesGetMemoryProcAddrTable", 1);
pub const zesVFManagementGetVFCapabilitiesExp: Function<zes_pfnVFManagementGetVFCapabilitiesExp_t> =
    Function::new("zesGetVFManagementExpProcAddrTable", 5);
pub const zesVFManagementGetVFCapabilitiesExp2: Function<
    zes_pfnVFManagementGetVFCapabilitiesExp2_t,
> = Function::new("zesGetVFManagementExpProcAddrTable", 8);
pub const zesVFManagementGetVFEngineUtilizationExp: Function<
    zes_pfnVFManagementGetVFEngineUtilizationExp_t,
> = Function::new("zesGetVFManagementExpProcAddrTable", 2);
pub const zesVFManagementGetVFEngineUtilizationExp2: Function<
    zes_pfnVFManagementGetVFEngineUtilizationExp2_t,
> = Function::new("zesGetVFManagementExpProcAddrTable", 7);
pub const zesVFManagementGetVFMemoryUtilizationExp: Function<
    zes_pfnVFManagementGetVFMemoryUtilizationExp_t,
> = Function::new("zesGetVFManagementExpProcAddrTable", 1);
pub const zesVFManagementGetVFMemoryUtilizationExp2: Function<
    zes_pfnVFManagementGetVFMemoryUtilizationExp2_t,
> = Function::new("zesGetVFManagementExpProcAddrTable", 6);
pub const zesVFManagementGetVFPropertiesExp: Function<zes_pfnVFManagementGetVFPropertiesExp_t> =
    Function::new("zesGetVFManagementExpProcAddrTable", 0);
pub const zesVFManagementSetVFTelemetryModeExp: Function<
    zes_pfnVFManagementSetVFTelemetryModeExp_t,
> = Function::new("zesGetVFManagementExpProcAddrTable", 3);
pub const zesVFManagementSetVFTelemetrySamplingIntervalExp: Function<
    zes_pfnVFManagementSetVFTelemetrySamplingIntervalExp_t,
> = Function::new("zesGetVFManagementExpProcAddrTable", 4);
pub const zetCommandListAppendMetricMemoryBarrier: Function<
    zet_pfnCommandListAppendMetricMemoryBarrier_t,
> = Function::new("zetGetCommandListProcAddrTable", 3);
pub const zetCommandListAppendMetricQueryBegin: Function<
    zet_pfnCommandListAppendMetricQueryBegin_t,
> = Function::new("zetGetCommandListProcAddrTable", 1);
pub const zetCommandListAppendMetricQueryEnd: Function<zet_pfnCommandListAppendMetricQueryEnd_t> =
    Function::new("zetGetCommandListProcAddrTable", 2);
pub const zetContextActivateMetricGroups: Function<zet_pfnContextActivateMetricGroups_t> =
    Function::new("zetGetContextProcAddrTable", 0);
pub const zetDeviceGetConcurrentMetricGroupsExp: Function<
    zet_pfnDeviceGetConcurrentMetricGroupsExp_t,
> = Function::new("zetGetDeviceExpProcAddrTable", 0);
pub const zetMetricGet: Function<zet_pfnMetricGet_t> =
    Function::new("zetGetMetricProcAddrTable", 0);
pub const zetMetricGetProperties: Function<zet_pfnMetricGetProperties_t> =
    Function::new("zetGetMetricProcAddrTable", 1);
pub const zetMetricGroupCalculateMetricValues: Function<zet_pfnMetricGroupCalculateMetricValues_t> =
    Function::new("zetGetMetricGroupProcAddrTable", 2);
pub const zetMetricGroupCalculateMultipleMetricValuesExp: Function<
    zet_pfnMetricGroupCalculateMultipleMetricValuesExp_t,
> = Function::new("zetGetMetricGroupExpProcAddrTable", 0);
pub const zetMetricGroupGet: Function<zet_pfnMetricGroupGet_t> =
    Function::new("zetGetMetricGroupProcAddrTable", 0);
pub const zetMetricGroupGetProperties: Function<zet_pfnMetricGroupGetProperties_t> =
    Function::new("zetGetMetricGroupProcAddrTable", 1);
pub const zetMetricQueryCreate: Function<zet_pfnMetricQueryCreate_t> =
    Function::new("zetGetMetricQueryProcAddrTable", 0);
pub const zetMetricQueryDestroy: Function<zet_pfnMetricQueryDestroy_t> =
    Function::new("zetGetMetricQueryProcAddrTable", 1);
pub const zetMetricQueryGetData: Function<zet_pfnMetricQueryGetData_t> =
    Function::new("zetGetMetricQueryProcAddrTable", 3);
pub const zetMetricQueryPoolCreate: Function<zet_pfnMetricQueryPoolCreate_t> =
    Function::new("zetGetMetricQueryPoolProcAddrTable", 0);
pub const zetMetricQueryPoolDestroy: Function<zet_pfnMetricQueryPoolDestroy_t> =
    Function::new("zetGetMetricQueryPoolProcAddrTable", 1);
pub const zetMetricQueryReset: Function<zet_pfnMetricQueryReset_t> =
    Function::new("zetGetMetricQueryProcAddrTable", 2);
pub const zetMetricStreamerClose: Function<zet_pfnMetricStreamerClose_t> =
    Function::new("zetGetMetricStreamerProcAddrTable", 1);
pub const zetMetricStreamerOpen: Function<zet_pfnMetricStreamerOpen_t> =
    Function::new("zetGetMetricStreamerProcAddrTable", 0);
pub const zetMetricStreamerReadData: Function<zet_pfnMetricStreamerReadData_t> =
    Function::new("zetGetMetricStreamerProcAddrTable", 2);
