//! One request budget for all calls, spent so that reporting never holds up acting, and nothing holds up the Lease.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Never waits. What it overdraws, the others make up for.
    Lease,
    /// Waits for a token.
    Action,
    /// Leaves half of the burst for actions.
    Background,
}

pub(super) struct Throttle {
    rate: Option<f64>,
    burst: f64,
    /// Tokens, and when they were counted.
    bucket: Mutex<(f64, Instant)>,
    background_queue: tokio::sync::Mutex<()>,
}

impl Throttle {
    pub fn new(rate: Option<f64>, burst: u32) -> Self {
        let burst = f64::from(burst.max(1));
        Self { rate, burst, bucket: Mutex::new((burst, Instant::now())), background_queue: tokio::sync::Mutex::new(()) }
    }

    pub async fn admit(&self, lane: Lane) {
        let Some(rate) = self.rate else { return };
        let refill = |tokens: f64| sleep(Duration::from_secs_f64((tokens / rate).clamp(0.001, 3600.0)));
        match lane {
            // At a rate too low for its renewals, the debt must not grow for ever.
            Lane::Lease => self.with_tokens(|tokens| *tokens -= f64::from(*tokens > -self.burst)),
            Lane::Action => {
                let left = self.with_tokens(|tokens| {
                    *tokens -= 1.0;
                    *tokens
                });
                if left < 0.0 {
                    refill(-left).await;
                }
            }
            Lane::Background => {
                let _place = self.background_queue.lock().await;
                let wanted = (self.burst / 2.0).floor() + 1.0;
                while let Some(short) = self.with_tokens(|tokens| {
                    let short = Some(wanted - *tokens).filter(|short| *short > 0.0);
                    *tokens -= f64::from(short.is_none());
                    short
                }) {
                    refill(short).await;
                }
            }
        }
    }

    fn with_tokens<T>(&self, spend: impl FnOnce(&mut f64) -> T) -> T {
        let (tokens, counted) = &mut *self.bucket.lock().unwrap_or_else(PoisonError::into_inner);
        let elapsed = Instant::now() - std::mem::replace(counted, Instant::now());
        *tokens = (*tokens + elapsed.as_secs_f64() * self.rate.unwrap_or(0.0)).min(self.burst);
        spend(tokens)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn seconds_for(throttle: &Throttle, lane: Lane, calls: u32) -> f64 {
        let start = Instant::now();
        for _ in 0..calls {
            throttle.admit(lane).await;
        }
        start.elapsed().as_secs_f64()
    }

    #[tokio::test(start_paused = true)]
    async fn calls_beyond_the_burst_go_at_the_rate() {
        assert_eq!(seconds_for(&Throttle::new(Some(5.0), 10), Lane::Action, 60).await.round(), 10.0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_reports_leaves_room_for_actions_and_the_lease() {
        let throttle = Throttle::new(Some(5.0), 10);
        assert_eq!(seconds_for(&throttle, Lane::Background, 105).await.round(), 20.0);
        assert_eq!(seconds_for(&throttle, Lane::Action, 5).await, 0.0);
        assert_eq!(seconds_for(&throttle, Lane::Lease, 5).await, 0.0);
    }
}
