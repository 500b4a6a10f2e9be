//! The tables that set Microtome against ONNX Runtime.

use anyhow::Result;
use microtome::DeviceOptions;

use crate::bursts::Load;
use crate::models::{BATCHES, Model, TINY_MLP};
use crate::race::Track;
use crate::table::Table;

const BURST: Load = Load {
    rows_per_op: 1,
    ops_per_burst: 32,
};

/// One op at a time on the caller's core, against one call of ONNX Runtime.
pub fn inline(track: &Track, models: &[&Model]) -> Result<Table> {
    let device = DeviceOptions::embedded().inline(true);
    let mut table = Table::new(&[
        "inline queue pair",
        "batch",
        "Microtome, µs",
        "ORT, µs",
        "ratio",
    ]);

    for model in models {
        for rows_per_op in BATCHES {
            let times = track.race(
                model,
                &device,
                Load {
                    rows_per_op,
                    ops_per_burst: 1,
                },
            )?;
            let ratio = times.microtome / times.onnxruntime;

            table.push([
                model.title.into(),
                rows_per_op.to_string(),
                format!("{:.2}", times.microtome),
                format!("{:.2}", times.onnxruntime),
                format!("{ratio:.2}"),
            ]);
        }
    }
    Ok(table)
}

/// Single-row ops on the tiny MLP to a device on another core, against ONNX Runtime row by row.
pub fn queued(track: &Track, engine_core: usize, vf: DeviceOptions) -> Result<Table> {
    let thread = DeviceOptions::embedded().cores([engine_core]);
    let awake = thread.clone().never_sleep(true);
    let single = Load {
        ops_per_burst: 1,
        ..BURST
    };
    let cases = [
        ("engine thread", &thread, single),
        ("VF in another process", &vf, single),
        ("engine thread", &thread, BURST),
        ("engine thread, `never_sleep`", &awake, BURST),
        ("VF in another process", &vf, BURST),
    ];

    let mut table = Table::new(&[
        "tiny MLP on another core",
        "burst",
        "round trip, µs",
        "Microtome, M rows/s",
        "ORT, M rows/s",
        "speed-up",
    ]);

    for (title, device, load) in cases {
        let times = track.race(&TINY_MLP, device, load)?;
        let rows = (load.ops_per_burst * load.rows_per_op) as f64;
        let speed_up = times.onnxruntime / times.microtome;

        table.push([
            title.into(),
            load.ops_per_burst.to_string(),
            format!("{:.2}", times.microtome),
            format!("{:.2}", rows / times.microtome),
            format!("{:.2}", rows / times.onnxruntime),
            format!("{speed_up:.2}"),
        ]);
    }
    Ok(table)
}
