//! The keys of ZipMap outputs, which a device knows only as columns.

use std::collections::HashMap;

use microtome_onnx::proto::field::{graph, node};
use microtome_onnx::proto::{Attribute, ValueInfo};
use microtome_onnx::wire;
use prost::Message;

use crate::{ModelSource, Result};

/// What the columns of a ZipMap output stand for, in their order. There will be no further kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MapKeys {
    /// Classes that are numbers.
    Integers(Vec<i64>),
    /// Classes that have names.
    Strings(Vec<String>),
}

impl ModelSource {
    /// The keys of each output that is a ZipMap, by the output's name.
    pub fn map_keys(&self) -> Result<HashMap<String, MapKeys>> {
        let file = self.skeleton();
        let producers: HashMap<_, _> = wire::in_graph(file, graph::NODE)
            .filter_map(|node| Some((wire::all(node, node::OUTPUT).next()?, node)))
            .collect();
        let is = |node, operator: &[u8]| wire::all(node, node::OPERATOR).last() == Some(operator);
        let before = |&node: &_| {
            let input = wire::all(node, node::INPUT).next()?;
            (producers.get(input).copied()).filter(|_| is(node, b"Identity"))
        };

        let mut maps = HashMap::new();
        for output in wire::in_graph(file, graph::OUTPUT) {
            let name = decode::<ValueInfo>(output)?.name;
            let chain = std::iter::successors(producers.get(name.as_bytes()).copied(), before);
            let origin = chain.take(producers.len()).last();
            let zip_map = origin.filter(|node| is(node, b"ZipMap"));
            for attribute in wire::all(zip_map.unwrap_or_default(), node::ATTRIBUTE) {
                let Attribute { ints, strings, .. } = decode(attribute)?;
                let text = |key: &Vec<u8>| String::from_utf8_lossy(key).into_owned();
                if !strings.is_empty() {
                    let keys = strings.iter().map(text).collect();
                    maps.insert(name.clone(), MapKeys::Strings(keys));
                } else if !ints.is_empty() {
                    maps.insert(name.clone(), MapKeys::Integers(ints));
                }
            }
        }
        Ok(maps)
    }
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    Ok(M::decode(bytes).map_err(microtome_onnx::Error::from)?)
}
