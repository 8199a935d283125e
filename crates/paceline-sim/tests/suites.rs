//! A quick sample of the simulation, on seeds that nothing was tuned on. `paceline-sim` runs more.

use std::time::Duration;

use paceline_sandbox::Algorithm;
use paceline_sim::{Case, Score, Suite, short_jobs};

const FIRST_SEED: u64 = 5000;
const FAR: Duration = Duration::from_millis(320);

/// The first cases of a suite that are quick to run.
fn sample(suite: Suite, count: usize) -> Vec<(Case, Score)> {
    let is_quick = |case: &Case| suite == Suite::Costs || case.policy.limit <= 300;
    let cases = (FIRST_SEED..).map(|seed| suite.case(seed)).filter(is_quick).take(count);
    cases.map(|case| (case, case.run(false))).collect()
}

fn percentile(figures: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[((figures.len() - 1) as f64 * share).round() as usize]
}

#[test]
fn with_headers_only_a_sliding_counter_ever_refuses() {
    for (case, score) in sample(Suite::Headers, 200) {
        let is_counter = case.policy.algorithm == Algorithm::SlidingCounter;
        assert!(score.refused == 0 || is_counter, "{case:?}: {score:?}");
    }
}

#[test]
fn with_a_reset_a_true_window_or_bucket_is_never_refuted() {
    for suite in [Suite::Headers, Suite::IdleGaps] {
        for (case, score) in sample(suite, 100) {
            let is_counter = case.policy.algorithm == Algorithm::SlidingCounter;
            assert!(score.kept_true_model || is_counter, "{suite:?} {case:?}");
        }
    }
}

#[test]
fn each_suite_holds_its_tenth_percentile_of_speed_and_its_ninetieth_of_refusals() {
    // These guard against a fall from what is reached. They are not what is wished for.
    let floors = [
        (Suite::Headers, 0.9, 0.0),
        (Suite::NoReset, 0.6, 0.0),
        (Suite::RetryAfter, 0.8, 9.0),
        (Suite::Silent, 0.8, 14.0),
        (Suite::RefusalsCount, 0.7, 12.0),
        (Suite::RefusalsLock, 0.3, 16.0),
        (Suite::OtherSpender, 0.7, 5.0),
        (Suite::IdleGaps, 0.85, 0.0),
        (Suite::BareIdleGaps, 0.7, 10.0),
        (Suite::LimitChanges, 0.8, 0.5),
        (Suite::BareLimitChanges, 0.5, 20.0),
        (Suite::Costs, 0.8, 2.0),
        (Suite::Models, 0.75, 3.0),
        (Suite::BareModels, 0.75, 16.0),
    ];
    let misses = floors.into_iter().filter_map(|(suite, least_speed, most_refused)| {
        let results = sample(suite, 30);
        let speed = percentile(results.iter().map(|it| it.1.throughput), 0.1);
        let refused = percentile(results.iter().map(|it| it.1.refused_per_100()), 0.9);
        (speed < least_speed || refused > most_refused).then_some((suite, speed, refused))
    });
    assert_eq!(misses.collect::<Vec<_>>(), []);
}

#[test]
fn short_jobs_on_a_far_server_hold_their_medians() {
    let floors = [
        ("express-fixed", 0.97, 0.0),
        ("flask-moving", 0.97, 0.0),
        ("throttled-gcra", 0.97, 0.0),
        ("nginx-burst", 0.9, 6.0),
        ("traefik-bucket", 0.9, 6.0),
        ("drf-log", 0.82, 6.0),
        ("haproxy-counter", 0.78, 6.5),
        ("opened-7-no-reset", 0.85, 0.5),
        ("log-7-no-reset", 0.85, 0.5),
        ("aligned-13-silent", 0.85, 4.5),
        ("log-7-silent", 0.85, 4.0),
    ];
    for (name, least_speed, most_refused) in floors {
        let run = |seed| {
            short_jobs(FAR, seed).into_iter().find(|job| job.0 == name).unwrap().1.run(false)
        };
        let scores: Vec<_> = (FIRST_SEED..FIRST_SEED + 15).map(run).collect();
        let speed = percentile(scores.iter().map(|it| it.throughput), 0.5);
        let refused = percentile(scores.iter().map(Score::refused_per_100), 0.5);
        assert!(speed >= least_speed && refused <= most_refused, "{name}: {speed}, {refused}");
    }
}

#[test]
fn a_seed_gives_the_same_run() {
    let run = || format!("{:?}", Suite::Silent.case(3).run(false));
    assert_eq!(run(), run());
}

/// One caller's burst takes so long that a log with a shorter window fits the readings as well.
#[test]
fn a_lone_caller_with_bursts_under_a_second_keeps_the_reserve_of_a_fixed_window() {
    for (seed, latency_ms) in (FIRST_SEED..).zip(1..=24) {
        let (_, job) = short_jobs(Duration::from_millis(latency_ms), seed)[0];
        let score = Case { callers: 1, ..job }.run(false);
        assert!(score.emptied == 0 && score.throughput > 0.98, "seed {seed}: {score:?}");
    }
}
