//! The name of one run of one statement.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueryId([u8; 16]);

impl QueryId {
    pub(crate) fn random() -> Self {
        Self(rand::random())
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

/// Two little-endian halves, which is how Impala's clients print the same bytes.
impl fmt::Display for QueryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let both = u128::from_le_bytes(self.0);
        write!(f, "{:016x}:{:016x}", both as u64, (both >> 64) as u64)
    }
}

impl std::str::FromStr for QueryId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let half = |digits| u64::from_str_radix(digits, 16).ok().map(u128::from);
        let both =
            text.split_once(':').and_then(|(low, high)| Some(half(low)? | half(high)? << 64));
        both.map(|both| Self(both.to_le_bytes()))
            .ok_or("a query id is two hexadecimal numbers with a colon between them")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_as_two_little_endian_halves() {
        let id = QueryId::from_bytes(std::array::from_fn(|index| index as u8));
        assert_eq!(id.to_string(), "0706050403020100:0f0e0d0c0b0a0908");
        assert_eq!(id.to_string().parse(), Ok(id));
    }
}
