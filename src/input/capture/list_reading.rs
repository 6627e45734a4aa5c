//! Reads the elements of a list as they stream in, in the quickest way that each format allows.

use serde::de::SeqAccess;
use serde_json::value::RawValue;

use super::item::Item;
use super::parallel;
use super::shallow::{Shallow, object_from_server};

/// The threads take this many elements at a time.
const BATCH_SIZE: usize = 32;

pub(super) trait ListReading {
    fn read<'de, A: SeqAccess<'de>>(elements: A) -> Result<Vec<Item>, A::Error>;
}

/// Builds each element's tree as it is parsed. This works in any format.
pub(super) struct InTurn;

/// Hands each element's text to another thread. Only the JSON parser gives out an element's text.
pub(super) struct InParallel;

impl ListReading for InTurn {
    fn read<'de, A: SeqAccess<'de>>(mut elements: A) -> Result<Vec<Item>, A::Error> {
        let values = std::iter::from_fn(|| elements.next_element::<Shallow>().transpose());
        values.map(|element| Ok(Item::of(element?.value))).collect()
    }
}

impl ListReading for InParallel {
    fn read<'de, A: SeqAccess<'de>>(mut elements: A) -> Result<Vec<Item>, A::Error> {
        from_texts(std::iter::from_fn(|| elements.next_element().transpose()))
    }
}

/// Finding where each element ends is a third of the work, so other threads do the rest. They get text and not trees,
/// because memory is slow to free on another thread than the one that allocated it.
fn from_texts<E>(texts: impl Iterator<Item = Result<Box<RawValue>, E>>) -> Result<Vec<Item>, E> {
    let mut texts = texts.fuse();
    let mut next_batch = || texts.by_ref().take(BATCH_SIZE).collect::<Result<Vec<_>, E>>();
    let first = items_of(next_batch()?);
    if first.len() < BATCH_SIZE {
        return Ok(first);
    }
    let batches = std::iter::repeat_with(next_batch).take_while(|batch| !batch.as_ref().is_ok_and(Vec::is_empty));
    Ok(first.into_iter().chain(parallel::map(batches, items_of)?.into_iter().flatten()).collect())
}

fn items_of(texts: Vec<Box<RawValue>>) -> Vec<Item> {
    texts.iter().map(|text| Item::of(object_from_server(text.get().as_bytes()))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;

    fn numbered(count: usize) -> impl Iterator<Item = Result<Box<RawValue>, &'static str>> {
        (0..count).map(|number| Ok(to_raw_value(&json!({"number": number})).unwrap()))
    }

    #[test]
    fn every_item_keeps_its_place_and_a_late_error_ends_the_list() {
        for count in [0, 1, BATCH_SIZE - 1, BATCH_SIZE, BATCH_SIZE + 1, 50 * BATCH_SIZE + 3] {
            let number = |item| if let Item::Other(value) = item { value["number"].as_u64() } else { None };
            let numbers = Vec::from_iter(from_texts(numbered(count)).unwrap().into_iter().map(number));
            assert_eq!(numbers, Vec::from_iter((0..count as u64).map(Some)));
            assert_eq!(from_texts(numbered(count).chain([Err("cut short")])).err(), Some("cut short"));
        }
    }
}
