//! The file that `--report` names.

use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Fails before a long run rather than after it, and keeps a mistyped name from overwriting the input itself.
pub fn check(path: &Path) -> Result<()> {
    let check = || {
        ensure!(
            path.parent().is_none_or(|folder| folder.as_os_str().is_empty() || folder.is_dir()),
            "there is no such folder"
        );
        let is_page = path.extension().is_some_and(|ending| ending == "html" || ending == "htm");
        ensure!(
            !path.is_dir() && (is_page || !path.is_file()),
            "something that is no page is there; give a name that ends in .html"
        );
        Ok(())
    };
    check().with_context(|| failure(path))
}

pub fn write(path: &Path, page: &str) -> Result<()> {
    std::fs::write(path, page).with_context(|| failure(path))
}

fn failure(path: &Path) -> String {
    format!("cannot write the report to {}", path.display())
}
