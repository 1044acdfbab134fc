//! The bytes of a segment, which are the same in memory and on disk.
//!
//! ```text
//! parts, each at a multiple of 64 bytes | header, in postcard's form | its length, in 4 bytes
//! ```

use std::ops::{Range, RangeInclusive};

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{Buffer, MutableBuffer, NullBuffer};
use arrow::datatypes::DataType;
use bytes::Bytes;
use nyala_types::Value;
use serde::{Deserialize, Serialize};

const ALIGNMENT: usize = 64;
/// A smaller part is copied out, or a few strings that a query keeps would hold on to the whole blob.
const MIN_SHARED_BYTES: usize = 4 << 10;

pub(super) type Part = Range<usize>;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub rows: usize,
    pub validity: Option<Part>,
    pub form: Form,
    pub blocks: Vec<Block>,
    pub bloom: Option<Part>,
    /// The rows that have values, in the order of those.
    pub index: Option<Part>,
    pub directory: Option<Part>,
    /// Those that reading the file gave.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Form {
    Coded {
        codes: Part,
        width: usize,
        bounds: RangeInclusive<u64>,
        meaning: Coding,
    },
    /// The buffers of an array for each block.
    Plain(Vec<Vec<Part>>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Coding {
    Numbers { base: i64, unit: u64 },
    Dictionary { len: usize, buffers: Vec<Part> },
    Floats,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Block {
    /// They enclose every value but NULL and NaN. NULL is no bound.
    pub bounds: Option<(Value, Value)>,
    pub has_nulls: bool,
    pub has_values: bool,
}

#[derive(Default)]
pub(super) struct BlobWriter {
    parts: Vec<(usize, Buffer)>,
    end: usize,
}

/// Lets `Bytes` own memory that is aligned for any type.
struct Aligned(MutableBuffer);

impl AsRef<[u8]> for Aligned {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) fn aligned_copy(bytes: &[u8]) -> Bytes {
    let mut copy = MutableBuffer::with_capacity(bytes.len());
    copy.extend_from_slice(bytes);
    Bytes::from_owner(Aligned(copy))
}

impl BlobWriter {
    pub fn part(&mut self, buffer: Buffer) -> Part {
        let start = self.end.next_multiple_of(ALIGNMENT);
        self.end = start + buffer.len();
        self.parts.push((start, buffer));
        start..self.end
    }

    /// Without its NULLs. It must be no slice of another.
    pub fn array(&mut self, array: &dyn Array) -> Vec<Part> {
        array.to_data().buffers().iter().map(|buffer| self.part(buffer.clone())).collect()
    }

    pub fn finish(self, header: &Header) -> Bytes {
        let header = postcard::to_stdvec(header).expect("a header is plain data");
        let mut blob = MutableBuffer::with_capacity(self.end + header.len() + size_of::<u32>());
        for (start, buffer) in self.parts {
            blob.resize(start, 0);
            blob.extend_from_slice(buffer.as_slice());
        }
        blob.extend_from_slice(&header);
        blob.extend_from_slice(&(header.len() as u32).to_le_bytes());
        Bytes::from_owner(Aligned(blob))
    }
}

pub(super) struct BlobReader<'a>(pub &'a Bytes);

impl BlobReader<'_> {
    pub fn header(&self) -> Option<Header> {
        let (rest, length) = self.0.split_last_chunk()?;
        let start = rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?;
        postcard::from_bytes(&rest[start..]).ok()
    }

    pub fn part(&self, part: &Part) -> Option<Buffer> {
        Some(match self.0.get(part.clone())? {
            small if small.len() < MIN_SHARED_BYTES => Buffer::from_slice_ref(small),
            large => self.0.slice_ref(large).into(),
        })
    }

    pub fn array(
        &self,
        ty: &DataType,
        len: usize,
        parts: &[Part],
        nulls: Option<NullBuffer>,
    ) -> Option<ArrayRef> {
        let buffers = parts.iter().map(|part| self.part(part)).collect::<Option<_>>()?;
        let data = ArrayData::builder(ty.clone()).len(len).buffers(buffers).nulls(nulls);
        data.build().ok().map(make_array)
    }
}
