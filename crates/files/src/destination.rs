//! The file that results go to.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::{csv, extension, npy, npz};
use crate::array::Array;

/// A path whose extension names a format that can be written.
#[derive(Clone, Debug)]
pub struct Destination {
    path: PathBuf,
    format: OutputFormat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum OutputFormat {
    Npy,
    Npz,
    Csv,
}

impl Destination {
    /// Fails if the extension names no such format.
    pub fn new(path: PathBuf) -> Result<Self> {
        let format = match extension(&path).as_str() {
            "npy" => OutputFormat::Npy,
            "npz" => OutputFormat::Npz,
            "csv" => OutputFormat::Csv,
            _ => bail!("the name must end in .npz, .npy or .csv"),
        };

        Ok(Self { path, format })
    }

    /// Checks, before the model runs, that the outputs can be saved without replacing a source.
    pub fn check<'a>(
        &self,
        output_names: &[String],
        sources: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<()> {
        let path = self.path.display();

        ensure!(
            self.format != OutputFormat::Npy || output_names.len() == 1,
            "{path} can hold one array and the model has the outputs {output_names:?}; \
             write a .npz or .csv file"
        );

        super::check_target(&self.path, sources)
    }

    /// Replaces the file. `note` is called for each name that had to change.
    pub fn write(&self, outputs: &[(String, Array)], note: fn(String)) -> Result<()> {
        super::replace(&self.path, |file| self.encode(outputs, file, note))
    }

    fn encode(&self, outputs: &[(String, Array)], file: &File, note: fn(String)) -> Result<()> {
        let mut writer = BufWriter::new(file);

        match (self.format, outputs) {
            (OutputFormat::Npy, [(_, array)]) => npy::write(array, &mut writer)?,
            (OutputFormat::Npy, _) => bail!("a .npy file holds one array"),
            (OutputFormat::Npz, _) => npz::write(outputs, &mut writer, note)?,
            (OutputFormat::Csv, _) => csv::write(outputs, &mut writer)?,
        }

        Ok(writer.flush()?)
    }
}
