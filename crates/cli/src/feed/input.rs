//! What one of a model's inputs takes, and how a file's shape is fitted to it.

use anyhow::{Result, bail, ensure};
use microtome::{Dimension, ElementType, TensorInfo, Vocabulary};

use crate::array::Array;
use crate::terminal::counted;

/// The length of an axis, or `None` where it is open.
pub type Axis = Option<usize>;

#[derive(Clone, Debug)]
pub struct Input {
    pub name: String,
    pub element_type: ElementType,
    /// `None` where even the rank is unknown.
    pub shape: Option<Vec<Axis>>,
    /// Present if it takes strings.
    pub strings: Option<Vocabulary>,
}

impl Input {
    pub fn new(info: &TensorInfo) -> Self {
        let axis = |dimension: &Dimension| match dimension {
            Dimension::Fixed(length) => Some(*length),
            _ => None,
        };

        Self {
            name: info.name.clone(),
            element_type: info.element_type,
            shape: info
                .shape
                .as_ref()
                .map(|shape| shape.iter().map(axis).collect()),
            strings: None,
        }
    }

    /// Whether the first axis may count samples.
    pub fn has_batch_axis(&self) -> bool {
        self.shape
            .as_ref()
            .is_none_or(|axes| matches!(axes.first(), Some(None | Some(1))))
    }

    /// Fixes the open axes, as `--shape` does.
    pub fn bind(&mut self, shape: &[usize]) -> Result<()> {
        if let Some(axes) = &self.shape {
            ensure!(
                matches(axes, shape),
                "--shape gives {:?} the shape {shape:?}, the model takes {}",
                self.name,
                describe(axes)
            );
        }

        self.shape = Some(shape.iter().copied().map(Some).collect());
        Ok(())
    }

    /// Whether one column of a table can be the whole input.
    pub fn takes_one_column(&self) -> bool {
        let axes = self.shape.as_deref().unwrap_or_default();
        axes.iter().skip(1).all(|axis| *axis == Some(1))
    }

    /// Casts an array, and gives it a batch axis or other axes of length 1 if it lacks them.
    pub fn fit_array(&self, mut array: Array) -> Result<Array> {
        if let Some(axes) = &self.shape {
            array.shape = match array_shape(&any_rows(axes), &array.shape) {
                Some(shape) => shape,
                None => match (&axes[..], &array.shape[..]) {
                    ([_, Some(wanted)], [_, found]) if wanted != found => {
                        bail!(self.wrong_columns(*found, *wanted))
                    }
                    _ => bail!(
                        "input {:?} has the shape {:?}, the model takes {}",
                        self.name,
                        array.shape,
                        describe(axes)
                    ),
                },
            };
        }

        match (&self.strings, &array.texts) {
            (Some(_), Some(_)) => Ok(array),
            (Some(_), None) => bail!(
                "input {:?} takes strings, and the array holds {}",
                self.name,
                array.element_type
            ),
            (None, _) => array.cast(self.element_type),
        }
    }

    /// The shape that a table of `rows` by `columns` stands for.
    pub fn table_shape(&self, rows: usize, columns: usize) -> Result<Vec<usize>> {
        let Some(axes) = &self.shape else {
            return Ok(vec![rows, columns]);
        };

        let name = &self.name;
        let open = axes.iter().filter(|axis| axis.is_none()).count();
        let found = table_shape(axes, rows, columns)
            .or_else(|| table_shape(&any_rows(axes), rows, columns));

        // If the columns leave a second open axis at 1, the rows could equally run along that axis.
        let is_ambiguous = |shape: &[usize]| {
            let mut inner = axes.iter().zip(shape).skip(1);
            axes.len() > 2 && open > 1 && rows > 1 && inner.any(|pair| pair == (&None, &1))
        };

        let row_axes = axes.get(1..).unwrap_or_default();
        match (found, row_axes.iter().copied().product::<Axis>()) {
            (Some(shape), _) if !is_ambiguous(&shape) => Ok(shape),
            (_, Some(wanted)) if wanted != columns => bail!(self.wrong_columns(columns, wanted)),
            (_, wanted) => bail!(
                "input {name:?} has {} of {}, the model takes {}{}",
                counted(rows, "row"),
                counted(columns, "column"),
                describe(axes),
                if wanted.is_none() {
                    "; say which shape is meant with --shape"
                } else {
                    ""
                }
            ),
        }
    }

    fn wrong_columns(&self, found: usize, wanted: usize) -> String {
        let columns = counted(found, "column");
        format!(
            "input {:?} has {columns}, the model takes {wanted}",
            self.name
        )
    }
}

/// Prints axes as `[?, 32]`.
fn describe(axes: &[Axis]) -> String {
    let text = |axis: &Axis| axis.map_or("?".to_owned(), |length| length.to_string());
    format!("[{}]", axes.iter().map(text).collect::<Vec<_>>().join(", "))
}

fn matches(axes: &[Axis], shape: &[usize]) -> bool {
    let fits = |(axis, length): (&Axis, &usize)| axis.is_none_or(|fixed| fixed == *length);
    axes.len() == shape.len() && axes.iter().zip(shape).all(fits)
}

/// A batch that is fixed at 1 takes any number of rows, one after another.
fn any_rows(axes: &[Axis]) -> Vec<Axis> {
    match axes {
        [Some(1), rest @ ..] => [&[None], rest].concat(),
        _ => axes.to_vec(),
    }
}

fn array_shape(axes: &[Axis], shape: &[usize]) -> Option<Vec<usize>> {
    let batched = [&[1], shape].concat();

    if matches(axes, shape) {
        return Some(shape.to_vec());
    } else if matches(axes, &batched) {
        return Some(batched);
    }

    let Some((batch, row_axes)) = axes.split_first() else {
        return shape.iter().all(|&length| length == 1).then(Vec::new);
    };

    // At equal rank, moving an axis of length 1 could hide a transposed array.
    let row_shape: Vec<usize> = row_axes.iter().copied().collect::<Option<_>>()?;
    let squeezed = |shape: &[usize]| -> Vec<usize> {
        shape
            .iter()
            .copied()
            .filter(|&length| length != 1)
            .collect()
    };

    [shape, &batched]
        .into_iter()
        .filter_map(<[usize]>::split_first)
        .filter(|_| axes.len() != shape.len())
        .filter(|(rows, _)| batch.is_none_or(|fixed| fixed == **rows))
        .find(|(_, rest)| squeezed(rest) == squeezed(&row_shape))
        .map(|(rows, _)| [&[*rows], &row_shape[..]].concat())
}

/// Gives the leading axes to the table's rows and the rest to its columns.
fn table_shape(axes: &[Axis], rows: usize, columns: usize) -> Option<Vec<usize>> {
    let split_at = |axes: &[Axis], at: usize| {
        Some([solve(&axes[..at], rows)?, solve(&axes[at..], columns)?].concat())
    };

    // A lone row or column is one sample. Otherwise a row of twice the width would pass for two.
    let one_sample = match axes {
        [None, rest @ ..] if !rest.is_empty() => [&[Some(1)], rest].concat(),
        _ => axes.to_vec(),
    };

    (1..axes.len())
        .find_map(|at| split_at(axes, at))
        .or_else(|| split_at(&one_sample, axes.len()))
        .or_else(|| split_at(&one_sample, 0))
}

/// The only lengths of `axes` that multiply to `total`.
fn solve(axes: &[Axis], total: usize) -> Option<Vec<usize>> {
    let fixed = axes
        .iter()
        .flatten()
        .try_fold(1_usize, |product, &length| product.checked_mul(length))?;
    let open = axes.iter().filter(|axis| axis.is_none()).count();
    let remaining = total
        .checked_div(fixed)
        .filter(|_| total.is_multiple_of(fixed))?;

    (open == 1 || remaining == 1)
        .then(|| axes.iter().map(|axis| axis.unwrap_or(remaining)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Zero stands for an open axis.
    fn input(shape: &[usize]) -> Input {
        Input {
            name: "x".to_owned(),
            element_type: ElementType::U8,
            shape: Some(
                shape
                    .iter()
                    .map(|&length| (length > 0).then_some(length))
                    .collect(),
            ),
            strings: None,
        }
    }

    fn fit(model: &[usize], file: &[usize]) -> Option<Vec<usize>> {
        let array = Array::new(
            ElementType::U8,
            file.to_vec(),
            vec![0; file.iter().product()],
        );

        input(model).fit_array(array).ok().map(|array| array.shape)
    }

    #[test]
    fn a_table_takes_the_shape_of_its_input() {
        let shape = |model, rows, columns| input(model).table_shape(rows, columns).unwrap();

        assert_eq!(shape(&[0, 1, 8, 8], 5, 64), [5, 1, 8, 8]);
        assert_eq!(shape(&[0, 20, 16], 40, 16), [2, 20, 16]);
        assert_eq!(shape(&[0, 0, 16], 2, 320), [2, 20, 16]);
        assert_eq!(shape(&[1, 0, 16], 20, 16), [1, 20, 16]);
        assert_eq!(shape(&[0, 32], 32, 1), [1, 32]);
        assert_eq!(shape(&[1, 32], 3, 32), [3, 32]);
        assert_eq!(shape(&[2, 3], 1, 6), [2, 3]);
        assert_eq!(shape(&[0], 1, 4), [4]);
        assert_eq!(shape(&[], 1, 1), [0; 0]);
    }

    #[test]
    fn a_table_whose_element_count_fits_only_by_chance_is_refused() {
        let message = |model, rows, columns| {
            input(model)
                .table_shape(rows, columns)
                .unwrap_err()
                .to_string()
        };

        assert_eq!(
            message(&[0, 32], 32, 31),
            "input \"x\" has 31 columns, the model takes 32"
        );
        assert_eq!(
            message(&[0, 32], 1, 64),
            "input \"x\" has 64 columns, the model takes 32"
        );
        assert_eq!(
            message(&[0, 32], 64, 1),
            "input \"x\" has 1 column, the model takes 32"
        );
        assert!(message(&[0, 0, 16], 20, 16).contains("--shape"));
        assert!(message(&[0, 3, 0, 0], 1, 48).contains("--shape"));
    }

    #[test]
    fn an_array_gains_axes_of_length_one_and_nothing_else() {
        assert_eq!(fit(&[0, 32], &[32]), Some(vec![1, 32]));
        assert_eq!(fit(&[0, 1], &[7]), Some(vec![7, 1]));
        assert_eq!(fit(&[0, 1, 8, 8], &[5, 8, 8]), Some(vec![5, 1, 8, 8]));
        assert_eq!(fit(&[0, 1, 8, 8], &[8, 8]), Some(vec![1, 1, 8, 8]));
        assert_eq!(fit(&[], &[1]), Some(vec![]));

        assert_eq!(fit(&[0, 32], &[32, 1]), None);
        assert_eq!(fit(&[0, 3, 8, 8], &[1, 8, 8, 3]), None);
    }
}
