//! `--overlay-file`: NodeOverlay manifests in one YAML or JSON file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use tideline_core::decode::read_overlay_rules;
use tideline_core::model::{Key, Overlay};

use crate::files::source::Source;

const API_VERSION: &str = "karpenter.sh/v1alpha1";

/// All or nothing, so that a bad edit cannot take half of the overlays away.
pub fn read(path: &Path) -> Result<BTreeMap<Key, Overlay>> {
    let (source, mut overlays) = (Source::read(path)?, BTreeMap::new());
    // An editor that saves in place leaves the file empty for a moment.
    ensure!(!source.text.trim().is_empty(), "{} is empty; for no overlays, write [] in it", path.display());
    for document in source.documents()? {
        let (place, whole) = (source.place(&document), &document.value);
        let list = whole.as_array().or(whole["items"].as_array());
        for object in list.map_or(std::slice::from_ref(whole), Vec::as_slice) {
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
