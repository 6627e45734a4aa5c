//! Guessing what a misspelt word was meant to be.

/// Returns the known word that `word` is most likely a typo for, if any is close enough.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let max_distance = (word.len() / 3).min(2);
    let distance_to = |known: &str| strsim::damerau_levenshtein(&word.to_lowercase(), &known.to_lowercase());
    let (distance, nearest) = known.map(|known| (distance_to(known), known)).min()?;
    (distance <= max_distance).then_some(nearest)
}

/// Returns the end of a message about an unknown word: the nearest known word, or else all of them if they are few.
pub fn suggestion<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    const MAX_LISTED: usize = 24;
    if let Some(nearest) = nearest(word, known.clone()) {
        return format!("; did you mean {nearest:?}?");
    }
    let all: Vec<_> = known.collect();
    if (1..=MAX_LISTED).contains(&all.len()) { format!("; use one of {}", all.join(", ")) } else { String::new() }
}
