//! The machine code of one program. All that is unsafe about running it is checked here.

use std::error::Error;
use std::ops::Range;

use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use nyala_simd::widest;
use parking_lot::Mutex;

use crate::emit::{argument_count, emit};
use crate::program::{Argument, Program, Step};

type Function = unsafe extern "C" fn(*const [u64; 2], *const u32, u64, u64, *mut i64, u64);

pub(crate) struct Kernel {
    program: Program,
    function: Function,
    _code: Mutex<Code>,
}

/// A module that is merely dropped keeps its pages for ever.
struct Code(Option<JITModule>);

impl Kernel {
    pub fn compile(program: Program) -> Result<Self, Box<dyn Error>> {
        let builder = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
        let mut owner = Code(None);
        let module = owner.0.insert(JITModule::new(builder));
        let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
        let mut code = FunctionBuilder::new(&mut context.func, &mut scratch);
        emit(&program, &mut code);
        code.finalize(module.target_config());
        let id = module.declare_anonymous_function(&context.func.signature)?;
        module.define_function(id, &mut context)?;
        module.finalize_definitions()?;
        let address = module.get_finalized_function(id);
        // SAFETY: `emit` gives the function six words as parameters and no result, in the host's C convention.
        let function = unsafe { std::mem::transmute::<*const u8, Function>(address) };
        Ok(Self { program, function, _code: Mutex::new(owner) })
    }

    /// Adds the `rows`, or those at `positions` among them, to the totals in `groups`.
    ///
    /// # Panics
    /// If the arguments or the groups are not those of its program.
    pub fn run(
        &self,
        arguments: &[Argument],
        (rows, positions): (Range<usize>, Option<&[u32]>),
        groups: &mut [i64],
    ) {
        let count = positions.map_or(rows.len(), <[_]>::len);
        if count == 0 {
            return;
        }
        let last = positions.and_then(|positions| widest!(positions.iter().copied().max()));
        assert!(last.is_none_or(|last| (last as usize) < rows.len()));
        let suits = |step: &Step| match *step {
            Step::Code { argument, width } => {
                matches!(&arguments[argument], Argument::Codes(codes) if codes.len() / width >= rows.end)
            }
            Step::IsValid { argument } => {
                matches!(&arguments[argument], Argument::Validity(bits) if bits.len() >= rows.end)
            }
            Step::LookUp { argument, .. } => {
                matches!(&arguments[argument], Argument::Table(table) if table.len().is_power_of_two())
            }
            _ => true,
        };
        assert!(
            arguments.len() >= argument_count(&self.program)
                && self.program.steps.iter().all(suits)
        );
        let group_count = groups.len() / self.program.words_per_group();
        assert!(group_count.is_power_of_two());
        let words = Vec::from_iter(arguments.iter().map(|argument| match argument {
            Argument::Number(value) => [*value as u64, 0],
            Argument::Codes(codes) => [codes.as_ptr() as u64, 0],
            Argument::Validity(bits) => [bits.validity().as_ptr() as u64, bits.offset() as u64],
            Argument::Table(table) => [table.as_ptr() as u64, table.len() as u64 - 1],
        }));
        // SAFETY: there is a row, and every row is within each lane and bitmap that is read. The code
        // masks its index into a table or the groups with one less than their number.
        unsafe {
            (self.function)(
                words.as_ptr(),
                positions.map_or(std::ptr::null(), <[_]>::as_ptr),
                count as u64,
                rows.start as u64,
                groups.as_mut_ptr(),
                group_count as u64 - 1,
            );
        }
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: the function is called only by `run`, which borrows the kernel.
            unsafe { module.free_memory() }
        }
    }
}
