//! Kubelet settings that are plainly visible in user data. The text itself may hold secrets, and is not kept.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tideline_machines::Os;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Bootstrap {
    pub max_pods: Option<u32>,
    pub os: Option<Os>,
    /// It runs one of EKS's own bootstraps, which size the pod limit by network interfaces.
    pub is_eks: bool,
    /// The instance store is striped and given to the kubelet.
    pub uses_instance_store: bool,
}

impl Bootstrap {
    /// Compressed or malformed user data shows nothing.
    pub fn read(base64: Option<&str>) -> Self {
        let packed: String = base64.unwrap_or_default().split_ascii_whitespace().collect();
        Self::from_text(&String::from_utf8_lossy(&BASE64_STANDARD.decode(packed).unwrap_or_default()))
    }

    fn from_text(text: &str) -> Self {
        let lines = || text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let mentions = |signs: &[&str]| lines().any(|line| signs.iter().any(|sign| line.contains(sign)));
        let os = if mentions(&["<powershell>"]) {
            Some(Os::Windows)
        } else {
            mentions(&["settings.kubernetes"]).then_some(Os::Bottlerocket)
        };
        Self {
            // Of several settings, which one wins depends on the image, so count on the smallest.
            max_pods: lines()
                .flat_map(|line| ["max-pods", "maxPods"].map(|key| number_after(key, line)))
                .flatten()
                .min(),
            os,
            is_eks: os == Some(Os::Bottlerocket) || mentions(&["/etc/eks/bootstrap.sh", "node.eks.aws"]),
            uses_instance_store: mentions(&["--local-disks raid0", "setup-local-disks raid0", "strategy: RAID0"]),
        }
    }
}

fn number_after(key: &str, line: &str) -> Option<u32> {
    line.split(key).skip(1).find_map(|rest| {
        let rest = rest.trim_start_matches([' ', '\t', '=', ':', '"', '\'']);
        let word = rest.split(|character: char| !character.is_ascii_alphanumeric()).next()?;
        word.parse().ok().filter(|pods| *pods > 0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_limit_counts_only_where_it_is_a_plain_number() {
        for (text, max_pods) in [
            ("/etc/eks/bootstrap.sh prod --use-max-pods false --kubelet-extra-args '--max-pods=58'", Some(58)),
            ("kubelet --max-pods 40", Some(40)),
            ("kubelet:\n  config:\n    maxPods: 110", Some(110)),
            (r#"{"maxPods": 17}"#, Some(17)),
            ("[settings.kubernetes]\n\"max-pods\" = 35", Some(35)),
            ("maxPods: 110\n--max-pods=29", Some(29)),
            ("# --max-pods=5", None),
            ("--max-pods=$(max-pods-calculator.sh --cni-version 1.9.0)", None),
            ("--max-pods=0", None),
            ("--max-pods=99999999999", None),
        ] {
            assert_eq!(Bootstrap::read(Some(&BASE64_STANDARD.encode(text))).max_pods, max_pods, "{text}");
        }
    }

    #[test]
    fn user_data_that_is_not_base64_shows_nothing() {
        assert_eq!(Bootstrap::read(Some("--max-pods=5")), Bootstrap::default());
    }
}
