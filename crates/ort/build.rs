//! Keeps the plugin mapped when ONNX Runtime closes it, because the device's threads may still run.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
