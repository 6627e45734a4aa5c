//! Builds and rewrites the syntax trees of CEL expressions.

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};

use crate::model::Name;

const MAX_DEPTH: u32 = 50;

/// Rewrites the two things that Kubernetes adds to the language: `cel.bind`, and that an unknown domain is empty.
pub(super) fn add_kubernetes_extensions(node: &mut IdedExpr, depth: u32) -> Result<(), Name> {
    if depth > MAX_DEPTH {
        return Err("it is nested too deeply".into());
    }
    for child in children(&mut node.expr)? {
        add_kubernetes_extensions(child, depth + 1)?;
    }
    if let Some(rewritten) = rewrite(&node.expr) {
        *node = rewritten;
    }
    Ok(())
}

fn rewrite(expr: &Expr) -> Option<IdedExpr> {
    match expr {
        Expr::Select(select) if is_map_by_domain(&select.operand) && !select.test => {
            Some(entry_or_empty(&select.operand, &string(&select.field)))
        }
        Expr::Call(CallExpr { func_name, target, args }) => match (func_name.as_str(), target, &args[..]) {
            // Any other key would be written twice, and twice again for each level that it is nested.
            (operators::INDEX, None, [map, domain @ IdedExpr { expr: Expr::Literal(_) | Expr::Ident(_), .. }])
                if is_map_by_domain(map) =>
            {
                Some(entry_or_empty(map, domain))
            }
            // The library fails on an absent field here, but not on an absent key.
            (operators::OPT_SELECT, None, [map, field]) => {
                Some(call(operators::OPT_INDEX, [map.clone(), field.clone()]))
            }
            ("bind", Some(target), [IdedExpr { expr: Expr::Ident(name), .. }, value, body])
                if is_identifier(target, "cel") =>
            {
                Some(bind(name, value, body))
            }
            _ => None,
        },
        _ => None,
    }
}

fn is_identifier(node: &IdedExpr, name: &str) -> bool {
    matches!(&node.expr, Expr::Ident(identifier) if identifier == name)
}

/// Whether the node is `device.attributes` or `device.capacity`.
fn is_map_by_domain(node: &IdedExpr) -> bool {
    let Expr::Select(select) = &node.expr else { return false };
    is_identifier(&select.operand, "device") && select.field != "driver" && !select.test
}

/// Builds `domain in map ? map[domain] : {}`.
fn entry_or_empty(map: &IdedExpr, domain: &IdedExpr) -> IdedExpr {
    let is_known = call(operators::IN, [domain.clone(), map.clone()]);
    let entry = call(operators::INDEX, [map.clone(), domain.clone()]);
    call(operators::CONDITIONAL, [is_known, entry, leaf(Expr::Map(Default::default()))])
}

/// Builds `cel.bind(name, value, body)` as a comprehension over an empty list, whose accumulator is the variable.
fn bind(name: &str, value: &IdedExpr, body: &IdedExpr) -> IdedExpr {
    leaf(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: leaf(Expr::List(Default::default())),
        iter_var: "#unused".into(),
        iter_var2: None,
        accu_var: name.into(),
        accu_init: value.clone(),
        loop_cond: string(""),
        loop_step: string(""),
        result: body.clone(),
    })))
}

/// The expression's direct operands.
pub(super) fn children(expr: &mut Expr) -> Result<Vec<&mut IdedExpr>, Name> {
    Ok(match expr {
        Expr::Call(function) => function.target.as_deref_mut().into_iter().chain(&mut function.args).collect(),
        Expr::Comprehension(fold) => {
            vec![&mut fold.iter_range, &mut fold.accu_init, &mut fold.loop_cond, &mut fold.loop_step, &mut fold.result]
        }
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => {
            let entries = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => Some([&mut entry.key, &mut entry.value]),
                EntryExpr::StructField(_) => None,
            });
            entries.flatten().collect()
        }
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Ident(_) | Expr::Literal(_) => Vec::new(),
        Expr::Struct(_) | Expr::Unspecified => return Err("message literals are not supported".into()),
    })
}

fn leaf(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub(super) fn string(text: &str) -> IdedExpr {
    leaf(Expr::Literal(LiteralValue::String(text.into())))
}

pub(super) fn call<const N: usize>(function: &str, args: [IdedExpr; N]) -> IdedExpr {
    leaf(Expr::Call(CallExpr { func_name: function.into(), target: None, args: args.into() }))
}
