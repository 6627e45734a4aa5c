//! Evaluates a CEL device selector on a device, with its results cached and its work charged to a budget.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use kube_cel::KubeCelExt;
use kube_cel::cel::parser::Parser;
use kube_cel::cel::{Context, IdedExpr, Value};

use super::syntax::{add_kubernetes_extensions, call, string};
use super::{SearchFailure, meter, patterns};
use crate::model::{Attribute, Device, Name};
use crate::scheduler::DeviceProblem;
use crate::scheduler::budget::Budget;

/// The API server accepts no longer expression.
const MAX_EXPRESSION_BYTES: usize = 10 * 1024;
/// Parsed expressions are kept until their text adds up to this many bytes.
const MAX_CACHED_BYTES: usize = 64 * 1024;
/// An error can quote any value that the expression has built.
const MAX_ERROR_BYTES: usize = 200;

/// What parsing and evaluating cost in steps of the namespace's budget.
const STEPS_TO_START_PARSING: u64 = 10_000;
const STEPS_TO_PARSE_A_BYTE: u64 = 200;
const STEPS_FOR_A_UNIT: u64 = 5;
const STEPS_FOR_AN_ATTRIBUTE: u64 = 30;

thread_local! {
    static LIBRARY: Context<'static> = patterns::install(meter::install(Context::default().with_all()));
    static PARSED: RefCell<HashMap<Name, Result<IdedExpr, Name>>> = RefCell::default();
}

/// Fails if the expression has no answer, costs too much, or uses what is not supported. A result that is cached on the
/// device is free, so a namespace that runs out of its budget gets further in the next scan.
pub(super) fn selects(expression: &Name, device: &Device, budget: Budget) -> Result<bool, SearchFailure> {
    let verdict = match device.selector_cache.get(expression) {
        Some(verdict) => verdict,
        None if budget.is_spent() => return Err(SearchFailure::OverBudget),
        None => {
            let verdict = evaluate_and_charge(expression, device, budget);
            let verdict = verdict.map_err(|why| Name::new(&why[..why.floor_char_boundary(MAX_ERROR_BYTES)]));
            device.selector_cache.insert(expression, verdict.clone());
            verdict
        }
    };
    verdict.map_err(|why| DeviceProblem::SelectorFails(why).into())
}

fn evaluate_and_charge(expression: &Name, device: &Device, budget: Budget) -> Result<bool, Name> {
    let length = expression.len().min(MAX_EXPRESSION_BYTES) as u64;
    budget.spend_on_parsing(expression, STEPS_TO_START_PARSING + STEPS_TO_PARSE_A_BYTE * length);
    let run = || {
        PARSED.with_borrow_mut(|parsed| {
            if !parsed.contains_key(expression) && parsed.keys().map(Name::len).sum::<usize>() > MAX_CACHED_BYTES {
                parsed.clear();
            }
            let program = parsed.entry(expression.clone()).or_insert_with(|| parse_on_a_deep_stack(expression));
            LIBRARY.with(|library| run_program(program.as_ref().map_err(Name::clone)?, device, library))
        })
    };
    // The library panics on some expressions that it does not support.
    let (verdict, units) =
        meter::measure(|| catch_unwind(AssertUnwindSafe(run)).unwrap_or(Err("it is not supported".into())));
    let attributes = (1 + device.attributes.len() + device.capacity.len()) as u64;
    budget.spend(STEPS_FOR_A_UNIT * units + STEPS_FOR_AN_ATTRIBUTE * attributes);
    verdict
}

/// The parser recurses once for each operator in a chain, whatever its limit on nesting.
fn parse_on_a_deep_stack(expression: &str) -> Result<IdedExpr, Name> {
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(256 << 20).spawn_scoped(scope, || parse(expression));
        parser.ok().and_then(|parser| parser.join().ok()).unwrap_or(Err("it cannot be parsed".into()))
    })
}

fn parse(expression: &str) -> Result<IdedExpr, Name> {
    if expression.len() > MAX_EXPRESSION_BYTES {
        return Err("it is longer than 10 KiB".into());
    }
    let parsed = Parser::new().max_recursion_depth(32).enable_optional_syntax(true).parse(expression);
    let mut program = parsed.map_err(|error| Name::new(error.to_string().lines().next().unwrap_or_default()))?;
    add_kubernetes_extensions(&mut program, 0)?;
    meter::instrument(&mut program)?;
    Ok(program)
}

fn run_program(program: &IdedExpr, device: &Device, library: &Context) -> Result<bool, Name> {
    let mut context = library.new_inner_scope();
    context.add_variable_from_value("device", device_variable(device, library)?);
    match resolve(&context, program)? {
        Value::Bool(verdict) => Ok(verdict),
        _ => Err("its result is neither true nor false".into()),
    }
}

/// Builds the value of the variable `device`, in which attributes and capacities are grouped by domain.
fn device_variable(device: &Device, library: &Context) -> Result<HashMap<&'static str, Value>, Name> {
    let convert = |function: &str, text: &str| resolve(library, &call(function, [string(text)]));
    let mut attributes = HashMap::<&str, HashMap<&str, Value>>::new();
    for (name, attribute) in &device.attributes {
        let value = match attribute {
            Attribute::Int(number) => Value::Int(*number),
            Attribute::Bool(truth) => Value::Bool(*truth),
            Attribute::String(text) => text.as_str().into(),
            Attribute::Version(text) => convert("semver", text)?,
        };
        let (domain, name) = device.qualify(name);
        attributes.entry(domain).or_default().insert(name, value);
    }
    let mut capacity = HashMap::<&str, HashMap<&str, Value>>::new();
    for (name, amount) in &device.capacity {
        let (domain, name) = device.qualify(name);
        capacity.entry(domain).or_default().insert(name, convert("quantity", amount)?);
    }
    Ok(HashMap::from([
        ("driver", device.id.driver.as_str().into()),
        ("attributes", attributes.into()),
        ("capacity", capacity.into()),
    ]))
}

fn resolve(context: &Context, program: &IdedExpr) -> Result<Value, Name> {
    context.resolve(program).map_err(|error| Name::new(error.to_string()))
}
