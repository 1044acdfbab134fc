//! What comes from Java, in the forms that `encode` sends.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryViewBuilder, BooleanArray, BooleanBufferBuilder, ListArray,
    NullBufferBuilder, StructArray, make_array,
};
use arrow::buffer::{MutableBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::error::ArrowError;
use nyala_types::{Field, Type};

use crate::{ARRAY, DECIMAL, END_OF_LIST, Error, MAP, NULL, PLAIN_TYPES, Result, STRUCT};

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Error::Garbled)
    }

    fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or(Error::Garbled)
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.byte()? != 0)
    }

    pub fn count(&mut self) -> Result<usize> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Error::Garbled)?;
        self.0 = rest;
        Ok(u32::from_le_bytes(*bytes) as usize)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        self.count().and_then(|length| self.take(length))
    }

    pub fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    pub fn ty(&mut self) -> Result<Type> {
        Ok(match self.byte()? {
            DECIMAL => Type::decimal(self.byte()?.into(), self.byte()?.into())
                .map_err(|_| Error::Garbled)?,
            ARRAY => Type::Array(self.ty()?.into()),
            MAP => Type::Map(self.ty()?.into(), self.ty()?.into()),
            STRUCT => {
                let names: Vec<_> =
                    (0..self.count()?).map(|_| self.text()).collect::<Result<_>>()?;
                let fields =
                    names.iter().map(|name| Ok(Field::new(name.to_lowercase(), self.ty()?)));
                Type::Struct(fields.collect::<Result<_>>()?)
            }
            plain => PLAIN_TYPES.get(usize::from(plain)).ok_or(Error::Garbled)?.clone(),
        })
    }
}

/// Makes an array of some SQL type, of values that come one at a time.
pub struct ColumnBuilder {
    nulls: NullBufferBuilder,
    values: Values,
}

enum Values {
    Boolean(BooleanBufferBuilder),
    /// With the bytes of each.
    Fixed(DataType, usize, MutableBuffer),
    Bytes(BinaryViewBuilder),
    List(FieldRef, Vec<i32>, Box<ColumnBuilder>),
    Struct(Fields, Vec<ColumnBuilder>),
}

impl ColumnBuilder {
    pub fn new(ty: &DataType) -> Self {
        let values = match ty {
            DataType::Boolean => Values::Boolean(BooleanBufferBuilder::new(0)),
            DataType::BinaryView => Values::Bytes(BinaryViewBuilder::new()),
            DataType::List(item) => {
                Values::List(Arc::clone(item), vec![0], Box::new(Self::new(item.data_type())))
            }
            DataType::Struct(fields) => {
                let members = fields.iter().map(|field| Self::new(field.data_type()));
                Values::Struct(fields.clone(), members.collect())
            }
            fixed => {
                let width = fixed.primitive_width().unwrap_or_default();
                Values::Fixed(fixed.clone(), width, MutableBuffer::new(0))
            }
        };
        Self { nulls: NullBufferBuilder::new(0), values }
    }

    pub fn read(&mut self, reader: &mut Reader) -> Result<()> {
        if reader.byte()? == NULL {
            self.add_null();
            return Ok(());
        }
        self.nulls.append_non_null();
        match &mut self.values {
            Values::Boolean(bits) => bits.append(reader.flag()?),
            Values::Fixed(_, width, bytes) => bytes.extend_from_slice(reader.take(*width)?),
            Values::Bytes(strings) => strings.append_value(reader.bytes()?),
            Values::List(_, offsets, items) => {
                while reader.0.first() != Some(&END_OF_LIST) {
                    items.read(reader)?;
                }
                reader.byte()?;
                offsets.push(items.nulls.len().try_into().map_err(|_| Error::TooLarge)?);
            }
            Values::Struct(_, members) => members.iter_mut().try_for_each(|it| it.read(reader))?,
        }
        Ok(())
    }

    fn add_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Boolean(bits) => bits.append(false),
            Values::Fixed(_, width, bytes) => bytes.extend_zeros(*width),
            Values::Bytes(strings) => strings.append_null(),
            Values::List(_, offsets, _) => offsets.extend_from_within(offsets.len() - 1..),
            Values::Struct(_, members) => members.iter_mut().for_each(Self::add_null),
        }
    }

    pub fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let (rows, nulls) = (self.nulls.len(), self.nulls.finish());
        Ok(match self.values {
            Values::Boolean(mut bits) => Arc::new(BooleanArray::new(bits.finish(), nulls)),
            Values::Fixed(ty, _, bytes) => make_array(
                ArrayData::builder(ty).len(rows).add_buffer(bytes.into()).nulls(nulls).build()?,
            ),
            Values::Bytes(mut strings) => Arc::new(strings.finish()),
            Values::List(field, offsets, items) => Arc::new(ListArray::try_new(
                field,
                OffsetBuffer::new(offsets.into()),
                items.finish()?,
                nulls,
            )?),
            Values::Struct(fields, members) => {
                let members = members.into_iter().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(fields, members, nulls, rows)?)
            }
        })
    }
}
