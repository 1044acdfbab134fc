//! A table function in Rust, with Arrow's own arrays.
//!
//! ```sql
//! CREATE FUNCTION words(STRING) RETURNS TABLE (place INT, word STRING)
//!   LOCATION 'libwords.so' SYMBOL='words';
//! ```

use std::ptr;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, Int32Builder, ListArray,
    StructArray, make_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use arrow::error::ArrowError;
use arrow::ffi::{FFI_ArrowArray, from_ffi};
use nyala_udf_abi::{Call, Failure, Function, Library, VERSION};

static FUNCTIONS: [Function; 1] = [Function {
    name: c"words".as_ptr(),
    signature: c"(STRING) RETURNS TABLE (place INT, word STRING)".as_ptr(),
    flags: 0,
    evaluate: Some(evaluate_words),
    close: None,
    aggregate: ptr::null(),
}];
static LIBRARY: Library =
    Library { version: VERSION, function_count: FUNCTIONS.len(), functions: FUNCTIONS.as_ptr() };

#[unsafe(no_mangle)]
pub extern "C" fn nyala_library() -> *const Library {
    &raw const LIBRARY
}

unsafe extern "C" fn evaluate_words(call: *const Call, result: *mut FFI_ArrowArray) -> Failure {
    // SAFETY: the arguments outlive this call. Their copy has no `release`, since nyala frees them.
    let arguments = unsafe {
        let mut borrowed = (*call).arguments.read();
        borrowed.release = None;
        from_ffi(borrowed, &*(*call).argument_types).map(make_array)
    };
    match arguments.and_then(|arguments| words(arguments.as_struct().column(0).as_binary_view())) {
        Ok(rows) => {
            // SAFETY: nyala gives an empty array to be overwritten.
            unsafe { result.write(FFI_ArrowArray::new(&rows.into_data())) };
            ptr::null()
        }
        Err(_) => c"its arguments or its rows are no valid arrays".as_ptr(),
    }
}

fn words(texts: &BinaryViewArray) -> Result<ListArray, ArrowError> {
    let (mut places, mut words, mut counts) =
        (Int32Builder::new(), BinaryViewBuilder::new(), Vec::new());
    for text in texts {
        let own =
            text.unwrap_or_default().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        counts.push(own.clone().count());
        for (place, word) in (1..).zip(own) {
            places.append_value(place);
            words.append_value(word);
        }
    }
    let columns: [(_, ArrayRef); 2] =
        [("place", Arc::new(places.finish())), ("word", Arc::new(words.finish()))];
    let rows = StructArray::try_from(Vec::from(columns))?;
    let field = Field::new_list_field(rows.data_type().clone(), true);
    ListArray::try_new(field.into(), OffsetBuffer::from_lengths(counts), Arc::new(rows), None)
}
