//! One open device, which the parts of one or more ORT sessions share.

use std::num::NonZero;
use std::sync::{Arc, Mutex, Weak};

use microtome::{Device, DeviceOptions, ErrorKind, SharedDevice};
use microtome_os::thread::lock;

use crate::settings::{Settings, SharingKey};

/// The most runs that go on at once on one device. Each needs working memory of its own.
const MAX_QUEUE_PAIRS: usize = 16;

pub struct Attachment {
    options: DeviceOptions,
    key: Option<SharingKey>,
    device: Mutex<Option<Arc<SharedDevice>>>,
}

impl Attachment {
    pub fn for_settings(settings: &Settings) -> Arc<Self> {
        static SHARED: Mutex<Vec<Weak<Attachment>>> = Mutex::new(Vec::new());

        let mut shared = lock(&SHARED);
        shared.retain(|attachment| attachment.strong_count() > 0);
        let is_same = |other: &Arc<Self>| other.key.is_some() && other.key == settings.sharing_key;
        let found = shared.iter().filter_map(Weak::upgrade).find(is_same);
        found.unwrap_or_else(|| {
            let attachment = Arc::new(Self {
                options: settings.device.clone(),
                key: settings.sharing_key.clone(),
                device: Mutex::default(),
            });
            shared.push(Arc::downgrade(&attachment));
            attachment
        })
    }

    /// The device, which is opened if it is not open or has been lost.
    pub fn device(&self) -> microtome::Result<Arc<SharedDevice>> {
        let mut shared = lock(&self.device);
        shared.take_if(|shared| shared.device().info().is_err_and(|error| is_lost(&error)));
        if let Some(shared) = &*shared {
            return Ok(shared.clone());
        }
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let queue_pairs = cores.clamp(2, MAX_QUEUE_PAIRS);
        let opened = SharedDevice::new(Device::open(&self.options)?, queue_pairs)?;
        Ok(shared.insert(Arc::new(opened)).clone())
    }
}

/// Whether opening the device again would mend it.
pub fn is_lost(error: &microtome::Error) -> bool {
    matches!(error.kind(), ErrorKind::DeviceLost | ErrorKind::Forked)
}
