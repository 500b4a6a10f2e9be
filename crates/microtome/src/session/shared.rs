//! A device for sessions, before it has any.

use std::fmt;
use std::sync::Arc;

use super::{Queues, Session};
use crate::{Device, ModelSource, Result};

/// A started device whose queue pairs its sessions share.
///
/// It keeps the device open while no model is loaded, so a VF stays with its tenant between two models.
pub struct SharedDevice(Arc<Queues>);

impl SharedDevice {
    /// Configures and starts a device that has just been opened, for up to `queue_pairs` runs at once.
    pub fn new(device: Device, queue_pairs: usize) -> Result<Self> {
        Ok(Self(Arc::new(Queues::new(device, queue_pairs)?)))
    }

    /// The device, for its information and statistics.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// A session for one more model.
    pub fn load(&self, source: &ModelSource) -> Result<Session> {
        Session::on(self.0.clone(), source)
    }
}

impl fmt::Debug for SharedDevice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("SharedDevice")
            .finish_non_exhaustive()
    }
}
