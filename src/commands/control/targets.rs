//! Checks the group or the node that a control names, so that a typing mistake is refused and not written.

use anyhow::{Context, Result, bail, ensure};
use tideline_cloudprovider::NodeMatching;
use tideline_core::decode::decode;
use tideline_core::model::{Kind, Name, Object};
use tideline_core::text::{is_plain_word, nearest, some_of, suggestion};

use super::session::Session;
use crate::client::{Api, ApiError, RequestClass, read_body};

const NODES: &str = "/api/v1/nodes";

/// Returns the name under which people know a managed group. `typed` is its full or its short name.
pub fn group(session: &mut Session<'_>, typed: &str) -> Result<Name> {
    let groups = session.published.groups().unwrap_or_default();
    if groups.details().is_empty() {
        session.notes.push(format!("no Tideline has published its groups, so the name {typed:?} was not checked"));
        return Ok(typed.into());
    }
    let names = groups.names();
    let full = names.resolve(typed);
    let known = groups.details().keys().map(|name| names.short(name));
    ensure!(
        groups.details().contains_key(full),
        "Tideline manages no group named {typed:?}{}",
        suggestion(typed, known)
    );
    Ok(names.short(full).into())
}

/// A node, and the instance that tells it from a later node of the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: Name,
    /// This is empty if the node names no instance.
    pub instance: Name,
}

impl Node {
    /// A node also goes by its instance id, and by its name without the domain.
    pub fn is_called(&self, typed: &str) -> bool {
        [self.name.as_str(), &self.instance, self.name.split('.').next().unwrap_or_default()].contains(&typed)
    }

    /// Reads the node of exactly this name, if there is one.
    pub async fn read(api: &Api, name: &str, matching: NodeMatching) -> Result<Option<Self>, ApiError> {
        if !is_plain_word(name) {
            return Ok(None);
        }
        match api.get_raw(RequestClass::Action, &format!("{NODES}/{name}")).await {
            Ok(body) => Ok(Self::decode(read_body(body).await?.as_ref(), matching)),
            Err(error) if error.is(404) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Finds the one node that is called so.
    pub async fn find(api: &Api, typed: &str, matching: NodeMatching) -> Result<Self> {
        if let Some(node) =
            Self::read(api, typed, matching).await.with_context(|| format!("cannot read node {typed:?}"))?
        {
            return Ok(node);
        }
        let mut nodes = Vec::new();
        let mut listing = api.list(NODES, "");
        let unlisted = || format!("there is no node named {typed:?}, and the nodes cannot be listed");
        while let Some(items) = listing.next().await.with_context(unlisted)? {
            nodes.extend(items.into_iter().filter_map(|json| Self::decode(json, matching)));
        }
        choose(&nodes, typed).cloned()
    }

    fn decode(json: &[u8], matching: NodeMatching) -> Option<Self> {
        let Object::Node(node) = decode(Kind::Node, json).ok()?.object? else { return None };
        Some(Self { instance: node.instance_by(matching), name: node.name })
    }
}

fn choose<'n>(nodes: &'n [Node], typed: &str) -> Result<&'n Node> {
    match Vec::from_iter(nodes.iter().filter(|node| node.is_called(typed)))[..] {
        [only] => Ok(only),
        [] => {
            let names = || nodes.iter().map(|node| node.name.as_str());
            let meant = names().find(|name| name.starts_with(typed)).or_else(|| nearest(typed, names()));
            let advice =
                meant.map_or("; `tideline nodes` lists them".into(), |name| format!("; did you mean {name:?}?"));
            bail!("there is no node named {typed:?}{advice}")
        }
        ref several => {
            bail!("{typed:?} could be {}; give the whole name", some_of(several.iter().map(|node| &node.name)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_chosen_only_by_a_name_that_is_its_own() {
        let nodes = [("ip-1.a", "i-1"), ("ip-22.a", "i-2"), ("ip-22.b", "i-3")]
            .map(|(name, instance)| Node { name: name.into(), instance: instance.into() });
        let chosen = |typed| choose(&nodes, typed).map_or_else(|error| error.to_string(), |node| node.name.to_string());
        assert_eq!(["ip-1", "i-3"].map(chosen), ["ip-1.a", "ip-22.b"]);
        assert_eq!(chosen("ip-2"), r#"there is no node named "ip-2"; did you mean "ip-22.a"?"#);
        assert_eq!(chosen("ip-22"), r#""ip-22" could be ip-22.a, ip-22.b; give the whole name"#);
    }
}
