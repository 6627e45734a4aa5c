//! Guessing what a misspelt word was meant to be.

/// The known word that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distances =
        known.map(|known| (strsim::damerau_levenshtein(&word.to_lowercase(), &known.to_lowercase()), known));
    distances.min().filter(|(distance, _)| *distance <= 2.min(word.len() / 3)).map(|(_, known)| known)
}

/// The end of a message about an unknown word.
pub fn suggestion<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    const MAX_LISTED: usize = 24;
    match (nearest(word, known.clone()), known.collect::<Vec<_>>()) {
        (Some(nearest), _) => format!("; did you mean {nearest:?}?"),
        (None, all) if (1..=MAX_LISTED).contains(&all.len()) => format!("; use one of {}", all.join(", ")),
        (None, _) => String::new(),
    }
}
