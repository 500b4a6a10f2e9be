//! The DPDK that has loaded us: its version, its functions and its log.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use crate::sys::{Device, InitParams, Memseg, MlDevice};

/// The releases that `sys` describes.
const KNOWN: RangeInclusive<Version> = Version(24, 11)..=Version(26, 11);

/// Those of EAL that are looked for. One that is not known is found so that it can be named.
const SONAMES: RangeInclusive<c_uint> = 22..=32;

/// A year and a month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub c_uint, pub c_uint);

impl Version {
    /// The number in its libraries' names, which rises each November.
    fn soname(self) -> c_uint {
        self.0 + c_uint::from(self.1 == 11)
    }
}

impl Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{:02}", self.0, self.1)
    }
}

type MemsegVisitor = unsafe extern "C" fn(*const c_void, *const Memseg, *mut c_void) -> c_int;
type MemoryCallback = extern "C" fn(c_int, *const c_void, usize, *mut c_void);
type LcoreVisitor = unsafe extern "C" fn(c_uint, *mut c_void) -> c_int;

/// Declares a table of functions, each named as in C without its `rte_`.
macro_rules! functions {
    ($table:ident { $($name:ident: $type:ty,)* }) => {
        pub struct $table {
            $(pub $name: $type,)*
        }

        impl $table {
            fn find(scope: &Scope) -> Result<Self, String> {
                Ok(Self {$(
                    // SAFETY: DPDK's function of this name has this type.
                    $name: unsafe {
                        let address = scope.symbol(concat!("rte_", stringify!($name)))?;
                        std::mem::transmute::<*mut c_void, $type>(address)
                    },
                )*})
            }
        }
    };
}

// What is safe to use before the version is known.
functions!(Basics {
    version_year: extern "C" fn() -> c_uint,
    version_month: extern "C" fn() -> c_uint,
    log: unsafe extern "C" fn(u32, u32, *const c_char, ...) -> c_int,
    log_register_type_and_pick_level: unsafe extern "C" fn(*const c_char, u32) -> c_int,
});

functions!(Dpdk {
    eal_process_type: extern "C" fn() -> c_int,
    socket_id: extern "C" fn() -> c_uint,
    lcore_iterate: unsafe extern "C" fn(LcoreVisitor, *mut c_void) -> c_int,
    lcore_cpuset: unsafe extern "C" fn(c_uint) -> libc::cpu_set_t,
    memseg_walk: unsafe extern "C" fn(MemsegVisitor, *mut c_void) -> c_int,
    memseg_get_fd_thread_unsafe: unsafe extern "C" fn(*const Memseg) -> c_int,
    memseg_get_fd_offset_thread_unsafe: unsafe extern "C" fn(*const Memseg, *mut usize) -> c_int,
    mem_event_callback_register:
        unsafe extern "C" fn(*const c_char, MemoryCallback, *mut c_void) -> c_int,
    mem_event_callback_unregister: unsafe extern "C" fn(*const c_char, *mut c_void) -> c_int,
    vdev_register: unsafe extern "C" fn(*mut c_void),
    ml_dev_pmd_create:
        unsafe extern "C" fn(*const c_char, *mut Device, *mut InitParams) -> *mut MlDevice,
    ml_dev_pmd_get_named_dev: unsafe extern "C" fn(*const c_char) -> *mut MlDevice,
    ml_dev_pmd_destroy: unsafe extern "C" fn(*mut MlDevice) -> c_int,
});

static DPDK: OnceLock<Dpdk> = OnceLock::new();
/// With the number of our log type.
static LOG: OnceLock<(Basics, u32)> = OnceLock::new();

/// DPDK's functions, for the callbacks of a driver that has been registered.
pub fn dpdk() -> &'static Dpdk {
    DPDK.get()
        .expect("the driver is registered after `connect`")
}

/// Finds DPDK in this process, and returns its version. One that is not known is refused.
pub fn connect() -> Result<Version, String> {
    let mut scope = Scope(vec![libc::RTLD_DEFAULT]);
    let is_shared = SONAMES
        .into_iter()
        .any(|soname| scope.add(&format!("librte_eal.so.{soname}"), libc::RTLD_NOLOAD));
    let basics = Basics::find(&scope)?;
    let version = Version((basics.version_year)(), (basics.version_month)());

    let (name, level) = (c"pmd.ml.microtome", Level::Notice as u32);
    // SAFETY: the name is a C string.
    let log_type = unsafe { (basics.log_register_type_and_pick_level)(name.as_ptr(), level) };
    if let Ok(log_type) = u32::try_from(log_type) {
        LOG.get_or_init(|| (basics, log_type));
    }

    if !KNOWN.contains(&version) {
        let (oldest, newest) = KNOWN.into_inner();
        return Err(format!(
            "DPDK {version} is not supported: this driver knows {oldest} to {newest}"
        ));
    }

    // A program links neither of these unless it calls them. One that has DPDK inside it must not
    // be given a second copy.
    let soname = version.soname();
    if is_shared {
        for library in ["bus_vdev", "mldev"] {
            let file = format!("librte_{library}.so.{soname}");
            if !scope.add(&file, libc::RTLD_LOCAL) {
                return Err(format!("cannot load {file}: install DPDK {version}'s"));
            }
        }
    }

    let functions = Dpdk::find(&scope)?;
    DPDK.get_or_init(|| functions);
    Ok(version)
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no zero is left")
}

/// Handles to look symbols up in. The program's own has none of DPDK's if a plug-in brought that in.
struct Scope(Vec<*mut c_void>);

impl Scope {
    fn add(&mut self, library: &str, flags: c_int) -> bool {
        // SAFETY: the name is a C string, and DPDK's libraries are made to be loaded at this point.
        let handle = unsafe { libc::dlopen(c_string(library).as_ptr(), libc::RTLD_NOW | flags) };
        self.0.extend((!handle.is_null()).then_some(handle));
        !handle.is_null()
    }

    fn symbol(&self, name: &str) -> Result<*mut c_void, String> {
        // SAFETY: no handle is ever closed, and the name is a C string.
        let find = |&handle| unsafe { libc::dlsym(handle, c_string(name).as_ptr()) };
        let address = self.0.iter().map(find).find(|address| !address.is_null());
        address.ok_or_else(|| {
            format!("this program does not export {name}: link it with DPDK's shared libraries")
        })
    }
}

/// `RTE_LOG_ERR` and its like.
#[derive(Clone, Copy)]
pub enum Level {
    Error = 4,
    Warning,
    Notice,
    Info,
}

/// Writes a line to DPDK's log, or to stderr where there is none.
pub fn log(level: Level, message: impl Display) {
    // Names from a model's file must not forge lines or steer a terminal.
    let line = format!("ML_MICROTOME: {message}").replace(char::is_control, "?");
    match LOG.get() {
        // SAFETY: the format takes one C string.
        Some((basics, kind)) => unsafe {
            (basics.log)(
                level as u32,
                *kind,
                c"%s\n".as_ptr(),
                c_string(&line).as_ptr(),
            );
        },
        None => _ = writeln!(io::stderr(), "{line}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_soname_lasts_from_one_november_to_the_next() {
        let versions = [
            Version(24, 11),
            Version(25, 7),
            Version(25, 11),
            Version(26, 7),
            Version(26, 11),
        ];
        assert_eq!(versions.map(Version::soname), [25, 25, 26, 26, 27]);
    }
}
