//! A VF's utilisation as the operator reads it, against the share of time that a tenant drives it.

use std::hint::spin_loop;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::bursts::{Bursts, Load};
use crate::daemon::Daemon;
use crate::table::Table;
use crate::values::random_floats;

/// Milliseconds of work, beside which waking the engine takes no time.
const LONG_OP: Load = Load {
    rows_per_op: 512,
    ops_per_burst: 1,
};

/// After each op the tenant idles for as long as makes its wait for that op the given share.
pub fn measure(daemon: &Daemon, model: &Path, duration: Duration) -> Result<Table> {
    let mut operator = daemon.operator()?;
    let mut tenant = Bursts::open(&daemon.vf(), model, LONG_OP)?;
    let row_floats: usize = tenant.plan().inputs()[0].shape.iter().product();
    let rows = random_floats(LONG_OP.rows_per_op * row_floats);
    tenant.write(&rows)?;

    let mut table = Table::new(&["duty, %", "read, %", "error, points"]);
    for percent in [25.0, 50.0, 75.0] {
        let (before, start) = (operator.vfs()?.swap_remove(0), Instant::now());
        let mut busy = Duration::ZERO;
        while busy.is_zero() || start.elapsed() < duration {
            let sent = Instant::now();
            tenant.exchange()?;
            busy += sent.elapsed();
            while start.elapsed() < busy.mul_f64(100.0 / percent) {
                spin_loop();
            }
        }

        let after = operator.vfs()?.swap_remove(0);
        let active = (after.active_ns - before.active_ns) as f64;
        let read = 100.0 * active / (after.sampled_ns - before.sampled_ns) as f64;
        let error = (read - percent).abs();
        table.push([
            percent.to_string(),
            format!("{read:.1}"),
            format!("{error:.1}"),
        ]);
    }
    Ok(table)
}
