//! Large files, whose weights are read only as they are sent.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use microtome::{DeviceOptions, ElementType, ErrorKind, ModelSource, Session, Tensor};
use microtome_compiler::builder::ModelBuilder;
use microtome_conformance::models::{TABLE_ENTRIES, affine, tables};
use microtome_conformance::rig::*;

use crate::alone;

fn last_entry(source: &ModelSource) -> f32 {
    let session = Session::new(open(&DeviceOptions::embedded()), source).unwrap();
    let index = Tensor::new(&[1], &[-1_i64]).unwrap();
    session.run(&[index]).unwrap()[0].as_slice().unwrap()[0]
}

#[test]
fn a_source_outlives_its_files_name_and_notices_a_write() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, tables(1.0)).unwrap();
    let [source, held] = [(); 2].map(|()| ModelSource::from_file(&path).unwrap());
    assert!(held.as_bytes().unwrap() == tables(1.0));
    let mut writer = File::options().append(true).open(&path).unwrap();
    let expected = (1 + 3 * (TABLE_ENTRIES - 1)) as f32;

    fs::remove_file(&path).unwrap();
    assert_eq!(last_entry(&source), expected);

    writer.write_all(b"more").unwrap();
    let (device, [_queue]) = start(&DeviceOptions::embedded(), 1);
    check_refused(device.load(&source), ErrorKind::Io, "has changed");
    assert_eq!(last_entry(&held), expected);
}

#[test]
fn a_large_file_that_is_cut_is_said_to_be_cut() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, &tables(1.0)[..4 << 20]).unwrap();

    let source = ModelSource::from_file(&path);

    check_refused(source, ErrorKind::InvalidModel, "cut short");
}

fn status_bytes(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kibibytes = line.unwrap().trim_end_matches("kB").trim();
    kibibytes.parse::<usize>().unwrap() << 10
}

fn write_layers(path: &Path, count: usize, width: usize) {
    let mut model = ModelBuilder::new(17).input("0", ElementType::F32, &[1, width as i64]);
    for layer in 0..count {
        let [input, output] = [layer, layer + 1].map(|layer| layer.to_string());
        let weights = format!("weights{layer}");
        model = model
            .initializer(
                &weights,
                &[width; 2],
                &vec![1.0 / width as f32; width * width],
            )
            .node("MatMul", &[&input, &weights], &[&output], &[]);
    }
    let model = model.output(&count.to_string(), ElementType::F32);
    fs::write(path, model.build()).unwrap();
}

#[test]
fn loading_and_running_take_little_more_than_one_copy_of_the_file() {
    alone(|| {
        const BYTES: usize = 64 << 20;
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        write_layers(&path, 16, 1024);
        let device = open(&DeviceOptions::embedded());
        let ones = [Tensor::new(&[1, 1024], &[1.0_f32; 1024]).unwrap()];

        // This sets the peak to what is resident now.
        fs::write("/proc/self/clear_refs", "5").unwrap();
        let before = status_bytes("VmRSS:");
        let session = Session::new(device, &ModelSource::from_file(&path).unwrap()).unwrap();
        let outputs = session.run(&ones).unwrap();

        let growth = status_bytes("VmHWM:") - before;
        assert!((BYTES / 2..BYTES * 3 / 2).contains(&growth), "{growth}");
        assert_eq!(outputs[0].as_bytes(), ones[0].as_bytes());
    });
}

#[test]
fn a_session_takes_no_working_memory_for_threads_that_never_call() {
    let used = |queue_pairs| {
        let (device, source) = (
            open(&DeviceOptions::embedded().threads(2)),
            ModelSource::from_bytes(affine(1.0)),
        );
        let session = Session::with_queue_pairs(device, &source, queue_pairs).unwrap();
        session
            .run(&[Tensor::new(&[1, 4], &[0.0_f32; 4]).unwrap()])
            .unwrap();
        session.device().info().unwrap().memory_used_bytes
    };
    assert_eq!(used(8), used(1));
}
