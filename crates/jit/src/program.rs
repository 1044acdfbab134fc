//! What a loop does for each row: steps without branches, and totals that take their results.
//!
//! A step gives a 64-bit integer or float, and a truth is 0 or 1. What differs from one range of a table
//! to the next is an [`Argument`], so that one program serves them all.

use arrow::buffer::{Buffer, NullBuffer};

/// A place among the steps.
pub(crate) type Ref = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Integer(i64),
    Parameter {
        argument: usize,
    },
    Code {
        argument: usize,
        width: usize,
    },
    IsValid {
        argument: usize,
    },
    LookUp {
        argument: usize,
        index: Ref,
    },
    /// Takes an integer's bits, or its low half's, as a float.
    FloatOfBits {
        bits: Ref,
        is_single: bool,
    },
    FloatOf(Ref),
    Binary(Operation, Ref, Ref),
    Choose {
        test: Ref,
        then: Ref,
        otherwise: Ref,
    },
}

/// Of two integers, which wrap around, or of two floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Add,
    Subtract,
    Multiply,
    /// Only of floats.
    Divide,
    And,
    Or,
    Xor,
    Equal,
    Less,
    LessOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fold {
    Sum,
    /// In two words, the low one first.
    WideSum,
    Least,
    Greatest,
    FloatSum,
    FloatLeast,
    FloatGreatest,
}

impl Fold {
    pub fn words(self) -> usize {
        if self == Self::WideSum { 2 } else { 1 }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::FloatSum | Self::FloatLeast | Self::FloatGreatest)
    }

    /// The bits of the value that leaves a total as it is.
    pub fn identity(self) -> i64 {
        match self {
            Self::Sum | Self::WideSum | Self::FloatSum => 0,
            Self::Least => i64::MAX,
            Self::Greatest => i64::MIN,
            Self::FloatLeast => f64::INFINITY.to_bits() as i64,
            Self::FloatGreatest => f64::NEG_INFINITY.to_bits() as i64,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    /// Each reads only earlier ones.
    pub steps: Vec<Step>,
    /// The number of the row's group, if there are several.
    pub group: Option<Ref>,
    /// They lie one after another in each group's words.
    pub totals: Vec<(Fold, Ref)>,
}

impl Program {
    pub fn words_per_group(&self) -> usize {
        self.offset_of(self.totals.len())
    }

    pub fn offset_of(&self, total: usize) -> usize {
        self.totals[..total].iter().map(|(fold, _)| fold.words()).sum()
    }
}

pub(crate) enum Argument {
    Number(i64),
    Codes(Buffer),
    Validity(NullBuffer),
    /// Of a power of two of entries.
    Table(Vec<i64>),
}
