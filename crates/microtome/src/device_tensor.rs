//! Tensors that stay in device memory between calls.

use std::fmt;
use std::sync::Arc;

use microtome_abi::admin::{Command, Shape, WriteTensor};

use crate::driver::{Driver, TensorId};
use crate::tensor::byte_length;
use crate::{Device, ElementType, Error, Result, Tensor};

/// An array in a device's memory, which counts against its quota. It never changes.
///
/// Any model of that device can take it as an input, without a copy through this process. Clones
/// share it, and the device frees it soon after the last is dropped.
#[derive(Clone)]
pub struct DeviceTensor {
    pub(crate) id: Arc<TensorId>,
    pub(crate) element_type: ElementType,
    pub(crate) shape: Vec<usize>,
}

/// Where a tensor lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// In this process.
    Host,
    /// In device memory.
    Device,
}

/// An input or output of [`Session::run_values`](crate::Session::run_values).
#[derive(Clone, Debug)]
pub enum Value {
    /// In this process.
    Host(Tensor),
    /// In device memory.
    Device(DeviceTensor),
}

impl Device {
    /// A copy of a tensor of numbers in device memory.
    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        if tensor.has_only_strings() {
            return Err(Error::invalid("strings cannot lie in device memory"));
        }
        let (element_type, shape, bytes) =
            (tensor.element_type(), tensor.shape(), tensor.as_bytes());
        let id = self.driver.new_tensor_id(bytes.len())?;
        let read = |offset: usize, piece: &mut [u8]| {
            piece.copy_from_slice(&bytes[offset..][..piece.len()]);
            Ok(())
        };
        let write = |elements| {
            Command::WriteTensor(WriteTensor {
                id: id.id,
                element_type: element_type.to_onnx(),
                shape: Shape::from(shape),
                elements,
            })
        };
        self.driver.command_in_pieces(bytes.len(), read, write)?;
        Ok(DeviceTensor {
            id: Arc::new(id),
            element_type,
            shape: shape.to_vec(),
        })
    }
}

impl DeviceTensor {
    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Whether it lies in the memory of `device`.
    pub fn is_on(&self, device: &Device) -> bool {
        Arc::ptr_eq(&self.id.driver, &device.driver)
    }

    /// Fails if it is gone: with `DeviceLost` once its device is lost, and with `Forked` in a child.
    pub fn check(&self) -> Result<()> {
        let reached = self.id.driver.port.check();
        reached.map_err(|error| error.within("a tensor in device memory is gone"))
    }

    /// A copy in this process.
    pub fn download(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeroed(self.element_type, self.shape.clone())?;
        self.read_into(tensor.as_bytes_mut()).map(|()| tensor)
    }

    /// Copies its elements, as little-endian bytes, to a place of just their size.
    pub fn read_into(&self, target: &mut [u8]) -> Result<()> {
        if byte_length(self.element_type, &self.shape) != Some(target.len()) {
            let given = target.len();
            return Err(Error::invalid(format!("{given} bytes do not fit {self:?}")));
        }
        (self.id.read(target)).map_err(|error| self.check().err().unwrap_or(error))
    }

    /// Its id, which means something only to its own device.
    pub(crate) fn id_on(&self, driver: &Arc<Driver>) -> Result<u64> {
        self.check()?;
        match Arc::ptr_eq(&self.id.driver, driver) {
            true => Ok(self.id.id),
            false => Err(Error::invalid(
                "the tensor lies on another device: download it, and upload it to this one",
            )),
        }
    }
}

impl Value {
    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        match self {
            Self::Host(tensor) => tensor.element_type(),
            Self::Device(tensor) => tensor.element_type(),
        }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Host(tensor) => tensor.shape(),
            Self::Device(tensor) => tensor.shape(),
        }
    }

    /// Where it lies.
    pub fn location(&self) -> Location {
        match self {
            Self::Host(_) => Location::Host,
            Self::Device(_) => Location::Device,
        }
    }

    /// Itself in this process, downloaded if need be.
    pub fn into_host(self) -> Result<Tensor> {
        match self {
            Self::Host(tensor) => Ok(tensor),
            Self::Device(tensor) => tensor.download(),
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Host(tensor)
    }
}

impl From<DeviceTensor> for Value {
    fn from(tensor: DeviceTensor) -> Self {
        Self::Device(tensor)
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element_type, shape) = (self.element_type, &self.shape);
        write!(formatter, "DeviceTensor({element_type} {shape:?})")
    }
}
