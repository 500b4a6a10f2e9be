//! Models of the ops that resize, sample, sort, scan, transform and scatter.

use microtome_compiler::builder::Attribute;
use microtome_convert::ElementType::{self, F32, F64, I32, I64, U64};

use super::{Network, cast};

/// All the elements of `parts`, as one output.
pub fn joined(
    net: &mut Network,
    parts: &[String],
    element_type: ElementType,
) -> (String, ElementType) {
    let flat = net.constant(&[1], &[-1_i64]);
    let parts = Vec::from_iter(
        parts
            .iter()
            .map(|part| net.node("Reshape", &[part, &flat], &[])),
    );
    let parts = Vec::from_iter(parts.iter().map(String::as_str));
    (
        net.node("Concat", &parts, &[("axis", 0_i64.into())]),
        element_type,
    )
}

pub fn resizes(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[2, 3, 9, 14]);
    let channels_last = net.convolution(&x, &[8, 3, 1, 1], &[]);
    let scales = net.constant(&[4], &[1_f32, 1.0, 2.0, 0.4]);
    let region = net.constant(&[8], &[0_f32, 0.0, -0.2, 0.1, 1.0, 1.0, 0.9, 1.3]);

    let mut parts = Vec::new();
    for mode in ["nearest", "linear", "cubic"] {
        let transformations = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners \
            asymmetric tf_half_pixel_for_nn tf_crop_and_resize";
        for (index, transformation) in (0_i64..).zip(transformations.split(' ')) {
            let attributes = [
                ("mode", mode.into()),
                ("coordinate_transformation_mode", transformation.into()),
                ("antialias", (index % 2).into()),
                ("exclude_outside", i64::from(index == 1).into()),
                ("extrapolation_value", 0.5_f32.into()),
            ];
            let input = if index < 3 { &x } else { &channels_last };
            parts.push(net.node("Resize", &[input, &region, &scales], &attributes));
        }
    }
    joined(net, &parts, F32)
}

pub fn grid_samples(net: &mut Network) -> (String, ElementType) {
    let mut parts = Vec::new();
    for (image, grid) in [
        (&[2, 3, 5, 7][..], &[2, 6, 9, 2][..]),
        (&[1, 2, 3, 4, 5], &[1, 2, 3, 4, 3]),
    ] {
        let (x, grid) = (net.input(image), net.input(grid));
        // Doubling is exact at every precision.
        let grid = net.with_scalar("Mul", &grid, 2.0);
        for mode in ["nearest", "linear", "cubic"] {
            for (index, padding) in (0_i64..).zip(["zeros", "border", "reflection"]) {
                let attributes = [
                    ("mode", mode.into()),
                    ("padding_mode", padding.into()),
                    ("align_corners", (index % 2).into()),
                ];
                parts.push(net.node("GridSample", &[&x, &grid], &attributes));
            }
        }
    }
    joined(net, &parts, F32)
}

/// Its first input is which of 9 images each box is on.
pub fn roi_aligns(net: &mut Network) -> (String, ElementType) {
    let (images, x, boxes) = (
        net.typed_input(I64, &[12]),
        net.input(&[9, 5, 11, 13]),
        net.input(&[12, 4]),
    );
    let parts = [
        ("avg", 2_i64, "half_pixel"),
        ("avg", 0, "output_half_pixel"),
        ("max", 0, "half_pixel"),
    ];
    let parts = parts.map(|(mode, ratio, transformation)| {
        let attributes = [
            ("mode", mode.into()),
            ("sampling_ratio", ratio.into()),
            ("coordinate_transformation_mode", transformation.into()),
            ("spatial_scale", 16_f32.into()),
            ("output_height", 3_i64.into()),
            ("output_width", 2_i64.into()),
        ];
        net.node("RoiAlign", &[&x, &boxes, &images], &attributes)
    });
    joined(net, &parts, F32)
}

/// The integers have many ties.
pub fn rankings(net: &mut Network) -> (String, ElementType) {
    let (floats, integers) = (net.input(&[2, 5000]), net.typed_input(I32, &[2, 70, 3]));
    let picks = [
        (&floats, 50_i64, 1_i64),
        (&floats, 5000, 0),
        (&integers, 30, 1),
        (&integers, 1, 0),
    ];
    let parts = picks.map(|(x, count, largest)| {
        let count = net.constant(&[1], &[count]);
        let attributes = [("axis", 1_i64.into()), ("largest", largest.into())];
        net.second_output("TopK", &[x, &count], &attributes)
    });
    joined(net, &parts, I64)
}

pub fn scans(net: &mut Network) -> (String, ElementType) {
    let (x, integers) = (net.input(&[3, 70, 5]), net.typed_input(I32, &[2, 9, 3]));
    let mut parts = Vec::new();
    for (axis, reverse, exclusive) in [(0_i64, 0_i64, 1_i64), (1, 1, 0), (2, 1, 1)] {
        let attributes = [("reverse", reverse.into()), ("exclusive", exclusive.into())];
        let axis = net.constant(&[], &[axis]);
        parts.push(net.node("CumSum", &[&x, &axis], &attributes));
        parts.push(net.node("CumProd", &[&x, &axis], &attributes));
        let sums = net.node("CumSum", &[&integers, &axis], &attributes);
        parts.push(cast(net, &sums, F32));
    }
    parts.push(net.node("LogCumSumExp", &[&x], &[("axis", 1_i64.into())]));
    joined(net, &parts, F32)
}

pub fn transforms(net: &mut Network) -> (String, ElementType) {
    let (real, complex) = (net.input(&[3, 400, 1]), net.input(&[2, 2 * 37, 2]));
    let kinds = [
        (&real, 0_i64, 1_i64),
        (&complex, 0, 0),
        (&complex, 1, 0),
        (&complex, 1, 1),
    ];
    let parts = kinds.map(|(x, inverse, onesided)| {
        net.node(
            "DFT",
            &[x],
            &[("inverse", inverse.into()), ("onesided", onesided.into())],
        )
    });
    joined(net, &parts, F32)
}

/// Its first input indexes 9 entries, many of them several times.
pub fn scatters(net: &mut Network) -> (String, ElementType) {
    let (indices, x, updates) = (
        net.typed_input(I64, &[2, 20, 3]),
        net.input(&[2, 9, 3]),
        net.input(&[2, 20, 3]),
    );
    let axis = || ("axis", Attribute::from(1_i64));
    let mut parts = vec![net.node("GatherElements", &[&x, &indices], &[axis()])];
    for reduction in ["none", "add", "mul", "min", "max"] {
        let attributes = [axis(), ("reduction", reduction.into())];
        parts.push(net.node("ScatterElements", &[&x, &indices, &updates], &attributes));
    }

    let (rows, table, updates) = (
        net.typed_input(I64, &[2, 6, 1]),
        net.input(&[9, 3]),
        net.input(&[2, 6, 3]),
    );
    parts.push(net.node("GatherND", &[&x, &rows], &[("batch_dims", 1_i64.into())]));
    for reduction in ["none", "add"] {
        parts.push(net.node(
            "ScatterND",
            &[&table, &rows, &updates],
            &[("reduction", reduction.into())],
        ));
    }
    joined(net, &parts, F32)
}

pub fn rare_functions(net: &mut Network) -> (String, ElementType) {
    let x = net.typed_input(F64, &[3, 11]);
    let parts = [
        "Acos", "Asin", "Asinh", "Atan", "Atanh", "Sinh", "Tan", "Cosh",
    ];
    let mut parts = parts.map(|operator| net.apply(operator, &x)).to_vec();
    let greater_than_one = parts[parts.len() - 1].clone();
    parts.push(net.apply("Acosh", &greater_than_one));
    joined(net, &parts, F64)
}

pub fn bits(net: &mut Network) -> (String, ElementType) {
    let (x, counts) = (net.typed_input(F64, &[4, 6]), net.typed_input(U64, &[6]));
    let words = net.node("BitCast", &[&x], &[("to", i64::from(U64.to_onnx()).into())]);
    let operators = ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Mod"];
    let mut parts = operators
        .map(|operator| net.node(operator, &[&words, &counts], &[]))
        .to_vec();
    for direction in ["LEFT", "RIGHT"] {
        parts.push(net.node(
            "BitShift",
            &[&words, &counts],
            &[("direction", direction.into())],
        ));
    }
    joined(net, &parts, U64)
}
