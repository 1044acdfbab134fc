//! A program as a Cranelift function.
//!
//! The function takes two words for each argument (its value or address, and its mask or offset), the
//! positions of its rows and their count, the first row, the groups' words, and the mask of a group.
//! If the positions are null, a second loop takes that many rows in a run.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8, I32, I64, I128};
use cranelift_codegen::ir::{AbiParam, Block, InstBuilder, MemFlagsData, Type, Value};
use cranelift_frontend::{FunctionBuilder, Variable};

use crate::program::{Fold, Operation, Program, Ref, Step};

const WORD_BYTES: usize = size_of::<i64>();
const PARAMETERS: usize = 6;
const WRITABLE: MemFlagsData = MemFlagsData::new().with_notrap();
const READ_ONLY: MemFlagsData = WRITABLE.with_readonly();

struct Emitter<'a, 'b> {
    code: &'a mut FunctionBuilder<'b>,
    program: &'a Program,
    /// By argument.
    arguments: Vec<[Value; 2]>,
    /// By step.
    results: Vec<Value>,
    groups: Value,
    group_mask: Value,
    /// The totals of a single group stay in registers.
    registers: Vec<Variable>,
}

/// The function must be given at least one row.
pub(crate) fn emit(program: &Program, code: &mut FunctionBuilder) {
    code.func.signature.params.extend([AbiParam::new(I64); PARAMETERS]);
    let [entry, picked_row, next_row, exit] = [(); 4].map(|()| code.create_block());
    code.append_block_params_for_function_params(entry);
    code.switch_to_block(entry);
    let [words, positions, count, first_row, groups, group_mask]: [Value; PARAMETERS] =
        std::array::from_fn(|index| code.block_params(entry)[index]);
    let arguments = (0..argument_count(program)).map(|argument| {
        [0, 1].map(|word| code.ins().load(I64, READ_ONLY, words, offset(2 * argument + word)))
    });
    let arguments = arguments.collect();
    let (results, registers) = Default::default();
    let mut out = Emitter { code, program, arguments, results, groups, group_mask, registers };
    for (at, (fold, _)) in totals_of(program).filter(|_| program.group.is_none()) {
        let register = out.code.declare_var(type_of(fold));
        let total = out.code.ins().load(type_of(fold), WRITABLE, groups, at);
        out.code.def_var(register, total);
        out.registers.push(register);
    }
    let [position, row] = [positions, first_row].map(|start| {
        let cursor = out.code.declare_var(I64);
        out.code.def_var(cursor, start);
        cursor
    });
    let positions_end = out.address(positions, count, size_of::<u32>());
    let rows_end = out.code.ins().iadd(first_row, count);
    out.code.ins().brif(positions, picked_row, &[], next_row, &[]);

    out.code.switch_to_block(picked_row);
    let at = out.code.use_var(position);
    let picked = out.code.ins().uload32(READ_ONLY, at, 0);
    let picked = out.code.ins().iadd(picked, first_row);
    out.take_row(picked);
    out.advance(position, (size_of::<u32>(), positions_end), [picked_row, exit]);

    out.code.switch_to_block(next_row);
    let current = out.code.use_var(row);
    out.take_row(current);
    out.advance(row, (1, rows_end), [next_row, exit]);

    out.code.switch_to_block(exit);
    for (&register, (at, _)) in out.registers.iter().zip(totals_of(program)) {
        let total = out.code.use_var(register);
        out.code.ins().store(WRITABLE, total, groups, at);
    }
    out.code.ins().return_(&[]);
    out.code.seal_all_blocks();
}

/// Each with its offset in a group.
fn totals_of(program: &Program) -> impl Iterator<Item = (i32, (Fold, Ref))> {
    (0..).zip(&program.totals).map(|(at, total)| (offset(program.offset_of(at)), *total))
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
    fn take_row(&mut self, row: Value) {
        let program = self.program;
        self.results.clear();
        for step in &program.steps {
            let result = self.step(*step, row);
            self.results.push(result);
        }
        if let Some(group) = program.group {
            let group = self.code.ins().band(self.results[group], self.group_mask);
            let words = self.address(self.groups, group, program.words_per_group() * WORD_BYTES);
            for (at, (fold, step)) in totals_of(program) {
                let total = self.code.ins().load(type_of(fold), WRITABLE, words, at);
                let total = self.fold(fold, total, self.results[step]);
                self.code.ins().store(WRITABLE, total, words, at);
            }
        }
        for (register, &(fold, step)) in self.registers.clone().into_iter().zip(&program.totals) {
            let total = self.code.use_var(register);
            let total = self.fold(fold, total, self.results[step]);
            self.code.def_var(register, total);
        }
    }

    fn advance(
        &mut self,
        cursor: Variable,
        (stride, end): (usize, Value),
        [again, exit]: [Block; 2],
    ) {
        let (at, stride) = (self.code.use_var(cursor), self.integer(stride as i64));
        let next = self.code.ins().iadd(at, stride);
        self.code.def_var(cursor, next);
        let has_more = self.code.ins().icmp(IntCC::NotEqual, next, end);
        self.code.ins().brif(has_more, again, &[], exit, &[]);
    }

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
