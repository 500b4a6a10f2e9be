//! The walk down a forest's trees.

use super::number::Float;
use super::{Run, Stop, typed};
use crate::ir::{Aggregate, Child, Forest, Test};

pub(super) fn score<T: Float>(run: &Run, forest: &Forest, output: &mut [u8]) -> Result<(), Stop> {
    let (start, combine): (f64, fn(T, T) -> T) = match forest.aggregate {
        Aggregate::Sum => (0.0, T::plus),
        Aggregate::Min => (f64::INFINITY, T::least),
        Aggregate::Max => (f64::NEG_INFINITY, T::greatest),
    };
    let rows = run.input::<T>(0).chunks_exact(run.inputs[0].shape[1]);
    for (scores, features) in typed::<T>(output)
        .chunks_exact_mut(forest.base.len())
        .zip(rows)
    {
        run.proceed()?;
        scores.fill(T::from_f64(start));
        for tree in &forest.trees {
            let votes = &forest.votes[leaf(forest, tree.root, features)..];
            for (score, &vote) in scores[tree.targets.clone()].iter_mut().zip(votes) {
                *score = combine(*score, T::from_f64(vote));
            }
        }
        for (score, &base) in scores.iter_mut().zip(&forest.base) {
            *score = *score + T::from_f64(base);
        }
    }
    Ok(())
}

fn leaf<T: Float>(forest: &Forest, mut child: Child, features: &[T]) -> usize {
    loop {
        let branch = match child {
            Child::Leaf(votes) => return votes as usize,
            Child::Branch(index) => &forest.branches[index as usize],
        };
        let feature = features[branch.feature as usize].to_f64();
        let passes = match branch.test {
            _ if feature.is_nan() => branch.nan_passes,
            Test::LessOrEqual => feature <= branch.threshold,
            Test::Equal => feature == branch.threshold,
        };
        child = if passes { branch.pass } else { branch.fail };
    }
}
