//! The dispatch tables, which are all that the driver exports.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::LazyLock;

use super::Failure;
use crate::sys::*;

struct Table {
    /// The exported function that fills it.
    name: &'static str,
    /// Each minor version that made it longer, and its number of slots from then on.
    growth: &'static [(u32, usize)],
}

/// Defines each table and exports its getter, for core, tools, sysman and runtime in turn. They are
/// in the order in which a handle lists them.
macro_rules! tables {
    ($({ $($name:ident [$($minor:literal => $slots:literal),*],)* })*) => {
        const FAMILIES: [&[Table]; 4] = [$(&[$(
            Table { name: stringify!($name), growth: &[$(($minor, $slots)),*] }
        ),*]),*];

        $($(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(asked: u32, target: *mut usize) -> ze_result_t {
                // SAFETY: the loader passes a table of the version that it asks for.
                unsafe { fill(stringify!($name), asked, target) }
            }
        )*)*
    };
}

// Where releases of the loader that report one version differ, the length is the shortest.
tables! {
    {
        zeGetRTASBuilderProcAddrTable [13 => 5],
        zeGetRTASBuilderExpProcAddrTable [7 => 4],
        zeGetRTASParallelOperationProcAddrTable [13 => 4],
        zeGetRTASParallelOperationExpProcAddrTable [7 => 4],
        zeGetGlobalProcAddrTable [0 => 1, 11 => 2],
        zeGetDriverProcAddrTable [0 => 5, 1 => 6, 6 => 7, 13 => 8, 14 => 9],
        zeGetDriverExpProcAddrTable [7 => 1],
        zeGetDeviceProcAddrTable [
            0 => 14, 1 => 15, 2 => 17, 3 => 18, 7 => 19, 12 => 21, 13 => 22, 14 => 23, 15 => 24,
            16 => 27, 17 => 28, 18 => 29
        ],
        zeGetDeviceExpProcAddrTable [4 => 1],
        zeGetContextProcAddrTable [0 => 8, 1 => 9],
        zeGetCommandQueueProcAddrTable [0 => 4, 9 => 6, 17 => 9, 18 => 10],
        zeGetCommandListProcAddrTable [
            0 => 26, 3 => 28, 6 => 29, 9 => 34, 12 => 36, 14 => 38, 16 => 41, 17 => 52, 18 => 54
        ],
        zeGetCommandListExpProcAddrTable [8 => 6, 11 => 8, 17 => 9],
        zeGetImageProcAddrTable [0 => 3, 3 => 4, 5 => 5],
        zeGetImageExpProcAddrTable [2 => 2, 9 => 3],
        zeGetMemProcAddrTable [0 => 9, 3 => 10, 6 => 11, 9 => 12, 15 => 13],
        zeGetMemExpProcAddrTable [6 => 2, 7 => 4],
        zeGetFenceProcAddrTable [0 => 5],
        zeGetEventPoolProcAddrTable [0 => 5, 6 => 6, 9 => 8],
        zeGetEventProcAddrTable [0 => 7, 6 => 8, 9 => 11, 15 => 16, 17 => 17],
        zeGetEventExpProcAddrTable [2 => 1],
        zeGetModuleProcAddrTable [0 => 8, 3 => 9, 18 => 10],
        zeGetModuleBuildLogProcAddrTable [0 => 2],
        zeGetKernelProcAddrTable [0 => 12, 18 => 13],
        zeGetKernelExpProcAddrTable [1 => 1, 2 => 2, 12 => 3, 14 => 4],
        zeGetSamplerProcAddrTable [0 => 2],
        zeGetPhysicalMemProcAddrTable [0 => 2, 15 => 3],
        zeGetVirtualMemProcAddrTable [0 => 7],
        zeGetFabricVertexExpProcAddrTable [4 => 4],
        zeGetFabricEdgeExpProcAddrTable [4 => 3],
        zeGetGraphProcAddrTable [17 => 7, 18 => 10],
        zeGetExecutableGraphProcAddrTable [17 => 2],
    }
    {
        zetGetMetricProgrammableExpProcAddrTable [8 => 4],
        zetGetMetricTracerExpProcAddrTable [11 => 6],
        zetGetMetricDecoderExpProcAddrTable [11 => 3],
        zetGetDeviceProcAddrTable [0 => 1],
        zetGetDeviceExpProcAddrTable [11 => 2, 13 => 4],
        zetGetContextProcAddrTable [0 => 1],
        zetGetCommandListProcAddrTable [0 => 4],
        zetGetCommandListExpProcAddrTable [13 => 1],
        zetGetModuleProcAddrTable [0 => 1],
        zetGetKernelProcAddrTable [0 => 1],
        zetGetMetricProcAddrTable [0 => 2],
        zetGetMetricExpProcAddrTable [8 => 2, 12 => 3],
        zetGetMetricGroupProcAddrTable [0 => 3],
        zetGetMetricGroupExpProcAddrTable [2 => 1, 6 => 2, 7 => 4, 9 => 9],
        zetGetMetricStreamerProcAddrTable [0 => 3],
        zetGetMetricQueryPoolProcAddrTable [0 => 2],
        zetGetMetricQueryProcAddrTable [0 => 4],
        zetGetTracerExpProcAddrTable [0 => 5],
        zetGetDebugProcAddrTable [0 => 11, 5 => 12],
    }
    {
        zesGetGlobalProcAddrTable [5 => 1],
        zesGetDeviceProcAddrTable [0 => 24, 3 => 25, 4 => 29, 5 => 36, 7 => 37, 15 => 38, 18 => 40],
        zesGetDeviceExpProcAddrTable [8 => 2, 11 => 3],
        zesGetDriverProcAddrTable [0 => 1, 1 => 2, 5 => 3, 8 => 5],
        zesGetDriverExpProcAddrTable [8 => 1],
        zesGetOverclockProcAddrTable [5 => 9],
        zesGetSchedulerProcAddrTable [0 => 8],
        zesGetPerformanceFactorProcAddrTable [0 => 3],
        zesGetPowerProcAddrTable [0 => 6, 4 => 8, 16 => 11],
        zesGetFrequencyProcAddrTable [0 => 17],
        zesGetEngineProcAddrTable [0 => 2, 7 => 3],
        zesGetStandbyProcAddrTable [0 => 3],
        zesGetFirmwareProcAddrTable [0 => 2, 8 => 3, 9 => 4],
        zesGetFirmwareExpProcAddrTable [8 => 2],
        zesGetMemoryProcAddrTable [0 => 3],
        zesGetFabricPortProcAddrTable [0 => 6, 7 => 8],
        zesGetTemperatureProcAddrTable [0 => 4],
        zesGetPsuProcAddrTable [0 => 2],
        zesGetFanProcAddrTable [0 => 6],
        zesGetLedProcAddrTable [0 => 4],
        zesGetRasProcAddrTable [0 => 4],
        zesGetRasExpProcAddrTable [7 => 2, 16 => 6],
        zesGetDiagnosticsProcAddrTable [0 => 3],
        zesGetVFManagementExpProcAddrTable [8 => 5, 11 => 6, 12 => 9],
    }
    {
        zerGetGlobalProcAddrTable [14 => 4],
    }
}

impl Table {
    fn length(&self, asked: u32) -> usize {
        let known = |(minor, _): &&(u32, usize)| version(*minor) <= asked;
        self.growth.iter().rfind(known).map_or(0, |step| step.1)
    }
}

/// Each table's definition and its functions, by name.
static TABLES: LazyLock<BTreeMap<&str, (&Table, Vec<usize>)>> = LazyLock::new(|| {
    let refusing = |table: &'static Table| {
        let slots = vec![unsupported as *const () as usize; table.length(API_VERSION)];
        (table.name, (table, slots))
    };
    let mut tables: BTreeMap<_, _> = FAMILIES.into_iter().flatten().map(refusing).collect();
    for function in crate::entry_points() {
        if let Some((_, slots)) = tables.get_mut(function.table) {
            slots[function.slot] = function.address;
        }
    }
    tables
});

/// Stands in every other slot, because some paths of the loader take a null one for a driver that
/// is not initialised. It ignores its arguments, which the C calling convention allows.
extern "C" fn unsupported() -> ze_result_t {
    Failure::unsupported("Microtome does not implement this function").report()
}

/// # Safety
///
/// `target` is null, or has as many slots as the table has in version `asked`.
unsafe fn fill(name: &str, asked: u32, target: *mut usize) -> ze_result_t {
    if target.is_null() {
        return ZE_RESULT_ERROR_INVALID_NULL_POINTER;
    }
    if asked >> 16 != API_VERSION >> 16 {
        return ZE_RESULT_ERROR_UNSUPPORTED_VERSION;
    }

    let (table, slots) = &TABLES[name];
    // SAFETY: the caller's promise.
    unsafe { target.copy_from_nonoverlapping(slots.as_ptr(), table.length(asked)) };
    ZE_RESULT_SUCCESS
}

/// What every handle begins with: for each family, a pointer to its version, a flag that says it is
/// valid, and its tables.
pub(super) fn handle_header() -> [usize; 4] {
    static DIRECTORIES: LazyLock<[Vec<usize>; 4]> = LazyLock::new(|| {
        let version_and_flag = API_VERSION as usize | 1 << 32;
        let address = |table: &Table| TABLES[table.name].1.as_ptr().expose_provenance();
        FAMILIES.map(|family| {
            let tables = family.iter().map(address);
            [version_and_flag].into_iter().chain(tables).collect()
        })
    });
    DIRECTORIES
        .each_ref()
        .map(|directory| directory.as_ptr().expose_provenance())
}

/// A function that the driver implements, for clients whose loader is older than it.
pub fn function_named(name: &[u8]) -> Option<*mut c_void> {
    let function = crate::entry_points().find(|function| function.name.as_bytes() == name)?;
    Some(std::ptr::with_exposed_provenance_mut(function.address))
}
