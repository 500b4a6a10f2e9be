//! The structures of `onnxruntime_ep_c_api.h`, which the `ort-sys` crate leaves opaque.
//!
//! They have the fields of version 1.24. ORT reads none that came after the version that they state.

use std::ffi::{c_char, c_void};

use ort_sys::{
    OrtEpDevice, OrtGraph, OrtHardwareDevice, OrtKernelContext, OrtKeyValuePairs, OrtLogger,
    OrtNode, OrtRunOptions, OrtSessionOptions, OrtStatusPtr,
};

/// The minor version of the oldest ORT that is supported.
pub const API_VERSION: u32 = 24;

/// A function that ORT does without, or that the plugin never calls.
pub type Unused = Option<unsafe extern "C" fn()>;

/// `OrtEpGraphSupportInfo`, in which a provider names the nodes that it takes.
#[repr(C)]
pub struct SupportInfo([u8; 0]);

/// The start of `OrtEpApi`.
#[repr(C)]
pub struct EpApi {
    pub create_ep_device: unsafe extern "C" fn(
        factory: *mut EpFactory,
        hardware: *const OrtHardwareDevice,
        metadata: *const OrtKeyValuePairs,
        options: *const OrtKeyValuePairs,
        device: *mut *mut OrtEpDevice,
    ) -> OrtStatusPtr,
    release_ep_device: Unused,
    pub add_nodes_to_fuse: unsafe extern "C" fn(
        info: *mut SupportInfo,
        nodes: *const *const OrtNode,
        count: usize,
        options: *const NodeFusionOptions,
    ) -> OrtStatusPtr,
}

/// `OrtNodeFusionOptions`.
#[repr(C)]
pub struct NodeFusionOptions {
    pub version: u32,
    pub drop_constant_initializers: bool,
}

/// `OrtEpFactory`.
#[repr(C)]
pub struct EpFactory {
    pub version: u32,
    pub get_name: extern "C" fn(*const Self) -> *const c_char,
    pub get_vendor: extern "C" fn(*const Self) -> *const c_char,
    pub get_supported_devices: unsafe extern "C" fn(
        this: *mut Self,
        hardware: *const *const OrtHardwareDevice,
        hardware_count: usize,
        devices: *mut *mut OrtEpDevice,
        capacity: usize,
        count: *mut usize,
    ) -> OrtStatusPtr,
    pub create_ep: unsafe extern "C" fn(
        this: *mut Self,
        hardware: *const *const OrtHardwareDevice,
        metadata: *const *const OrtKeyValuePairs,
        hardware_count: usize,
        options: *const OrtSessionOptions,
        logger: *const OrtLogger,
        ep: *mut *mut Ep,
    ) -> OrtStatusPtr,
    pub release_ep: unsafe extern "C" fn(*mut Self, *mut Ep),
    pub get_vendor_id: extern "C" fn(*const Self) -> u32,
    pub get_version: extern "C" fn(*const Self) -> *const c_char,
    pub validate_compiled_model: Unused,
    pub create_allocator: Unused,
    pub release_allocator: Unused,
    pub create_data_transfer: unsafe extern "C" fn(*mut Self, *mut *mut c_void) -> OrtStatusPtr,
    pub is_stream_aware: extern "C" fn(*const Self) -> bool,
    /// For streams, incompatible hardware, external resources and custom operators.
    pub optional: [Unused; 5],
}

/// `OrtEp`.
#[repr(C)]
pub struct Ep {
    pub version: u32,
    pub get_name: extern "C" fn(*const Self) -> *const c_char,
    pub get_capability:
        unsafe extern "C" fn(*mut Self, *const OrtGraph, *mut SupportInfo) -> OrtStatusPtr,
    pub compile: unsafe extern "C" fn(
        this: *mut Self,
        graphs: *const *const OrtGraph,
        fused_nodes: *const *const OrtNode,
        count: usize,
        kernels: *mut *mut NodeComputeInfo,
        context_nodes: *mut *mut OrtNode,
    ) -> OrtStatusPtr,
    pub release_node_compute_infos:
        unsafe extern "C" fn(*mut Self, *const *mut NodeComputeInfo, usize),
    pub layouts_and_dynamic_options: [Unused; 3],
    pub on_run_start: unsafe extern "C" fn(*mut Self, *const OrtRunOptions) -> OrtStatusPtr,
    pub on_run_end: extern "C" fn(*mut Self, *const OrtRunOptions, bool) -> OrtStatusPtr,
    /// For allocators, streams, compiled models, kernel registries, and forbidding concurrent runs.
    pub optional: [Unused; 5],
}

/// `OrtNodeComputeInfo`: the kernel of one fused node.
#[repr(C)]
pub struct NodeComputeInfo {
    pub version: u32,
    pub create_state: unsafe extern "C" fn(
        *mut Self,
        context: *mut c_void,
        state: *mut *mut c_void,
    ) -> OrtStatusPtr,
    pub compute:
        unsafe extern "C" fn(*mut Self, state: *mut c_void, *mut OrtKernelContext) -> OrtStatusPtr,
    pub release_state: extern "C" fn(*mut Self, state: *mut c_void),
}
