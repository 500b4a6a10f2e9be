//! A model's inputs and outputs as clients see them: the file's, with what `config.pbtxt` adds.

use microtome::{Dimension, MapKeys, ModelSource, Session, TensorInfo};

use super::{Datatype, Input};
use crate::failure::{Result, fail};
use crate::folder::Folder;
use crate::triton::{self, Config};

/// The length of an axis that may have any.
const OPEN: i64 = -1;

pub struct Signature {
    /// In the model's order.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// 0 unless the first axis of every tensor is the batch.
    pub max_batch_size: i32,
}

pub struct Port {
    pub name: String,
    /// Among the model's inputs, or its outputs.
    pub position: usize,
    pub datatype: Datatype,
    pub is_batched: bool,
    /// With any batch axis. It is absent if even the number of axes is open.
    pub shape: Option<Vec<i64>>,
    /// The shape that the model has instead, with any batch axis.
    pub reshape: Option<Vec<i64>>,
    pub format: Option<String>,
    /// The names of the classes, from a label file or a ZipMap.
    pub labels: Vec<String>,
    /// The keys of a ZipMap, as a JSON array.
    pub keys: Option<String>,
}

impl Signature {
    /// An input that has an initializer is a weight, unless the configuration lists it.
    pub fn feeding(source: ModelSource, config: &Config) -> Result<ModelSource> {
        let defaults = source.inputs_with_defaults()?;
        let listed = config.inputs.iter().map(|input| &input.name[..]);
        match Vec::from_iter(listed.filter(|name| defaults.iter().any(|it| it.name == *name))) {
            names if names.is_empty() => Ok(source),
            names => Ok(source.feeding(&names)?),
        }
    }

    pub fn new(
        source: &ModelSource,
        session: &Session,
        config: &Config,
        folder: &Folder,
    ) -> Result<Self> {
        let info = session.info();
        let has_open_batch =
            |it: &TensorInfo| matches!(it.shape.as_deref(), Some([Dimension::Open(_), ..]));
        let is_listed = !(config.inputs.is_empty() && config.outputs.is_empty());
        let max_batch_size = match config.max_batch_size {
            0 if !is_listed
                && has_one_batch_axis(&info.inputs)
                && info.outputs.iter().all(has_open_batch) =>
            {
                i32::MAX
            }
            stated => stated,
        };

        let ports = |role: &str, all: &[TensorInfo], listed: &[triton::Tensor]| {
            if let Some(it) = (listed.iter()).find(|it| !all.iter().any(|own| own.name == it.name))
            {
                fail!(
                    Unloadable,
                    "it has no {role} {:?}, which config.pbtxt lists",
                    it.name
                );
            }
            let is_served = |info: &TensorInfo| {
                role == "input" || listed.is_empty() || listed.iter().any(|it| it.name == info.name)
            };
            let port = |(position, info): (usize, &TensorInfo)| {
                let listed = listed.iter().find(|it| it.name == info.name);
                let port = Port::new(session, position, info, max_batch_size > 0)
                    .and_then(|port| port.configure(listed, folder));
                port.map_err(|failure| failure.within(format_args!("{role} {:?}", info.name)))
            };
            let served = all.iter().enumerate().filter(|(_, info)| is_served(info));
            served.map(port).collect::<Result<Vec<_>>>()
        };
        let inputs = ports("input", &info.inputs, &config.inputs)?;
        let mut outputs = ports("output", &info.outputs, &config.outputs)?;

        let maps = source.map_keys()?;
        for port in &mut outputs {
            maps.get(&port.name)
                .into_iter()
                .for_each(|keys| port.set_keys(keys));
        }
        Ok(Self {
            inputs,
            outputs,
            max_batch_size,
        })
    }

    /// The size of a request's batch, or 1 if the model has none.
    pub fn count_samples(&self, inputs: &[&Input]) -> Result<usize> {
        let mut lengths = inputs
            .iter()
            .filter_map(|it| Some((&it.name, *it.shape.first()?)));
        let limit = self.max_batch_size;
        let Some((first, batch)) = lengths.next().filter(|_| limit > 0) else {
            return Ok(1);
        };
        if batch > limit.into() {
            fail!(
                Invalid,
                "input {first:?} has a batch of {batch}, and max_batch_size is {limit}"
            );
        }
        // Where no configuration says so, the first axes only look like a batch. The device decides.
        if let Some((name, other)) = lengths.find(|&(_, it)| it != batch && limit < i32::MAX) {
            fail!(
                Invalid,
                "input {first:?} has a batch of {batch}, and input {name:?} one of {other}"
            );
        }
        Ok(usize::try_from(batch).unwrap_or(0))
    }
}

/// Whether every first axis is open, and no two have different names.
fn has_one_batch_axis(inputs: &[TensorInfo]) -> bool {
    let first_axis = |input: &TensorInfo| input.shape.as_ref()?.first().cloned();
    let first = inputs.first().and_then(first_axis);
    matches!(first, Some(Dimension::Open(_))) && inputs.iter().all(|it| first_axis(it) == first)
}

impl Port {
    fn new(
        session: &Session,
        position: usize,
        info: &TensorInfo,
        is_batched: bool,
    ) -> Result<Self> {
        let (vocabulary, element_type) = (session.vocabulary(), info.element_type);
        let datatype = match Datatype::of(element_type) {
            _ if vocabulary.key_type(&info.name).is_some() => {
                fail!(Unloadable, "it is a map, which the protocol cannot carry")
            }
            _ if vocabulary.covers(&info.name) => Datatype::String,
            Some(datatype) => datatype,
            None => fail!(
                Unloadable,
                "it holds {element_type}, which the protocol cannot carry"
            ),
        };
        let length = |axis: &Dimension| match axis {
            Dimension::Fixed(length) => i64::try_from(*length).unwrap_or(OPEN),
            Dimension::Open(_) => OPEN,
        };
        Ok(Self {
            name: info.name.clone(),
            position,
            datatype,
            is_batched,
            shape: (info.shape.as_ref()).map(|axes| axes.iter().map(length).collect()),
            reshape: None,
            format: None,
            labels: Vec::new(),
            keys: None,
        })
    }

    fn configure(mut self, listed: Option<&triton::Tensor>, folder: &Folder) -> Result<Self> {
        let Some(listed) = listed else {
            return Ok(self);
        };
        let own_type = self.datatype.config_name();
        if let Some(stated) = listed.data_type.as_ref().filter(|&it| *it != own_type) {
            fail!(
                Unloadable,
                "it is {own_type}, and config.pbtxt says {stated}"
            );
        }
        if let Some(file) = &listed.label_filename {
            self.labels = folder.read_text(file)?.lines().map(str::to_owned).collect();
        }
        self.format.clone_from(&listed.format);
        if listed.dims.is_empty() {
            return Ok(self);
        }

        let with_batch = |dims: &Vec<i64>| [&[OPEN][..self.is_batched.into()], dims].concat();
        let (shape, reshape) = (
            with_batch(&listed.dims),
            listed.reshape.as_ref().map(with_batch),
        );
        let for_model = reshape.as_ref().unwrap_or(&shape);
        let agree = |(&own, &stated): (&i64, &i64)| own == stated || own == OPEN || stated == OPEN;
        if let Some(own) = &self.shape
            && (own.len() != for_model.len() || !own.iter().zip(for_model).all(agree))
        {
            fail!(
                Unloadable,
                "it has the shape {own:?}, and config.pbtxt gives it {for_model:?}"
            );
        }
        if fixed_stretches(&shape) != fixed_stretches(for_model) {
            fail!(
                Unloadable,
                "config.pbtxt cannot reshape {shape:?} to {for_model:?}"
            );
        }
        (self.shape, self.reshape) = (Some(shape), reshape);
        Ok(self)
    }

    fn set_keys(&mut self, keys: &MapKeys) {
        let (json, labels) = match keys {
            MapKeys::Integers(keys) => (
                serde_json::json!(keys),
                keys.iter().map(i64::to_string).collect(),
            ),
            MapKeys::Strings(keys) => (serde_json::json!(keys), keys.clone()),
        };
        self.keys = Some(json.to_string());
        if self.labels.is_empty() {
            self.labels = labels;
        }
    }

    /// Checks the shape of a client's input.
    pub fn shape_for_model(&self, given: &[usize]) -> Result<Vec<usize>> {
        let Some(shape) = &self.shape else {
            return Ok(given.to_vec());
        };
        match reshape(given, shape, self.reshape.as_ref().unwrap_or(shape)) {
            Some(shape) => Ok(shape),
            None => fail!(
                Invalid,
                "its shape is {given:?}, and the model takes {shape:?}"
            ),
        }
    }

    pub fn shape_for_client(&self, given: &[usize]) -> Vec<usize> {
        let shapes = self.reshape.as_ref().zip(self.shape.as_ref());
        let reshaped = shapes.and_then(|(from, to)| reshape(given, from, to));
        reshaped.unwrap_or_else(|| given.to_vec())
    }
}

/// The number of elements before, between and after the open axes. A reshape must keep each.
fn fixed_stretches(shape: &[i64]) -> Vec<i64> {
    let stretches = shape.split(|&length| length == OPEN);
    (stretches.map(|it| it.iter().copied().fold(1, i64::saturating_mul))).collect()
}

/// The shape `to`, whose open axes have the lengths of those of `from`, if `given` fits `from`.
fn reshape(given: &[usize], from: &[i64], to: &[i64]) -> Option<Vec<usize>> {
    let pairs = || given.iter().copied().zip(from.iter().copied());
    let fits = |(length, stated): (usize, i64)| stated == OPEN || stated.try_into() == Ok(length);
    if given.len() != from.len() || !pairs().all(fits) {
        return None;
    }
    let mut open = pairs().filter_map(|(length, stated)| (stated == OPEN).then_some(length));
    (to.iter()
        .map(|&it| it.try_into().ok().or_else(|| open.next())))
    .collect()
}
