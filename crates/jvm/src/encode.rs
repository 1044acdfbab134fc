//! What is sent to Java. Numbers are little-endian, and values go row by row, as Java code takes them.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use nyala_types::Type;

use crate::{ARRAY, DECIMAL, END_OF_LIST, MAP, NULL, PLAIN_TYPES, PRESENT, STRUCT};

#[derive(Clone, Debug)]
pub struct Request(pub(crate) Vec<u8>);

impl Request {
    pub fn new(operation: u8) -> Self {
        Self(vec![operation])
    }

    #[expect(clippy::len_without_is_empty, reason = "it has at least its operation")]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn flag(&mut self, flag: bool) -> &mut Self {
        self.0.push(flag.into());
        self
    }

    pub fn count(&mut self, count: usize) -> &mut Self {
        self.0.extend((count as u32).to_le_bytes());
        self
    }

    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.count(bytes.as_ref().len()).0.extend_from_slice(bytes.as_ref());
        self
    }

    pub fn list(&mut self, items: impl ExactSizeIterator<Item: AsRef<[u8]>>) -> &mut Self {
        self.count(items.len());
        items.fold(self, Self::bytes)
    }

    /// CHAR and VARCHAR go as STRING.
    pub fn ty(&mut self, ty: &Type) -> &mut Self {
        match ty {
            Type::Char(_) | Type::Varchar(_) => return self.ty(&Type::String),
            Type::Decimal { precision, scale } => self.0.extend([DECIMAL, *precision, *scale]),
            Type::Array(_) => self.0.push(ARRAY),
            Type::Map(..) => self.0.push(MAP),
            Type::Struct(fields) => {
                self.0.push(STRUCT);
                self.list(fields.iter().map(|field| &field.name));
            }
            plain => {
                self.0.extend(PLAIN_TYPES.iter().position(|it| it == plain).map(|at| at as u8))
            }
        }
        ty.parts().into_iter().fold(self, Self::ty)
    }

    pub fn value(&mut self, column: &ColumnWriter, row: usize) -> &mut Self {
        if column.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            self.0.push(NULL);
            return self;
        }
        self.0.push(PRESENT);
        match &column.values {
            Values::Boolean(bits) => self.0.push(bits.value(row).into()),
            Values::Fixed(width, bytes) => {
                self.0.extend_from_slice(&bytes[row * width..][..*width])
            }
            Values::Bytes(strings) => _ = self.bytes(strings.value(row)),
            Values::List(offsets, items) => {
                (offsets[row]..offsets[row + 1])
                    .for_each(|item| _ = self.value(items, item as usize));
                self.0.push(END_OF_LIST);
            }
            Values::Struct(members) => {
                members.iter().for_each(|member| _ = self.value(member, row))
            }
        }
        self
    }
}

/// An array of some SQL type, ready to have its rows sent.
pub struct ColumnWriter {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Boolean(BooleanBuffer),
    /// With the bytes of each.
    Fixed(usize, Buffer),
    Bytes(BinaryViewArray),
    List(OffsetBuffer<i32>, Box<ColumnWriter>),
    Struct(Vec<ColumnWriter>),
}

impl ColumnWriter {
    pub fn new(array: &ArrayRef) -> Self {
        let values = match array.data_type() {
            DataType::Boolean => Values::Boolean(array.as_boolean().values().clone()),
            DataType::BinaryView => Values::Bytes(array.as_binary_view().clone()),
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                Values::List(lists.offsets().clone(), Box::new(Self::new(lists.values())))
            }
            DataType::Struct(_) => {
                Values::Struct(array.as_struct().columns().iter().map(Self::new).collect())
            }
            fixed => {
                let (width, data) = (fixed.primitive_width().unwrap_or_default(), array.to_data());
                Values::Fixed(width, data.buffers()[0].slice(data.offset() * width))
            }
        };
        Self { nulls: array.nulls().cloned(), values }
    }
}
