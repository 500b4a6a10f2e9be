//! The metrics of the tools API, `zet`.

mod group;
mod query;
mod report;
mod streamer;

use crate::boundary::EntryPoint;

pub fn entry_points() -> Vec<EntryPoint> {
    let parts = [
        group::entry_points(),
        query::entry_points(),
        report::entry_points(),
        streamer::entry_points(),
    ];
    parts.into_iter().flatten().collect()
}
