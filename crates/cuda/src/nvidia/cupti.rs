//! CUPTI's range profiler, which reads the card's hardware counters over stretches of work.
//!
//! Each of its functions takes one struct: its size, a null pointer, and then fields that fill a word
//! each, or that share one as noted.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::Arc;

use super::driver::Context;
use super::loader::Wanted;
use super::{call, functions, status_name};
use crate::error::{Error, Result};

const WANTED: Wanted = Wanted {
    name: "CUPTI",
    file: "libcupti.so.{cuda}",
    companion: Some("libnvperf_"),
    remedy: "install CUDA 12.6 or later: below driver 580 `pip install nvidia-cuda-cupti-cu12`, and else `pip install nvidia-cuda-cupti`",
};

functions! {
    WANTED;
    fn cuptiGetResultString(i32, *mut *const c_char) -> i32;
    fn cuptiProfilerInitialize(*mut usize) -> i32;
    fn cuptiDeviceGetChipName(*mut usize) -> i32;
    fn cuptiProfilerHostInitialize(*mut usize) -> i32;
    fn cuptiProfilerHostDeinitialize(*mut usize) -> i32;
    fn cuptiProfilerHostConfigAddMetrics(*mut usize) -> i32;
    fn cuptiProfilerHostGetConfigImageSize(*mut usize) -> i32;
    fn cuptiProfilerHostGetConfigImage(*mut usize) -> i32;
    fn cuptiProfilerHostGetNumOfPasses(*mut usize) -> i32;
    fn cuptiProfilerHostEvaluateToGpuValues(*mut usize) -> i32;
    fn cuptiRangeProfilerEnable(*mut usize) -> i32;
    fn cuptiRangeProfilerDisable(*mut usize) -> i32;
    fn cuptiRangeProfilerGetCounterDataSize(*mut usize) -> i32;
    fn cuptiRangeProfilerCounterDataImageInitialize(*mut usize) -> i32;
    fn cuptiRangeProfilerSetConfig(*mut usize) -> i32;
    fn cuptiRangeProfilerStart(*mut usize) -> i32;
    fn cuptiRangeProfilerStop(*mut usize) -> i32;
    fn cuptiRangeProfilerPushRange(*mut usize) -> i32;
    fn cuptiRangeProfilerPopRange(*mut usize) -> i32;
    fn cuptiRangeProfilerDecodeData(*mut usize) -> i32;
    fn cuptiRangeProfilerCounterDataGetRangeInfo(*mut usize) -> i32;
}

const RANGE_PROFILER: usize = 0;
/// Two 32-bit fields: the caller marks the ranges, and would replay them if a second pass were needed.
const USER_RANGES_AND_REPLAY: usize = 2 | 3 << 32;
/// Two 16-bit fields: one level of ranges, which is level 1.
const NO_NESTING: usize = 1 | 1 << 16;

/// Calls a function with these fields, and gives the last one back. The struct's size ends with its
/// last field, whose bytes are given if they are fewer than a word's.
macro_rules! ask {
    ($api:expr, $name:ident($($field:expr),*) $(, last: $bytes:literal)?) => {{
        let mut words = [0, 0, $($field),*];
        words[0] = size_of_val(&words) $(- size_of::<usize>() + $bytes)?;
        call!($api, $name(words.as_mut_ptr())).map(|()| words[words.len() - 1])
    }};
}

impl Api {
    fn describe(&self, status: i32) -> String {
        let mut name = ptr::null();
        // SAFETY: it takes any status, and gives a static string or null.
        unsafe {
            (self.cuptiGetResultString)(status, &mut name);
            status_name(name, status)
        }
    }
}

/// Some metrics, scheduled onto a chip's counters. It needs no card.
pub(crate) struct Metrics {
    api: &'static Api,
    host: usize,
    /// The addresses of static strings.
    names: Vec<usize>,
    image: Vec<u8>,
}

impl Metrics {
    pub(crate) fn new(chip: &CStr, names: impl Iterator<Item = &'static CStr>) -> Result<Self> {
        let api = Api::get()?;
        // SAFETY: the fields are those of each header's struct, and every pointer outlives its call.
        unsafe {
            let chip = chip.as_ptr() as usize;
            let mut metrics = Self {
                api,
                host: ask!(api, cuptiProfilerHostInitialize(RANGE_PROFILER, chip, 0, 0))?,
                names: names.map(|name| name.as_ptr() as usize).collect(),
                image: Vec::new(),
            };
            let (host, [names, count]) = (metrics.host, metrics.names());
            ask!(api, cuptiProfilerHostConfigAddMetrics(host, names, count))?;

            let bytes = ask!(api, cuptiProfilerHostGetConfigImageSize(host, 0))?;
            metrics.image.resize(bytes, 0);
            let image = metrics.image.as_mut_ptr() as usize;
            ask!(api, cuptiProfilerHostGetConfigImage(host, bytes, image))?;
            Ok(metrics)
        }
    }

    fn names(&self) -> [usize; 2] {
        [self.names.as_ptr() as usize, self.names.len()]
    }

    /// How often the work must run for all of them to be counted.
    pub(crate) fn passes(&self) -> Result<usize> {
        let (bytes, image) = (self.image.len(), self.image.as_ptr() as usize);
        // SAFETY: it only reads the image.
        unsafe { ask!(self.api, cuptiProfilerHostGetNumOfPasses(bytes, image, 0)) }
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        // SAFETY: nothing else has the object.
        let _ = unsafe { ask!(self.api, cuptiProfilerHostDeinitialize(self.host)) };
    }
}

/// The card's counters, which only one profiler on the machine can hold.
pub(crate) struct Profiler {
    api: &'static Api,
    context: Arc<Context>,
    object: usize,
    /// What CUPTI collects in. It keeps the address, so this goes last.
    data: Vec<u8>,
    pub chip: CString,
}

impl Profiler {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let (_entered, api) = (context.enter()?, Api::get()?);
        // SAFETY: the fields are those of each header's struct, and the chip's name is a C string.
        unsafe {
            ask!(api, cuptiProfilerInitialize())?;
            let chip = ask!(api, cuptiDeviceGetChipName(context.device.index(), 0))?;
            Ok(Self {
                api,
                chip: CStr::from_ptr(chip as *const c_char).to_owned(),
                object: ask!(api, cuptiRangeProfilerEnable(context.handle.0, 0))?,
                context: context.clone(),
                data: Vec::new(),
            })
        }
    }

    /// Starts the one pass of `metrics`, in which there will be so many ranges.
    ///
    /// # Safety
    /// `metrics` outlives the profiler.
    pub(crate) unsafe fn start(&mut self, metrics: &Metrics, ranges: usize) -> Result<()> {
        let (_entered, api, object) = (self.context.enter()?, self.api, self.object);
        let ([names, count], config) = (metrics.names(), &metrics.image);
        // SAFETY: the caller's promise, and the data lives as long as the profiler.
        unsafe {
            let bytes = ask!(
                api,
                cuptiRangeProfilerGetCounterDataSize(object, names, count, ranges, ranges, 0)
            )?;
            self.data.resize(bytes, 0);
            let data = self.data.as_mut_ptr() as usize;
            ask!(
                api,
                cuptiRangeProfilerCounterDataImageInitialize(object, bytes, data)
            )?;

            let (pass, level) = (0, 1);
            ask!(
                api,
                cuptiRangeProfilerSetConfig(
                    object, config.len(), config.as_ptr() as usize, bytes, data,
                    USER_RANGES_AND_REPLAY, ranges, NO_NESTING, pass, level
                ),
                last: 2
            )?;
            ask!(api, cuptiRangeProfilerStart(object)).map(drop)
        }
    }

    pub(crate) fn begin_range(&self, number: usize) -> Result<()> {
        let _entered = self.context.enter()?;
        let name = format!("{number}\0");
        // SAFETY: the name is a C string, which is copied.
        unsafe {
            ask!(
                self.api,
                cuptiRangeProfilerPushRange(self.object, name.as_ptr() as usize)
            )
        }
        .map(drop)
    }

    pub(crate) fn end_range(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the object is alive.
        unsafe { ask!(self.api, cuptiRangeProfilerPopRange(self.object)) }.map(drop)
    }

    /// Ends the pass, and gives each range's number with the value of each metric.
    pub(crate) fn finish(
        &mut self,
        metrics: &Metrics,
        ranges: usize,
    ) -> Result<Vec<(usize, Vec<f64>)>> {
        let (_entered, api) = (self.context.enter()?, self.api);
        // SAFETY: the object is alive, and so is the data that it decodes into.
        let (is_complete, dropped) = unsafe {
            (
                ask!(api, cuptiRangeProfilerStop(self.object, 0, 0, 0), last: 1)? != 0,
                ask!(api, cuptiRangeProfilerDecodeData(self.object, 0))?,
            )
        };
        if !is_complete || dropped > 0 {
            return Err(Error::Refused(
                "the counters did not fit in one pass".into(),
            ));
        }

        let ([names, count], data, bytes) = (
            metrics.names(),
            self.data.as_ptr() as usize,
            self.data.len(),
        );
        let evaluate = |range| {
            let mut values = vec![f64::NAN; count];
            let (room, delimiter) = (values.as_mut_ptr() as usize, c"/".as_ptr() as usize);
            // SAFETY: there is room for a value for each name, and a range's name is a C string.
            let name = unsafe {
                ask!(
                    api,
                    cuptiProfilerHostEvaluateToGpuValues(
                        metrics.host,
                        data,
                        bytes,
                        range,
                        names,
                        count,
                        room
                    )
                )?;
                let name = ask!(
                    api,
                    cuptiRangeProfilerCounterDataGetRangeInfo(data, bytes, range, delimiter, 0)
                )?;
                CStr::from_ptr(name as *const c_char).to_string_lossy()
            };
            let strange =
                |_| Error::Refused(format!("CUPTI reports a range {name:?}, which is not ours"));
            Ok((name.parse().map_err(strange)?, values))
        };
        (0..ranges).map(evaluate).collect()
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        let _entered = self.context.enter();
        // SAFETY: nothing else has the object.
        let _ = unsafe { ask!(self.api, cuptiRangeProfilerDisable(self.object)) };
    }
}
