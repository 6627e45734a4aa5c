//! Takes the flags of the autoscaler that runs in the cluster, so that the user of a command need not repeat them.

use tideline_core::text::some_of;

use super::autoscaler::{Autoscaler, selects_groups};
use super::contents::Capture;
use crate::flags::Invocation;

impl Capture {
    /// Chooses the cluster's autoscaler among the candidates, and returns the invocation with that autoscaler's flags
    /// in front. A command line that selects groups itself is returned unchanged.
    pub fn adopt_flags(&mut self, invocation: &Invocation) -> Invocation {
        let candidates = std::mem::take(&mut self.candidates);
        self.autoscaler = Autoscaler::choose(&candidates, invocation).cloned();
        let namespace = &invocation.settings.controller.namespace;
        if let Some(Autoscaler { key, .. }) = &self.autoscaler
            && invocation.is_given("namespace")
            && key.namespace != *namespace
        {
            self.notes.push(format!(
                "{namespace} is taken to be the namespace of the autoscaler's Lease and ConfigMaps, although {key} \
                 runs elsewhere; pods are always read from every namespace"
            ));
        }
        if invocation.flags().iter().any(|flag| selects_groups(flag)) {
            return invocation.clone();
        }
        let Some(autoscaler) = &self.autoscaler else {
            if !candidates.is_empty() {
                self.notes.push(format!(
                    "no flags are taken from {}, as any tenant can run such a pod; if one is the cluster's autoscaler, \
                     give its namespace with --namespace",
                    some_of(candidates.iter().map(|candidate| &candidate.key))
                ));
            }
            return invocation.clone();
        };
        let key = &autoscaler.key;
        match autoscaler.prepend_flags_to(invocation) {
            Ok((adopted, unresolved)) => {
                self.notes.push(format!("the flags are those of {key}, and then the ones given here"));
                if !unresolved.is_empty() {
                    self.notes.push(format!(
                        "{key} also has {}, which only its pod can resolve; give the same here",
                        unresolved.join(" and ")
                    ));
                }
                adopted
            }
            Err(error) => {
                self.notes.push(format!("the flags of {key} are not used: {error}"));
                invocation.clone()
            }
        }
    }
}
