//! The log: one line per event on standard error, as text or JSON.

use std::io::{self, Write};

use tideline_core::text::printable;
use tideline_input::flags::Invocation;
use tideline_input::settings::LogSettings;
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::layer::{Layer, SubscriberExt};

/// Cluster Autoscaler's chart passes `--v=4`, so detail has to start above that.
const DEBUG_VERBOSITY: i64 = 5;

/// Starts logging. Only the first call in a process has an effect.
pub fn init(settings: LogSettings) {
    let _ = tracing::subscriber::set_global_default(subscriber(settings, std::io::stderr));
}

/// Starts logging, and logs the warnings about the command line.
pub fn start(invocation: &Invocation) {
    init(invocation.settings.logging);
    for warning in &invocation.warnings {
        tracing::warn!("{warning}");
    }
}

fn subscriber<W>(settings: LogSettings, writer: W) -> impl Subscriber
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let own_level = if settings.verbosity >= DEBUG_VERBOSITY { Level::DEBUG } else { Level::INFO };
    // The prefix covers every crate of the workspace. Libraries warn of each retry, and their detail can hold secrets.
    let filter = Targets::new().with_default(Level::ERROR).with_target("tideline", own_level);
    // The Kubernetes client logs each failed call without its cause. Tideline reports those itself, once.
    let filter = filter.with_target("kube_client::client::builder", tracing::level_filters::LevelFilter::OFF);
    let lines = fmt::layer().with_writer(OneLine(writer)).with_ansi(false).log_internal_errors(false);
    let lines = if settings.json { lines.json().flatten_event(true).boxed() } else { lines.with_target(false).boxed() };
    tracing_subscriber::registry().with(lines).with(filter)
}

/// Keeps each entry on one line, whatever its message and fields hold. An entry arrives in a single write.
struct OneLine<W>(W);

impl<'a, W: MakeWriter<'a>> MakeWriter<'a> for OneLine<W> {
    type Writer = OneLine<W::Writer>;

    fn make_writer(&'a self) -> Self::Writer {
        OneLine(self.0.make_writer())
    }
}

impl<W: Write> Write for OneLine<W> {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let line = printable(String::from_utf8_lossy(entry).trim_end_matches('\n')) + "\n";
        self.0.write_all(line.as_bytes()).map(|()| entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(verbosity: i64, json: bool) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        tracing::subscriber::with_default(subscriber(LogSettings { verbosity, json }, file.reopen().unwrap()), || {
            tracing::info!(target: "tideline_aws::groups", group = "a \"b\"", "decision");
            tracing::debug!(target: "tideline::planner", "detail");
            tracing::warn!(target: "aws_smithy_runtime", "retry");
            tracing::error!(target: "kube_client", "failure");
        });
        std::fs::read_to_string(file.path()).unwrap()
    }

    #[test]
    fn detail_starts_above_the_charts_verbosity_and_libraries_report_only_errors() {
        let logged = |verbosity| ["decision", "detail", "retry", "failure"].map(|m| log(verbosity, false).contains(m));
        assert_eq!(logged(0), [true, false, false, true]);
        assert_eq!(logged(4), [true, false, false, true]);
        assert_eq!(logged(5), [true, true, false, true]);
    }

    #[test]
    fn text_from_outside_can_neither_forge_a_line_nor_steer_a_terminal() {
        const NAME: &str = "a\nERROR forged\r\u{1b}[2J\u{9b}\u{202e}";
        for json in [false, true] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let subscriber = subscriber(LogSettings { verbosity: 0, json }, file.reopen().unwrap());
            tracing::subscriber::with_default(subscriber, || tracing::warn!(claim = %NAME, "claim {NAME}"));
            let log = std::fs::read_to_string(file.path()).unwrap();
            let line = log.strip_suffix('\n').unwrap();
            assert!(line.contains("forged") && line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line:?}");
            if json {
                assert_eq!(serde_json::from_str::<serde_json::Value>(line).unwrap()["claim"], NAME);
            }
        }
    }

    #[test]
    fn a_json_line_has_its_fields_at_the_top() {
        let line: serde_json::Value = serde_json::from_str(log(0, true).lines().next().unwrap()).unwrap();
        assert_eq!([&line["level"], &line["message"], &line["group"]], ["INFO", "decision", "a \"b\""]);
    }
}
