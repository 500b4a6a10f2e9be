//! Microtome as a DPDK application meets it: from C, through DPDK's API and the driver.

use std::ffi::{CString, c_char, c_int};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;
use microtome::DeviceOptions;

use crate::bursts::{Bursts, Load};
use crate::models::TINY_MLP;
use crate::race::{INPUT_FLOATS, Track};
use crate::table::Table;
use crate::timing::interleave;
use crate::values::{Values, check_floats, random_floats};

/// As in `dpdk/application.c`.
const BURST: usize = 32;

/// A model with an int8 input, and the elements in one batch of that.
const SIGNED_MODEL: &str = "mid_mlp_signed.onnx";
const SIGNED_ELEMENTS: usize = 256;

type Quantize = unsafe extern "C" fn(*const f32, *mut i8, u32) -> c_int;

/// The functions of `dpdk/application.c`, with DPDK started.
pub struct Application {
    open_device: unsafe extern "C" fn(*const c_char, *const u8, usize) -> c_int,
    close_device: unsafe extern "C" fn() -> c_int,
    run_burst: unsafe extern "C" fn(*const f32, *mut f32) -> c_int,
    quantize: [Quantize; 2],
}

fn check(status: c_int) -> Result<()> {
    ensure!(status >= 0, "a call of DPDK failed");
    Ok(())
}

impl Application {
    /// Makes this thread DPDK's one lcore, on `core`.
    pub fn start(path: &Path, core: usize) -> Result<Self> {
        let arguments = format!(
            "benchmark --lcores=0@{core} --no-huge --no-pci --no-shconf --no-telemetry \
             --log-level=warning -d librte_mempool_ring.so -d libmicrotome_dpdk.so"
        );
        let leak = |word| CString::new(word).map(CString::into_raw);
        let words = Vec::leak(arguments.split(' ').map(leak).collect::<Result<_, _>>()?);

        // SAFETY: the library is our C file, whose functions have these types. It is leaked, and so
        // are EAL's arguments.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path)?));
            let start: unsafe extern "C" fn(c_int, *mut *mut c_char) -> c_int =
                *library.get("start_dpdk")?;
            check(start(words.len().try_into()?, words.as_mut_ptr()))?;

            Ok(Self {
                open_device: *library.get("open_device")?,
                close_device: *library.get("close_device")?,
                run_burst: *library.get("run_burst")?,
                quantize: [
                    *library.get("quantize_by_driver")?,
                    *library.get("quantize_by_dpdk")?,
                ],
            })
        }
    }

    fn with_device<T>(
        &self,
        devargs: &str,
        model: &Path,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (text, file) = (CString::new(devargs)?, fs::read(model)?);
        // SAFETY: the text is a C string, and the file has that length.
        check(unsafe { (self.open_device)(text.as_ptr(), file.as_ptr(), file.len()) })?;
        let result = work().with_context(|| format!("ml_microtome,{devargs}"));
        // SAFETY: the device is open.
        check(unsafe { (self.close_device)() })?;
        result
    }

    /// Bursts of single-row ops on the tiny MLP, against ONNX Runtime row by row.
    pub fn bursts(&self, track: &Track, engine_core: usize, vf: &Path) -> Result<Table> {
        let vf = format!("vf={}", vf.display());
        let cases = [
            ("inline", "inline=1".to_owned()),
            ("engine thread", format!("cores={engine_core}")),
            ("VF", vf.clone()),
            ("VF, `zero_copy`", format!("{vf},zero_copy=1")),
        ];

        let mut table = Table::new(&[
            "tiny MLP through DPDK",
            "burst of 32, µs",
            "Microtome, M rows/s",
            "ORT, M rows/s",
            "speed-up",
        ]);
        let model = TINY_MLP.path(&track.models);
        for (title, devargs) in cases {
            let [ours, peer] = self.with_device(&devargs, &model, || self.race(track, &model))?;
            table.push([
                title.into(),
                format!("{:.2}", ours * 1e6),
                format!("{:.2}", BURST as f64 / ours / 1e6),
                format!("{:.2}", BURST as f64 / peer / 1e6),
                format!("{:.2}", peer / ours),
            ]);
        }
        Ok(table)
    }

    /// Checks every row, and then gives each side's seconds for a burst.
    fn race(&self, track: &Track, model: &Path) -> Result<[f64; 2]> {
        let one_row = Load {
            rows_per_op: 1,
            ops_per_burst: 1,
        };
        let plan = Bursts::open(&DeviceOptions::embedded().inline(true), model, one_row)?
            .plan()
            .clone();
        let [row_floats, answer_floats] =
            [plan.inputs(), plan.outputs()].map(|side| side[0].shape.iter().product::<usize>());
        let mut peer = track.runtime.session(model, &plan, 1)?;

        let inputs = random_floats(INPUT_FLOATS);
        let bursts = inputs.chunks_exact(BURST * row_floats);
        let mut answers = vec![0.0; BURST * answer_floats];
        // SAFETY: both slices hold a whole burst of the model that is loaded.
        let run = |burst: &[f32], answers: &mut [f32]| unsafe {
            check((self.run_burst)(burst.as_ptr(), answers.as_mut_ptr()))
        };

        for burst in bursts.clone() {
            run(burst, &mut answers)?;
            for (row, answer) in burst.chunks(row_floats).zip(answers.chunks(answer_floats)) {
                peer.run(row)?;
                let Some(Values::Floats(expected)) = peer.outputs().next() else {
                    bail!("the model's output is not of floats");
                };
                check_floats(answer, expected, TINY_MLP.tolerance)?;
            }
        }

        let (mut ours, mut theirs) = (bursts.clone().cycle(), bursts.cycle());
        interleave(
            [
                &mut || run(ours.next().context("no input")?, &mut answers),
                &mut || {
                    (theirs.next().context("no input")?.chunks(row_floats))
                        .try_for_each(|row| peer.run(row))
                },
            ],
            track.duration,
        )
    }

    /// `rte_ml_io_quantize` against DPDK's own conversion.
    pub fn quantizing(&self, track: &Track) -> Result<Table> {
        let mut table = Table::new(&[
            "floats in a call",
            "`rte_ml_io_quantize`, GB/s",
            "`rte_ml_io_float32_to_int8`, GB/s",
            "speed-up",
        ]);

        self.with_device("inline=1", &track.models.join(SIGNED_MODEL), || {
            for count in [SIGNED_ELEMENTS, BURST * SIGNED_ELEMENTS] {
                let values = random_floats(count);
                let [mut ours, mut theirs] =
                    self.quantize.map(|function| (function, vec![0; count]));
                // SAFETY: both slices have `count` elements.
                let call = |(function, steps): &mut (Quantize, Vec<i8>)| unsafe {
                    check(function(
                        values.as_ptr(),
                        steps.as_mut_ptr(),
                        count.try_into()?,
                    ))
                };

                let seconds = interleave(
                    [&mut || call(&mut ours), &mut || call(&mut theirs)],
                    track.duration,
                )?;
                ensure!(ours.1 == theirs.1, "the two conversions differ");

                let [ours, theirs] =
                    seconds.map(|seconds| size_of_val(&values[..]) as f64 / seconds / 1e9);
                table.push([
                    count.to_string(),
                    format!("{ours:.1}"),
                    format!("{theirs:.2}"),
                    format!("{:.1}", ours / theirs),
                ]);
            }
            Ok(())
        })?;
        Ok(table)
    }
}
