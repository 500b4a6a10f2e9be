//! The models that `generate.py` writes.

use std::path::{Path, PathBuf};

use crate::values::{FLOAT_TOLERANCE, INT8_TOLERANCE};

/// The batch sizes of the inline table.
pub const BATCHES: [usize; 2] = [1, 32];

pub struct Model {
    /// The file's name without its extension.
    pub name: &'static str,
    pub title: &'static str,
    pub tolerance: f32,
}

impl Model {
    const fn new(name: &'static str, title: &'static str) -> Self {
        Self {
            name,
            title,
            tolerance: FLOAT_TOLERANCE,
        }
    }

    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(self.name).with_extension("onnx")
    }
}

pub const TINY_MLP: Model = Model::new("tiny_mlp", "tiny MLP");

pub const ALL: [Model; 7] = [
    TINY_MLP,
    Model::new("mid_mlp", "mid MLP"),
    Model {
        tolerance: INT8_TOLERANCE,
        ..Model::new("mid_mlp_int8", "mid MLP, int8")
    },
    Model::new("cnn_1d", "1-D CNN"),
    Model::new("lstm", "LSTM"),
    Model::new("forest", "forest"),
    Model::new("boosted_trees", "boosted trees"),
];
