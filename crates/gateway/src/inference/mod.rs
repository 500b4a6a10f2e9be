//! The Open Inference Protocol and Triton's extensions to it, apart from how they are transported.

mod classification;
mod datatype;
pub mod descriptions;
mod json;
mod signature;

use std::time::Duration;

use bytes::Bytes;
use microtome::Tensor;
use tokio::time::Instant;

pub use self::datatype::Datatype;
pub use self::json::write as write_json;
use self::signature::Port;
pub use self::signature::Signature;
use crate::compute;
use crate::failure::{Result, fail, quoted};
use crate::limits::MAX_AXES;
use crate::model::Model;
use crate::repository::{Repository, Target};

pub struct Request<'a> {
    pub inputs: Vec<Input<'a>>,
    /// If there are none, every output is given.
    pub outputs: Vec<Wanted>,
    /// Triton's parameter `timeout`, in microseconds. 0 is none.
    pub timeout: u64,
    pub is_in_a_sequence: bool,
}

pub struct Input<'a> {
    pub name: String,
    pub datatype: String,
    pub shape: Vec<i64>,
    pub data: Data<'a>,
}

pub enum Data<'a> {
    /// Little-endian elements. A string comes after its length, which has four bytes.
    Raw(Bytes),
    /// An array that is known to be sound JSON.
    Json(&'a str),
}

pub struct Wanted {
    pub name: String,
    /// If it is not 0, so many of the best classes are given in place of the tensor.
    pub classes: usize,
}

pub struct Response {
    pub version: u64,
    pub outputs: Vec<Output>,
}

pub struct Output {
    pub name: String,
    pub datatype: Datatype,
    /// As the client is to see it, which may differ from the tensor's.
    pub shape: Vec<usize>,
    pub tensor: Tensor,
    /// For a ZipMap, what its columns stand for, as a JSON array.
    pub keys: Option<String>,
}

pub async fn infer(
    repository: &Repository,
    target: Target<'_>,
    request: &Request<'_>,
    deadline: Option<Instant>,
) -> Result<Response> {
    if request.is_in_a_sequence {
        fail!(
            Invalid,
            "the parameter sequence_id is not supported: no state is kept between requests"
        );
    }
    let timeout = Some(Duration::from_micros(request.timeout)).filter(|it| !it.is_zero());
    let own_deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let deadline = deadline.into_iter().chain(own_deadline).min();
    (repository.serve(target, deadline, |model| async move {
        run(&model, request).await
    }))
    .await
}

/// The failure of a request that names a region of shared memory.
pub fn refuse_shared_memory<T>() -> Result<T> {
    fail!(
        Invalid,
        "the parameter shared_memory_region is not supported: send the tensors in the request"
    )
}

async fn run(model: &Model, request: &Request<'_>) -> Result<Response> {
    let signature = &model.signature;
    let given = in_order(&signature.inputs, &request.inputs)?;
    let samples = signature.count_samples(&given)?;
    let decode = |(port, input): (&Port, &&Input)| {
        let place = || format!("input {:?}", port.name);
        decode(port, input).map_err(|failure| failure.within(place()))
    };
    let bytes = given.iter().map(|input| input.data.len()).sum();
    let inputs = compute(bytes, || {
        (signature.inputs.iter().zip(&given))
            .map(decode)
            .collect::<Result<_>>()
    })?;

    let wanted = wanted_ports(&signature.outputs, &request.outputs)?;
    let positions = wanted.iter().map(|(port, _)| port.position).collect();
    let tensors = model.run(positions, inputs, samples).await?;

    let output = |((port, classes), tensor): ((&Port, usize), Tensor)| match classes {
        0 => Ok(Output {
            name: port.name.clone(),
            datatype: port.datatype,
            shape: port.shape_for_client(tensor.shape()),
            tensor,
            keys: port.keys.clone(),
        }),
        _ => compute(tensor.as_bytes().len(), || {
            classification::best(port, &tensor, classes)
        }),
    };
    Ok(Response {
        version: model.version,
        outputs: wanted
            .into_iter()
            .zip(tensors)
            .map(output)
            .collect::<Result<_>>()?,
    })
}

/// One input for each port.
fn in_order<'a, 'b>(ports: &[Port], inputs: &'a [Input<'b>]) -> Result<Vec<&'a Input<'b>>> {
    let mut places = vec![None; ports.len()];
    for input in inputs {
        if places[find(ports, &input.name, "input")?]
            .replace(input)
            .is_some()
        {
            fail!(Invalid, "input {:?} is given twice", input.name);
        }
    }
    let present = |(place, port): (Option<_>, &Port)| match place {
        Some(input) => Ok(input),
        None => fail!(Invalid, "input {:?} is missing", port.name),
    };
    places.into_iter().zip(ports).map(present).collect()
}

fn wanted_ports<'a>(ports: &'a [Port], wanted: &[Wanted]) -> Result<Vec<(&'a Port, usize)>> {
    if wanted.is_empty() {
        return Ok(ports.iter().map(|port| (port, 0)).collect());
    }
    let port = |(index, output): (usize, &Wanted)| {
        let port = &ports[find(ports, &output.name, "output")?];
        if wanted[..index].iter().any(|it| it.name == output.name) {
            fail!(Invalid, "output {:?} is asked for twice", output.name);
        }
        Ok((port, output.classes))
    };
    wanted.iter().enumerate().map(port).collect()
}

fn find(ports: &[Port], name: &str, role: &str) -> Result<usize> {
    let Some(position) = ports.iter().position(|port| port.name == name) else {
        let names = Vec::from_iter(ports.iter().map(|port| &port.name));
        fail!(
            Invalid,
            "there is no {role} {}: the model has {names:?}",
            quoted(name)
        );
    };
    Ok(position)
}

fn decode(port: &Port, input: &Input) -> Result<Tensor> {
    let expected = port.datatype.name();
    if input.datatype != expected {
        fail!(
            Invalid,
            "its datatype is {}, and the model takes {expected}",
            quoted(&input.datatype)
        );
    }
    if input.shape.len() > MAX_AXES {
        fail!(
            Invalid,
            "its shape has more than the limit of {MAX_AXES} axes"
        );
    }
    let Ok(shape) = input
        .shape
        .iter()
        .map(|&it| it.try_into())
        .collect::<Result<Vec<_>, _>>()
    else {
        fail!(Invalid, "its shape {:?} has a negative length", input.shape);
    };
    let for_model = port.shape_for_model(&shape)?;
    match input.data {
        Data::Raw(ref bytes) => port.datatype.read_raw(&for_model, bytes),
        Data::Json(text) => port
            .datatype
            .read_raw(&for_model, &json::read(port.datatype, &shape, text)?),
    }
}

impl Data<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Raw(bytes) => bytes.len(),
            Self::Json(text) => text.len(),
        }
    }
}
