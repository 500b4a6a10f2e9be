//! Giving things back to the device, which waits for its answer.
//!
//! A caller that may give up must never wait so, wherever a buffer or a plan happens to be dropped.
//! While it is in a call, its thread only collects the releases, and another makes them.

use std::cell::RefCell;

pub(crate) type Release = Box<dyn FnOnce() + Send>;

thread_local! {
    /// Present while this thread collects.
    static COLLECTED: RefCell<Option<Vec<Release>>> = const { RefCell::new(None) };
}

/// Makes `release` now, unless this thread has a [`Collector`].
pub(crate) fn release(release: impl FnOnce() + Send + 'static) {
    let mut release = Some(release);
    // This fails only as the thread ends, when it is in no call.
    let _ = COLLECTED.try_with(|collected| {
        if let Some(collected) = &mut *collected.borrow_mut() {
            collected.extend(release.take().map(|it| Box::new(it) as Release));
        }
    });
    release.into_iter().for_each(|release| release());
}

/// Collects this thread's releases until it is dropped.
pub(crate) struct Collector {
    /// Those of a call further up the stack, as when a signal handler runs a session.
    outer: Option<Vec<Release>>,
}

impl Collector {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            outer: COLLECTED.replace(Some(Vec::new())),
        }
    }

    /// The releases so far, in order.
    #[inline]
    #[expect(clippy::unused_self, reason = "only a thread that collects may ask")]
    pub(crate) fn take(&self) -> Vec<Release> {
        COLLECTED.replace(Some(Vec::new())).unwrap_or_default()
    }
}

impl Drop for Collector {
    #[inline]
    fn drop(&mut self) {
        let left = COLLECTED.replace(self.outer.take());
        left.into_iter().flatten().for_each(release);
    }
}
