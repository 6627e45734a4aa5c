//! The `--cloud-config` file: Git-style INI, of which only the endpoint overrides matter.
//!
//! ```ini
//! [ServiceOverride "1"]
//! Service = ec2
//! Region = us-east-1
//! URL = https://ec2.example.com
//! SigningRegion = us-east-1
//! ```

use std::collections::BTreeMap;
use std::path::Path;

const FIELDS: [&str; 6] = ["Service", "Region", "URL", "SigningRegion", "SigningMethod", "SigningName"];

/// The endpoint overrides in a `--cloud-config` file.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct CloudConfig {
    by_service_and_region: BTreeMap<(String, String), ServiceOverride>,
}

/// Where to send the requests for one service in one region, and how to sign them.
#[derive(Debug, PartialEq)]
pub(crate) struct ServiceOverride {
    pub url: String,
    pub signing_region: String,
    pub signing_name: Option<String>,
}

enum Section {
    Global,
    Override(String),
}

type Fields = BTreeMap<&'static str, String>;

impl CloudConfig {
    pub fn load(path: &Path) -> Result<Self, String> {
        std::fs::read_to_string(path)
            .map_err(|error| format!("{error}; give the path of a readable INI file, or drop the flag"))
            .and_then(|text| Self::parse(&text))
            .map_err(|problem| format!("--cloud-config {}: {problem}", path.display()))
    }

    pub fn find(&self, service: &str, region: &str) -> Option<&ServiceOverride> {
        self.by_service_and_region.get(&(service.to_owned(), region.to_owned()))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut config = Self::default();
        for (name, mut fields) in override_sections(text)? {
            let mut optional = |field| fields.remove(field).filter(|value| !value.is_empty());
            let signing_name = optional("SigningName");
            let mut required = |field| {
                optional(field).ok_or_else(|| format!("[ServiceOverride {name:?}] has no {field}; add `{field} = ...`"))
            };
            let service = required("Service")?;
            let region = required("Region")?;
            let url = required("URL")?;
            let signing_region = required("SigningRegion")?;
            let endpoint = ServiceOverride { url, signing_region, signing_name };
            if config.by_service_and_region.insert((service.clone(), region.clone()), endpoint).is_some() {
                return Err(format!("{service} in {region} is overridden twice; remove [ServiceOverride {name:?}]"));
            }
        }
        Ok(config)
    }
}

/// Returns the fields of each override, by its name. Sections that have the same name are merged.
fn override_sections(text: &str) -> Result<BTreeMap<String, Fields>, String> {
    let mut overrides = BTreeMap::<String, Fields>::new();
    let mut section = None;
    for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        let at_line = |problem: String| format!("line {}: {problem}", index + 1);
        let line = without_comment(line).trim();
        if line.is_empty() {
            continue;
        }
        if let Some(header) = line.strip_prefix('[') {
            let opened = parse_header(header).map_err(at_line)?;
            if let Section::Override(name) = &opened {
                overrides.entry(name.clone()).or_default();
            }
            section = Some(opened);
            continue;
        }
        match &section {
            None => return Err(at_line("put settings under [Global] or [ServiceOverride \"name\"]".into())),
            Some(Section::Global) => {}
            Some(Section::Override(name)) => {
                let (field, value) = parse_setting(line).map_err(at_line)?;
                overrides.entry(name.clone()).or_default().insert(field, value);
            }
        }
    }
    Ok(overrides)
}

fn parse_header(header: &str) -> Result<Section, String> {
    let inside = header.strip_suffix(']').ok_or("end the section's header with `]`")?.trim();
    let (kind, name) = inside.split_at(inside.find([' ', '\t', '"']).unwrap_or(inside.len()));
    if kind.eq_ignore_ascii_case("Global") {
        Ok(Section::Global)
    } else if kind.eq_ignore_ascii_case("ServiceOverride") {
        unquote(name).map(Section::Override)
    } else {
        Err(format!("unknown section {kind:?}; use [Global] or [ServiceOverride \"name\"]"))
    }
}

fn parse_setting(line: &str) -> Result<(&'static str, String), String> {
    let (key, value) = line.split_once('=').ok_or("write a setting as `Name = value`")?;
    let key = key.trim();
    let field = FIELDS
        .into_iter()
        .find(|field| field.eq_ignore_ascii_case(key))
        .ok_or_else(|| format!("unknown setting {key:?}; use one of {}", FIELDS.join(", ")))?;
    Ok((field, unquote(value)?))
}

fn without_comment(line: &str) -> &str {
    let mut quoted = false;
    let mut escaped = false;
    for (offset, character) in line.char_indices() {
        match character {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => quoted = !quoted,
            ';' | '#' if !quoted => return &line[..offset],
            _ => {}
        }
    }
    line
}

fn unquote(text: &str) -> Result<String, String> {
    let mut plain = String::new();
    let mut quoted = false;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '\\' => plain.push(match characters.next() {
                Some(literal @ ('\\' | '"')) => literal,
                Some('n') => '\n',
                Some('t') => '\t',
                _ => return Err("unknown escape; write a backslash as `\\\\`".into()),
            }),
            _ => plain.push(character),
        }
    }
    if quoted { Err("close the quotation mark".into()) } else { Ok(plain.trim().to_owned()) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const EC2: &str = "Service=ec2\nRegion=r1\nURL=https://ec2.example.com\nSigningRegion=r2\n";

    #[test]
    fn an_override_applies_only_where_service_and_region_both_match() {
        let text = format!("\u{feff}; a note\n[global]\nZone = a\nElbSecurityGroup\n[ServiceOverride \"1\"]\n{EC2}");
        let config = CloudConfig::parse(&text).unwrap();
        let expected =
            ServiceOverride { url: "https://ec2.example.com".into(), signing_region: "r2".into(), signing_name: None };
        assert_eq!(config.find("ec2", "r1"), Some(&expected));
        assert_eq!(config.find("ec2", "r2"), None);
        assert_eq!(config.find("eks", "r1"), None);
    }

    #[test]
    fn each_mistake_is_named_with_its_place() {
        for (text, expected) in [
            ("Service = ec2".to_owned(), "line 1: put settings under"),
            ("[Global]\n[Other]".to_owned(), "line 2: unknown section \"Other\""),
            ("[Global".to_owned(), "line 1: end the section's header"),
            ("[ServiceOverride \"a\"]".to_owned(), "[ServiceOverride \"a\"] has no Service"),
            ("[ServiceOverride \"a\"]\nUri = x".to_owned(), "line 2: unknown setting \"Uri\""),
            ("[ServiceOverride \"a\"]\nURL".to_owned(), "line 2: write a setting as"),
            ("[ServiceOverride \"a\"]\nURL = \"x".to_owned(), "line 2: close the quotation mark"),
            (format!("[ServiceOverride \"a\"]\n{EC2}SigningRegion = \" \""), "has no SigningRegion"),
            (format!("[ServiceOverride \"a\"]\n{EC2}[ServiceOverride \"b\"]\n{EC2}"), "ec2 in r1 is overridden twice"),
        ] {
            let problem = CloudConfig::parse(&text).unwrap_err();
            assert!(problem.contains(expected), "{text:?} gave {problem:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_value_survives_any_spacing_case_and_comment(
            name in "[ -~]{0,8}",
            url in "[!-~]{1,30}",
            gap in "[ \t]{0,2}",
            key in "[uU][rR][lL]",
            comment in "([;#][ -~]{0,10})?",
            newline in "\r?\n",
        ) {
            let quote = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let text = format!(
                "{gap}[ServiceOverride {}]{gap}{comment}{newline}{EC2}{gap}{key}{gap}={gap}{}{gap}{comment}{newline}",
                quote(&name),
                quote(&url),
            );
            let config = CloudConfig::parse(&text).unwrap();
            prop_assert_eq!(&config.find("ec2", "r1").unwrap().url, &url);
        }

        #[test]
        fn noise_is_refused_with_a_place_or_overrides_nothing(
            text in r#"(\[ServiceOverride |\[Global\]|URL|[\]\["\\=;#\n é]){0,20}"#,
        ) {
            match CloudConfig::parse(&text) {
                Ok(config) => prop_assert_eq!(config, CloudConfig::default()),
                Err(problem) => prop_assert!(problem.starts_with("line ") || problem.starts_with("[ServiceOverride")),
            }
        }
    }
}
