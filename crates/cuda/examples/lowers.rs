//! Says whether the GPU back end has kernels for models, without a card.
//!
//! It reads a path from each line of its input, and answers with `yes` or the refusal. With
//! `--operators` it lists the ONNX operators instead. `docs/operators.md` is made from both.

use std::error::Error;
use std::io;
use std::path::Path;

use microtome::ModelSource;
use microtome_compiler::{Budget, Dimension, ImportOptions, Model, Port, supported_operators};
use microtome_cuda::{Precision, lower};

fn main() -> io::Result<()> {
    if std::env::args().any(|argument| argument == "--operators") {
        let mut names = supported_operators();
        names.extend(microtome::text_operators().map(str::to_owned));
        names.sort_unstable();
        println!("{}", names.join("\n"));
        return Ok(());
    }
    for path in io::stdin().lines() {
        match check(Path::new(&path?)) {
            Ok(()) => println!("yes"),
            Err(refusal) => println!("{refusal}"),
        }
    }
    Ok(())
}

fn check(path: &Path) -> Result<(), Box<dyn Error>> {
    let budget = Budget::new(usize::MAX);
    let source = ModelSource::from_file(path)?;
    let model = Model::import(source.device_bytes()?, ImportOptions::default(), &budget)?;
    let shapes: Vec<_> = model.inputs().iter().map(shape).collect();
    lower(&model.bind(&shapes)?, Precision::F32)?;
    Ok(())
}

/// The declared shape. A file writes an empty axis as an open one without a name.
fn shape(port: &Port) -> Vec<usize> {
    let length = |dimension: &Dimension| match dimension {
        Dimension::Fixed(length) => *length,
        Dimension::Open(name) if name.is_empty() => 0,
        Dimension::Open(_) => 2,
    };
    port.shape.iter().flatten().map(length).collect()
}
