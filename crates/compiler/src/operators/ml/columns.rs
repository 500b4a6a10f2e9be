//! The lists of a tree ensemble, read where they lie. Each may be a tensor of a narrower type.

use half::f16;

use crate::ir::Constant;
use crate::operators::prelude::*;

/// Declares a list whose entries, of any of some types, are read as one.
macro_rules! column {
    ($name:ident of $wide:ty, $expected:literal: $($variant:ident($type:ty)),*) => {
        #[derive(Clone, Copy)]
        pub enum $name<'a> {
            $($variant(&'a [$type]),)*
        }

        impl<'a> $name<'a> {
            fn of_tensor(tensor: &'a Constant, name: &str) -> Result<Self> {
                match tensor.tensor_type().element_type {
                    $(ElementType::$variant => Ok(Self::$variant(tensor.elements())),)*
                    other => bail!(InvalidModel, "attribute {name} must hold {}, not {other}", $expected),
                }
            }

            pub fn len(self) -> usize {
                match self {
                    $(Self::$variant(list) => list.len(),)*
                }
            }

            pub fn get(self, index: usize) -> $wide {
                match self {
                    $(Self::$variant(list) => <$wide>::from(list[index]),)*
                }
            }

            pub fn iter(self) -> impl Iterator<Item = $wide> + Clone {
                (0..self.len()).map(move |index| self.get(index))
            }

            /// The attribute `name`, which must have `count` entries.
            pub fn with_length(call: &Call<'a>, name: &str, count: usize) -> Result<Self> {
                let list = Self::of(call, name)?;
                let length = list.len();
                ensure!(length == count, InvalidModel, "{name} has {length} entries, and needs {count}");
                Ok(list)
            }
        }
    };
}

column!(Integers of i64, "integers": U8(u8), I8(i8), I16(i16), I32(i32), I64(i64));
column!(Reals of f64, "floats": F16(f16), F32(f32), F64(f64));

impl<'a> Integers<'a> {
    /// It is empty if the attribute is absent.
    pub fn of(call: &Call<'a>, name: &str) -> Result<Self> {
        match call.attributes.tensor(name) {
            Ok(Some(tensor)) => Self::of_tensor(tensor, name),
            _ => call.attributes.ints(name).map(Self::I64),
        }
    }
}

impl<'a> Reals<'a> {
    /// The attribute `name` or else `name_as_tensor`. It is empty if both are absent.
    pub fn of(call: &Call<'a>, name: &str) -> Result<Self> {
        if let Ok(Some(tensor)) = call.attributes.tensor(name) {
            return Self::of_tensor(tensor, name);
        }
        let other_name = format!("{name}_as_tensor");
        match (
            call.attributes.floats(name)?,
            call.attributes.tensor(&other_name)?,
        ) {
            ([], Some(tensor)) => Self::of_tensor(tensor, &other_name),
            (list, _) => Ok(Self::F32(list)),
        }
    }
}
