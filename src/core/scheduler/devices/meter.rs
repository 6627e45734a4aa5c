//! A limit on the time and the memory that one CEL expression may take on one device.
//!
//! The library has no such limit, and the API server's estimate of an expression's cost lets some through that build
//! gigabytes. So each part of a parsed expression is wrapped in a call that counts the size of its value, and that
//! fails once the count is past the limit. Most operations take time and memory in proportion to their operands, which
//! have been counted by the time that they run. The few that can take more have their operands counted for more.
//!
//! A unit stands for one number, one entry of a list or a map, or 16 bytes of text.

use std::cell::Cell;

use kube_cel::cel::common::ast::{CallExpr, Expr, operators};
use kube_cel::cel::objects::{Key, OptionalValue};
use kube_cel::cel::{Context, ExecutionError, FunctionContext, IdedExpr, ResolveResult, Value};

use super::syntax::{call, children};
use crate::model::Name;

const MAX_UNITS: u64 = 200_000;
const TOO_COSTLY: &str = "it takes too much time or memory";

/// The names of the counting wrappers. An expression cannot call them, as they are not identifiers.
const BY_SIZE: &str = "@by_size";
const BY_SQUARE: &str = "@by_square";
const BY_VALUE: &str = "@by_value";

/// The work or the result of these functions grows with the product of their operands' sizes.
const QUADRATIC: [&str; 11] = [
    "distinct",
    "findAll",
    "indexOf",
    "join",
    "lastIndexOf",
    "replace",
    "sets.contains",
    "sets.equivalent",
    "sets.intersects",
    "split",
    "sum",
];
/// These operators yield a truth value or one of their operands, so their results need no counting.
const NEVER_GROWING: [&str; 6] = [
    operators::LOGICAL_AND,
    operators::LOGICAL_OR,
    operators::LOGICAL_NOT,
    operators::EQUALS,
    operators::NOT_EQUALS,
    operators::CONDITIONAL,
];
/// This function makes a list as long as its operand says.
const RANGE: &str = "lists.range";
/// The parser takes the first part of these names for a variable.
const QUALIFIED: [&str; 8] = [
    RANGE,
    "optional.none",
    "optional.of",
    "optional.ofNonZeroValue",
    "sets.contains",
    "sets.equivalent",
    "sets.intersects",
    "strings.quote",
];

thread_local! {
    /// The units that the current evaluation has taken.
    static UNITS: Cell<u64> = const { Cell::new(0) };
}

/// Runs one evaluation, and also returns the units that it took. Past the limit it fails, although `||` and `&&` may
/// have hidden the error.
pub(super) fn measure(evaluate: impl FnOnce() -> Result<bool, Name>) -> (Result<bool, Name>, u64) {
    UNITS.set(0);
    let verdict = evaluate();
    if UNITS.get() > MAX_UNITS { (Err(TOO_COSTLY.into()), MAX_UNITS) } else { (verdict, UNITS.get()) }
}

/// Adds to the current evaluation's units, and fails once they are past the limit.
pub(super) fn count(units: u64) -> Result<(), ExecutionError> {
    UNITS.set(UNITS.get().saturating_add(units));
    if UNITS.get() > MAX_UNITS { Err(ExecutionError::function_error("cost", TOO_COSTLY)) } else { Ok(()) }
}

/// Adds the counting wrappers to the library.
pub(super) fn install(mut library: Context<'static>) -> Context<'static> {
    library.add_function(BY_SIZE, |call: &FunctionContext| counted(call, size));
    library.add_function(BY_SQUARE, |call: &FunctionContext| {
        counted(call, |value| match value {
            Value::String(text) => (text.len() as u64).saturating_pow(2) / 64,
            _ => size(value).saturating_pow(2) / 16,
        })
    });
    library.add_function(BY_VALUE, |call: &FunctionContext| {
        counted(call, |value| if let Value::Int(length) = value { length.unsigned_abs() } else { 0 })
    });
    library
}

/// Evaluates a wrapper's operand, counts it, and passes it on.
fn counted(call: &FunctionContext, units: impl Fn(&Value) -> u64) -> ResolveResult {
    count(1)?;
    let value = call.ptx.resolve(&call.args[0])?;
    count(units(&value))?;
    Ok(value)
}

fn size(value: &Value) -> u64 {
    let of_text = |bytes: usize| bytes as u64 / 16;
    let of_key = |key: &Key| if let Key::String(text) = key { 1 + of_text(text.len()) } else { 1 };
    1 + match value {
        Value::String(text) => of_text(text.len()),
        Value::Bytes(bytes) => of_text(bytes.len()),
        Value::List(items) => items.iter().map(size).sum(),
        Value::Map(map) => map.map.iter().map(|(key, value)| of_key(key) + size(value)).sum(),
        Value::Opaque(opaque) => opaque.downcast_ref::<OptionalValue>().and_then(OptionalValue::value).map_or(0, size),
        _ => 0,
    }
}

/// Wraps every part of the expression that can yield more than its operands did.
pub(super) fn instrument(node: &mut IdedExpr) -> Result<(), Name> {
    if let Expr::Call(function) = &mut node.expr {
        join_qualified_name(function);
    }
    let operand_wrapper = match &node.expr {
        Expr::Call(function) if function.func_name == RANGE => Some(BY_VALUE),
        Expr::Call(function) if QUADRATIC.contains(&function.func_name.as_str()) => Some(BY_SQUARE),
        _ => None,
    };
    for operand in children(&mut node.expr)? {
        instrument(operand)?;
        if let Some(wrapper) = operand_wrapper {
            *operand = call(wrapper, [std::mem::take(operand)]);
        }
    }
    let may_grow = match &node.expr {
        Expr::Select(_) => false,
        Expr::Call(function) => !NEVER_GROWING.contains(&function.func_name.as_str()),
        _ => true,
    };
    if may_grow {
        *node = call(BY_SIZE, [std::mem::take(node)]);
    }
    Ok(())
}

/// Turns a method call on `sets` and the like into a call of the function with the whole name.
fn join_qualified_name(function: &mut CallExpr) {
    if let Some(Expr::Ident(prefix)) = function.target.as_ref().map(|target| &target.expr) {
        let name = format!("{prefix}.{}", function.func_name);
        if QUALIFIED.contains(&name.as_str()) {
            function.func_name = name;
            function.target = None;
        }
    }
}
