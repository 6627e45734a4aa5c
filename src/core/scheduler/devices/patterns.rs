//! CEL's functions on regular expressions, with their work counted.
//!
//! The CEL library's own functions compile a pattern of any size on each call. They also take `\w` and `\d` to include
//! all of Unicode, which costs a hundred times more, and is not what the scheduler does.

use std::sync::Arc;

use kube_cel::cel::extractors::{Arguments, This};
use kube_cel::cel::{Context, ExecutionError, ResolveResult, Value};
use regex::bytes::{Regex, RegexBuilder};

use super::meter::count;

/// A pattern's compiled size is not known in advance, so ever larger limits are paid for until one is enough.
const SIZE_LIMITS: [u64; 5] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20];

/// Replaces the library's `matches`, `find` and `findAll`.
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
    let (pattern, max_matches) = match &arguments[..] {
        [Value::String(pattern)] => (pattern, usize::MAX),
        [Value::String(pattern), Value::Int(max_matches)] => {
            (pattern, usize::try_from(*max_matches).unwrap_or(usize::MAX))
        }
        _ => return Err(ExecutionError::NoSuchOverload),
    };
    let regex = compile(pattern, &text)?;
    let found = regex.find_iter(text.as_bytes()).take(max_matches).map(|found| string(found.as_bytes()));
    Ok(Value::List(Arc::new(found.collect())))
}

fn string(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// Compiles the pattern, and counts the work of doing so and of searching `text`.
fn compile(pattern: &str, text: &str) -> Result<Regex, ExecutionError> {
    let error = |why: &str| ExecutionError::function_error("regex", why);
    let is_unicode = !pattern.is_ascii() || pattern.contains("\\p") || pattern.contains("\\P");
    let mut flags = pattern.split("(?").skip(1).flat_map(|group| group.chars().take_while(|c| "imsuxUR-".contains(*c)));
    // The scheduler has neither `u` nor `x`. Ignoring case in a Unicode class takes milliseconds that no size shows.
    if flags.any(|flag| flag == 'u' || flag == 'x' || (flag == 'i' && is_unicode)) {
        return Err(error("its flags are not supported"));
    }
    let units_per_byte = if is_unicode { 100 } else { 4 };
    for limit in SIZE_LIMITS {
        count(limit / 32 + pattern.len() as u64 * units_per_byte)?;
        match RegexBuilder::new(pattern).unicode(is_unicode).size_limit(limit as usize).build() {
            Ok(regex) => return count(text.len() as u64 * limit / 1024).map(|()| regex),
            Err(regex::Error::CompiledTooBig(_)) => {}
            Err(_) => return Err(error("it is not valid")),
        }
    }
    Err(error("it is too large"))
}
