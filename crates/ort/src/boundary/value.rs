//! ORT's tensors: weights, attributes, and the inputs and outputs of a fused node.

use std::marker::PhantomData;
use std::ptr;

use microtome::{ElementType, Tensor};
use microtome_onnx::tensor::STRING;
use ort_sys::{OrtKernelContext, OrtValue};

use super::{Api, Failure, Result, call, get, slice};

/// A tensor that ORT keeps alive for `'a`.
pub struct Value<'a> {
    api: Api,
    raw: *const OrtValue,
    /// ONNX's number for the type.
    pub element_type: i32,
    pub shape: &'a [i64],
}

impl<'a> Value<'a> {
    /// # Safety
    ///
    /// `raw` is a value in the CPU's memory, which lasts unchanged for `'a`.
    #[inline]
    pub unsafe fn new(api: Api, raw: *const OrtValue) -> Result<Self> {
        let (mut element_type, mut lengths, mut rank) = (0_i32, ptr::null(), 0);
        let code = (&raw mut element_type).cast();
        // SAFETY: the caller's promise. The lengths belong to the value.
        let shape = unsafe {
            call!(
                api,
                GetTensorElementTypeAndShapeDataReference(
                    raw,
                    code,
                    &raw mut lengths,
                    &raw mut rank
                )
            )?;
            slice(lengths, rank)
        };
        Ok(Self {
            api,
            raw,
            element_type,
            shape,
        })
    }

    pub fn raw(&self) -> *const OrtValue {
        self.raw
    }

    /// The elements of a tensor of numbers, packed as in an ONNX file.
    #[inline]
    pub fn bytes(&self) -> Result<&'a [u8]> {
        // SAFETY: the value is alive, and ORT gives the size of its buffer.
        unsafe {
            let length = get!(self.api, GetTensorSizeInBytes(self.raw))?;
            Ok(slice(
                get!(self.api, GetTensorData(self.raw))?.cast(),
                length,
            ))
        }
    }

    /// The elements of a tensor of strings.
    pub fn strings(&self) -> Result<Vec<Vec<u8>>> {
        let read = |index| {
            // SAFETY: the value is alive, and the buffer has the element's length.
            unsafe {
                let length = get!(self.api, GetStringTensorElementLength(self.raw, index))?;
                let mut string = vec![0_u8; length];
                call!(
                    self.api,
                    GetStringTensorElement(self.raw, length, index, string.as_mut_ptr().cast())
                )?;
                Ok(string)
            }
        };
        (0..self.lengths().iter().product()).map(read).collect()
    }

    fn lengths(&self) -> Vec<usize> {
        let length = |&length| usize::try_from(length).unwrap_or(0);
        self.shape.iter().map(length).collect()
    }

    /// A copy for the library.
    #[inline]
    pub fn to_tensor(&self) -> Result<Tensor> {
        if let Some(element_type) = ElementType::from_onnx(self.element_type) {
            return Ok(Tensor::from_bytes(
                element_type,
                &self.lengths(),
                self.bytes()?,
            )?);
        }
        let strings = self.strings()?.into_iter().map(String::from_utf8);
        let strings = strings.collect::<Result<Vec<_>, _>>();
        let strings =
            strings.map_err(|_| Failure::invalid("an input holds a string that is not UTF-8"))?;
        Ok(Tensor::from_strings(&self.lengths(), strings)?)
    }
}

/// One run of a fused node.
pub struct Call<'a> {
    api: Api,
    context: *mut OrtKernelContext,
    _inputs: PhantomData<Value<'a>>,
}

impl<'a> Call<'a> {
    /// # Safety
    ///
    /// `context` is what ORT has given to a kernel, whose call lasts for `'a`.
    pub unsafe fn new(api: Api, context: *mut OrtKernelContext) -> Self {
        Self {
            api,
            context,
            _inputs: PhantomData,
        }
    }

    #[inline]
    pub fn input(&self, index: usize) -> Result<Value<'a>> {
        // SAFETY: the context is alive, and its inputs last as long as the call.
        unsafe {
            match get!(self.api, KernelContext_GetInput(self.context, index))? {
                value if value.is_null() => {
                    Err(Failure::new(format!("input {index} has no value")))
                }
                value => Value::new(self.api, value),
            }
        }
    }

    /// Gives a result of the library's as an output.
    #[inline]
    pub fn give_tensor(&self, index: usize, tensor: &Tensor) -> Result<()> {
        let shape = Vec::from_iter(tensor.shape().iter().map(|&length| length as i64));
        match tensor.strings() {
            Some(strings) => self.give_strings(index, &shape, strings),
            None => self.give_bytes(index, &shape, tensor.as_bytes()),
        }
    }

    /// Gives a result of ORT's as an output.
    pub fn give_value(&self, index: usize, value: &Value<'_>) -> Result<()> {
        match value.element_type {
            STRING => self.give_strings(index, value.shape, value.strings()?),
            _ => self.give_bytes(index, value.shape, value.bytes()?),
        }
    }

    #[inline]
    fn give_bytes(&self, index: usize, shape: &[i64], bytes: &[u8]) -> Result<()> {
        let output = self.allocate(index, shape)?;
        // SAFETY: the output is alive, and is written only once its size has been checked.
        unsafe {
            let room = get!(self.api, GetTensorSizeInBytes(output))?;
            if room != bytes.len() {
                let message = format!(
                    "output {index} has {} bytes, and must have {room}",
                    bytes.len()
                );
                return Err(Failure::new(message));
            }
            let target = get!(self.api, GetTensorMutableData(output))?;
            ptr::copy_nonoverlapping(bytes.as_ptr(), target.cast(), room);
        }
        Ok(())
    }

    fn give_strings(
        &self,
        index: usize,
        shape: &[i64],
        strings: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<()> {
        let output = self.allocate(index, shape)?;
        for (position, string) in strings.into_iter().enumerate() {
            let (string, length) = (string.as_ref().as_ptr(), string.as_ref().len());
            // SAFETY: ORT checks the position, and gives a buffer of the length that is asked for.
            unsafe {
                let target = get!(
                    self.api,
                    GetResizedStringTensorElementBuffer(output, position, length)
                )?;
                ptr::copy_nonoverlapping(string, target.cast(), length);
            }
        }
        Ok(())
    }

    #[inline]
    fn allocate(&self, index: usize, shape: &[i64]) -> Result<*mut OrtValue> {
        // SAFETY: the context is alive, and ORT copies the shape.
        let output = unsafe {
            get!(
                self.api,
                KernelContext_GetOutput(self.context, index, shape.as_ptr(), shape.len())
            )
        }?;
        match output.is_null() {
            true => Err(Failure::new(format!("there is no output {index}"))),
            false => Ok(output),
        }
    }
}
