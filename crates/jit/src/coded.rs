//! A column as small unsigned integers, which loops work on without looking their values up.

use std::ops::{Range, RangeInclusive};

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use nyala_functions::{Number, gather, test_each};
use nyala_simd::widest;

#[derive(Clone, Debug)]
pub enum Codes {
    U8(ScalarBuffer<u8>),
    U16(ScalarBuffer<u16>),
    U32(ScalarBuffer<u32>),
    U64(ScalarBuffer<u64>),
}

/// Evaluates `$body` with `$lane` as the codes, and `$code` as their type.
macro_rules! with_lane {
    ($codes:expr, $lane:ident: $code:ident => $body:expr) => {
        with_lane!($codes, $lane: $code => $body; U8 u8, U16 u16, U32 u32, U64 u64)
    };
    ($codes:expr, $lane:ident: $code:ident => $body:expr; $($variant:ident $native:ty),*) => {
        match $codes {
            $(Codes::$variant($lane) => {
                type $code = $native;
                $body
            })*
        }
    };
}

impl Codes {
    /// In the fewest bytes that hold `greatest`.
    pub fn narrowed(codes: impl Iterator<Item = u64>, greatest: u64) -> Self {
        match Self::width_for(greatest) {
            1 => Self::U8(codes.map(|code| code as u8).collect()),
            2 => Self::U16(codes.map(|code| code as u16).collect()),
            4 => Self::U32(codes.map(|code| code as u32).collect()),
            _ => Self::U64(codes.collect()),
        }
    }

    pub fn width_for(greatest: u64) -> usize {
        (greatest.max(1).ilog2() as usize / 8 + 1).next_power_of_two()
    }

    /// The buffer must be aligned to the width.
    pub fn of_buffer(buffer: Buffer, width: usize) -> Self {
        match width {
            1 => Self::U8(buffer.into()),
            2 => Self::U16(buffer.into()),
            4 => Self::U32(buffer.into()),
            _ => Self::U64(buffer.into()),
        }
    }

    pub fn buffer(&self) -> &Buffer {
        with_lane!(self, lane: _Code => lane.inner())
    }

    pub fn width(&self) -> usize {
        with_lane!(self, _lane: Code => size_of::<Code>())
    }

    #[inline]
    pub fn at(&self, row: usize) -> u64 {
        with_lane!(self, lane: _Code => wide(lane[row]))
    }

    /// One bit for each of the rows, or of those `selected` among them.
    pub fn within(
        &self,
        (rows, selected): (Range<usize>, Option<&[u32]>),
        run: &RangeInclusive<u64>,
    ) -> BooleanBuffer {
        with_lane!(self, lane: Code => {
            let [first, last] = [run.start(), run.end()].map(|&code| Code::usize_as(code as usize));
            test(&lane[rows], selected, |code| code.wrapping_sub(first) <= last - first)
        })
    }

    /// As [`Self::within`]. `passes` starts at the code `least`.
    pub fn listed(
        &self,
        (rows, selected): (Range<usize>, Option<&[u32]>),
        (least, passes): (u64, &[bool]),
    ) -> BooleanBuffer {
        with_lane!(self, lane: _Code => {
            test(&lane[rows], selected, |code| passes[(wide(code) - least) as usize])
        })
    }

    #[inline(always)]
    fn map<T>(
        &self,
        (rows, selected): (Range<usize>, Option<&[u32]>),
        convert: impl Fn(u64) -> T,
    ) -> Vec<T> {
        let mut values = Vec::with_capacity(selected.map_or(rows.len(), <[_]>::len));
        with_lane!(self, lane: _Code => {
            let lane = &lane[rows];
            match selected {
                None => widest!(values.extend(lane.iter().map(|&code| convert(wide(code))))),
                Some(selected) => {
                    values.extend(selected.iter().map(|&row| convert(wide(lane[row as usize]))))
                }
            }
        });
        values
    }
}

#[inline(always)]
fn wide(code: impl Into<u64>) -> u64 {
    code.into()
}

#[inline(always)]
fn test<C: Copy>(lane: &[C], selected: Option<&[u32]>, test: impl Fn(C) -> bool) -> BooleanBuffer {
    match selected {
        None => test_each(lane, test),
        Some(selected) => test_each(selected, |row| test(lane[row as usize])),
    }
}

#[derive(Clone, Debug)]
pub enum Meaning {
    /// `base + unit * code`, as the digits, days or microseconds of the type.
    Numbers { base: i64, unit: u64 },
    /// A place among these values, which ascend.
    Dictionary(ArrayRef),
    /// The bits of a FLOAT or DOUBLE.
    Floats,
}

/// But for floats, codes are in the order of their values.
#[derive(Clone, Debug)]
pub struct Coded {
    pub codes: Codes,
    pub meaning: Meaning,
    /// They enclose every code. A NULL has the least.
    pub bounds: RangeInclusive<u64>,
    pub nulls: Option<NullBuffer>,
    pub ty: DataType,
}

impl Coded {
    /// Any number of rows that all have the one value in `value`. It has no codes to read.
    pub fn constant(value: &ArrayRef) -> Self {
        Self {
            codes: Codes::U8(Vec::new().into()),
            meaning: Meaning::Dictionary(value.clone()),
            bounds: 0..=0,
            nulls: None,
            ty: value.data_type().clone(),
        }
    }

    pub fn is_ordered(&self) -> bool {
        !matches!(self.meaning, Meaning::Floats)
    }

    /// How many codes lie within its bounds, if that is at most `most`.
    pub fn span(&self, most: usize) -> Option<usize> {
        let steps = self.bounds.end() - self.bounds.start();
        (self.is_ordered() && steps < most as u64).then(|| steps as usize + 1)
    }

    /// The value of each code within its bounds, and perhaps a NULL after them.
    pub fn all_values(&self, with_null: bool) -> ArrayRef {
        let codes = self.bounds.clone().map(Some).chain(with_null.then_some(None));
        self.values_of(&Vec::from_iter(codes))
    }

    /// `None` stands for NULL.
    pub fn values_of(&self, codes: &[Option<u64>]) -> ArrayRef {
        let nulls = codes.contains(&None).then(|| codes.iter().map(Option::is_some).collect());
        let least = *self.bounds.start();
        let known = Codes::U64(codes.iter().map(|code| code.unwrap_or(least)).collect());
        self.decode(&known, (0..codes.len(), None), nulls)
    }

    /// Of some rows, or of those `selected` among them.
    pub fn values(&self, picks: (Range<usize>, Option<&[u32]>)) -> ArrayRef {
        self.decode(&self.codes, picks.clone(), self.nulls_of(picks))
    }

    /// The same as places in its dictionary.
    pub fn keys(&self, picks: (Range<usize>, Option<&[u32]>)) -> UInt32Array {
        let keys = self.codes.map(picks.clone(), |code| code as u32);
        UInt32Array::new(keys.into(), self.nulls_of(picks))
    }

    pub fn nulls_of(&self, (rows, selected): (Range<usize>, Option<&[u32]>)) -> Option<NullBuffer> {
        let nulls = self.nulls.as_ref()?;
        let picked = match selected {
            None => nulls.slice(rows.start, rows.len()),
            Some(selected) => {
                let (bytes, first) = (nulls.validity(), nulls.offset() + rows.start);
                NullBuffer::new(test_each(selected, |row| {
                    let bit = first + row as usize;
                    bytes[bit / 8] >> (bit % 8) & 1 == 1
                }))
            }
        };
        (picked.null_count() > 0).then_some(picked)
    }

    fn decode(
        &self,
        codes: &Codes,
        picks: (Range<usize>, Option<&[u32]>),
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        let ty = &self.ty;
        match self.meaning {
            Meaning::Dictionary(ref values) => {
                let keys = UInt32Array::new(codes.map(picks, |code| code as u32).into(), nulls);
                gather(values, &keys).expect("the codes are within the dictionary")
            }
            Meaning::Floats if *ty == DataType::Float32 => {
                f32::array(codes.map(picks, |code| f32::from_bits(code as u32)).into(), nulls, ty)
            }
            Meaning::Floats => f64::array(codes.map(picks, f64::from_bits).into(), nulls, ty),
            Meaning::Numbers { base, unit } if ty.primitive_width() < Some(size_of::<i64>()) => {
                let value =
                    |code| (base as i32).wrapping_add((code as i32).wrapping_mul(unit as i32));
                i32::array(codes.map(picks, value).into(), nulls, ty)
            }
            Meaning::Numbers { base, unit: 1 } => i64::array(
                codes.map(picks, |code| base.wrapping_add(code as i64)).into(),
                nulls,
                ty,
            ),
            Meaning::Numbers { base, unit } => {
                let value = |code: u64| base.wrapping_add(code.wrapping_mul(unit) as i64);
                i64::array(codes.map(picks, value).into(), nulls, ty)
            }
        }
    }
}
