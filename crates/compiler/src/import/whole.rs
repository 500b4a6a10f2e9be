//! Imports a whole model, for which only the shapes of the inputs are known, or not even those.

use std::sync::Arc;

use microtome_convert::ElementType;

use super::frame::Frame;
use super::{Choices, Guard, OpenGraph, Source};
use crate::error::{ErrorKind, Need, Result, ensure, quoted};
use crate::ir::{Label, Length, TensorType};
use crate::program::Boundary;
use crate::rewrite::{self, rows};
use crate::{Dimension, Port};

pub struct Whole {
    /// Its operands are the model's inputs.
    pub guard: Guard,
    /// The value of each of the program's switches that it holds for, unless it holds for all.
    pub switches: Vec<bool>,
    pub body: Body,
    /// `None` if they cannot be derived without the data.
    pub outputs: Option<Vec<TensorType<Length>>>,
}

pub enum Body {
    /// With the proof, if there is one, that it treats each row of a batch apart.
    Graph(Arc<OpenGraph>, Option<rows::Proof>),
    /// Data decides something, so the model runs in stages.
    Staged,
}

impl Whole {
    /// The model for the usual lengths of its open axes. `None` if it needs to see them first.
    pub fn for_any_shapes(source: Source) -> Result<Option<Self>> {
        let ports = ports(source);
        if ports.iter().any(|port| port.shape.is_none()) {
            return Ok(None);
        }
        let choices = Choices::default();
        let mut frame = Frame::new(source, &choices, &[])?;
        let error = match attempt(source, &mut frame, &ports, None, &[]) {
            Ok(is_complete) => return finish(source, frame, is_complete, &[]).map(Some),
            Err(error) => error,
        };
        // Some shape may yet mend a mismatch. Nothing mends the rest.
        let is_open = !frame.graph.symbols.values.is_empty();
        match error.need.is_some() || is_open && error.kind() == ErrorKind::InvalidShape {
            true => Ok(None),
            false => Err(error),
        }
    }

    /// The model for these shapes, and for all others that its operators treat alike.
    pub fn for_shapes(source: Source, shapes: &[Vec<usize>], switches: &[bool]) -> Result<Self> {
        let (ports, mut choices) = (ports(source), Choices::default());
        loop {
            let earlier = choices.clone();
            let mut frame = Frame::new(source, &earlier, &[])?;
            match attempt(source, &mut frame, &ports, Some(shapes), switches) {
                Ok(is_complete) => return finish(source, frame, is_complete, switches),
                Err(error) if !choices.fix_symbols(&frame, &error) => return Err(error),
                Err(_) => {}
            }
        }
    }

    /// Whether a model whose first axes are fixed at 1 would work along them if they were longer, as
    /// a time-major recurrent layer does. They are then no batch.
    pub fn works_along_first_axes(source: Source) -> bool {
        let mut ports = ports(source);
        for shape in ports.iter_mut().filter_map(|port| port.shape.as_mut()) {
            if let Some(first) = shape.first_mut() {
                *first = Dimension::Open(String::new());
            }
        }
        let choices = Choices::default();
        Frame::new(source, &choices, &[]).is_ok_and(|mut frame| {
            // The nodes up to any failure are evidence enough.
            drop(attempt(source, &mut frame, &ports, None, &[]));
            frame.graph.simplify_lengths();
            rows::works_along(&frame.graph.graph, &frame.guard().first_axes())
        })
    }
}

fn ports(source: Source) -> Vec<Port> {
    let port = |input: &Boundary| input.port(source.weights);
    source.program.inputs.iter().map(port).collect()
}

/// Imports every step, and says whether it got as far as the outputs.
fn attempt(
    source: Source,
    frame: &mut Frame,
    ports: &[Port],
    shapes: Option<&[Vec<usize>]>,
    switches: &[bool],
) -> Result<bool> {
    frame.graph.is_surveying = true;
    for (index, (port, input)) in ports.iter().zip(&source.program.inputs).enumerate() {
        let given = shapes.map(|shapes| &shapes[index]);
        let rank = given.map_or(port.shape.iter().flatten().count(), Vec::len);
        let length = |axis: usize| match port.shape.as_ref().map(|shape| &shape[axis]) {
            Some(&Dimension::Fixed(length)) => length.into(),
            _ => {
                let value = given.map(|shape| shape[axis] as i64);
                frame.number(input_label(port, axis), value, true)
            }
        };
        let tensor_type = TensorType {
            element_type: port.element_type,
            shape: (0..rank).map(length).collect(),
        };
        (frame.add_input(input.slot, tensor_type))
            .map_err(|error| error.within(format_args!("input {}", quoted(&port.name))))?;
    }

    for (&index, &is_on) in source.program.switches(source.weights).iter().zip(switches) {
        let value = frame.graph.scalar(i32::from(is_on), ElementType::Bool)?;
        let shape = vec![1_usize; ports[index].shape.iter().flatten().count()];
        let value = frame.graph.reshape(value, &shape)?;
        frame.slots.insert(source.program.inputs[index].slot, value);
    }

    let error = match frame.run(&source.program.steps) {
        Ok(()) => return Ok(true),
        Err(error) => error,
    };
    let is_staged = match error.need {
        Some(Need::Constant(value) | Need::Lengths(value))
            if frame.graph.depends_on_data(value) =>
        {
            true
        }
        Some(Need::Host) => true,
        Some(_) => frame.graph.has_unknowns,
        // A mismatch may come of what the survey has guessed. If not, the run will report it.
        None => frame.graph.has_unknowns && error.kind() == ErrorKind::InvalidShape,
    };
    if is_staged { Ok(false) } else { Err(error) }
}

/// Axes of one name are usually of one length.
pub fn input_label(port: &Port, axis: usize) -> Label {
    match port.shape.as_ref().map(|shape| &shape[axis]) {
        Some(Dimension::Open(name)) if !name.is_empty() => Label::of(name),
        _ => Label::of((&port.name, axis)),
    }
}

fn finish(source: Source, mut frame: Frame, is_complete: bool, switches: &[bool]) -> Result<Whole> {
    if !is_complete {
        return Ok(Whole {
            guard: frame.guard(),
            switches: switches.to_vec(),
            body: Body::Staged,
            outputs: None,
        });
    }
    for output in &source.program.outputs {
        let value = frame.read(output.slot)?;
        ensure!(
            !frame.sequences.contains(value),
            Unsupported,
            "output {} is a sequence, and only tensors can leave a model",
            quoted(&output.name)
        );
        frame.graph.graph.outputs.push(value);
    }

    frame.graph.simplify_lengths();
    let (guard, outputs) = (frame.guard(), Some(frame.graph.graph.output_types()));
    let body = if frame.graph.has_unknowns {
        Body::Staged
    } else {
        let graph = rewrite::optimise(frame.graph)?;
        let proof = rows::prove(&graph, &guard.first_axes(), &guard.conditions);
        let batch = proof.as_ref().map(rows::Proof::batch);
        Body::Graph(OpenGraph::new(graph, batch), proof)
    };
    Ok(Whole {
        guard,
        switches: switches.to_vec(),
        body,
        outputs,
    })
}
