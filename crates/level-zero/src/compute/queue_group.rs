//! The two groups of command queues. They share the device's threads, and differ in what they take.

use super::Device;
use super::fill::MAX_INLINE_PATTERN_BYTES;
use crate::boundary::{Array, Count, Failure, Handle, Result, serve, zeroed};
use crate::sys::*;

/// How many queues and immediate lists the library has room for, in both groups together.
pub(super) const MAX_QUEUES: u32 = 62;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueueGroup {
    /// Takes every command.
    Compute = 0,
    /// Takes no launch and no metric query.
    Copy = 1,
}

serve! {
    zeDeviceGetCommandQueueGroupProperties => list,
}

impl QueueGroup {
    /// In the order of their ordinals.
    const ALL: [Self; 2] = [Self::Compute, Self::Copy];

    pub fn with_ordinal(ordinal: u32) -> Result<Self> {
        Self::ALL.get(ordinal as usize).copied().ok_or_else(|| {
            Failure::invalid(format!(
                "there is no queue group {ordinal}: 0 takes every command, and 1 only copies"
            ))
        })
    }

    pub fn ordinal(self) -> u32 {
        self as u32
    }

    /// How many indices it has. Any number of queues may be created with the same index.
    pub fn queue_count(self) -> u32 {
        match self {
            Self::Compute => MAX_QUEUES,
            Self::Copy => 1,
        }
    }

    /// Refuses `command`, such as "a launch", on a list of the group that only copies.
    pub fn require_compute(self, command: &str) -> Result {
        match self {
            Self::Compute => Ok(()),
            Self::Copy => Err(Failure::new(
                ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
                format!("{command} needs a list of queue group 0, because group 1 only copies"),
            )),
        }
    }

    fn properties(self) -> ze_command_queue_group_properties_t {
        ze_command_queue_group_properties_t {
            flags: match self {
                Self::Compute => {
                    ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE
                        | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY
                        | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_METRICS
                }
                Self::Copy => ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY,
            },
            maxMemoryFillPatternSize: MAX_INLINE_PATTERN_BYTES,
            numQueues: self.queue_count(),
            ..zeroed()
        }
    }
}

fn list(
    _: Handle<Device>,
    count: Count,
    groups: Array<ze_command_queue_group_properties_t>,
) -> Result {
    count.list_properties(&groups, &QueueGroup::ALL.map(QueueGroup::properties))
}
