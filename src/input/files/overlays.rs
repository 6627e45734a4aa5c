//! Reads `--overlay-file`, which holds NodeOverlay manifests as YAML or JSON.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tideline_core::decode::read_overlay_rules;
use tideline_core::model::{Key, Overlay};

use crate::files::source::Source;

const API_VERSION: &str = "karpenter.sh/v1alpha1";

/// Reads every overlay in the file. Any mistake fails the whole file, so that a bad edit cannot remove only some
/// overlays.
pub fn read(path: &Path) -> Result<BTreeMap<Key, Overlay>> {
    let source = Source::read(path)?;
    // An editor that saves in place leaves the file empty for a moment.
    ensure!(!source.text.trim().is_empty(), "{} is empty; for no overlays, write [] in it", path.display());
    let mut overlays = BTreeMap::new();
    for document in source.documents()? {
        let place = source.place(&document);
        for object in objects_in(&document.value) {
            ensure!(object["kind"] == "NodeOverlay", "{place}: expected `kind: NodeOverlay`, not {}", object["kind"]);
            ensure!(object["apiVersion"] == API_VERSION, "{place}: expected `apiVersion: {API_VERSION}`");
            let name = object["metadata"]["name"].as_str().filter(|name| !name.is_empty());
            let name = name.with_context(|| format!("{place}: this overlay needs a `metadata.name`"))?;
            let rules = read_overlay_rules(&object["spec"]).map_err(|why| anyhow!("{place}: overlay {name}: {why}"))?;
            let earlier =
                overlays.insert(Key::new("", name), Overlay { revision: Default::default(), rules: Ok(rules) });
            ensure!(earlier.is_none(), "{place}: there are two overlays named {name}; rename one");
        }
    }
    Ok(overlays)
}

/// A document is an array, a Kubernetes list with `items`, or a single object.
fn objects_in(document: &Value) -> &[Value] {
    match document.as_array().or(document["items"].as_array()) {
        Some(items) => items,
        None => std::slice::from_ref(document),
    }
}
