//! The parameters of the ops in which each element of a line depends on many others.

/// See [`Op::Scan`](super::Op::Scan).
#[derive(Clone, Copy, Debug)]
pub struct Scan {
    /// How the total so far takes in the next element.
    pub accumulation: Accumulation,
    /// The axis that it runs along.
    pub axis: usize,
    /// Whether it starts at the end.
    pub reverse: bool,
    /// Whether each total leaves out the element in its own place.
    pub exclusive: bool,
}

/// A running total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the usual functions go by their usual names")]
pub enum Accumulation {
    Sum,
    Product,
    /// Floats only.
    LogSumExp,
}

/// See [`Op::Fourier`](super::Op::Fourier).
#[derive(Clone, Copy, Debug)]
pub struct Fourier {
    /// Whether it goes from a spectrum to a signal, and so divides by the length.
    pub inverse: bool,
    /// Whether the signal is real, and the spectrum has only its first `length / 2 + 1` entries.
    pub onesided: bool,
}

/// The sizes of one line of a [`Fourier`] transform.
#[derive(Clone, Copy, Debug)]
pub struct FourierLine {
    /// The length of the signal.
    pub length: usize,
    /// The input's numbers, and the parts of each: 1 if they are real, and 2 if they are complex.
    pub input: [usize; 2],
    /// The same for the output.
    pub output: [usize; 2],
}

impl FourierLine {
    /// From the shapes of a node's input and output.
    pub fn new(input: &[usize], output: &[usize]) -> Self {
        let last_two = |shape: &[usize]| *shape.last_chunk::<2>().expect("a line has two axes");
        let (input, output) = (last_two(input), last_two(output));
        Self {
            length: input[0].max(output[0]),
            input,
            output,
        }
    }
}
