//! The blocking call for inputs and outputs that may lie in device memory.

use super::Session;
use super::caller::Caller;
use crate::plan::PortUse;
use crate::{Error, ErrorKind, Location, Op, OpError, Result, Tensor, Value};

/// How one op of a call ended.
enum Attempt {
    Done(Vec<Value>),
    /// Data has given the outputs these shapes, for which the plan has no room.
    NeedsRoom(Vec<Vec<usize>>),
    Failed(OpError),
}

impl Session {
    /// Runs the model, and leaves every output in device memory, ready to be an input of a later call.
    ///
    /// An output that is an input with more entries, as an attention cache is, shares that input's
    /// memory where it can. The input is unchanged even so.
    pub fn run_values(&self, inputs: &[Value]) -> Result<Vec<Value>> {
        let all = (0..self.info().outputs.len()).map(|position| (position, Location::Device));
        self.run_located(&Vec::from_iter(all), inputs, &mut Caller::default())
    }

    /// As [`Self::run_values`], for the outputs at these positions, each where it is wanted.
    /// It fails once `keep_going` returns false, as [`Self::run_while`] does.
    pub fn run_values_for(
        &self,
        outputs: &[(usize, Location)],
        inputs: &[Value],
        mut keep_going: impl FnMut() -> bool,
    ) -> Result<Vec<Value>> {
        self.run_located(outputs, inputs, &mut Caller::asking(&mut keep_going))
    }

    fn run_located(
        &self,
        outputs: &[(usize, Location)],
        inputs: &[Value],
        caller: &mut Caller<'_>,
    ) -> Result<Vec<Value>> {
        self.check_values(inputs)?;
        let (shapes, ports) = (
            inputs.iter().map(Value::shape),
            self.port_use(outputs, inputs)?,
        );
        let mut plan = self.planner.plan(&Vec::from_iter(shapes), &ports, caller)?;
        if self.device().driver.has_tensors_to_release() {
            let driver = self.device().driver.clone();
            caller.wait_for(move || driver.release_tensors())?;
        }

        loop {
            let write = |op: &mut Op| write_values(op, inputs);
            let read = |op: &Op| match op.result() {
                Ok(()) => {
                    let values = outputs
                        .iter()
                        .map(|&(position, _)| read_value(op, position));
                    values.collect::<Result<_>>().map(Attempt::Done)
                }
                Err(OpError::OverCapacity { .. }) => {
                    let shapes = (0..self.info().outputs.len()).map(|it| op.output_shape(it, 0));
                    shapes.collect::<Result<_>>().map(Attempt::NeedsRoom)
                }
                Err(error) => Ok(Attempt::Failed(error)),
            };
            match self.queues.run((&plan, 1), caller, write, read)? {
                Attempt::Done(values) => {
                    let place = |(value, &(_, location))| match (value, location) {
                        (Value::Device(tensor), Location::Host) => {
                            caller.wait_for(move || tensor.download().map(Value::Host))
                        }
                        (value, _) => Ok(value),
                    };
                    return values.into_iter().zip(outputs).map(place).collect();
                }
                Attempt::NeedsRoom(shapes) => {
                    plan = self.planner.make_room(&plan, &shapes, caller)?;
                }
                Attempt::Failed(error) => {
                    let model = self.model.clone();
                    return caller.wait_for(move || Err(model.explain(error)));
                }
            }
        }
    }

    fn check_values(&self, inputs: &[Value]) -> Result<()> {
        if self.vocabulary.is_needed() || self.text.is_some() {
            let message = "a model with strings keeps no tensors on the device: use `run`";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let ports = &self.info().inputs;
        super::check_count(ports, inputs.len())?;
        for (port, input) in ports.iter().zip(inputs) {
            match input {
                Value::Host(tensor) => super::check_type(port, tensor, &self.vocabulary)?,
                Value::Device(tensor) if tensor.element_type() != port.element_type => {
                    return Err(super::wrong_type(port, &tensor.element_type()));
                }
                Value::Device(tensor) => {
                    let id = tensor.id_on(&self.device().driver);
                    id.map_err(|error| error.within(format_args!("input {:?}", port.name)))?;
                }
            }
        }
        self.device().check()
    }

    fn port_use(&self, outputs: &[(usize, Location)], inputs: &[Value]) -> Result<PortUse> {
        let mut wanted = vec![None; self.info().outputs.len()];
        for &(position, location) in outputs {
            self.check_output(position)?;
            // One that is wanted in both places is downloaded.
            if wanted[position] != Some(Location::Device) {
                wanted[position] = Some(location);
            }
        }
        let given = Vec::from_iter(inputs.iter().map(|input| Some(input.location())));
        let positions = |ports: &[Option<Location>], location| {
            let found = (0..).zip(ports).filter(|(_, own)| **own == location);
            found.map(|(position, _)| position).collect()
        };
        Ok(PortUse {
            skipped_outputs: positions(&wanted, None),
            resident_inputs: positions(&given, Some(Location::Device)),
            resident_outputs: positions(&wanted, Some(Location::Device)),
            switches: self.model.switches(|position| match inputs.get(position)? {
                Value::Host(tensor) => Some(tensor),
                Value::Device(_) => None,
            }),
        })
    }
}

fn write_values(op: &mut Op, inputs: &[Value]) -> Result<()> {
    let mut resident = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        match input {
            Value::Host(tensor) => (op.input_bytes_mut(index)?).copy_from_slice(tensor.as_bytes()),
            Value::Device(tensor) => resident.push(tensor),
        }
    }
    op.bind(resident)
}

fn read_value(op: &Op, position: usize) -> Result<Value> {
    let row = &op.plan().outputs()[position];
    if row.location == Location::Device {
        return op.output_tensor(position).map(Value::Device);
    }
    let mut tensor = Tensor::zeroed(row.element_type, op.output_shape(position, 0)?)?;
    let bytes = tensor.as_bytes_mut();
    bytes.copy_from_slice(&op.output_bytes(position)?[..bytes.len()]);
    Ok(tensor.into())
}
