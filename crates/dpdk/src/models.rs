//! The loaded models, under the small ids that DPDK wants.

use std::sync::Arc;

use arc_swap::ArcSwap;
use microtome::{Device, Model, ModelSource};

use crate::description::Description;
use crate::devargs::ModelSettings;
use crate::failure::{Failure, Result, done_if_lost};
use crate::queue::Queue;
use crate::served::{Catalog, ServedModel, unknown_model};
use crate::sys;

pub struct Models {
    settings: ModelSettings,
    slots: Vec<Option<Loaded>>,
    catalog: Arc<ArcSwap<Catalog>>,
    /// Unloaded models that a queue pair may still refer to. They are freed here, and not on an lcore.
    old_catalogs: Vec<Arc<Catalog>>,
    old_models: Vec<Arc<ServedModel>>,
}

struct Loaded {
    model: Model,
    served: Arc<ServedModel>,
    description: Description,
}

impl Models {
    pub fn new(settings: ModelSettings, catalog: Arc<ArcSwap<Catalog>>) -> Self {
        Self {
            settings,
            slots: Vec::new(),
            catalog,
            old_catalogs: Vec::new(),
            old_models: Vec::new(),
        }
    }

    fn loaded(&self) -> impl Iterator<Item = (u16, &Loaded)> {
        (0..)
            .zip(&self.slots)
            .filter_map(|(id, slot)| Some((id, slot.as_ref()?)))
    }

    pub fn ids(&self) -> Vec<u16> {
        self.loaded().map(|(id, _)| id).collect()
    }

    fn find(&self, id: u16) -> Result<&Loaded> {
        let slot = self.slots.get(usize::from(id));
        slot.and_then(Option::as_ref)
            .ok_or_else(|| unknown_model(id))
    }

    pub fn get(&self, id: u16) -> Result<&Model> {
        Ok(&self.find(id)?.model)
    }

    pub fn load(&mut self, device: &Device, file: &[u8], queues: &[&Queue]) -> Result<u16> {
        let source = ModelSource::from_bytes(file).quantized_io(!self.settings.float_io);
        let model = device.load(&source)?;

        let plan = self.settings.prepare(&model)?;
        let served = Arc::new(ServedModel::new(&model, plan, &self.settings)?);
        let description = Description::new(model.info(), &served)?;

        queues
            .iter()
            .try_for_each(|queue| queue.make_room(device, &served))?;
        queues
            .iter()
            .for_each(|queue| queue.create_device_ops(&served));

        let id = (0..)
            .find(|&id| self.find(id).is_err())
            .expect("the device limits its models");
        let index = usize::from(id);
        self.slots
            .resize_with(self.slots.len().max(index + 1), || None);
        self.slots[index] = Some(Loaded {
            model,
            served,
            description,
        });
        self.publish();
        Ok(id)
    }

    /// Readies a new queue pair for the models that are loaded already.
    pub fn prepare_queue(&self, device: &Device, queue: &Queue) -> Result<()> {
        for (_, Loaded { served, .. }) in self.loaded() {
            queue.make_room(device, served)?;
            queue.create_device_ops(served);
        }
        Ok(())
    }

    pub fn unload(&mut self, id: u16) -> Result<()> {
        let loaded = find_mut(&mut self.slots, id)?;
        done_if_lost(loaded.model.unload()).map_err(Failure::busy_if_started)?;

        self.old_models.push(loaded.served.clone());
        self.slots[usize::from(id)] = None;
        self.publish();
        Ok(())
    }

    pub fn update_parameters(&mut self, id: u16, parameters: &[u8]) -> Result<()> {
        let Loaded {
            model,
            served,
            description,
        } = find_mut(&mut self.slots, id)?;
        model
            .update_parameters(parameters)
            .map_err(Failure::busy_if_started)?;

        description.set_quantization(model.info());
        let updated = served.updated(model.info(), self.settings.layout);
        self.old_models
            .push(std::mem::replace(served, Arc::new(updated)));
        self.publish();
        Ok(())
    }

    pub fn info(&self, device_id: i16, model_id: u16) -> Result<sys::ModelInfo> {
        let Loaded {
            model,
            served,
            description,
        } = self.find(model_id)?;
        Ok(sys::ModelInfo {
            model_id,
            device_id: device_id.cast_unsigned(),
            ..description.model_info(model.info(), self.settings.layout, served.max_batches)
        })
    }

    /// Shows the data path the models as they now are.
    fn publish(&mut self) {
        let served = |slot: &Option<Loaded>| Some(slot.as_ref()?.served.clone());
        let catalog = Catalog(self.slots.iter().map(served).collect());
        self.old_catalogs.push(self.catalog.swap(Arc::new(catalog)));

        self.old_catalogs
            .retain(|catalog| Arc::strong_count(catalog) > 1);
        self.old_models.retain(|model| Arc::strong_count(model) > 1);
    }
}

fn find_mut(slots: &mut [Option<Loaded>], id: u16) -> Result<&mut Loaded> {
    let slot = slots.get_mut(usize::from(id));
    slot.and_then(Option::as_mut)
        .ok_or_else(|| unknown_model(id))
}
