//! DPDK's structures. Only those of the virtual bus differ between the releases that `eal` accepts.
//!
//! The names of fields are DPDK's. Of a structure that only DPDK makes, the end may be left out.

use std::ffi::{c_char, c_int, c_void};
use std::mem::{MaybeUninit, offset_of};

/// `RTE_ML_STR_MAX` bytes that end in a zero.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text([u8; 128]);

impl From<&str> for Text {
    /// Keeps as many whole characters as fit.
    fn from(text: &str) -> Self {
        let mut bytes = [0; 128];
        let length = text.floor_char_boundary(bytes.len() - 1);
        bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self(bytes)
    }
}

/// An argument that the callee fills in.
pub type Out<'a, T> = &'a mut MaybeUninit<T>;

/// `rte_ml_dev`. It claims a cache line's alignment in C, but comes from `calloc`.
#[repr(C)]
pub struct MlDevice {
    pub enqueue_burst: Option<Burst>,
    pub dequeue_burst: Option<Burst>,
    pub op_error_get: Option<extern "C" fn(&MlDevice, Option<&Op>, Option<Out<OpError>>) -> c_int>,
    pub data: *mut DeviceData,
    pub dev_ops: *const Operations,
}

pub type Burst = unsafe extern "C" fn(&MlDevice, u16, *mut *mut Op, u16) -> u16;

/// `rte_ml_dev_data`
#[repr(C)]
pub struct DeviceData {
    pub dev_id: i16,
    socket_id: i16,
    dev_started: u8,
    pub nb_queue_pairs: u16,
    pub nb_models: u16,
    queue_pairs: *mut c_void,
    models: *mut c_void,
    pub dev_private: *mut c_void,
}

/// `rte_ml_dev_ops`
#[repr(C)]
pub struct Operations {
    pub dev_info_get: extern "C" fn(&MlDevice, Out<DeviceInfo>) -> c_int,
    pub dev_configure: extern "C" fn(&MlDevice, &DeviceConfig) -> c_int,
    pub dev_close: extern "C" fn(&MlDevice) -> c_int,
    pub dev_start: extern "C" fn(&MlDevice) -> c_int,
    pub dev_stop: extern "C" fn(&MlDevice) -> c_int,
    pub dev_queue_pair_setup: extern "C" fn(&MlDevice, u16, &QueueConfig, c_int) -> c_int,
    pub dev_queue_pair_release: extern "C" fn(&MlDevice, u16) -> c_int,
    pub dev_stats_get: extern "C" fn(&MlDevice, Out<Stats>) -> c_int,
    pub dev_stats_reset: extern "C" fn(&MlDevice),
    pub dev_xstats_names_get:
        unsafe extern "C" fn(&MlDevice, c_int, i32, *mut XstatName, u32) -> c_int,
    pub dev_xstats_by_name_get:
        unsafe extern "C" fn(&MlDevice, *const c_char, Option<Out<u16>>, Out<u64>) -> c_int,
    pub dev_xstats_get:
        unsafe extern "C" fn(&MlDevice, c_int, i32, *const u16, *mut u64, u16) -> c_int,
    pub dev_xstats_reset: unsafe extern "C" fn(&MlDevice, c_int, i32, *const u16, u16) -> c_int,
    pub dev_dump: unsafe extern "C" fn(&MlDevice, *mut libc::FILE) -> c_int,
    pub dev_selftest: extern "C" fn(&MlDevice) -> c_int,
    pub model_load: unsafe extern "C" fn(&MlDevice, &ModelParams, Out<u16>) -> c_int,
    pub model_unload: extern "C" fn(&MlDevice, u16) -> c_int,
    pub model_start: extern "C" fn(&MlDevice, u16) -> c_int,
    pub model_stop: extern "C" fn(&MlDevice, u16) -> c_int,
    pub model_info_get: extern "C" fn(&MlDevice, u16, Out<ModelInfo>) -> c_int,
    pub model_params_update: unsafe extern "C" fn(&MlDevice, u16, *const u8) -> c_int,
    pub io_quantize: unsafe extern "C" fn(&MlDevice, u16, Chains, Chains) -> c_int,
    pub io_dequantize: unsafe extern "C" fn(&MlDevice, u16, Chains, Chains) -> c_int,
}

/// `rte_ml_dev_pmd_init_params`
#[repr(C)]
pub struct InitParams {
    pub socket_id: u8,
    pub private_data_size: u64,
}

/// `rte_ml_dev_info`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DeviceInfo {
    pub driver_name: *const c_char,
    pub max_models: u16,
    pub max_queue_pairs: u16,
    pub max_desc: u16,
    pub max_io: u16,
    pub max_segments: u16,
    pub align_size: u16,
}

/// `rte_ml_dev_config`
#[repr(C)]
pub struct DeviceConfig {
    socket_id: c_int,
    pub nb_models: u16,
    pub nb_queue_pairs: u16,
}

/// `rte_ml_dev_stop_flush_t`
pub type Flush = unsafe extern "C" fn(i16, u16, *mut Op);

/// `rte_ml_dev_qp_conf`
#[repr(C)]
pub struct QueueConfig {
    pub nb_desc: u32,
    pub cb: Option<Flush>,
}

/// `rte_ml_buff_seg`
#[repr(C)]
pub struct Segment {
    iova_addr: u64,
    pub addr: *mut u8,
    pub length: u32,
    reserved: u32,
    pub next: *const Segment,
}

/// The first segment of each chain: one if the layout is packed, or else one for each tensor.
pub type Chains = *const *const Segment;

/// `rte_ml_op`
#[repr(C)]
pub struct Op {
    pub model_id: u16,
    pub nb_batches: u16,
    reserved: u32,
    mempool: *mut c_void,
    pub input: Chains,
    pub output: Chains,
    user: u64,
    pub status: c_int,
    pub impl_opaque: u64,
}

/// `rte_ml_op_status`
pub mod status {
    pub const SUCCESS: i32 = 0;
    pub const NOT_PROCESSED: i32 = 1;
    pub const ERROR: i32 = 2;
}

/// `rte_ml_op_error`
#[repr(C)]
pub struct OpError {
    pub message: Text,
    pub errcode: u64,
}

/// `rte_ml_dev_stats`
#[repr(C)]
pub struct Stats {
    pub enqueued_count: u64,
    pub dequeued_count: u64,
    pub enqueue_err_count: u64,
    pub dequeue_err_count: u64,
}

/// `rte_ml_dev_xstats_mode`
pub mod xstats_mode {
    pub const DEVICE: i32 = 0;
    pub const MODEL: i32 = 1;
}

/// `rte_ml_dev_xstats_map`
#[repr(C)]
pub struct XstatName {
    pub id: u16,
    pub name: Text,
}

/// `rte_ml_model_params`
#[repr(C)]
pub struct ModelParams {
    pub addr: *const u8,
    pub size: usize,
}

/// `rte_ml_io_type`
#[derive(Clone, Copy)]
#[repr(C)]
pub enum IoType {
    Unknown = 0,
    Int8,
    Uint8,
    Int16,
    Uint16,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Fp8,
    Fp16,
    Fp32,
    Bfloat16,
}

/// `rte_ml_io_layout`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub enum Layout {
    #[default]
    Packed,
    Split,
}

/// `rte_ml_io_info`
#[repr(C)]
pub struct IoInfo {
    pub name: Text,
    pub nb_dims: u32,
    pub shape: *const u32,
    pub element_type: IoType,
    pub nb_elements: u64,
    pub size: u64,
    pub scale: f32,
    pub zero_point: i64,
}

/// `rte_ml_model_info`
#[repr(C)]
pub struct ModelInfo {
    pub name: Text,
    pub version: Text,
    pub model_id: u16,
    pub device_id: u16,
    pub io_layout: Layout,
    pub min_batches: u16,
    pub max_batches: u16,
    pub nb_inputs: u32,
    pub input_info: *const IoInfo,
    pub nb_outputs: u32,
    pub output_info: *const IoInfo,
    pub wb_size: u64,
}

/// The two pointers of a `TAILQ_ENTRY`.
pub type Link = [usize; 2];

/// `rte_vdev_driver`. Of `next` and `bus`, the one that a release lacks has the type `()`.
#[repr(C)]
pub struct VdevDriver<Next, Bus> {
    pub next: Next,
    pub link: Link,
    pub name: *const c_char,
    pub alias: *const c_char,
    pub bus: Bus,
    pub probe: unsafe extern "C" fn(*mut VdevDevice<Next>) -> c_int,
    pub remove: unsafe extern "C" fn(*mut VdevDevice<Next>) -> c_int,
    pub dma_hooks: [usize; 2],
    pub drv_flags: u32,
}

/// `rte_vdev_device`. `Next` is a [`Link`] up to 26.03, and `()` from 26.07 on.
#[repr(C)]
pub struct VdevDevice<Next> {
    next: Next,
    pub device: Device,
}

/// `rte_device`
#[repr(C)]
pub struct Device {
    link: Link,
    pub name: *const c_char,
    bus_info: *const c_char,
    driver: *const c_void,
    bus: *const c_void,
    numa_node: c_int,
    pub devargs: *const Devargs,
}

/// `rte_devargs`
#[repr(C)]
pub struct Devargs {
    link: Link,
    kind: c_int,
    policy: c_int,
    name: [c_char; 64],
    pub args: *const c_char,
}

/// `rte_memseg`
#[repr(C)]
pub struct Memseg {
    iova: u64,
    pub addr: *mut u8,
    pub len: usize,
    hugepage_sz: u64,
    socket_id: i32,
    nchannel: u32,
    nrank: u32,
    pub flags: u32,
}

impl Memseg {
    pub const DO_NOT_FREE: u32 = 1;
}

/// Asserts a structure's size and the place of one field.
macro_rules! layout {
    ($type:ty, $size:literal, $field:ident, $offset:literal) => {
        const _: () = assert!(size_of::<$type>() == $size && offset_of!($type, $field) == $offset);
    };
}

// `interop/dpdk/test_layouts.c` asserts the same of DPDK's headers.
layout!(DeviceInfo, 24, align_size, 18);
layout!(DeviceConfig, 8, nb_queue_pairs, 6);
layout!(QueueConfig, 16, cb, 8);
layout!(Segment, 32, length, 16);
layout!(Op, 56, impl_opaque, 48); // Without the padding to a cache line.
layout!(OpError, 136, errcode, 128);
layout!(Stats, 32, dequeue_err_count, 24);
layout!(XstatName, 130, name, 2);
layout!(ModelParams, 16, size, 8);
layout!(IoInfo, 184, zero_point, 176);
layout!(ModelInfo, 304, wb_size, 296);
layout!(Memseg, 48, flags, 44);

// The structures of drivers, whose headers DPDK does not install.
const _: () = {
    assert!(offset_of!(MlDevice, dev_ops) == 32);
    assert!(offset_of!(DeviceData, dev_private) == 32);
    assert!(size_of::<Operations>() == 23 * 8);
    assert!(offset_of!(VdevDevice<Link>, device.devargs) == 72);
    assert!(offset_of!(VdevDevice<()>, device.devargs) == 56);
    assert!(offset_of!(Devargs, args) == 88);
};
layout!(VdevDriver<Link, ()>, 88, probe, 48);
layout!(VdevDriver<(), usize>, 80, probe, 40);
