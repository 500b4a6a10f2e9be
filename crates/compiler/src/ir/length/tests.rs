use super::{Length, Symbol};

fn axis(index: usize) -> Length {
    let is_axis = true;
    Symbol { index, is_axis }.into()
}

/// A random expression, and what plain integer arithmetic makes of it.
fn expression(random: &mut fastrand::Rng, symbols: &[Option<i64>], depth: u32) -> (Length, i64) {
    if depth == 0 {
        let (index, number) = (random.usize(..3), random.i64(-9..10));
        let is_axis = index < 2;
        return match random.bool() {
            true => (Symbol { index, is_axis }.into(), symbols[index].unwrap()),
            false => (number.into(), number),
        };
    }
    let (a, x) = expression(random, symbols, depth - 1);
    let other_depth = random.u32(..depth);
    let (b, y) = expression(random, symbols, other_depth);
    let divisor = random.i64(1..9);
    match random.u8(..9) {
        0 => (a + b, x + y),
        1 => (a - b, x - y),
        2 => (a * b, x * y),
        3 => (a.minimum(b), x.min(y)),
        4 => (a.maximum(b), x.max(y)),
        5 if y > 0 => (a.floor_div(b), x.div_euclid(y)),
        6 => (a.ceil_div(divisor), -(-x).div_euclid(divisor)),
        7 => (a.remainder(divisor), x.rem_euclid(divisor)),
        _ => (a.floor_div(divisor), x.div_euclid(divisor)),
    }
}

#[test]
fn simplifying_keeps_the_value_and_bounds_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let symbols = [random.i64(1..4), random.i64(1..14), random.i64(-13..14)].map(Some);
        let (length, expected) = expression(&mut random, &symbols, 4);

        assert_eq!(length.evaluate(&symbols), Some(expected), "{length}");
        assert!(!length.is_at_least(expected + 1), "{length}");
        assert!(!length.is_at_most(expected - 1), "{length}");
    }
}

#[test]
fn the_usual_shapes_of_models_come_out_simple() {
    let (batch, steps) = (axis(0), axis(1));
    let halved = |length: Length| (length - 1).floor_div(2) + 1;

    let elements = &batch * (&steps + 3) * 384;
    assert_eq!(elements.floor_div(&batch * (&steps + 3) * 12), 32.into());
    assert_eq!(halved(halved(steps.clone())), steps.ceil_div(4));
    assert_eq!(steps.minimum(i64::MAX).maximum(0), steps);
    assert_eq!(steps.minimum(512).minimum(&steps), steps.minimum(512));
}

#[test]
fn an_expression_stops_growing() {
    let huge = (0..200).fold(axis(0), |length, _| (&length + axis(1)) * &length);

    assert!(huge.is_too_large());
    assert!(!(&huge - &huge).is(0));
    assert_eq!(huge.evaluate(&[Some(1), Some(1)]), None);
}
