//! The name under which the operator sees a model that came without a label.

/// What exporters call every graph.
const DEFAULT_GRAPH_NAMES: [&str; 8] = [
    "",
    "graph",
    "main_graph",
    "model",
    "tf2onnx",
    "torch-jit-export",
    "torch_jit",
    "ONNX(Pipeline)",
];

/// A checksum that tells model files apart, and is the same for every tenant that loads one.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint(u32);

impl Fingerprint {
    /// A large file is only sampled, so that the time does not grow with its size.
    pub(super) fn of(file: &[u8]) -> Self {
        const SAMPLES: usize = 256;
        const SAMPLE_BYTES: usize = 1024;

        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&(file.len() as u64).to_le_bytes());
        for part in file.chunks((file.len() / SAMPLES).max(SAMPLE_BYTES)) {
            checksum.update(&part[..part.len().min(SAMPLE_BYTES)]);
        }
        Self(checksum.finalize())
    }
}

/// The graph's name, followed by the file's fingerprint if that name is an exporter's default.
pub(super) fn of_graph(name: &str, Fingerprint(checksum): Fingerprint) -> String {
    match DEFAULT_GRAPH_NAMES.contains(&name) {
        true => format!("{name}#{checksum:08x}"),
        false => name.to_owned(),
    }
}
