//! Models that run in stages, and a device for them that is the reference evaluator.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use microtome_compiler::builder::{Attribute, ModelBuilder};
use microtome_compiler::evaluate::run_graph;
use microtome_compiler::{
    Budget, Buffer, Device, Error, ErrorKind, Instance, Model, StagePlan, Stages, TensorType,
};
use microtome_convert::ElementType::{Bool, F32, I64};

use crate::support::{Shorthand, model};

/// It gives up on a large stage, and after many, since those may rightly take minutes.
struct Reference {
    runs: usize,
}

impl Device for Reference {
    fn prepare(&mut self, stage: &Instance) -> Result<StagePlan, Error> {
        let graph = stage.graph()?;
        let mut sizes = graph.values().iter().map(|it| it.tensor_type.elements());
        match sizes.all(|elements| elements < 1 << 10) {
            true => Ok(Arc::new(graph)),
            false => Err(Error::unsupported("the stage is too large to try")),
        }
    }

    fn run(
        &mut self,
        plan: &StagePlan,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        self.runs += 1;
        if self.runs > 100 {
            return Err(Error::unsupported("the model has too many stages to try"));
        }
        let results = run_graph(plan.downcast_ref().unwrap(), inputs)
            .map_err(|fault| Error::new(ErrorKind::Fault(fault), fault.to_string()))?;
        for (output, result) in outputs.iter_mut().zip(results) {
            output.copy_from_slice(&result);
        }
        Ok(())
    }
}

/// Runs a model twice on the inputs that `data` makes, so that the second run meets kept stages.
/// Says whether either got to its end.
pub fn run_in_stages(
    model: &Model,
    shapes: &[Vec<usize>],
    budget: &Budget,
    mut data: impl FnMut(&TensorType) -> Vec<u8>,
) -> bool {
    let stages = Stages::new(budget);
    let mut run = || {
        let mut inputs = Vec::new();
        for (port, shape) in model.inputs().iter().zip(shapes) {
            let tensor_type = TensorType::new(port.element_type, shape.clone());
            let mut buffer = Buffer::untouched(tensor_type.bytes(), budget, "an input")?;
            (buffer.part_mut(0..tensor_type.bytes())).copy_from_slice(&data(&tensor_type));
            inputs.push((tensor_type.shape, buffer));
        }
        model.run(
            inputs,
            (&stages, &[]),
            &mut Reference { runs: 0 },
            &AtomicBool::new(false),
        )
    };
    run().is_ok() | run().is_ok()
}

/// Files in which data decides a length, a branch, and the turns of a loop that fills a sequence.
pub fn files() -> Vec<Vec<u8>> {
    let counted = || {
        model(17, &[-1, 2])
            .op("positions = NonZero x", &[])
            .op("count = Size positions", &[])
    };
    let branch = |line| Attribute::graph(ModelBuilder::new(17).op(line, &[]).output("out", F32));
    let branches = [
        ("then_branch", branch("out = Transpose x")),
        ("else_branch", branch("out = Neg x")),
    ];
    let body = (ModelBuilder::new(17).input("turn", I64, &[]))
        .input("going", Bool, &[])
        .input("before", F32, &[-1, 2])
        .op("end = Unsqueeze turn 0", &[])
        .op("part = Slice x 0 end", &[])
        .op("after = SequenceInsert before part", &[])
        .output("going", Bool)
        .output("after", F32);

    vec![
        counted()
            .op("y = Cast positions", &[("to", 1.into())])
            .file(),
        counted()
            .op("any = Cast count", &[("to", 9.into())])
            .op("y = If any", &branches)
            .file(),
        counted()
            .ints("0", &[0])
            .op("first = SequenceConstruct x", &[])
            .op(
                "all = Loop count _ first",
                &[("body", Attribute::graph(body))],
            )
            .op("y = ConcatFromSequence all", &[("axis", 0.into())])
            .file(),
    ]
}
