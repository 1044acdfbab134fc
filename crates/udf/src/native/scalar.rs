//! A native scalar or table function, as a kernel.

use std::ffi::c_void;
use std::sync::Arc;

use arrow::array::ArrayRef;
use nyala_functions::{Code, Result, Vector};
use nyala_types::Type;
use nyala_udf_abi as abi;
use parking_lot::Mutex;

use super::exchange::Exchange;

type Close = unsafe extern "C" fn(*mut c_void);

/// One call in a plan.
struct Site {
    exchange: Exchange,
    evaluate: abi::Evaluate,
    close: Option<Close>,
    is_constant: Vec<bool>,
    idle: Mutex<Vec<Worker>>,
}

/// What one thread at a time has of a site.
struct Worker {
    state: *mut c_void,
    /// Each constant argument as a column, which is made again only for a longer batch.
    constants: Vec<Option<ArrayRef>>,
}

// SAFETY: the header tells a function that its state moves between threads.
unsafe impl Send for Worker {}

pub(super) fn code(
    name: &Arc<str>,
    (evaluate, close): (abi::Evaluate, Option<Close>),
    returns: &Type,
) -> Code {
    let (name, returns) = (Arc::clone(name), returns.clone());
    Code::Scalar(Box::new(move |args, _| {
        let site = Site {
            exchange: Exchange::new(&name, args.iter().map(|arg| arg.ty.to_arrow()), &returns)?,
            evaluate,
            close,
            is_constant: args.iter().map(|arg| arg.constant.is_some()).collect(),
            idle: Mutex::default(),
        };
        Ok(Box::new(move |args, rows| {
            let fresh =
                || Worker { state: std::ptr::null_mut(), constants: vec![None; args.len()] };
            let mut worker = site.idle.lock().pop().unwrap_or_else(fresh);
            let result = site.run(&mut worker, args, rows);
            site.idle.lock().push(worker);
            result
        }))
    }))
}

impl Site {
    fn run(&self, worker: &mut Worker, args: &[Vector], rows: usize) -> Result<ArrayRef> {
        let mut columns = Vec::with_capacity(args.len());
        for ((arg, kept), is_constant) in
            args.iter().zip(&mut worker.constants).zip(&self.is_constant)
        {
            let column = match kept.take().filter(|column| column.len() >= rows) {
                Some(column) => column,
                None => arg.clone().into_array(rows)?,
            };
            columns.push(column.slice(0, rows));
            *kept = is_constant.then_some(column);
        }
        self.exchange.compute(columns, rows, |call, result| {
            let (is_constant, state) = (self.is_constant.as_ptr(), &raw mut worker.state);
            // SAFETY: all that the call points to outlives it, and no other thread has this state.
            unsafe { (self.evaluate)(&abi::Call { is_constant, state, ..call }, result) }
        })
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let Some(close) = self.close else { return };
        for worker in self.idle.get_mut().iter().filter(|worker| !worker.state.is_null()) {
            // SAFETY: the function made this state, and will not see it again.
            unsafe { close(worker.state) };
        }
    }
}
