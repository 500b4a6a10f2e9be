//! The gate arithmetic of cells with any activations, a clip or peepholes. Its methods do what the
//! functions of [`cells`](crate::kernels::cells) do for the usual ones.

use microtome_compiler::ir::{Constant, Unary};

use crate::kernels::maps::apply_in_place;
use crate::simd::InstructionSet;

pub struct Unusual {
    pub activations: Vec<Unary>,
    pub clip: Option<f32>,
    pub peepholes: Option<Constant>,
}

impl Unusual {
    /// Applies the first or the second activation, after the clip.
    pub fn activate(&self, set: InstructionSet, function: usize, values: &mut [f32]) {
        if let Some(max) = self.clip {
            apply_in_place(set, Unary::Clip { min: -max, max }, values);
        }
        apply_in_place(set, self.activations[function], values);
    }

    pub fn lstm(
        &self,
        set: InstructionSet,
        sums: &mut [f32],
        cell: &mut [f32],
        hidden: &mut [f32],
    ) {
        let mut gates = sums.chunks_exact_mut(hidden.len());
        let [input, output, forget, candidate] =
            std::array::from_fn(|_| gates.next().expect("an LSTM has four gates"));
        let open = |gate: usize, sums: &mut [f32], cell: &[f32]| {
            if let Some(peepholes) = self.peepholes.as_ref().map(Constant::elements::<f32>) {
                let units = peepholes.len() / 3;
                let weights = &peepholes[gate * units..][..units];
                for ((sum, weight), cell) in sums.iter_mut().zip(weights).zip(cell) {
                    *sum += weight * cell;
                }
            }
            self.activate(set, 0, sums);
        };

        open(0, input, cell);
        open(2, forget, cell);
        self.activate(set, 1, candidate);
        let terms = input.iter().zip(&*candidate).zip(&*forget);
        for (cell, ((input, candidate), forget)) in cell.iter_mut().zip(terms) {
            *cell = forget * *cell + input * candidate;
        }
        open(1, output, cell);
        hidden.copy_from_slice(cell);
        apply_in_place(set, self.activations[2], hidden);
        for (hidden, output) in hidden.iter_mut().zip(&*output) {
            *hidden *= output;
        }
    }

    pub fn gru_reset_before(
        &self,
        set: InstructionSet,
        sums: &mut [f32],
        hidden: &[f32],
        passed: &mut [f32],
    ) {
        let width = hidden.len();
        self.activate(set, 0, &mut sums[..2 * width]);
        for ((passed, hidden), reset) in passed.iter_mut().zip(hidden).zip(&sums[width..]) {
            *passed = reset * hidden;
        }
    }

    pub fn gru_reset_after(&self, set: InstructionSet, sums: &mut [f32], projected: &[f32]) {
        let (gates, candidate) = sums.split_at_mut(2 * projected.len());
        self.activate(set, 0, gates);
        let terms = projected.iter().zip(&gates[projected.len()..]);
        for (candidate, (projected, reset)) in candidate.iter_mut().zip(terms) {
            *candidate += reset * projected;
        }
    }

    pub fn gru_update(&self, set: InstructionSet, sums: &mut [f32], hidden: &mut [f32]) {
        let (gates, candidate) = sums.split_at_mut(2 * hidden.len());
        self.activate(set, 1, candidate);
        for ((hidden, update), candidate) in hidden.iter_mut().zip(&*gates).zip(&*candidate) {
            *hidden = (1.0 - update) * candidate + update * *hidden;
        }
    }
}
