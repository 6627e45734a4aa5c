//! The read-only commands: one dry scan of a [`Capture`], shown in different ways.

mod doctor;
mod explain;
mod plan;
mod simulate;

use std::fmt::{self, Formatter};
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tideline_core::explain::Plan;
use tideline_core::text::counted;
use tideline_input::capture::{self, Capture, FileKind, Review};
use tideline_input::flags::{Invocation, Output, Question};

use self::doctor::Diagnosis;
pub use self::simulate::simulate;
use crate::client::capture as live;

/// Of every command's JSON.
const VERSION: u32 = 1;

pub fn answer(question: &Question, files: &[PathBuf], invocation: &Invocation) -> Result<ExitCode> {
    if invocation.is_given("v") {
        crate::output::logging::init(invocation.settings.logging);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(gather_and_answer(question, files, invocation));
    runtime.shutdown_background();
    outcome
}

async fn gather_and_answer(question: &Question, files: &[PathBuf], given: &Invocation) -> Result<ExitCode> {
    // Those who are used to kubectl write --namespace for a pod's. It must not pass for the autoscaler's namespace then.
    let names_the_pods_namespace = matches!(question, Question::ExplainPod { namespace: None, .. });
    let own = if names_the_pods_namespace { &given.without_flag("namespace")? } else { given };
    let (mut capture, invocation, access) = match files {
        [] => live::read(own).await.map(|(capture, invocation, access)| (capture, invocation, Some(access)))?,
        _ => capture::read(files, own, crate::cloud::read).map(|(capture, invocation)| (capture, invocation, None))?,
    };
    if let Some(access) = access.as_ref().filter(|_| *question != Question::Doctor) {
        access.require_complete(&mut capture)?;
    }
    capture.notes.extend(given.warnings.iter().cloned());
    capture.notes.extend(invocation.unasked_expander());
    // The doctor has a finding of its own for these.
    if *question != Question::Doctor {
        let missing = invocation.missing_groups(|name| capture.groups.iter().any(|group| group.name == name));
        capture.notes.extend(missing);
    }
    let (settings, output) = (&invocation.settings, invocation.output);
    let review = |about| Review::of(&capture, &settings.planner, about);
    let notes = |review: &Review| [&capture.notes[..], &review.notes_on_inputs, &review.notes].concat();
    match question {
        Question::Snapshot { file } => save(&capture, &invocation, file.as_deref())?,
        Question::Plan => review(None).and_then(|it| show(&Plan::of(&it.report), &notes(&it), output))?,
        Question::ExplainNode { name } => {
            review(Some(name)).and_then(|it| show(&explain::node(&it, name)?, &notes(&it), output))?
        }
        Question::ExplainPod { name, namespace } => {
            let asked =
                namespace.as_ref().or(given.is_given("namespace").then_some(&given.settings.controller.namespace));
            let usual = access.as_ref().map_or("default", |access| &access.namespace);
            let key = explain::find_pod(&capture, name, asked.map(String::as_str), usual)?;
            review(None).and_then(|it| show(&explain::pod(&it, &capture, &key)?, &notes(&it), output))?;
        }
        Question::Doctor => {
            let review = review(None)?;
            let diagnosis = Diagnosis::of(&capture, &review, settings, access.as_ref()).await;
            show(&diagnosis, &[&capture.notes[..], &review.notes].concat(), output)?;
            return Ok(if diagnosis.problems > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A command's result, which is printed as text or as JSON.
trait Answer: Serialize {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result;
}

fn show<T: Answer>(result: &T, notes: &[String], output: Output) -> Result<()> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        version: u32,
        #[serde(flatten)]
        result: &'a T,
        notes: &'a [String],
    }
    match output {
        Output::Json => crate::output::print(
            &(serde_json::to_string_pretty(&Versioned { version: VERSION, result, notes })? + "\n"),
        ),
        Output::Text => {
            tell(notes);
            crate::output::print(&fmt::from_fn(|f| result.write_text(f)).to_string())
        }
    }
}

fn tell(notes: &[String]) {
    notes.iter().for_each(|note| crate::output::print_aside(&format!("note: {note}")));
}

#[derive(Serialize)]
struct Saved {
    file: String,
    objects: usize,
    groups: usize,
}

impl Answer for Saved {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Saved {} and {} to {}",
            counted(self.objects, "object"),
            counted(self.groups, "group"),
            tideline_core::text::printable(&self.file)
        )
    }
}

fn save(capture: &Capture, invocation: &Invocation, file: Option<&Path>) -> Result<()> {
    capture.require_every_kind()?;
    let Some(path) = file else {
        ensure!(
            !io::stdout().is_terminal(),
            "name a file, as in `tideline snapshot cluster.json`, or redirect the output"
        );
        tell(&capture.notes);
        let is_cut_off =
            |error: &anyhow::Error| error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe);
        return capture
            .save(invocation, &mut BufWriter::new(io::stdout()))
            .or_else(|error| if is_cut_off(&error) { Ok(()) } else { Err(error) });
    };
    let is_free = fs::metadata(path)
        .ok()
        .is_none_or(|it| it.is_file() && (it.len() == 0 || FileKind::of(path) == FileKind::Snapshot));
    ensure!(is_free, "{} exists and is no snapshot, so it is left alone; choose another name", path.display());
    // An earlier snapshot is replaced only by a whole one.
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let write = || {
        capture.save(invocation, &mut BufWriter::new(File::create_new(&partial)?))?;
        anyhow::Ok(fs::rename(&partial, path)?)
    };
    write()
        .inspect_err(|_| drop(fs::remove_file(&partial)))
        .with_context(|| format!("cannot write {}", path.display()))?;
    let saved =
        Saved { file: path.display().to_string(), objects: capture.objects.len(), groups: capture.groups.len() };
    show(&saved, &capture.notes, invocation.output)
}
