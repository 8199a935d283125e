//! Live traffic beside a batch.

use paceline::{Options, Pacer, Priority};
use paceline_sandbox::{Algorithm, Dialect};

use crate::mock::*;

const LIMIT: u64 = 60;
const WINDOW: u64 = 10;
const BATCH: usize = 600;
const ALGORITHMS: [Algorithm; 5] = [
    Algorithm::FixedWindow,
    Algorithm::OpenedWindow,
    Algorithm::SlidingLog,
    Algorithm::SlidingCounter,
    Algorithm::TokenBucket,
];

struct Figures {
    /// Of the live requests after the first two windows, in order.
    waits: Vec<f64>,
    /// The share of the limit that was used while the batch ran.
    used: f64,
}

impl Figures {
    fn check(&self, scene: &str) {
        let wait = self.waits[self.waits.len() * 9 / 10];
        assert!(wait < 0.1 && self.used > 0.75, "{scene}: waited {wait}, used {}", self.used);
    }
}

/// One live request in about each `gap` seconds, for as long as the batch lasts.
async fn beside_a_batch(api: &Api, gap: f64) -> Figures {
    let batch = tokio::spawn({
        let api = api.clone();
        async move { api.get_all(BATCH).await }
    });
    let mut waits = Vec::new();
    for turn in 0.. {
        sleep(gap * [0.4, 1.7, 0.9, 0.2, 1.3, 1.5][turn % 6]).await;
        if batch.is_finished() {
            break;
        }
        let began = api.now();
        api.get_with("https://api.test/items?live", Options::new().priority(Priority::High))
            .await
            .unwrap();
        if began > 2.0 * WINDOW as f64 {
            waits.push(api.now() - began);
        }
    }
    batch.await.unwrap();
    waits.sort_by(f64::total_cmp);
    let allowed = (api.now() / WINDOW as f64 + 1.0) * LIMIT as f64;
    Figures { waits, used: (api.seen().len() - api.refusals()) as f64 / allowed }
}

#[tokio::test(start_paused = true)]
async fn nine_in_ten_live_requests_do_not_wait_for_a_batch_and_most_of_the_limit_is_used() {
    for gap in [0.5, 4.0] {
        let stated = Pacer::builder().limit("60/10s".parse().unwrap());
        let figures = beside_a_batch(&Api::with(stated, |_| reply(200)), gap).await;
        figures.check(&format!("stated, every {gap} s"));
        for algorithm in ALGORITHMS {
            for dialect in [Dialect::Epoch, Dialect::Ietf, Dialect::NoReset] {
                let mut limiter = limited(algorithm, LIMIT, WINDOW, dialect);
                let api = Api::new(move |seen| limiter.spend(seen.at, 1));
                let figures = beside_a_batch(&api, gap).await;
                figures.check(&format!("{algorithm:?}, {dialect:?}, every {gap} s"));
                assert_eq!(api.refusals(), 0);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_high_priority_that_would_take_everything_does_not_starve_a_batch() {
    for algorithm in ALGORITHMS {
        let mut limiter = limited(algorithm, LIMIT, WINDOW, Dialect::Epoch);
        let api = Api::new(move |seen| limiter.spend(seen.at, 1));
        let high = Options::new().priority(Priority::High);
        for _ in 0..2 * BATCH {
            tokio::spawn(api.get_with("https://api.test/live", high.clone()));
            tokio::spawn(api.get());
        }
        sleep(12.0 * WINDOW as f64).await;
        let seen = api.seen();
        let share = seen.iter().filter(|it| it.path == "/items").count() as f64 / seen.len() as f64;
        assert!((0.09..0.16).contains(&share), "{algorithm:?}: {share}");
    }
}
