//! The options of the run that this thread is in, for their `terminate` flag.
//!
//! ORT looks at that flag between nodes, and a fused node may be the whole model or an endless loop.
//! Its API can set the flag and cannot read it, so the plugin finds out which byte changes.

use std::cell::Cell;
use std::ptr;

use ort_sys::OrtRunOptions;

use crate::boundary::{Api, Owned, Result, call, get};

/// How far the flag is looked for. The options are larger, since they hold a string and a hash table.
const MAX_FLAG_OFFSET: usize = 64;

thread_local! {
    static CURRENT: Cell<*const OrtRunOptions> = const { Cell::new(ptr::null()) };
}

/// Null on a thread of ORT's parallel executor, which is told nothing of the run.
#[derive(Clone, Copy)]
pub struct RunOptions(*const OrtRunOptions);

impl RunOptions {
    /// # Safety
    ///
    /// `options` is alive until this thread calls [`Self::end`].
    pub unsafe fn begin(options: *const OrtRunOptions) {
        CURRENT.set(options);
    }

    pub fn end() {
        CURRENT.set(ptr::null());
    }

    /// To be used within one call of a kernel.
    pub fn current() -> Self {
        Self(CURRENT.get())
    }

    pub fn raw(self) -> *const OrtRunOptions {
        self.0
    }

    pub fn is_terminated(self, flag: TerminateFlag) -> bool {
        // SAFETY: the options are alive, and the flag lies within them.
        !self.0.is_null()
            && flag
                .0
                .is_some_and(|offset| unsafe { byte(self.0, offset) } != 0)
    }
}

/// Where the flag lies in this ORT's run options, if that could be found.
#[derive(Clone, Copy)]
pub struct TerminateFlag(Option<usize>);

impl TerminateFlag {
    pub fn find(api: Api) -> Result<Self> {
        // SAFETY: the options are ours, and are read only within their size.
        unsafe {
            let owned = Owned::new(get!(api, CreateRunOptions())?, api.ReleaseRunOptions);
            let options = owned.get();
            for offset in 0..MAX_FLAG_OFFSET {
                call!(api, RunOptionsSetTerminate(options))?;
                let when_set = byte(options, offset);
                call!(api, RunOptionsUnsetTerminate(options))?;
                if (when_set, byte(options, offset)) == (1, 0) {
                    return Ok(Self(Some(offset)));
                }
            }
        }
        Ok(Self(None))
    }
}

/// # Safety
///
/// `options` is alive, and has more than `offset` bytes.
unsafe fn byte(options: *const OrtRunOptions, offset: usize) -> u8 {
    // SAFETY: the caller's promise. The read is volatile because another thread sets the flag.
    unsafe { options.cast::<u8>().add(offset).read_volatile() }
}
