//! The structs of `include/nyala_udf.h`, which says what they mean, for functions written in Rust.

use std::ffi::{c_char, c_void};

use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};

pub const VERSION: u32 = 1;
pub const VOLATILE: u32 = 1;

/// NULL, or else why the call failed.
pub type Failure = *const c_char;
pub type Evaluate = unsafe extern "C" fn(*const Call, *mut FFI_ArrowArray) -> Failure;
pub type Update = unsafe extern "C" fn(*const Call, *mut Groups) -> Failure;
pub type Finish = unsafe extern "C" fn(*const Call, *const Groups, *mut FFI_ArrowArray) -> Failure;

#[repr(C)]
#[derive(Debug)]
pub struct Library {
    pub version: u32,
    pub function_count: usize,
    pub functions: *const Function,
}

#[repr(C)]
#[derive(Debug)]
pub struct Function {
    pub name: *const c_char,
    pub signature: *const c_char,
    pub flags: u32,
    pub evaluate: Option<Evaluate>,
    pub close: Option<unsafe extern "C" fn(*mut c_void)>,
    pub aggregate: *const Aggregate,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Aggregate {
    pub state_size: usize,
    pub update: Option<Update>,
    pub merge: Option<Update>,
    pub finish: Option<Finish>,
    pub save: Option<Finish>,
    pub destroy: Option<unsafe extern "C" fn(*mut Groups)>,
}

#[repr(C)]
#[derive(Debug)]
pub struct Call {
    pub arguments: *const FFI_ArrowArray,
    pub argument_types: *const FFI_ArrowSchema,
    pub result_type: *const FFI_ArrowSchema,
    pub is_constant: *const bool,
    pub state: *mut *mut c_void,
}

#[repr(C)]
#[derive(Debug)]
pub struct Groups {
    pub states: *mut c_void,
    pub count: i64,
    pub of_row: *const usize,
    pub heap_size: i64,
}

// SAFETY: what a library and its functions point to is constant for as long as it is loaded.
unsafe impl Sync for Library {}
// SAFETY: as above.
unsafe impl Sync for Function {}
