//! A model as `rte_ml_model_info_get` describes it.

use microtome::{ElementType, ModelInfo, RowTensor, TensorInfo};

use crate::failure::{Failure, Result};
use crate::served::ServedModel;
use crate::sys::{self, IoInfo, IoType, Layout};

/// The most inputs of a model, and the most outputs.
pub const MAX_IO: u16 = 1024;

/// The arrays that the application is given pointers to, which stay where they are until unload.
pub struct Description {
    inputs: Vec<IoInfo>,
    outputs: Vec<IoInfo>,
    _shapes: Vec<Vec<u32>>,
}

// SAFETY: the only pointers are into `_shapes`, which moves with them.
unsafe impl Send for Description {}

impl Description {
    pub fn new(info: &ModelInfo, served: &ServedModel) -> Result<Self> {
        let mut shapes = Vec::new();
        let mut describe = |rows: &[RowTensor]| {
            if rows.len() > MAX_IO.into() {
                return Err(Failure::invalid(format!(
                    "the model has {} inputs or outputs, and max_io is {MAX_IO}",
                    rows.len()
                )));
            }
            Ok(rows.iter().map(|row| describe(row, &mut shapes)).collect())
        };

        let mut description = Self {
            inputs: describe(served.plan.inputs())?,
            outputs: describe(served.plan.outputs())?,
            _shapes: shapes,
        };
        description.set_quantization(info);
        Ok(description)
    }

    /// Scales and zero points are parameters too, and change with an update.
    pub fn set_quantization(&mut self, info: &ModelInfo) {
        let described = self.inputs.iter_mut().chain(&mut self.outputs);
        for (io, TensorInfo { quantization, .. }) in
            described.zip(info.inputs.iter().chain(&info.outputs))
        {
            io.scale = quantization.map_or(1.0, |quantization| quantization.scale);
            io.zero_point = quantization.map_or(0, |quantization| quantization.zero_point.into());
        }
    }

    /// All but the ids, which are zero.
    pub fn model_info(
        &self,
        info: &ModelInfo,
        io_layout: Layout,
        max_batches: u16,
    ) -> sys::ModelInfo {
        sys::ModelInfo {
            name: info.name.as_str().into(),
            version: "".into(),
            model_id: 0,
            device_id: 0,
            io_layout,
            min_batches: 1,
            max_batches,
            nb_inputs: narrow(self.inputs.len()),
            input_info: self.inputs.as_ptr(),
            nb_outputs: narrow(self.outputs.len()),
            output_info: self.outputs.as_ptr(),
            wb_size: info.parameter_bytes as u64,
        }
    }
}

/// A batch has fewer than 2^32 bytes, so only an axis of an empty tensor can be too long.
fn narrow(count: usize) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

fn describe(row: &RowTensor, shapes: &mut Vec<Vec<u32>>) -> IoInfo {
    let shape: Vec<_> = row.shape.iter().copied().map(narrow).collect();
    let io = IoInfo {
        name: row.name.as_str().into(),
        nb_dims: narrow(shape.len()),
        shape: shape.as_ptr(),
        element_type: io_type(row.element_type),
        nb_elements: (row.bytes / row.element_type.size()) as u64,
        size: row.bytes as u64,
        scale: 1.0,
        zero_point: 0,
    };
    shapes.push(shape);
    io
}

fn io_type(element_type: ElementType) -> IoType {
    match element_type {
        ElementType::I8 => IoType::Int8,
        ElementType::U8 | ElementType::Bool => IoType::Uint8,
        ElementType::I16 => IoType::Int16,
        ElementType::U16 => IoType::Uint16,
        ElementType::I32 => IoType::Int32,
        ElementType::U32 => IoType::Uint32,
        ElementType::I64 => IoType::Int64,
        ElementType::U64 => IoType::Uint64,
        ElementType::F8E4M3Fn
        | ElementType::F8E4M3Fnuz
        | ElementType::F8E5M2
        | ElementType::F8E5M2Fnuz => IoType::Fp8,
        ElementType::F16 => IoType::Fp16,
        ElementType::F32 => IoType::Fp32,
        ElementType::Bf16 => IoType::Bfloat16,
        _ => IoType::Unknown,
    }
}
