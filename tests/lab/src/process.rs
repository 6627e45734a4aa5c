//! Child processes that end with their owner, and the folder that holds their logs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

use crate::programs::output_of;
use crate::wait::until;

/// Locks even after a panic, so that a failing test still cleans up.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A temporary folder that is kept if the test fails.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(TempDir::with_prefix("tideline-lab-").expect("a temporary folder can be made"))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn write(&self, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, text).unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("The logs of this test are kept in {}", self.path().display());
        }
    }
}

pub(crate) struct Process {
    name: String,
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    /// Runs `command` in `folder`, with no environment but its own, and appends its output to `<name>.log` there.
    pub(crate) fn spawn(name: &str, command: &mut Command, folder: &Folder) -> Self {
        let log = folder.path().join(format!("{name}.log"));
        let output = || File::options().create(true).append(true).open(&log).expect("the log can be opened");
        let own: Vec<_> = command.get_envs().filter_map(|(k, v)| Some((k.to_owned(), v?.to_owned()))).collect();
        command.env_clear().envs(own).env("HOME", folder.path()).current_dir(folder.path());
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {}: {error}", command.get_program().display()));
        Self { name: name.to_owned(), child: Mutex::new(child), log }
    }

    pub(crate) fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub(crate) fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        format!("The end of {}:\n{}", self.log.display(), lines[lines.len().saturating_sub(30)..].join("\n"))
    }

    pub(crate) fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().expect("a child can be waited for")
    }

    /// Waits for a condition that cannot come about once this process has ended.
    #[track_caller]
    pub(crate) fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        until(what, || {
            if let Some(status) = self.exit_status() {
                panic!("{} ended ({status}) while waiting until {what}\n{}", self.name, self.log_tail());
            }
            holds()
        });
    }

    /// Sends a signal, named without `SIG`.
    pub(crate) fn signal(&self, signal: &str) {
        // Until the child has been reaped, its id cannot belong to another process.
        assert_eq!(self.exit_status(), None, "{} has already ended", self.name);
        let id = self.id().to_string();
        output_of(Command::new("sh").args(["-c", r#"kill -s "$1" "$2""#, "sh", signal, &id]));
    }

    pub(crate) fn kill(&self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
