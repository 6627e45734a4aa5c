//! Finds the object that a name on the command line means, or says what it may have been meant to be.

use anyhow::{Result, bail};
use tideline_core::model::Key;
use tideline_core::text::{nearest, some_of};

/// The name of an object that is in a namespace, as the user gave it.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub name: &'a str,
    pub namespace: Option<&'a str>,
    pub default_namespace: &'a str,
}

impl Wanted<'_> {
    /// If no namespace is given, it looks in the default one, and then in all. `what_exists` describes the keys for the
    /// message that none has the name.
    pub(super) fn find<'k>(
        self,
        keys: impl Iterator<Item = &'k Key> + Clone,
        kind: &str,
        what_exists: &str,
    ) -> Result<&'k Key> {
        let name = self.name;
        let same_name = Vec::from_iter(keys.clone().filter(|key| key.name == name));
        let expected_namespace = self.namespace.unwrap_or(self.default_namespace);
        if let Some(key) = same_name.iter().find(|key| key.namespace == expected_namespace) {
            return Ok(key);
        }
        match same_name[..] {
            [only] if self.namespace.is_none() => Ok(only),
            [] => bail!(
                "there is no {what_exists} named {name:?}{}",
                did_you_mean(name, keys.map(|key| key.name.as_str()))
            ),
            _ => {
                let namespaces = some_of(same_name.iter().map(|key| &key.namespace));
                bail!("{kind} {name:?} is not in namespace {expected_namespace}, but in {namespaces}; choose with -n")
            }
        }
    }
}

/// Returns the end of a message about an unknown name. It is empty if no known name is like it.
pub(super) fn did_you_mean<'n>(name: &str, known: impl Iterator<Item = &'n str>) -> String {
    let known = Vec::from_iter(known);
    let meant = known.iter().copied().find(|known| known.starts_with(name));
    let meant = meant.or_else(|| nearest(name, known.into_iter()));
    meant.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}
