use microtome_compiler::Budget;
use zerocopy::{IntoBytes, transmute};

use super::*;

const ROWS: [usize; 12] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 31, 200];
const COLUMNS: [usize; 10] = [1, 7, 8, 9, 16, 25, 44, 57, 64, 123];

/// Runs `check(set, rows, columns)` on both paths, over sizes that reach every shape of tile.
fn for_each_size(mut check: impl FnMut(InstructionSet, usize, usize)) {
    for set in InstructionSet::all() {
        for rows in ROWS {
            for columns in COLUMNS {
                check(set, rows, columns);
            }
        }
    }
}

/// Multiplies a plain matrix of words by weights that are `[column][depth]` words.
fn multiply<A: Arithmetic, E: Epilogue>(
    set: InstructionSet,
    input: &[u8],
    weights: &[u8],
    depth: usize,
    epilogue: &mut E,
) {
    let budget = Budget::new(usize::MAX);
    let (words, _) = weights.as_chunks::<WORD>();
    let rows = input.len() / WORD / depth;
    let word = |column, word| words[column * depth + word];
    let weights = Packed::new(words.len() / depth, depth, &budget, word).unwrap();
    let product = Product {
        input,
        patches: &Patches::matrix(depth * WORD, depth),
        rows,
        weights: weights.panels(),
        cancelled: &AtomicBool::new(false),
    };
    product.run::<A, E>(set, Team::ALONE, epilogue);
}

#[test]
fn floats_match_a_plain_loop_and_leave_the_gaps_between_rows_alone() {
    const DEPTH: usize = 5;
    let mut random = fastrand::Rng::with_seed(1);
    // Small integers make every sum exact.
    let mut draw =
        |count: usize| -> Vec<f32> { (0..count).map(|_| random.i8(-9..10).into()).collect() };

    for_each_size(|set, rows, columns| {
        let stride = columns + 3;
        let (input, weights, bias) = (draw(rows * DEPTH), draw(columns * DEPTH), draw(columns));
        let mut values = draw(rows * stride);

        let mut expected = values.clone();
        for row in 0..rows {
            for column in 0..columns {
                let sum: f32 = (0..DEPTH)
                    .map(|k| input[row * DEPTH + k] * weights[column * DEPTH + k])
                    .sum();
                let value = &mut expected[row * stride + column];
                *value = (sum + bias[column] + *value).clamp(-90.0, 70.0);
            }
        }

        let mut output = FloatOutput {
            values: values.as_mut_slice().into(),
            stride,
            bias: &bias,
            addend: Addend::Output,
            bounds: Some((-90.0, 70.0)),
        };
        multiply::<Float, _>(
            set,
            input.as_bytes(),
            weights.as_bytes(),
            DEPTH,
            &mut output,
        );
        assert_eq!(
            values,
            expected,
            "{rows} rows of {columns} on {}",
            set.name()
        );
    });
}

#[test]
fn pairs_are_exact_at_the_ends_of_their_range() {
    const DEPTH: usize = 6;
    let mut random = fastrand::Rng::with_seed(2);
    let mut draw = |count: usize| -> Vec<i16> {
        (0..count)
            .map(|_| [-255, 255, 1][random.usize(..3)])
            .collect()
    };

    for_each_size(|set, rows, columns| {
        let (input, weights) = (draw(rows * DEPTH), draw(columns * DEPTH));
        let expected: Vec<f32> = (input.chunks(DEPTH))
            .flat_map(|row| {
                weights
                    .chunks(DEPTH)
                    .map(move |column| row.iter().zip(column))
            })
            .map(|pairs| {
                pairs
                    .map(|(&x, &w)| f32::from(x) * f32::from(w))
                    .sum::<f32>()
                    + 7.0
            })
            .collect();

        let mut values = vec![0.0_f32; rows * columns];
        let mut output = IntegerOutput {
            bytes: values.as_mut_bytes().into(),
            stride: columns,
            bias: &vec![1; columns],
            input_term: (&vec![2; columns], -3),
            weight_term: Some((&vec![3; columns], &vec![4; rows])),
            scales: &vec![1.0; columns],
            target: IntegerTarget::Floats,
        };
        multiply::<Pairs, _>(
            set,
            input.as_bytes(),
            weights.as_bytes(),
            DEPTH / 2,
            &mut output,
        );
        assert_eq!(
            values,
            expected,
            "{rows} rows of {columns} on {}",
            set.name()
        );
    });
}

#[test]
fn quads_are_refused_just_where_the_instruction_would_saturate() {
    assert!(Quads::is_exact([64, 64, -64, -64]));
    assert!(Quads::is_exact([127, -128, 127, 1]));

    assert!(!Quads::is_exact([0, 0, 64, 65]));
    assert!(!Quads::is_exact([-128, -1, 0, 0]));
    assert!(!Quads::is_exact([128, 0, 0, 0]));
}

#[test]
fn requantizing_rounds_ties_to_even_and_saturates() {
    let weights: [[i8; 4]; 7] =
        [1, 3, 5, -1, -3, 127, -128].map(|weight| [weight, 0, 0, weight / 100]);
    for set in InstructionSet::all() {
        let mut bytes = [0; 7];
        let mut output = IntegerOutput {
            bytes: bytes.as_mut_slice().into(),
            stride: 7,
            bias: &[0; 7],
            input_term: (&[0; 7], 0),
            weight_term: None,
            scales: &[0.5; 7],
            target: IntegerTarget::Quantized {
                zero_point: -3,
                low: -128,
                high: 100,
            },
        };
        multiply::<Quads, _>(set, &[1, 0, 0, 255], weights.as_bytes(), 1, &mut output);

        let values: [i8; 7] = transmute!(bytes);
        assert_eq!(values, [-3, -1, -1, -3, -5, 100, -128]);
    }
}

#[test]
#[should_panic = "holds"]
fn an_output_that_is_too_short_is_caught_before_any_write() {
    let mut values = [0.0; 5];
    let mut output = FloatOutput {
        values: values.as_mut_slice().into(),
        stride: 3,
        bias: &[0.0; 3],
        addend: Addend::None,
        bounds: None,
    };
    multiply::<Float, _>(InstructionSet::best(), &[0; 8], &[0; 12], 1, &mut output);
}
