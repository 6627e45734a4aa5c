//! Label selectors, node selectors and pod selectors.

use super::{Identity, Labels, Name, Node};

/// A requirement's operator and values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    /// The values of this test and the next are sorted.
    In(Box<[Name]>),
    NotIn(Box<[Name]>),
    Exists,
    DoesNotExist,
    Greater(i64),
    Less(i64),
    /// This stands for a requirement that Kubernetes would find invalid.
    Never,
}

impl Test {
    /// `value` is `None` if the label is absent.
    pub fn passes(&self, value: Option<&Name>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => value.is_some_and(|value| is_among(value, values)),
            Self::NotIn(values) => value.is_none_or(|value| !is_among(value, values)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::Greater(bound) => number().is_some_and(|number| number > *bound),
            Self::Less(bound) => number().is_some_and(|number| number < *bound),
            Self::Never => false,
        }
    }
}

fn is_among(name: &Name, sorted: &[Name]) -> bool {
    if sorted.len() <= 32 { sorted.contains(name) } else { sorted.binary_search(name).is_ok() }
}

/// A test of one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: Name,
    pub test: Test,
}

impl Requirement {
    pub fn equals(key: &Name, value: &Name) -> Self {
        Self { key: key.clone(), test: Test::In([value.clone()].into()) }
    }
}

/// Requirements that must all hold. With none, it selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    /// A selector that matches no labels at all.
    pub fn nothing() -> Self {
        Self(vec![Requirement { key: Name::default(), test: Test::Never }])
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.test.passes(labels.get(&requirement.key)))
    }

    /// How many values its requirements list in all.
    pub fn values(&self) -> usize {
        let count = |requirement: &Requirement| match &requirement.test {
            Test::In(values) | Test::NotIn(values) => values.len(),
            _ => 0,
        };
        self.0.iter().map(count).sum()
    }

    pub fn selects_nothing(&self) -> bool {
        self.0.iter().any(|requirement| requirement.test == Test::Never)
    }

    /// The requirements that an index can serve: a key, and the values of which a match must have one. Any one
    /// of them finds every match, so the first few are enough to choose from.
    pub fn anchors(&self) -> impl Iterator<Item = (&Name, &[Name])> {
        let anchors = self.0.iter().filter_map(|requirement| match &requirement.test {
            Test::In(values) => Some((&requirement.key, &**values)),
            _ => None,
        });
        anchors.take(8)
    }
}

/// Terms of which one must hold. With none, it selects no node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeSelector(pub Vec<NodeTerm>);

/// One of the `nodeSelectorTerms`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    pub labels: Selector,
    /// The tests on the node's name, from `matchFields`.
    pub name: Vec<Test>,
}

impl NodeSelector {
    pub fn matches(&self, node: &Node) -> bool {
        let named = |term: &NodeTerm| term.name.iter().all(|test| test.passes(Some(&node.name)));
        self.0.iter().any(|term| term.labels.matches(&node.labels) && named(term))
    }

    /// Ignores `matchFields`, as the scheduler does when it matches volumes.
    pub fn matches_labels(&self, labels: &Labels) -> bool {
        self.0.iter().any(|term| term.labels.matches(labels))
    }
}

/// Selects pods by their labels, in the listed namespaces and in those that `namespace_selector` picks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodSelector {
    /// The names are sorted.
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Selector>,
    pub labels: Selector,
}

impl PodSelector {
    pub fn in_namespace(namespace: &Name, labels: Selector) -> Self {
        Self { namespaces: vec![namespace.clone()], namespace_selector: None, labels }
    }

    /// The selector of pods, and that of namespaces if there is one.
    pub fn selectors(&self) -> impl Iterator<Item = &Selector> {
        std::iter::once(&self.labels).chain(&self.namespace_selector)
    }

    pub(super) fn matches<'a>(&self, pod: &Identity, namespace_labels: impl FnOnce() -> &'a Labels) -> bool {
        let in_scope = is_among(&pod.namespace, &self.namespaces)
            || self.namespace_selector.as_ref().is_some_and(|selector| selector.matches(namespace_labels()));
        in_scope && self.labels.matches(&pod.labels)
    }
}
