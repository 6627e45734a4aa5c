//! A CEL expression's verdict on a device.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};
use kube_cel::cel::parser::Parser;
use kube_cel::cel::{Context, IdedExpr, Value};

use super::{SearchFailure, meter, patterns};
use crate::model::{Attribute, Device, Name};
use crate::scheduler::DeviceProblem;
use crate::scheduler::budget::Budget;

/// The API server's limit, in bytes.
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

/// Fails if the expression has no answer, costs too much, or uses what is not supported. A verdict that the device
/// remembers is free, so a namespace that runs out of its budget gets further in the next scan.
pub(super) fn selects(expression: &Name, device: &Device, budget: Budget) -> Result<bool, SearchFailure> {
    let verdict = match device.selector_cache.get(expression) {
        Some(verdict) => verdict,
        None if budget.is_spent() => return Err(SearchFailure::OverBudget),
        None => {
            let verdict = ask(expression, device, budget);
            let verdict = verdict.map_err(|why| Name::new(&why[..why.floor_char_boundary(MAX_ERROR_BYTES)]));
            device.selector_cache.insert(expression, verdict.clone());
            verdict
        }
    };
    verdict.map_err(|why| DeviceProblem::SelectorFails(why).into())
}

fn ask(expression: &Name, device: &Device, budget: Budget) -> Result<bool, Name> {
    let length = expression.len().min(MAX_EXPRESSION_BYTES) as u64;
    budget.spend_on_parsing(expression, STEPS_TO_START_PARSING + STEPS_TO_PARSE_A_BYTE * length);
    let run = || {
        PARSED.with_borrow_mut(|parsed| {
            if !parsed.contains_key(expression) && parsed.keys().map(Name::len).sum::<usize>() > MAX_CACHED_BYTES {
                parsed.clear();
            }
            let program = parsed.entry(expression.clone()).or_insert_with(|| parse_on_a_deep_stack(expression));
            LIBRARY.with(|library| evaluate(program.as_ref().map_err(Name::clone)?, device, library))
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
    adapt(&mut program, 0)?;
    meter::instrument(&mut program)?;
    Ok(program)
}

fn evaluate(program: &IdedExpr, device: &Device, library: &Context) -> Result<bool, Name> {
    let run = |context: &Context, program: &IdedExpr| context.resolve(program).map_err(|it| Name::new(it.to_string()));
    let typed = |function: &str, text: &str| run(library, &call(function, [string(text)]));
    let [mut attributes, mut capacity] = [(); 2].map(|()| HashMap::<&str, HashMap<&str, Value>>::new());
    for (name, attribute) in &device.attributes {
        let value = match attribute {
            Attribute::Int(number) => Value::Int(*number),
            Attribute::Bool(truth) => Value::Bool(*truth),
            Attribute::String(text) => text.as_str().into(),
            Attribute::Version(text) => typed("semver", text)?,
        };
        let (domain, name) = device.qualify(name);
        attributes.entry(domain).or_default().insert(name, value);
    }
    for (name, amount) in &device.capacity {
        let (domain, name) = device.qualify(name);
        capacity.entry(domain).or_default().insert(name, typed("quantity", amount)?);
    }
    let fields: [(_, Value); 3] = [
        ("driver", device.id.driver.as_str().into()),
        ("attributes", attributes.into()),
        ("capacity", capacity.into()),
    ];
    let mut context = library.new_inner_scope();
    context.add_variable_from_value("device", HashMap::from(fields));
    match run(&context, program)? {
        Value::Bool(verdict) => Ok(verdict),
        _ => Err("its result is neither true nor false".into()),
    }
}

/// Rewrites the two things that Kubernetes adds to the language: `cel.bind`, and that an unknown domain is empty.
fn adapt(node: &mut IdedExpr, depth: u32) -> Result<(), Name> {
    if depth > 50 {
        return Err("it is nested too deeply".into());
    }
    children(&mut node.expr)?.into_iter().try_for_each(|child| adapt(child, depth + 1))?;
    let is_named = |node: &IdedExpr, name: &str| matches!(&node.expr, Expr::Ident(known) if known == name);
    let is_by_domain = |node: &IdedExpr| matches!(&node.expr, Expr::Select(it) if is_named(&it.operand, "device") && it.field != "driver" && !it.test);
    let or_empty = |map: &IdedExpr, domain: &IdedExpr| {
        let [is_known, entry] = [(operators::IN, [domain, map]), (operators::INDEX, [map, domain])]
            .map(|(operator, operands)| call(operator, operands.map(Clone::clone)));
        call(operators::CONDITIONAL, [is_known, entry, leaf(Expr::Map(Default::default()))])
    };
    *node = match &node.expr {
        Expr::Select(it) if is_by_domain(&it.operand) && !it.test => or_empty(&it.operand, &string(&it.field)),
        Expr::Call(CallExpr { func_name, target, args }) => match (func_name.as_str(), target, &args[..]) {
            // Any other key would be written twice, and twice again for each level that it is nested.
            (operators::INDEX, None, [map, domain @ IdedExpr { expr: Expr::Literal(_) | Expr::Ident(_), .. }])
                if is_by_domain(map) =>
            {
                or_empty(map, domain)
            }
            // The library fails on an absent field here, but not on an absent key.
            (operators::OPT_SELECT, None, [map, field]) => call(operators::OPT_INDEX, [map.clone(), field.clone()]),
            ("bind", Some(target), [IdedExpr { expr: Expr::Ident(name), .. }, value, body])
                if is_named(target, "cel") =>
            {
                leaf(Expr::Comprehension(Box::new(ComprehensionExpr {
                    iter_range: leaf(Expr::List(Default::default())),
                    iter_var: "#unused".into(),
                    iter_var2: None,
                    accu_var: name.clone(),
                    accu_init: value.clone(),
                    loop_cond: string(""),
                    loop_step: string(""),
                    result: body.clone(),
                })))
            }
            _ => return Ok(()),
        },
        _ => return Ok(()),
    };
    Ok(())
}

pub(super) fn children(expr: &mut Expr) -> Result<Vec<&mut IdedExpr>, Name> {
    Ok(match expr {
        Expr::Call(it) => it.target.as_deref_mut().into_iter().chain(&mut it.args).collect(),
        Expr::Comprehension(it) => {
            vec![&mut it.iter_range, &mut it.accu_init, &mut it.loop_cond, &mut it.loop_step, &mut it.result]
        }
        Expr::List(it) => it.elements.iter_mut().collect(),
        Expr::Map(it) => {
            let entries = it.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => Some([&mut entry.key, &mut entry.value]),
                EntryExpr::StructField(_) => None,
            });
            entries.flatten().collect()
        }
        Expr::Select(it) => vec![&mut it.operand],
        Expr::Ident(_) | Expr::Literal(_) => Vec::new(),
        Expr::Struct(_) | Expr::Unspecified => return Err("message literals are not supported".into()),
    })
}

fn leaf(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn string(text: &str) -> IdedExpr {
    leaf(Expr::Literal(LiteralValue::String(text.into())))
}

pub(super) fn call<const N: usize>(function: &str, args: [IdedExpr; N]) -> IdedExpr {
    leaf(Expr::Call(CallExpr { func_name: function.into(), target: None, args: args.into() }))
}
