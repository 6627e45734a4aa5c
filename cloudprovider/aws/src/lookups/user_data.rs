//! Kubelet settings that are plainly visible in user data. The text itself may hold secrets, and is not kept.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tideline_machines::Os;

use super::max_pods::MaxPodsExpression;

/// What the user data reveals about how a node sets up its kubelet.
#[derive(Debug, Default)]
pub(crate) struct Bootstrap {
    pub max_pods: Option<u32>,
    /// nodeadm's `maxPodsExpression`, or a warning that says why it cannot be read.
    pub max_pods_expression: Option<Result<MaxPodsExpression, String>>,
    pub os: Option<Os>,
    /// The user data runs one of EKS's own bootstraps, which size the pod limit by network interfaces.
    pub is_eks: bool,
    /// How the instance store is set up, if it is given to the kubelet.
    pub instance_store: Option<InstanceStore>,
}

/// How the local disks are combined for the kubelet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum InstanceStore {
    /// RAID 0.
    Striped,
    /// RAID 10, which leaves half of the space.
    Mirrored,
}

impl Bootstrap {
    /// Reads base64-encoded user data. If it is compressed or malformed, the result is the default.
    pub fn read(base64: Option<&str>) -> Self {
        let packed: String = base64.unwrap_or_default().split_ascii_whitespace().collect();
        Self::from_text(&String::from_utf8_lossy(&BASE64_STANDARD.decode(packed).unwrap_or_default()))
    }

    fn from_text(text: &str) -> Self {
        let lines = || text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let mentions =
            |fragments: &[&str]| lines().any(|line| fragments.iter().any(|fragment| line.contains(fragment)));
        let os = if mentions(&["<powershell>"]) {
            Some(Os::Windows)
        } else if mentions(&["settings.kubernetes"]) {
            Some(Os::Bottlerocket)
        } else {
            None
        };
        let pod_limits = lines().flat_map(|line| ["max-pods", "maxPods"].map(|key| number_after(key, line))).flatten();
        Self {
            // Which of several settings wins depends on the image, so only the smallest is safe to count on.
            max_pods: pod_limits.min(),
            max_pods_expression: yaml_value("maxPodsExpression", lines()).map(|text| MaxPodsExpression::parse(&text)),
            os,
            is_eks: os == Some(Os::Bottlerocket) || mentions(&["/etc/eks/bootstrap.sh", "node.eks.aws"]),
            instance_store: instance_store(lines()),
        }
    }
}

/// Recognises nodeadm's `strategy`, the option of `bootstrap.sh`, the script behind both, and Bottlerocket's command.
fn instance_store<'a>(mut lines: impl Iterator<Item = &'a str>) -> Option<InstanceStore> {
    lines.find_map(instance_store_in_line)
}

fn instance_store_in_line(line: &str) -> Option<InstanceStore> {
    let code = line.split(" #").next().unwrap_or_default();
    let words = code.split(|character: char| !character.is_ascii_alphanumeric() && !"-_".contains(character));
    let words: Vec<&str> = words.collect();
    let has_any = |wanted: &[&str]| words.iter().any(|word| wanted.iter().any(|name| word.eq_ignore_ascii_case(name)));
    if has_any(&["ephemeral-storage"]) && has_any(&["bind"]) {
        let binds_kubelet = !has_any(&["--dirs"]) || has_any(&["kubelet"]);
        return binds_kubelet.then_some(InstanceStore::Striped);
    }
    let is_for_the_kubelet = has_any(&["strategy", "--local-disks", "setup-local-disks", "LOCAL_DISKS"])
        && !has_any(&["--no-bind-kubelet", "--no-bind-mounts"]);
    if !is_for_the_kubelet {
        None
    } else if has_any(&["raid10"]) {
        Some(InstanceStore::Mirrored)
    } else if has_any(&["raid0"]) {
        Some(InstanceStore::Striped)
    } else {
        None
    }
}

/// Returns the text after a key in YAML or JSON. It may be quoted, plain, or on the lines indented below the key.
fn yaml_value<'a>(key: &str, mut lines: impl Iterator<Item = &'a str>) -> Option<String> {
    let indentation = |line: &str| line.len() - line.trim_start().len();
    let (line, rest) = lines.find_map(|line| {
        Some((line, line.split_once(key)?.1.trim_start_matches(['"', '\'', ' ']).strip_prefix(':')?.trim()))
    })?;
    let first = if rest.starts_with(['|', '>']) { "" } else { rest.split(" #").next().unwrap_or_default() };
    let below = lines.take_while(|next| indentation(next) > indentation(line)).map(str::trim);
    let text = Vec::from_iter(std::iter::once(first).chain(below)).join(" ");
    let text = text.trim();
    let value = match text.chars().next()? {
        quote @ ('"' | '\'') => text[1..].split(quote).next(),
        _ => text.split([',', '}']).next(),
    };
    value.map(|value| value.trim().to_owned())
}

/// Returns the first positive number that follows `key` in the line.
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
        assert_eq!(Bootstrap::read(Some("--max-pods=5")).max_pods, None);
    }

    #[test]
    fn the_instance_store_is_recognised_however_the_setting_is_written() {
        use InstanceStore::{Mirrored, Striped};
        for (text, setup) in [
            ("localStorage:\n  strategy: RAID0", Some(Striped)),
            ("  strategy: \"RAID0\"", Some(Striped)),
            ("  \"strategy\":   'RAID10' # four disks\r", Some(Mirrored)),
            (r#"{"instance":{"localStorage":{"strategy":"RAID0"}}}"#, Some(Striped)),
            ("/etc/eks/bootstrap.sh prod --local-disks 'raid10'", Some(Mirrored)),
            ("/bin/setup-local-disks --dir /mnt raid0", Some(Striped)),
            ("export LOCAL_DISKS=raid0", Some(Striped)),
            (r#"commands = [["apiclient", "ephemeral-storage", "bind"]]"#, Some(Striped)),
            ("apiclient ephemeral-storage bind --dirs /var/lib/containerd /var/lib/kubelet", Some(Striped)),
            ("apiclient ephemeral-storage bind --dirs /var/lib/containerd", None),
            ("/bin/setup-local-disks --no-bind-kubelet raid0", None),
            ("  strategy: Mount # not RAID0", None),
            ("  # strategy: RAID0", None),
            ("mdadm --create /dev/md0 --level=raid0", None),
        ] {
            assert_eq!(Bootstrap::from_text(text).instance_store, setup, "{text}");
        }
    }

    #[test]
    fn a_value_is_found_in_each_style_of_yaml() {
        for text in [
            "  key: a > b\n  next: 1",
            "  key: \"a > b\" # why",
            "  key: a > b # why",
            "  key: >-\n    a >\n    b\n  next: 1",
            "  \"key\": 'a\n    > b'",
            r#"{"key":"a > b","next":1}"#,
            "kubelet: {key: a > b}",
        ] {
            assert_eq!(yaml_value("key", text.lines()).as_deref(), Some("a > b"), "{text}");
        }
        assert_eq!(yaml_value("key", "keyboard: 1".lines()), None);
    }
}
