//! The triangular filters that turn a spectrum into the mel scale.

use super::prelude::*;
use crate::onnx::tensor;

pub const OPERATORS: &[Operator] =
    &[Operator::new("MelWeightMatrix", 5, filters).with(&["output_datatype"])];

fn filters(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let mut count = |input, what| length(graph.number(call.input(input)?, what)?, what);
    let (filters, points, rate) = (
        count(0, "num_mel_bins")?,
        count(1, "dft_length")?,
        count(2, "sample_rate")?,
    );
    let mut mel = |input, what| -> Result<f64> {
        Ok((graph.number::<f64>(call.input(input)?, what)? / 700.0).ln_1p())
    };
    let (low, high) = (mel(3, "lower_edge_hertz")?, mel(4, "upper_edge_hertz")?);

    // The bin of the spectrum in which each filter starts. It peaks where the next one starts.
    let start = |filter: usize| {
        let hertz = 700.0 * (low + (high - low) * filter as f64 / (filters + 2) as f64).exp_m1();
        ((points + 1) as f64 * hertz / rate as f64).floor()
    };
    let weight = |index: usize| {
        let bin = (index / filters) as f64;
        match [0, 1, 2].map(|next| start(index % filters + next)) {
            [_, peak, _] if bin == peak => 1.0,
            [first, peak, _] if bin < peak => ((bin - first) / (peak - first)).max(0.0),
            [_, peak, end] => ((end - bin) / (end - peak)).max(0.0),
        }
    };
    let matrix = graph.literal(&[points / 2 + 1, filters], (0..).map(weight))?;
    let to = tensor::element_type(call.attributes.int_or("output_datatype", 1)?)?;
    Ok(vec![graph.cast(matrix, to)?])
}
