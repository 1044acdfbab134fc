//! A program as a Cranelift function.
//!
//! The function takes two words for each argument (its value or address, and its mask or offset), the
//! positions of its rows and their count, the first row, the groups' words, and the mask of a group.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8, I32, I64, I128};
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, Type, Value};
use cranelift_frontend::FunctionBuilder;

use crate::program::{Fold, Operation, Program, Step};

const WORD_BYTES: usize = size_of::<i64>();
const PARAMETERS: usize = 6;
const WRITABLE: MemFlagsData = MemFlagsData::new().with_notrap();
const READ_ONLY: MemFlagsData = WRITABLE.with_readonly();

struct Emitter<'a, 'b> {
    code: &'a mut FunctionBuilder<'b>,
    /// By argument.
    arguments: Vec<[Value; 2]>,
    /// By step.
    results: Vec<Value>,
}

/// The function must be given at least one row.
pub(crate) fn emit(program: &Program, code: &mut FunctionBuilder) {
    code.func.signature.params.extend([AbiParam::new(I64); PARAMETERS]);
    let [entry, each_row, exit] = [(); 3].map(|()| code.create_block());
    code.append_block_params_for_function_params(entry);
    code.switch_to_block(entry);
    let [words, positions, count, first_row, groups, group_mask]: [Value; PARAMETERS] =
        std::array::from_fn(|index| code.block_params(entry)[index]);
    let arguments = (0..argument_count(program)).map(|argument| {
        [0, 1].map(|word| code.ins().load(I64, READ_ONLY, words, offset(2 * argument + word)))
    });
    let mut out = Emitter { arguments: arguments.collect(), code, results: Vec::new() };
    let end = out.address(positions, count, size_of::<u32>());
    let cursor = out.code.declare_var(I64);
    out.code.def_var(cursor, positions);
    let totals =
        || (0..).zip(&program.totals).map(|(at, total)| (offset(program.offset_of(at)), total));
    // The totals of a single group stay in registers.
    let mut registers = Vec::new();
    for (at, (fold, _)) in totals().filter(|_| program.group.is_none()) {
        let (register, total) = (
            out.code.declare_var(type_of(*fold)),
            out.code.ins().load(type_of(*fold), WRITABLE, groups, at),
        );
        out.code.def_var(register, total);
        registers.push(register);
    }
    out.code.ins().jump(each_row, &[]);

    out.code.switch_to_block(each_row);
    let at = out.code.use_var(cursor);
    let position = out.code.ins().uload32(READ_ONLY, at, 0);
    let row = out.code.ins().iadd(position, first_row);
    for step in &program.steps {
        let result = out.step(*step, row);
        out.results.push(result);
    }
    if let Some(group) = program.group {
        let group = out.code.ins().band(out.results[group], group_mask);
        let words = out.address(groups, group, program.words_per_group() * WORD_BYTES);
        for (at, (fold, step)) in totals() {
            let total = out.code.ins().load(type_of(*fold), WRITABLE, words, at);
            let total = out.fold(*fold, total, out.results[*step]);
            out.code.ins().store(WRITABLE, total, words, at);
        }
    }
    for (&register, (fold, step)) in registers.iter().zip(&program.totals) {
        let total = out.code.use_var(register);
        let total = out.fold(*fold, total, out.results[*step]);
        out.code.def_var(register, total);
    }
    let stride = out.integer(size_of::<u32>() as i64);
    let next = out.code.ins().iadd(at, stride);
    out.code.def_var(cursor, next);
    let has_more = out.code.ins().icmp(IntCC::NotEqual, next, end);
    out.code.ins().brif(has_more, each_row, &[], exit, &[]);

    out.code.switch_to_block(exit);
    for (&register, (at, _)) in registers.iter().zip(totals()) {
        let total = out.code.use_var(register);
        out.code.ins().store(WRITABLE, total, groups, at);
    }
    out.code.ins().return_(&[]);
    out.code.seal_all_blocks();
}

pub(crate) fn argument_count(program: &Program) -> usize {
    let count = |step: &Step| match *step {
        Step::Parameter { argument }
        | Step::Code { argument, .. }
        | Step::IsValid { argument }
        | Step::LookUp { argument, .. } => argument + 1,
        _ => 0,
    };
    program.steps.iter().map(count).max().unwrap_or(0)
}

fn offset(words: usize) -> i32 {
    (words * WORD_BYTES) as i32
}

fn type_of(fold: Fold) -> Type {
    match fold {
        Fold::WideSum => I128,
        _ if fold.is_float() => F64,
        _ => I64,
    }
}

impl Emitter<'_, '_> {
    fn integer(&mut self, value: i64) -> Value {
        self.code.ins().iconst(I64, value)
    }

    fn address(&mut self, base: Value, index: Value, width: usize) -> Value {
        let width = self.integer(width as i64);
        let bytes = self.code.ins().imul(index, width);
        self.code.ins().iadd(base, bytes)
    }

    fn step(&mut self, step: Step, row: Value) -> Value {
        match step {
            Step::Integer(value) => self.integer(value),
            Step::Parameter { argument } => self.arguments[argument][0],
            Step::Code { argument, width } => {
                let at = self.address(self.arguments[argument][0], row, width);
                match width {
                    1 => self.code.ins().uload8(I64, READ_ONLY, at, 0),
                    2 => self.code.ins().uload16(I64, READ_ONLY, at, 0),
                    4 => self.code.ins().uload32(READ_ONLY, at, 0),
                    _ => self.code.ins().load(I64, READ_ONLY, at, 0),
                }
            }
            Step::IsValid { argument } => {
                let [bytes, first_bit] = self.arguments[argument];
                let [one, three] = [1, 3].map(|value| self.integer(value));
                let bit = self.code.ins().iadd(row, first_bit);
                let index = self.code.ins().ushr(bit, three);
                let at = self.code.ins().iadd(bytes, index);
                let byte = self.code.ins().load(I8, READ_ONLY, at, 0);
                // The count of a shift wraps at the width of what is shifted.
                let shifted = self.code.ins().ushr(byte, bit);
                let word = self.code.ins().uextend(I64, shifted);
                self.code.ins().band(word, one)
            }
            Step::LookUp { argument, index } => {
                let [table, mask] = self.arguments[argument];
                let index = self.code.ins().band(self.results[index], mask);
                let at = self.address(table, index, WORD_BYTES);
                self.code.ins().load(I64, READ_ONLY, at, 0)
            }
            Step::FloatOfBits { bits, is_single: false } => {
                self.code.ins().bitcast(F64, MemFlagsData::new(), self.results[bits])
            }
            Step::FloatOfBits { bits, is_single: true } => {
                let low = self.code.ins().ireduce(I32, self.results[bits]);
                let single = self.code.ins().bitcast(F32, MemFlagsData::new(), low);
                self.code.ins().fpromote(F64, single)
            }
            Step::FloatOf(integer) => self.code.ins().fcvt_from_sint(F64, self.results[integer]),
            Step::Binary(operation, a, b) => {
                self.binary(operation, self.results[a], self.results[b])
            }
            Step::Choose { test, then, otherwise } => {
                let [test, then, otherwise] =
                    [test, then, otherwise].map(|step| self.results[step]);
                self.code.ins().select(test, then, otherwise)
            }
        }
    }

    fn binary(&mut self, operation: Operation, a: Value, b: Value) -> Value {
        let is_float = self.code.func.dfg.value_type(a) == F64;
        let code = self.code.ins();
        let truth = match (operation, is_float) {
            (Operation::Add, false) => return code.iadd(a, b),
            (Operation::Add, true) => return code.fadd(a, b),
            (Operation::Subtract, false) => return code.isub(a, b),
            (Operation::Subtract, true) => return code.fsub(a, b),
            (Operation::Multiply, false) => return code.imul(a, b),
            (Operation::Multiply, true) => return code.fmul(a, b),
            (Operation::Divide, _) => return code.fdiv(a, b),
            (Operation::And, _) => return code.band(a, b),
            (Operation::Or, _) => return code.bor(a, b),
            (Operation::Xor, _) => return code.bxor(a, b),
            (Operation::Equal, false) => code.icmp(IntCC::Equal, a, b),
            (Operation::Equal, true) => code.fcmp(FloatCC::Equal, a, b),
            (Operation::Less, false) => code.icmp(IntCC::SignedLessThan, a, b),
            (Operation::Less, true) => code.fcmp(FloatCC::LessThan, a, b),
            (Operation::LessOrEqual, false) => code.icmp(IntCC::SignedLessThanOrEqual, a, b),
            (Operation::LessOrEqual, true) => code.fcmp(FloatCC::LessThanOrEqual, a, b),
        };
        self.code.ins().uextend(I64, truth)
    }

    fn fold(&mut self, fold: Fold, total: Value, value: Value) -> Value {
        let order = match fold {
            Fold::Sum => return self.code.ins().iadd(total, value),
            Fold::WideSum => {
                let wide = self.code.ins().sextend(I128, value);
                return self.code.ins().iadd(total, wide);
            }
            Fold::Least => return self.code.ins().smin(total, value),
            Fold::Greatest => return self.code.ins().smax(total, value),
            Fold::FloatSum => return self.code.ins().fadd(total, value),
            Fold::FloatLeast => FloatCC::LessThan,
            Fold::FloatGreatest => FloatCC::GreaterThan,
        };
        // One NaN makes the result NaN.
        let beats = self.code.ins().fcmp(order, value, total);
        let is_nan = self.code.ins().fcmp(FloatCC::Unordered, value, value);
        let replaces = self.code.ins().bor(beats, is_nan);
        self.code.ins().select(replaces, value, total)
    }
}
