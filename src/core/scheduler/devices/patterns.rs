//! CEL's functions on regular expressions, with their work counted.
//!
//! The library's own compile a pattern of any size on each call. They also take `\w` and `\d` to include all of
//! Unicode, which costs a hundred times more, and is not what the scheduler does.

use std::sync::Arc;

use kube_cel::cel::extractors::{Arguments, This};
use kube_cel::cel::{Context, ExecutionError, ResolveResult, Value};
use regex::bytes::{Regex, RegexBuilder};

use super::meter::count;

/// A pattern's compiled size is not known in advance, so ever larger limits are paid for until one is enough.
const SIZE_LIMITS: [u64; 5] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20];

pub(super) fn install(mut library: Context<'static>) -> Context<'static> {
    library.add_function("matches", |This(text): This<Arc<String>>, pattern: Arc<String>| -> ResolveResult {
        Ok(Value::Bool(compile(&pattern, &text)?.is_match(text.as_bytes())))
    });
    library.add_function("find", |This(text): This<Arc<String>>, pattern: Arc<String>| -> ResolveResult {
        Ok(string(compile(&pattern, &text)?.find(text.as_bytes()).map_or(&[], |found| found.as_bytes())))
    });
    library.add_function("findAll", find_all);
    library
}

fn find_all(This(text): This<Arc<String>>, Arguments(arguments): Arguments) -> ResolveResult {
    let (pattern, most) = match &arguments[..] {
        [Value::String(pattern)] => (pattern, usize::MAX),
        [Value::String(pattern), Value::Int(most)] => (pattern, usize::try_from(*most).unwrap_or(usize::MAX)),
        _ => return Err(ExecutionError::NoSuchOverload),
    };
    let regex = compile(pattern, &text)?;
    let found = regex.find_iter(text.as_bytes()).take(most).map(|found| string(found.as_bytes()));
    Ok(Value::List(Arc::new(found.collect())))
}

fn string(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// Also counts the work of searching `text`.
fn compile(pattern: &str, text: &str) -> Result<Regex, ExecutionError> {
    let refusal = |why: &str| ExecutionError::function_error("regex", why);
    let is_unicode = !pattern.is_ascii() || pattern.contains("\\p") || pattern.contains("\\P");
    let flags = pattern.split("(?").skip(1).flat_map(|group| group.chars().take_while(|c| "imsuxUR-".contains(*c)));
    // The scheduler has neither `u` nor `x`. Ignoring case in a Unicode class takes milliseconds that no size shows.
    if flags.into_iter().any(|flag| flag == 'u' || flag == 'x' || flag == 'i' && is_unicode) {
        return Err(refusal("its flags are not supported"));
    }
    for limit in SIZE_LIMITS {
        count(limit / 32 + pattern.len() as u64 * if is_unicode { 100 } else { 4 })?;
        match RegexBuilder::new(pattern).unicode(is_unicode).size_limit(limit as usize).build() {
            Ok(regex) => return count(text.len() as u64 * limit / 1024).map(|()| regex),
            Err(regex::Error::CompiledTooBig(_)) => {}
            Err(_) => return Err(refusal("it is not valid")),
        }
    }
    Err(refusal("it is too large"))
}
