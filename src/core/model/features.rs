//! The features that a kubelet declares in its node's status, and that the scheduler requires for some pods.

use serde::{Deserialize, Serialize};

use super::Name;

/// The declared features that bear on scheduling. The others only decide whether a running pod can be changed.
const KNOWN: [&str; 2] = [Features::RESTART_ALL_CONTAINERS, Features::USER_NAMESPACE_ON_HOST_NETWORK];

/// A set of declared features. It is stored as a list of names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<Name>", into = "Vec<Name>")]
pub struct Features(u8);

impl Features {
    pub const RESTART_ALL_CONTAINERS: &str = "RestartAllContainersOnContainerExits";
    pub const USER_NAMESPACE_ON_HOST_NETWORK: &str = "UserNamespacesHostNetworkSupport";
    pub const ALL: Self = Self((1 << KNOWN.len()) - 1);

    /// The name of the first of these features that `declared` lacks.
    pub fn first_missing_from(self, declared: Self) -> Option<&'static str> {
        Self(self.0 & !declared.0).names().next()
    }

    fn names(self) -> impl Iterator<Item = &'static str> {
        KNOWN.into_iter().enumerate().filter(move |(bit, _)| self.0 & (1 << bit) != 0).map(|(_, name)| name)
    }
}

impl<T: AsRef<str>> FromIterator<T> for Features {
    fn from_iter<I: IntoIterator<Item = T>>(names: I) -> Self {
        let bits = names.into_iter().filter_map(|name| KNOWN.iter().position(|known| *known == name.as_ref()));
        Self(bits.fold(0, |set, bit| set | (1 << bit)))
    }
}

impl From<Vec<Name>> for Features {
    fn from(names: Vec<Name>) -> Self {
        names.into_iter().collect()
    }
}

impl From<Features> for Vec<Name> {
    fn from(features: Features) -> Self {
        features.names().map(Name::new_static).collect()
    }
}
