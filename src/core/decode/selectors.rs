//! Decodes label and node selectors, with Kubernetes' rules for those that are null, empty or invalid.

use serde::Deserialize;

use super::wire::List;
use crate::model::{self, Labels, Name, NodeTerm, Requirement, Selector, Test};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LabelSelector {
    match_labels: Labels,
    match_expressions: List<Expression>,
}

impl LabelSelector {
    pub fn reduce(&self) -> Selector {
        let mut selector = all_of(&self.match_labels);
        selector.0.extend(self.match_expressions.iter().map(Expression::reduce));
        selector
    }

    /// Reduces the selector of a field in which null selects nothing.
    pub fn reduce_nullable(selector: Option<&Self>) -> Selector {
        selector.map_or_else(Selector::nothing, Self::reduce)
    }
}

/// Returns a selector that requires each of these labels.
pub(super) fn all_of(labels: &Labels) -> Selector {
    Selector(labels.iter().map(|(key, value)| Requirement::equals(key, value)).collect())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Expression {
    pub key: Name,
    operator: Name,
    pub values: List<Name>,
}

impl Expression {
    fn reduce(&self) -> Requirement {
        // An operand must also be a valid label value, which rules out a sign.
        let operand = || match &self.values[..] {
            [only] if only.bytes().all(|byte| byte.is_ascii_digit()) => only.parse().ok(),
            _ => None,
        };
        let test = match (self.operator.as_str(), self.values.is_empty()) {
            ("In", false) => Test::In(distinct(&self.values)),
            ("NotIn", false) => Test::NotIn(distinct(&self.values)),
            ("Exists", true) => Test::Exists,
            ("DoesNotExist", true) => Test::DoesNotExist,
            ("Gt", _) => operand().map_or(Test::Never, Test::Greater),
            ("Lt", _) => operand().map_or(Test::Never, Test::Less),
            _ => Test::Never,
        };
        Requirement { key: self.key.clone(), test }
    }

    /// Reduces a `matchFields` expression, which can only compare `metadata.name` with one value.
    fn reduce_field(&self) -> Test {
        match self.reduce().test {
            test @ (Test::In(_) | Test::NotIn(_)) if self.key == "metadata.name" && self.values.len() == 1 => test,
            _ => Test::Never,
        }
    }
}

/// Sorts the values, and drops duplicates.
pub(super) fn distinct(values: &[Name]) -> Box<[Name]> {
    let mut values = values.to_vec();
    values.sort_unstable();
    values.dedup();
    values.into()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeSelector {
    node_selector_terms: List<NodeSelectorTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelectorTerm {
    match_expressions: List<Expression>,
    match_fields: List<Expression>,
}

impl NodeSelector {
    pub fn reduce(&self) -> model::NodeSelector {
        let terms = self.node_selector_terms.iter().map(|term| NodeTerm {
            labels: Selector(term.match_expressions.iter().map(Expression::reduce).collect()),
            name: term.match_fields.iter().map(Expression::reduce_field).collect(),
        });
        // An empty term matches no node.
        model::NodeSelector(terms.filter(|term| !term.labels.0.is_empty() || !term.name.is_empty()).collect())
    }
}
