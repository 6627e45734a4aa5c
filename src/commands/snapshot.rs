//! `tideline snapshot`: saves the input, so that the other commands can read it later.

use std::fmt::{self, Formatter};
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tideline_core::text::{counted, printable};
use tideline_input::capture::{Capture, FileKind};
use tideline_input::flags::Invocation;
use tideline_output::{Printout, print_notes};

use super::answer::{Answer, render};

#[derive(Serialize)]
struct Saved {
    file: String,
    objects: usize,
    groups: usize,
}

impl Answer for Saved {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let objects = counted(self.objects, "object");
        let groups = counted(self.groups, "group");
        writeln!(f, "Saved {objects} and {groups} to {}", printable(&self.file))
    }
}

/// Saves the snapshot to `file`, or else to standard output.
pub fn save(capture: &Capture, invocation: &Invocation, file: Option<&Path>) -> Result<Printout> {
    capture.require_every_kind()?;
    let Some(path) = file else {
        save_to_stdout(capture, invocation)?;
        return Ok(Printout::default());
    };
    save_to_file(capture, invocation, path)?;
    let saved =
        Saved { file: path.display().to_string(), objects: capture.objects.len(), groups: capture.groups.len() };
    render(&saved, capture.notes.clone(), invocation.output)
}

/// A snapshot can be large, so this streams it instead of returning it as text.
fn save_to_stdout(capture: &Capture, invocation: &Invocation) -> Result<()> {
    ensure!(!io::stdout().is_terminal(), "name a file, as in `tideline snapshot cluster.json`, or redirect the output");
    print_notes(&Vec::from_iter(capture.notes.iter().map(|note| invocation.program().reword(note))));
    match capture.save(invocation, &mut BufWriter::new(io::stdout())) {
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) => Ok(()),
        saved => saved,
    }
}

fn save_to_file(capture: &Capture, invocation: &Invocation, path: &Path) -> Result<()> {
    if let Ok(existing) = fs::metadata(path) {
        let may_replace = existing.is_file() && (existing.len() == 0 || FileKind::of(path) == FileKind::Snapshot);
        ensure!(may_replace, "{} exists and is no snapshot, so it is left alone; choose another name", path.display());
    }
    // An earlier snapshot is replaced only by a complete one.
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let write = || {
        capture.save(invocation, &mut BufWriter::new(File::create_new(&partial)?))?;
        anyhow::Ok(fs::rename(&partial, path)?)
    };
    write().inspect_err(|_| drop(fs::remove_file(&partial))).with_context(|| format!("cannot write {}", path.display()))
}
