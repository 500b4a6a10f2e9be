//! Runs ONNX models on an inference device: CPU cores in this process, or an isolated virtual
//! function (VF) that `microtome serve` offers.
//!
//! This is the only Rust API of Microtome that is offered to users. It is a driver, and holds no
//! rule of its own about models: the device validates everything.
//!
//! # One answer at a time
//!
//! ```
//! # fn main() -> microtome::Result<()> {
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
//! use microtome::{Session, Tensor};
//!
//! let session = Session::open("examples/digits/digits.onnx")?;
//! let pixels = Tensor::new(&[1, 64], &[0.0_f32; 64])?;
//! let outputs = session.run(&[pixels])?;
//! println!("digit {}", outputs[0].as_slice::<i64>()?[0]);
//! # assert_eq!(outputs[1].shape(), [1, 10]);
//! # Ok(())
//! # }
//! ```
//!
//! # Bursts
//!
//! A [`Plan`] is a [`Model`] prepared for the shapes of one *row*. An [`Op`] runs a plan on some
//! rows, and a [`QueuePair`] carries ops to the device and back, in order. Polling one takes no
//! allocation, lock or system call.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
//! use microtome::{Config, Device, DeviceOptions, ModelSource, OpPool};
//!
//! let device = Device::open(&DeviceOptions::from_env())?;
//! device.configure(Config::default())?;
//! let mut queue = device.setup_queue_pair::<usize>(0, 256)?;
//! device.start()?;
//!
//! let model = device.load(&ModelSource::from_file("examples/digits/digits.onnx")?)?;
//! model.start()?;
//! let pool = OpPool::new(&model.prepare_one_row()?, 32, 1, || 0)?;
//!
//! let mut burst = Vec::with_capacity(32);
//! while let Some(mut op) = pool.take() {
//!     op.input_mut::<f32>(0)?.fill(8.0);
//!     *op.user_data_mut() = burst.len();
//!     burst.push(op);
//! }
//! queue.enqueue_burst(&mut burst)?;
//!
//! while burst.len() < 32 {
//!     queue.dequeue_burst(&mut burst, 32)?;
//! }
//! for op in burst {
//!     op.result()?;
//!     println!("op {} saw digit {}", op.user_data(), op.output::<i64>(0)?[0]);
//! }
//! # Ok(())
//! # }
//! ```

mod buffer;
mod closing_file;
mod device;
mod device_tensor;
mod driver;
mod error;
mod graphs;
mod info;
mod label;
mod layout;
mod mapping;
pub mod metrics;
mod model;
mod op;
pub mod operator;
mod options;
mod plan;
mod planner;
mod pool;
mod quantize;
mod queue;
mod session;
mod source;
mod stats;
mod storage;
mod tensor;
mod text;
mod texts;
mod transport;
mod vocabulary;
mod zip_map;

pub use buffer::Buffer;
pub use device::{Config, Device};
pub use device_tensor::{DeviceTensor, Location, Value};
pub use error::{Error, ErrorKind, OpError, Result};
pub use graphs::{Command, CommandList, Detail, Event, EventKind, Executable, Graph, Memory};
pub use info::{DeviceInfo, Dimension, ModelInfo, Quantization, TensorInfo};
pub use layout::Buffers;
pub use mapping::Mapping;
pub use microtome_convert::{Element, ElementType};
pub use model::Model;
pub use op::Op;
pub use options::{DeviceOptions, Precision};
pub use plan::{Plan, RowTensor};
pub use planner::{Batches, Batching, OpenAxis, Shapes};
pub use pool::OpPool;
pub use queue::{Dequeuer, Enqueuer, QueuePair};
pub use session::{Answer, AsyncSession, Call, Dispatcher, Session, SharedDevice};
pub use source::ModelSource;
pub use stats::{Stats, Xstat};
pub use tensor::Tensor;
pub use text::text_operators;
pub use vocabulary::{Codebook, Vocabulary};
pub use zip_map::MapKeys;

/// Vectorised conversions between `f32` and the integer and 16-bit floating-point types.
///
/// [`f16`](struct@convert::f16) and [`bf16`](convert::bf16) are those of version 2 of the `half` crate.
pub mod convert {
    pub use microtome_convert::{
        ConvertError, Integer, bf16, bf16_to_f32, dequantize, f16, f16_to_f32, f32_to_bf16,
        f32_to_f16, quantize,
    };
}

use microtome_os::thread::lock;
