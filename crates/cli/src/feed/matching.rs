//! Decides which file, array or column feeds which input.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::arguments::{Source, names};
use super::input::Input;
use crate::array::Array;
use crate::files::csv::{Table, Words};
use crate::files::{self, Contents};
use crate::terminal::{self, counted};

/// Reads one array for each input, in the model's order and with its types.
///
/// Names on the command line are matched first, then names in or of the files. What is left goes
/// to the remaining inputs in order.
pub fn read(sources: &[Source], inputs: &[Input]) -> Result<Vec<Array>> {
    let mut feed = Feed {
        inputs,
        arrays: vec![None; inputs.len()],
    };

    let (named, unnamed): (Vec<_>, Vec<_>) =
        sources.iter().partition(|source| source.input.is_some());
    let mut leftovers = Vec::new();

    for source in named.into_iter().chain(unnamed) {
        let path = source.path.as_path();
        let contents =
            read_file(path, inputs).with_context(|| format!("cannot read {}", path.display()))?;

        let leftover = match source.input {
            Some(index) => feed.fill(index, contents, path).map(|()| None),
            None => feed.fill_by_name(contents, path),
        };

        let leftover = leftover.with_context(|| path.display().to_string())?;
        leftovers.extend(leftover.map(|contents| (contents, path)));
    }

    for (contents, path) in leftovers {
        feed.fill_in_order(contents, path)
            .with_context(|| path.display().to_string())?;
    }

    let missing: Vec<_> = feed
        .unfilled()
        .into_iter()
        .map(|index| &inputs[index])
        .collect();
    ensure!(
        missing.is_empty(),
        "nothing feeds the model's input {}; add --input NAME=FILE",
        names(missing)
    );

    Ok(feed.arrays.into_iter().flatten().collect())
}

fn read_file(path: &Path, inputs: &[Input]) -> Result<Contents> {
    let strings = inputs.iter().find_map(|input| input.strings.as_ref());
    let takes_text = strings.is_some_and(|strings| {
        inputs
            .iter()
            .any(|input| strings.reads_as_text(&input.name))
    });
    let words = Words {
        column_names: inputs.iter().map(|input| input.name.as_str()).collect(),
        is_value: &|text| takes_text || strings.is_some_and(|strings| strings.code(text).is_some()),
        is_free_text: takes_text,
    };
    let contents = files::read(path, strings.and(Some(&words)))?;

    if let Contents::Table(table) = &contents {
        for note in table.notes() {
            terminal::note(format_args!("{}: {note}", path.display()));
        }
    }

    Ok(contents)
}

struct Feed<'a> {
    inputs: &'a [Input],
    arrays: Vec<Option<Array>>,
}

impl Feed<'_> {
    fn unfilled(&self) -> Vec<usize> {
        (0..self.inputs.len())
            .filter(|&index| self.arrays[index].is_none())
            .collect()
    }

    fn unfilled_named(&self, name: &str) -> Option<usize> {
        self.unfilled()
            .into_iter()
            .find(|&index| self.inputs[index].name == name)
    }

    /// Feeds one input from a file.
    fn fill(&mut self, index: usize, contents: Contents, path: &Path) -> Result<()> {
        let input = &self.inputs[index];
        let name = &input.name;
        ensure!(
            self.arrays[index].is_none(),
            "input {name:?} is given twice"
        );

        let array = match contents {
            Contents::Array(_, array) => input.fit_array(array)?,
            Contents::Archive(mut members) => {
                let position = members.iter().position(|(key, _)| key == name);
                let Some(position) = position.or((members.len() == 1).then_some(0)) else {
                    bail!(
                        "no array is named {name:?}; the file holds {:?}",
                        keys(&members)
                    );
                };

                fit_member(input, members.swap_remove(position))?
            }
            Contents::Table(table) => match column_for(input, &table)? {
                Some(column) => {
                    note_unused_columns(&table, &[column], path);
                    fit_columns(input, &table, column..column + 1)?
                }
                None => fit_columns(input, &table, table.columns())?,
            },
        };

        self.arrays[index] = Some(array);
        Ok(())
    }

    /// Feeds the inputs that a file names, or returns the file's contents if it names none.
    fn fill_by_name(&mut self, contents: Contents, path: &Path) -> Result<Option<Contents>> {
        let named = match contents {
            Contents::Archive(members)
                if members
                    .iter()
                    .any(|(key, _)| self.unfilled_named(key).is_some()) =>
            {
                return self.fill_from_archive(members, path).map(|()| None);
            }
            Contents::Table(ref table) if self.fill_from_columns(table, path)? => return Ok(None),
            Contents::Array(Some(ref name), _) => self.unfilled_named(name),
            _ => None,
        };

        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        match named.or_else(|| self.unfilled_named(&stem)) {
            Some(index) => self.fill(index, contents, path).map(|()| None),
            None => Ok(Some(contents)),
        }
    }

    fn fill_from_archive(&mut self, members: Vec<Member>, path: &Path) -> Result<()> {
        let mut unused = Vec::new();

        for member in members {
            match self.unfilled_named(&member.0) {
                Some(index) => self.arrays[index] = Some(fit_member(&self.inputs[index], member)?),
                None => unused.push(member.0),
            }
        }

        if !unused.is_empty() {
            terminal::note(format_args!("{}: {unused:?} feed no input", path.display()));
        }

        Ok(())
    }

    /// Feeds each input that a column is named after, and returns whether there was any.
    fn fill_from_columns(&mut self, table: &Table, path: &Path) -> Result<bool> {
        let mut used = Vec::new();

        for index in self.unfilled() {
            let input = &self.inputs[index];

            if let Some(column) = column_for(input, table)? {
                ensure!(
                    !used.contains(&column),
                    "{} resembles the names of two inputs; name each column exactly as its input",
                    table.describe_column(column)
                );

                self.arrays[index] = Some(fit_columns(input, table, column..column + 1)?);
                used.push(column);
            }
        }

        if !used.is_empty() {
            note_unused_columns(table, &used, path);
        }

        Ok(!used.is_empty())
    }

    fn fill_in_order(&mut self, contents: Contents, path: &Path) -> Result<()> {
        let unfilled = self.unfilled();
        let Some(&next) = unfilled.first() else {
            bail!(
                "no input is left for this file; the model has {}",
                names(self.inputs)
            );
        };

        match contents {
            Contents::Archive(members) if members.len() > 1 => {
                // These are the keys that numpy.savez gives to positional arguments.
                let keys = keys(&members);
                let is_positional = (0..)
                    .zip(&keys)
                    .all(|(at, key)| *key == format!("arr_{at}"));
                ensure!(
                    is_positional && members.len() <= unfilled.len(),
                    "the file holds {keys:?} and the model takes {}; name the arrays as the inputs",
                    names(self.inputs)
                );

                for (index, member) in unfilled.into_iter().zip(members) {
                    self.arrays[index] = Some(fit_member(&self.inputs[index], member)?);
                }
                Ok(())
            }
            contents => self.fill(next, contents, path),
        }
    }
}

type Member = (String, Result<Array>);

fn keys(members: &[Member]) -> Vec<&str> {
    members.iter().map(|(key, _)| key.as_str()).collect()
}

fn fit_member(input: &Input, (key, array): Member) -> Result<Array> {
    array
        .and_then(|array| input.fit_array(array))
        .with_context(|| format!("array {key:?}"))
}

/// The column that is the whole of `input`. In `x,y,z`, the first is only a part of a wide `x`.
fn column_for(input: &Input, table: &Table) -> Result<Option<usize>> {
    if input.takes_one_column() {
        table.column_named(&input.name)
    } else {
        Ok(None)
    }
}

fn fit_columns(input: &Input, table: &Table, columns: Range<usize>) -> Result<Array> {
    let shape = input
        .table_shape(table.rows(), columns.len())
        .map_err(|error| {
            // The usual cause is a column of labels or identifiers at one end.
            let ends = [columns.start, columns.end - 1];
            match ends.map(|column| table.column_name(column)) {
                [Some(first), Some(last)] => {
                    anyhow!("{error} (the columns run from {first} to {last})")
                }
                _ => error,
            }
        })?;

    if let Some(strings) = &input.strings {
        let is_text = strings.reads_as_text(&input.name);
        let texts = table.to_texts(columns, &|text| is_text || strings.code(text).is_some())?;
        return Array::of_texts(shape, texts);
    }
    let array = table.to_array(columns, input.element_type)?;
    Ok(Array { shape, ..array })
}

fn note_unused_columns(table: &Table, used: &[usize], path: &Path) {
    if let Some(first) = table.columns().find(|column| !used.contains(column)) {
        terminal::note(format_args!(
            "{}: left out {} that no input is named after, from {}",
            path.display(),
            counted(table.columns().len() - used.len(), "column"),
            table.describe_column(first)
        ));
    }
}
