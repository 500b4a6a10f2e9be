//! Reads a graph through ORT's functions.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;

use microtome_onnx::Dimension;
use microtome_onnx::proto::{self, ValueInfo, kind};
use microtome_onnx::tensor::STRING;
use ort_sys::{ONNXType, OrtGraph, OrtNode, OrtOpAttr, OrtOpAttrType, OrtValueInfo};

use super::graph::{Graph, Node};
use super::weight::Weight;
use crate::boundary::{Api, Failure, Owned, Result, Value, call, get, get_code, list, text};

/// An older ORT does not pass to a fused node the values that only its subgraphs read.
const FIRST_VERSION_WITH_FUSED_CONTROL_FLOW: u32 = 27;

impl<'a> Graph<'a> {
    /// # Safety
    ///
    /// `graph` is alive for `'a`.
    pub unsafe fn read(api: Api, graph: *const OrtGraph) -> Result<Self> {
        // SAFETY: all the pointers belong to the graph.
        unsafe {
            let parent = get!(api, Graph_GetParentNode(graph))?;
            let (mut values, mut weights, mut nodes) = (HashMap::new(), HashMap::new(), Vec::new());
            let mut defaults = HashSet::new();
            for raw in list!(api, Graph_GetNumNodes, Graph_GetNodes(graph))? {
                let mut reads = list!(api, Node_GetNumInputs, Node_GetInputs(raw))?;
                reads.extend(list!(
                    api,
                    Node_GetNumImplicitInputs,
                    Node_GetImplicitInputs(raw)
                )?);
                let gives = list!(api, Node_GetNumOutputs, Node_GetOutputs(raw))?;

                let mut note = |operands: Vec<*const OrtValueInfo>| {
                    let mut names = Vec::new();
                    for value in operands.into_iter().filter(|value| !value.is_null()) {
                        let name = name_of(api, value)?;
                        if !values.contains_key(&name) {
                            weights.extend(weight(api, value)?.map(|it| (name.clone(), it)));
                            if is_default(api, value)? {
                                defaults.insert(name.clone());
                            }
                            let is_checked = parent.is_null() && is_input(api, value)?;
                            values.insert(name.clone(), declare(api, value, is_checked)?);
                        }
                        names.push(name);
                    }
                    Result::<_>::Ok(names)
                };
                let (reads, gives) = (note(reads)?, note(gives)?);
                nodes.push(Node {
                    raw,
                    reads,
                    gives,
                    proto: node(api, raw).ok(),
                });
            }

            let outputs = list!(api, Graph_GetNumOutputs, Graph_GetOutputs(graph))?;
            let path = CStr::from_ptr(get!(api, Graph_GetModelPath(graph))?).to_bytes();
            Ok(Self {
                name: text(get!(api, Graph_GetName(graph))?),
                path: (!path.is_empty()).then(|| PathBuf::from(OsStr::from_bytes(path))),
                opsets: opsets(api, graph)?,
                nodes,
                values,
                weights,
                defaults,
                outputs: names_of(api, &outputs)?.into_iter().collect(),
                is_inside_control_flow: !parent.is_null()
                    && api.version >= FIRST_VERSION_WITH_FUSED_CONTROL_FLOW
                    && text(get!(api, Node_GetDomain(parent))?).is_empty(),
            })
        }
    }
}

/// The names of a node's inputs and of its outputs. One that is omitted has the empty name.
///
/// # Safety
///
/// `node` is alive.
pub unsafe fn operand_names(api: Api, node: *const OrtNode) -> Result<(Vec<String>, Vec<String>)> {
    // SAFETY: the caller's promise.
    unsafe {
        let inputs = list!(api, Node_GetNumInputs, Node_GetInputs(node))?;
        let outputs = list!(api, Node_GetNumOutputs, Node_GetOutputs(node))?;
        Ok((names_of(api, &inputs)?, names_of(api, &outputs)?))
    }
}

// The functions below are given pointers into a graph that is alive, and that is all they require.

unsafe fn opsets(api: Api, graph: *const OrtGraph) -> Result<Vec<proto::Opset>> {
    // SAFETY: both lists have room for every opset.
    unsafe {
        let count = get!(api, Graph_GetNumOperatorSets(graph))?;
        let (mut domains, mut versions) = (vec![ptr::null(); count], vec![0; count]);
        call!(
            api,
            Graph_GetOperatorSets(graph, domains.as_mut_ptr(), versions.as_mut_ptr(), count)
        )?;
        let opset = |(domain, version)| proto::Opset {
            domain: text(domain),
            version,
        };
        Ok(domains.into_iter().zip(versions).map(opset).collect())
    }
}

unsafe fn name_of(api: Api, value: *const OrtValueInfo) -> Result<String> {
    if value.is_null() {
        return Ok(String::new());
    }
    // SAFETY: the value is alive.
    let name = unsafe { CStr::from_ptr(get!(api, GetValueInfoName(value))?) };
    // Two such names could become the same one if they were mended.
    let name = name
        .to_str()
        .map_err(|_| Failure::new(format!("the name {name:?} is not UTF-8")))?;
    Ok(name.to_owned())
}

unsafe fn names_of(api: Api, values: &[*const OrtValueInfo]) -> Result<Vec<String>> {
    // SAFETY: the values are alive.
    values
        .iter()
        .map(|&value| unsafe { name_of(api, value) })
        .collect()
}

unsafe fn is_input(api: Api, value: *const OrtValueInfo) -> Result<bool> {
    // SAFETY: the value is alive.
    unsafe {
        Ok(get!(api, ValueInfo_IsRequiredGraphInput(value))?
            || get!(api, ValueInfo_IsOptionalGraphInput(value))?)
    }
}

/// A value's name and type. What is no tensor has no type.
///
/// ORT checks the lengths of a model's inputs. Those of other values are only hints, which files often
/// have wrong, so they are left open unless `keeps_lengths`.
unsafe fn declare(api: Api, value: *const OrtValueInfo, keeps_lengths: bool) -> Result<ValueInfo> {
    // SAFETY: the value is alive and owns its type, and the lists have room for every axis.
    unsafe {
        let name = name_of(api, value)?;
        let value_type = get!(api, GetValueInfoTypeInfo(value)).unwrap_or_default();
        if value_type.is_null()
            || get_code!(api, GetOnnxTypeFromTypeInfo(value_type))?
                != ONNXType::ONNX_TYPE_TENSOR as i32
        {
            return Ok(ValueInfo {
                name,
                value_type: None,
            });
        }

        let tensor = get!(api, CastTypeInfoToTensorInfo(value_type))?;
        let lengths = list!(api, GetDimensionsCount, GetDimensions(tensor))?;
        let symbols = list!(api, GetDimensionsCount, GetSymbolicDimensions(tensor))?;
        let axis = |(length, symbol)| match usize::try_from(length) {
            _ if !keeps_lengths => Dimension::Open(String::new()),
            Ok(length) => Dimension::Fixed(length),
            Err(_) => Dimension::Open(text(symbol)),
        };
        let axes = Vec::from_iter(lengths.into_iter().zip(symbols).map(axis));
        let shape = (api.TensorTypeAndShape_HasShape)(tensor).then_some(&axes[..]);
        Ok(ValueInfo::new(
            &name,
            get_code!(api, GetTensorElementType(tensor))?,
            shape,
        ))
    }
}

/// Whether a value has an initializer that a caller may replace.
unsafe fn is_default(api: Api, value: *const OrtValueInfo) -> Result<bool> {
    // SAFETY: the value is alive.
    unsafe {
        Ok(get!(api, ValueInfo_IsOptionalGraphInput(value))?
            && !get!(api, ValueInfo_IsConstantInitializer(value))?)
    }
}

/// The initializer of a value, if it has one. ORT maps an external one into memory.
unsafe fn weight<'a>(api: Api, value: *const OrtValueInfo) -> Result<Option<Weight<'a>>> {
    // SAFETY: the tensor belongs to the graph.
    unsafe {
        let is_default = is_default(api, value)?;
        if !is_default && !get!(api, ValueInfo_IsConstantInitializer(value))? {
            return Ok(None);
        }
        let raw = get!(api, ValueInfo_GetInitializerValue(value))?;
        if raw.is_null() {
            return Ok(None);
        }
        let tensor = Value::new(api, raw)?;
        // A default for strings is an ordinary input, which ORT fills in.
        if is_default && tensor.element_type == STRING {
            return Ok(None);
        }
        Weight::new(&name_of(api, value)?, &tensor).map(Some)
    }
}

/// Fails for a node that a provider has taken already, or that holds such a one.
unsafe fn node(api: Api, node: *const OrtNode) -> Result<proto::Node> {
    // SAFETY: the node is alive, and the lists have room for every subgraph.
    unsafe {
        if !text(get!(api, Node_GetEpName(node))?).is_empty() {
            return Err(Failure::new("the node has a provider"));
        }
        let mut attributes = Vec::new();
        for raw in list!(api, Node_GetNumAttributes, Node_GetAttributes(node))? {
            attributes.extend(attribute(api, raw)?);
        }

        let count = get!(api, Node_GetNumSubgraphs(node))?;
        let (mut graphs, mut names) = (vec![ptr::null(); count], vec![ptr::null(); count]);
        if count > 0 {
            if api.version < FIRST_VERSION_WITH_FUSED_CONTROL_FLOW {
                return Err(Failure::new("this ONNX Runtime cannot fuse the node"));
            }
            call!(
                api,
                Node_GetSubgraphs(node, graphs.as_mut_ptr(), count, names.as_mut_ptr())
            )?;
        }
        for (graph, name) in graphs.into_iter().zip(names) {
            attributes.push(proto::Attribute {
                name: text(name),
                kind: kind::GRAPH,
                graph: Some(Box::new(subgraph(api, graph)?)),
                ..Default::default()
            });
        }

        let (inputs, outputs) = operand_names(api, node)?;
        Ok(proto::Node {
            name: text(get!(api, Node_GetName(node))?),
            operator: text(get!(api, Node_GetOperatorType(node))?),
            domain: text(get!(api, Node_GetDomain(node))?),
            inputs,
            outputs,
            attributes,
            ..Default::default()
        })
    }
}

unsafe fn subgraph(api: Api, graph: *const OrtGraph) -> Result<proto::Graph> {
    // SAFETY: all the pointers belong to the graph.
    unsafe {
        let mut initializers = Vec::new();
        for value in list!(api, Graph_GetNumInitializers, Graph_GetInitializers(graph))? {
            initializers.extend(weight(api, value)?.map(Weight::into_proto));
        }
        let ports = |values: Vec<_>| {
            values
                .into_iter()
                .map(|value| declare(api, value, true))
                .collect::<Result<_>>()
        };
        let nodes = list!(api, Graph_GetNumNodes, Graph_GetNodes(graph))?;
        Ok(proto::Graph {
            name: text(get!(api, Graph_GetName(graph))?),
            nodes: nodes
                .into_iter()
                .map(|raw| node(api, raw))
                .collect::<Result<_>>()?,
            inputs: ports(list!(api, Graph_GetNumInputs, Graph_GetInputs(graph))?)?,
            outputs: ports(list!(api, Graph_GetNumOutputs, Graph_GetOutputs(graph))?)?,
            initializers,
            ..Default::default()
        })
    }
}

/// `None` for a subgraph, which ORT lists apart.
unsafe fn attribute(api: Api, raw: *const OrtOpAttr) -> Result<Option<proto::Attribute>> {
    use OrtOpAttrType::*;

    // SAFETY: the attribute is alive, and each read has its type.
    unsafe {
        let name = text(get!(api, OpAttr_GetName(raw))?);
        let mut attribute = proto::Attribute {
            name,
            ..Default::default()
        };
        let code = get_code!(api, OpAttr_GetType(raw))?;
        let is = |candidate| code == candidate as i32;

        attribute.kind = if is(ORT_OP_ATTR_INT) {
            attribute.int = contents(api, raw, ORT_OP_ATTR_INT)?.pop();
            kind::INT
        } else if is(ORT_OP_ATTR_INTS) {
            attribute.ints = contents(api, raw, ORT_OP_ATTR_INTS)?;
            kind::INTS
        } else if is(ORT_OP_ATTR_FLOAT) {
            attribute.float = contents(api, raw, ORT_OP_ATTR_FLOAT)?.pop();
            kind::FLOAT
        } else if is(ORT_OP_ATTR_FLOATS) {
            attribute.floats = contents(api, raw, ORT_OP_ATTR_FLOATS)?;
            kind::FLOATS
        } else if is(ORT_OP_ATTR_STRING) {
            attribute.string = Some(contents(api, raw, ORT_OP_ATTR_STRING)?);
            kind::STRING
        } else if is(ORT_OP_ATTR_STRINGS) {
            // A zero byte ends each string.
            let joined: Vec<u8> = contents(api, raw, ORT_OP_ATTR_STRINGS)?;
            attribute.strings = joined
                .split(|&byte| byte == 0)
                .map(<[u8]>::to_vec)
                .collect();
            attribute.strings.pop();
            kind::STRINGS
        } else if is(ORT_OP_ATTR_TENSOR) {
            let value = Owned::new(
                get!(api, OpAttr_GetTensorAttributeAsOrtValue(raw))?,
                api.ReleaseValue,
            );
            let tensor = Weight::new("", &Value::new(api, value.get())?)?;
            attribute.tensor = Some(Box::new(tensor.into_proto()));
            kind::TENSOR
        } else if is(ORT_OP_ATTR_GRAPH) {
            return Ok(None);
        } else {
            return Err(Failure::new("ONNX Runtime cannot show the attribute"));
        };
        Ok(Some(attribute))
    }
}

/// The numbers or bytes of an attribute of type `kind`, which must be `T`s.
unsafe fn contents<T: Clone + Default>(
    api: Api,
    attribute: *const OrtOpAttr,
    kind: OrtOpAttrType,
) -> Result<Vec<T>> {
    let mut bytes = 0;
    // SAFETY: ORT writes no more bytes than it is told that there is room for.
    unsafe {
        // Given no room, it fails and says how much it needs.
        let _ = call!(
            api,
            ReadOpAttr(attribute, kind, ptr::null_mut(), 0, &raw mut bytes)
        );
        let mut items = vec![T::default(); bytes / size_of::<T>()];
        if bytes > 0 {
            let room = size_of_val(&items[..]);
            call!(
                api,
                ReadOpAttr(
                    attribute,
                    kind,
                    items.as_mut_ptr().cast(),
                    room,
                    &raw mut bytes
                )
            )?;
        }
        Ok(items)
    }
}
