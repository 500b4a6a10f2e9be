//! How many rows a plan takes at once, and where they lie in a lane. It is pure.

use std::ops::Range;

use crate::schedule::{ALIGNMENT, Schedule};

pub(super) const MAX_ROWS: usize = 1024;

/// Both the device's and the host's part of a lane start with a table of 16-byte faults.
pub(super) const FAULT_TABLE_BYTES: usize = MAX_ROWS * 16;
/// In the host's part, the words that both sides poll come next.
pub(super) const MAILBOX_BYTES: usize = 5 * ALIGNMENT;
pub(super) const HEADER_BYTES: usize = FAULT_TABLE_BYTES + MAILBOX_BYTES;

/// Bounds the time of a batch, and so of a reset.
const BATCH_WORK_PER_SM: usize = 1 << 31;
/// A larger op is cut into batches, so that one is copied while another is computed.
const BATCH_STAGING_BYTES: usize = 16 << 20;
/// Large rows may take more than that, since a batch of only a few leaves the SMs half idle.
const FEW_ROWS: usize = 8;
const FEW_ROWS_STAGING_BYTES: usize = 64 << 20;

const BATCH_SCRATCH_BYTES: usize = 256 << 20;
/// The share of a quota that the activations of a batch of several rows may take.
const QUOTA_SHARE: usize = 16;
const WORKSPACE_BYTES: Range<usize> = 1 << 20..32 << 20;

/// Below these, a batch is all latency, and spare rows cost nothing.
const IDLE_WORK_PER_SM: usize = 1 << 20;
const IDLE_STAGING_BYTES: usize = 64 << 10;

/// What a plan runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A whole model, in batches.
    Model,
    /// One stage of a model whose data decides what follows, a row at a time.
    Stage,
}

pub(super) struct Sizes {
    /// The numbers of rows that have a graph, ascending.
    pub buckets: Vec<usize>,
    /// Each input's and output's room in the host's part of a lane.
    pub inputs: Vec<Range<usize>>,
    pub outputs: Vec<Range<usize>>,
    /// The libraries' room in the device's part. The buffers follow it.
    pub workspace: Range<usize>,
    pub device_bytes: usize,
    pub lane_bytes: usize,
}

/// The bytes of the host's part and the device's part of a lane.
pub(super) fn split_lane(bytes: usize) -> [usize; 2] {
    let quarter = bytes.div_ceil(4).max(HEADER_BYTES);
    [quarter, 3 * quarter]
}

impl Sizes {
    pub(super) fn new(schedule: &Schedule, role: Role, sms: usize, quota: usize) -> Self {
        let ports = schedule.inputs.iter().chain(&schedule.outputs);
        let staged: usize = ports.map(|&buffer| schedule.buffers[buffer]).sum();
        let fitting = |limit: usize, row: usize| limit / row.max(1);
        let few = fitting(FEW_ROWS_STAGING_BYTES, staged).min(FEW_ROWS);
        let most = fitting(sms * BATCH_WORK_PER_SM, schedule.work)
            .min(fitting(BATCH_STAGING_BYTES, staged).max(few))
            .min(fitting(
                BATCH_SCRATCH_BYTES.min(quota / QUOTA_SHARE),
                schedule.layout(1).bytes,
            ));
        let max_rows = match role {
            Role::Model => 1 << most.clamp(1, MAX_ROWS).ilog2(),
            Role::Stage => 1,
        };

        let idle_rows =
            fitting(sms * IDLE_WORK_PER_SM, schedule.work).min(fitting(IDLE_STAGING_BYTES, staged));
        let next = |&rows: &usize| {
            let factor = if rows * 4 <= idle_rows { 4 } else { 2 };
            (rows < max_rows).then(|| max_rows.min(rows * factor))
        };
        let buckets: Vec<_> = std::iter::successors(Some(1), next).collect();

        let mut staging_bytes = HEADER_BYTES;
        let mut place = |&buffer: &usize| {
            let room = staging_bytes..staging_bytes + schedule.buffers[buffer] * max_rows;
            staging_bytes = room.end.next_multiple_of(ALIGNMENT);
            room
        };
        let inputs = schedule.inputs.iter().map(&mut place).collect();
        let outputs = schedule.outputs.iter().map(&mut place).collect();

        let scratch = buckets
            .iter()
            .map(|&rows| schedule.layout(rows).bytes)
            .max()
            .unwrap_or(0);
        let workspace = match schedule
            .launches
            .iter()
            .any(|launch| launch.library.is_some())
        {
            true => {
                let wanted = scratch.min(quota / (8 * QUOTA_SHARE)).next_power_of_two();
                wanted.clamp(WORKSPACE_BYTES.start, WORKSPACE_BYTES.end)
            }
            false => 0,
        };
        let device_bytes = FAULT_TABLE_BYTES + workspace + scratch;
        Self {
            buckets,
            inputs,
            outputs,
            workspace: FAULT_TABLE_BYTES..FAULT_TABLE_BYTES + workspace,
            device_bytes,
            lane_bytes: 4 * staging_bytes.max(device_bytes.div_ceil(3)),
        }
    }
}

#[cfg(test)]
mod tests {
    use microtome_compiler::builder::ModelBuilder;
    use microtome_compiler::{Budget, ImportOptions, Model};
    use microtome_convert::ElementType::F32;

    use super::*;
    use crate::{Precision, lower};

    /// Multiplies a matrix of `side` by `side` by itself.
    fn square(side: usize) -> Schedule {
        let file = (ModelBuilder::new(17).input("x", F32, &[-1, -1]))
            .node("MatMul", &["x", "x"], &["y"], &[])
            .output("y", F32)
            .build();
        let model = Model::import(&file, ImportOptions::default(), &Budget::new(1 << 20)).unwrap();
        lower(&model.bind(&[vec![side, side]]).unwrap(), Precision::F32).unwrap()
    }

    #[test]
    fn a_lane_holds_every_bucket_of_its_plan() {
        for (side, sms, quota) in [(1, 8, 1 << 20), (50, 16, 1 << 28), (3000, 132, 1 << 34)] {
            let schedule = square(side);
            let sizes = Sizes::new(&schedule, Role::Model, sms, quota);
            let [host, device] = split_lane(sizes.lane_bytes);

            assert_eq!(sizes.buckets[0], 1);
            assert!(sizes.buckets.is_sorted_by(|a, b| a < b));
            assert!(sizes.inputs[0].end <= sizes.outputs[0].start);
            assert!(sizes.outputs[0].end.next_multiple_of(ALIGNMENT) <= host);
            for &rows in &sizes.buckets {
                assert!(sizes.workspace.end + schedule.layout(rows).bytes <= device);
                assert!(rows * side * side * 4 <= sizes.inputs[0].len());
            }
        }
    }

    #[test]
    fn a_stage_has_room_for_one_row() {
        let sizes = Sizes::new(&square(32), Role::Stage, 8, 1 << 30);

        assert_eq!(sizes.buckets, [1]);
    }

    #[test]
    fn a_smaller_quota_takes_fewer_rows_at_once() {
        let max_rows = |quota| {
            Sizes::new(&square(32), Role::Model, 8, quota)
                .buckets
                .pop()
                .unwrap()
        };

        assert!(max_rows(1 << 20) < max_rows(1 << 30));
        assert_eq!(max_rows(1), 1);
    }
}
