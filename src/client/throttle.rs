//! One token bucket for all calls. It is spent so that reporting never delays an action, and nothing delays the Lease.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

/// What a call is for, which decides how it waits for the rate limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestClass {
    /// A call for the Lease never waits. The other classes make up for what it overdraws.
    Lease,
    /// A write of the status ConfigMap never waits either, as it saves the planner's state. There is at most one a
    /// second.
    Status,
    /// The first list of each kind, and the further pages of any list, take no token. There are few of these calls, and
    /// both they and the calls that follow them hold up the first scan.
    Listing,
    /// An ordinary call waits for a token.
    Action,
    /// Evictions wait for a token one at a time, so that a long drain delays other actions by one token at most.
    Eviction,
    /// A call that can wait leaves half of the burst for actions. After a long wait it queues like an action.
    Background,
}

/// A call in the background waits for spare tokens only as long as it takes to earn this many.
const MAX_BACKGROUND_WAIT_TOKENS: f64 = 10.0;

/// The rate limiter. Without a `rate`, nothing waits.
pub(super) struct Throttle {
    rate: Option<f64>,
    burst: f64,
    /// The tokens that are left, and when they were counted. A debt is negative.
    bucket: Mutex<(f64, Instant)>,
    eviction_queue: tokio::sync::Mutex<()>,
    background_queue: tokio::sync::Mutex<()>,
}

impl Throttle {
    pub fn new(rate: Option<f64>, burst: u32) -> Self {
        let burst = f64::from(burst.max(1));
        Self {
            rate,
            burst,
            bucket: Mutex::new((burst, Instant::now())),
            eviction_queue: Default::default(),
            background_queue: Default::default(),
        }
    }

    /// Returns once a call of this class may be sent.
    pub async fn admit(&self, class: RequestClass) {
        let Some(rate) = self.rate else { return };
        match class {
            RequestClass::Listing => {}
            // At a rate too low for these calls, the debt must not grow for ever.
            RequestClass::Lease | RequestClass::Status => self.with_tokens(|tokens| {
                if *tokens > -self.burst {
                    *tokens -= 1.0;
                }
            }),
            RequestClass::Action => self.take_token(rate).await,
            RequestClass::Eviction => {
                let _queued = self.eviction_queue.lock().await;
                self.take_token(rate).await;
            }
            RequestClass::Background => {
                let _queued = self.background_queue.lock().await;
                if timeout(time_to_earn(MAX_BACKGROUND_WAIT_TOKENS, rate), self.take_spare_token(rate)).await.is_err() {
                    self.take_token(rate).await;
                }
            }
        }
    }

    async fn take_token(&self, rate: f64) {
        let left = self.with_tokens(|tokens| {
            *tokens -= 1.0;
            *tokens
        });
        if left < 0.0 {
            sleep(time_to_earn(-left, rate)).await;
        }
    }

    /// Waits until more than half of the burst is left, and takes a token.
    async fn take_spare_token(&self, rate: f64) {
        let wanted = (self.burst / 2.0).floor() + 1.0;
        loop {
            let shortfall = self.with_tokens(|tokens| {
                let shortfall = wanted - *tokens;
                if shortfall <= 0.0 {
                    *tokens -= 1.0;
                }
                shortfall
            });
            if shortfall <= 0.0 {
                return;
            }
            sleep(time_to_earn(shortfall, rate)).await;
        }
    }

    /// Refills the bucket for the time that has passed, and lets `spend` change it.
    fn with_tokens<T>(&self, spend: impl FnOnce(&mut f64) -> T) -> T {
        let (tokens, counted) = &mut *self.bucket.lock().unwrap_or_else(PoisonError::into_inner);
        let elapsed = Instant::now() - std::mem::replace(counted, Instant::now());
        *tokens = (*tokens + elapsed.as_secs_f64() * self.rate.unwrap_or(0.0)).min(self.burst);
        spend(tokens)
    }
}

fn time_to_earn(tokens: f64, rate: f64) -> Duration {
    Duration::from_secs_f64((tokens / rate).clamp(0.001, 3600.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn seconds_for(throttle: &Throttle, class: RequestClass, calls: u32) -> f64 {
        let start = Instant::now();
        for _ in 0..calls {
            throttle.admit(class).await;
        }
        start.elapsed().as_secs_f64()
    }

    #[tokio::test(start_paused = true)]
    async fn calls_beyond_the_burst_go_at_the_rate() {
        assert_eq!(seconds_for(&Throttle::new(Some(5.0), 10), RequestClass::Action, 60).await.round(), 10.0);
    }

    #[tokio::test(start_paused = true)]
    async fn the_lists_of_a_start_leave_the_whole_burst_for_what_follows() {
        let throttle = Throttle::new(Some(5.0), 10);
        assert_eq!(seconds_for(&throttle, RequestClass::Listing, 50).await, 0.0);
        assert_eq!(seconds_for(&throttle, RequestClass::Action, 10).await, 0.0);
    }

    #[tokio::test(start_paused = true)]
    async fn evictions_that_are_refused_again_and_again_starve_no_other_class() {
        let throttle = Throttle::new(Some(5.0), 10);
        let evictions =
            futures::future::join_all((0..200).map(|_| seconds_for(&throttle, RequestClass::Eviction, 100)));
        let others = async {
            sleep(Duration::from_secs(5)).await;
            assert_eq!(seconds_for(&throttle, RequestClass::Status, 1).await, 0.0);
            assert!(seconds_for(&throttle, RequestClass::Action, 1).await < 1.0);
            assert!(seconds_for(&throttle, RequestClass::Background, 1).await < 3.0);
        };
        tokio::select! {
            _ = evictions => panic!("the evictions ended first"),
            () = others => {}
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_reports_leaves_room_for_actions_and_the_lease() {
        let throttle = Throttle::new(Some(5.0), 10);
        assert_eq!(seconds_for(&throttle, RequestClass::Background, 105).await.round(), 20.0);
        assert_eq!(seconds_for(&throttle, RequestClass::Action, 5).await, 0.0);
        assert_eq!(seconds_for(&throttle, RequestClass::Lease, 5).await, 0.0);
    }
}
