//! Caches the things that groups refer to, such as launch templates and images, and fetches them in the background.
//!
//! A [`Question`] is the key of a cache entry, and its answer is the value. [`Cache::ask`] never blocks: it queues a
//! question that is new or due for a refresh, and [`Cache::fetch_queued`] sends the queue in batches. The last good
//! answer is served meanwhile, and through any failure.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tideline_cloudprovider::{CloudError, CloudErrorKind};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::api::{Api, is_temporary};
use crate::lock;

/// Each cache has this limit to itself, so that a service that hangs does not starve the others.
const CONCURRENT_FETCHES: usize = 8;
/// How long a lookup may stay [`Lookup::Pending`]. At first only the time spent on fetching counts, because time also
/// passes between reads, while nothing is being tried. After [`MAX_AWAITED_TRIES`] failures, all the time since the
/// question was first asked counts.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// After this many failures in a row, another try is not worth waiting for.
const MAX_AWAITED_TRIES: u32 = 3;
/// An entry that nobody has asked for in this long is dropped.
const UNUSED_ENTRY_LIFETIME: Duration = Duration::from_mins(30);

/// One thing to look up in AWS, such as an image by its id. Each type of question has a [`Cache`] of its own.
pub(crate) trait Question: Clone + Eq + Hash + Send + Sync + 'static {
    type Answer: Send + Sync + 'static;
    /// How many questions one call to AWS can answer.
    const BATCH: usize = 1;
    /// What is lost if the call is denied. It completes a warning that is logged once; `None` logs no warning.
    const IF_DENIED: Option<&str>;
    /// The AWS command whose output, saved to a file, answers the question offline.
    const COMMAND: Option<&str> = None;

    /// Names what is asked about, such as `image ami-1`, for use in messages.
    fn subject(&self) -> String;

    /// How long an answer is served before it is fetched again.
    fn lifetime(&self) -> Duration;

    /// Asks AWS about a batch of questions. The result leaves out those whose subject does not exist.
    fn fetch(api: &Api, batch: &[Self]) -> impl Future<Output = Result<Vec<(Self, Self::Answer)>, CloudError>> + Send;
}

/// What a cache knows about a question at this moment.
pub(crate) enum Lookup<T> {
    /// The latest good answer, which may be due for a refresh.
    Found(Arc<T>),
    /// An answer is expected soon.
    Pending,
    /// There has never been an answer, and none is expected soon.
    Failed(CloudError),
}

impl<T> Lookup<T> {
    pub fn found(&self) -> Option<Arc<T>> {
        if let Self::Found(answer) = self { Some(Arc::clone(answer)) } else { None }
    }
}

/// When a first answer was last requested or received, in any cache. A read of the groups waits for its lookups only
/// while that keeps happening.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<Mutex<Option<Instant>>>);

impl Progress {
    pub fn made_within(&self, period: Duration) -> bool {
        lock(&self.0).is_some_and(|last| last.elapsed() < period)
    }

    fn note(&self) {
        *lock(&self.0) = Some(Instant::now());
    }
}

/// The answers to one type of question.
pub(crate) struct Cache<Q: Question> {
    state: Arc<Mutex<State<Q>>>,
    fetches: Arc<Semaphore>,
    progress: Progress,
}

struct State<Q: Question> {
    entries: HashMap<Q, Entry<Q::Answer>>,
    queue: Vec<Q>,
    denial_logged: bool,
    /// Nothing is fetched, and a question that [`Cache::seed`] has not answered counts as denied.
    offline: bool,
    /// The subjects that were asked about offline, and had not been seeded.
    unanswered: BTreeSet<String>,
}

struct Entry<T> {
    answer: Option<Arc<T>>,
    error: Option<CloudError>,
    /// How many fetches in a row have failed.
    failures: u32,
    fetch: Fetch,
    /// The time spent on fetches that have ended.
    time_spent: Duration,
    first_asked: Instant,
    last_asked: Instant,
}

#[derive(Clone, Copy)]
enum Fetch {
    /// The next fetch is due at this time.
    Due(Instant),
    /// A fetch has been queued or in flight since this time.
    Since(Instant),
}

impl<Q: Question> Cache<Q> {
    pub fn new(progress: &Progress) -> Self {
        let state = State {
            entries: HashMap::new(),
            queue: Vec::new(),
            denial_logged: false,
            offline: false,
            unanswered: BTreeSet::new(),
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            fetches: Arc::new(Semaphore::new(CONCURRENT_FETCHES)),
            progress: progress.clone(),
        }
    }

    /// Returns what is known now, and queues a fetch if one is due.
    pub fn ask(&self, question: &Q) -> Lookup<Q::Answer> {
        let now = Instant::now();
        let State { entries, queue, offline, unanswered, .. } = &mut *lock(&self.state);
        if *offline && !entries.contains_key(question) {
            unanswered.insert(question.subject());
            let message = match Q::COMMAND {
                Some(command) => format!("add the output of `{command}` to the files"),
                None => format!("files cannot describe the {}", question.subject()),
            };
            return Lookup::Failed(CloudError::new(CloudErrorKind::Denied, message));
        }
        let entry = entries.entry(question.clone()).or_insert_with(|| Entry::new(now));
        entry.last_asked = now;
        let lookup = entry.lookup(question);
        if matches!(entry.fetch, Fetch::Due(due) if due <= now) {
            entry.fetch = Fetch::Since(now);
            queue.push(question.clone());
            if matches!(lookup, Lookup::Pending) && entry.failures < MAX_AWAITED_TRIES {
                self.progress.note();
            }
        }
        lookup
    }

    /// Stops all fetching, for reading groups from files.
    pub fn go_offline(&self) {
        lock(&self.state).offline = true;
    }

    /// Adds one note about all the questions that the files could not answer, if anything is lost by that.
    pub fn note_unanswered(&self, notes: &mut Vec<String>) {
        let unanswered = &lock(&self.state).unanswered;
        let (Some(first), Some(consequence)) = (unanswered.first(), Q::IF_DENIED) else { return };
        let more = if unanswered.len() > 1 { format!(" and {} more", unanswered.len() - 1) } else { String::new() };
        let fix = Q::COMMAND.map(|command| format!("; add the output of `{command}`")).unwrap_or_default();
        notes.push(format!("the files lack the {first}{more}, so {consequence}{fix}"));
    }

    /// Stores an answer that came from a file.
    pub fn seed(&self, question: Q, answer: impl Into<Arc<Q::Answer>>) {
        let entry = Entry { answer: Some(answer.into()), ..Entry::new(Instant::now()) };
        lock(&self.state).entries.insert(question, entry);
    }

    /// Spawns a background task for each batch of queued questions.
    pub fn fetch_queued(&self, api: &Arc<Api>) {
        let queue = std::mem::take(&mut lock(&self.state).queue);
        for batch in queue.chunks(Q::BATCH).map(<[Q]>::to_vec) {
            let api = Arc::clone(api);
            let state = Arc::clone(&self.state);
            let fetches = Arc::clone(&self.fetches);
            let progress = self.progress.clone();
            tokio::spawn(async move {
                let _permit = fetches.acquire().await;
                let outcome = Q::fetch(&api, &batch).await;
                lock(&state).store(&batch, outcome, &progress);
            });
        }
    }

    pub fn forget_unused(&self) {
        lock(&self.state).entries.retain(|_, entry| entry.last_asked.elapsed() < UNUSED_ENTRY_LIFETIME);
    }
}

impl<Q: Question> State<Q> {
    /// Records the outcome of a fetch, and schedules the next one.
    fn store(&mut self, batch: &[Q], outcome: Result<Vec<(Q, Q::Answer)>, CloudError>, progress: &Progress) {
        if let Err(error) = &outcome {
            self.log(error);
        }
        let mut outcome = outcome.map(HashMap::<_, _>::from_iter);
        let now = Instant::now();
        // The jitter spreads out refreshes. A batch shares one value, so that it is refreshed as one batch again.
        let jitter = 1.0 + fastrand::f64() / 2.0;
        for question in batch {
            let Some(entry) = self.entries.get_mut(question) else { continue };
            let missing = || CloudError::new(CloudErrorKind::NotFound, format!("AWS has no {}", question.subject()));
            let answer = match &mut outcome {
                Ok(answers) => answers.remove(question).ok_or_else(missing),
                Err(error) => Err(error.clone()),
            };
            let was_pending = matches!(entry.lookup(question), Lookup::Pending);
            let wait = entry.record(answer).unwrap_or_else(|| question.lifetime());
            entry.time_spent = entry.time_trying();
            entry.fetch = Fetch::Due(now + wait.mul_f64(jitter));
            if was_pending && !matches!(entry.lookup(question), Lookup::Pending) {
                progress.note();
            }
        }
    }

    fn log(&mut self, error: &CloudError) {
        match Q::IF_DENIED {
            Some(consequence) if error.kind == CloudErrorKind::Denied && !self.denial_logged => {
                self.denial_logged = true;
                tracing::warn!("{error}. Until then, {consequence}");
            }
            _ => tracing::debug!("{error}"),
        }
    }
}

impl<T> Entry<T> {
    fn new(now: Instant) -> Self {
        Self {
            answer: None,
            error: None,
            failures: 0,
            fetch: Fetch::Due(now),
            time_spent: Duration::ZERO,
            first_asked: now,
            last_asked: now,
        }
    }

    fn time_trying(&self) -> Duration {
        match self.fetch {
            Fetch::Due(_) => self.time_spent,
            Fetch::Since(start) => self.time_spent + start.elapsed(),
        }
    }

    fn lookup(&self, question: &impl Question) -> Lookup<T> {
        let waited = if self.failures < MAX_AWAITED_TRIES { self.time_trying() } else { self.first_asked.elapsed() };
        let timed_out = waited >= FIRST_ANSWER_TIMEOUT;
        match (&self.answer, &self.error) {
            (Some(answer), _) => Lookup::Found(Arc::clone(answer)),
            (None, Some(error)) if timed_out || !is_temporary(error.kind) => Lookup::Failed(error.clone()),
            (None, None) if timed_out => {
                let message = format!("AWS has not answered about {}", question.subject());
                Lookup::Failed(CloudError::new(CloudErrorKind::Uncertain, message))
            }
            (None, _) => Lookup::Pending,
        }
    }

    /// Stores an answer or an error. For an error, returns how long to wait before trying again.
    fn record(&mut self, outcome: Result<T, CloudError>) -> Option<Duration> {
        match outcome {
            Ok(answer) => {
                self.answer = Some(Arc::new(answer));
                self.error = None;
                self.failures = 0;
                None
            }
            Err(error) => {
                let (first_seconds, max_seconds) = if is_temporary(error.kind) { (1, 60) } else { (60, 300) };
                let seconds = (first_seconds << self.failures.min(8)).min(max_seconds);
                self.error = Some(error);
                self.failures = self.failures.saturating_add(1);
                Some(Duration::from_secs(seconds))
            }
        }
    }
}
