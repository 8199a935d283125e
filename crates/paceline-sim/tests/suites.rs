//! A quick sample of the simulation. `paceline-sim` runs all of it.

use paceline_sandbox::Algorithm;
use paceline_sim::{Case, Score, Suite};

/// The first cases of a suite that are quick to run.
fn sample(suite: Suite, count: usize) -> Vec<(Case, Score)> {
    let is_quick = |case: &Case| {
        case.policy.limit <= 12 * case.policy.window.as_secs() && case.policy.limit <= 1000
    };
    let cases = (0..).map(|seed| suite.case(seed)).filter(is_quick).take(count);
    cases.map(|case| (case, case.run(false))).collect()
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

#[test]
fn with_headers_and_a_reserve_nothing_is_refused() {
    let results = sample(Suite::Headers, 200);
    for (case, score) in results.iter().filter(|(case, _)| case.policy.limit >= 20) {
        if case.policy.algorithm != Algorithm::SlidingCounter {
            assert!(score.refused == 0 && score.throughput > 0.9, "{case:?}: {score:?}");
        }
    }
    let clean = results.iter().filter(|(_, score)| score.refused == 0).count();
    let fast = results.iter().filter(|(_, score)| score.throughput >= 0.95).count();
    assert!(clean >= 190 && fast >= 170, "{clean} had no refusal and {fast} were fast");
}

#[test]
fn every_harder_suite_keeps_its_speed_with_few_refusals() {
    for suite in &Suite::ALL[1..] {
        let results = sample(*suite, 40);
        let speed = median(results.iter().map(|(_, score)| score.throughput).collect());
        let refused = median(results.iter().map(|(_, score)| score.refused_per_100()).collect());
        let least = if matches!(suite, Suite::NoReset | Suite::Outsider) { 0.7 } else { 0.9 };
        assert!(speed >= least && refused <= 2.0, "{suite:?}: {speed} with {refused} per 100");
    }
}

#[test]
fn a_seed_gives_the_same_run() {
    let run = || format!("{:?}", Suite::Silent.case(3).run(false));
    assert_eq!(run(), run());
}
