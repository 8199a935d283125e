//! Processes that share a quota act as one client, whatever happens to them or to the store.

use std::time::Duration;

use paceline_core::Priority;
use paceline_sandbox::{Algorithm, Dialect, Policy, ResetMeaning};
use paceline_sim::{Case, Crowd, Fault, Tally, Worker};

const ALGORITHMS: [Algorithm; 4] = [
    Algorithm::FixedWindow,
    Algorithm::OpenedWindow,
    Algorithm::SlidingLog,
    Algorithm::TokenBucket,
];

fn s(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn crowd(algorithm: Algorithm, (limit, window): (u64, f64), workers: usize, seed: u64) -> Crowd {
    let case = Case {
        dialect: [Dialect::Epoch, Dialect::Delay, Dialect::Ietf][seed as usize % 3],
        meaning: ResetMeaning::Full,
        latency: s([0.004, 0.04][seed as usize % 2]),
        ..Case::new(Policy::new(algorithm, limit, s(window)), seed)
    };
    Crowd { case, workers: vec![Worker::new(8); workers], faults: Vec::new(), duration: s(62.5) }
}

fn each_case(seeds: u64, mut check: impl FnMut(Algorithm, u64)) {
    ALGORITHMS.iter().for_each(|algorithm| (0..seeds).for_each(|seed| check(*algorithm, seed)));
}

fn within(tally: &Tally, from: f64, to: f64) -> f64 {
    tally.accepted.iter().filter(|(at, _)| (s(from)..s(to)).contains(at)).count() as f64
}

#[test]
fn forty_processes_are_never_refused_and_each_gets_10_to_30_of_about_600_permits() {
    each_case(3, |algorithm, seed| {
        let crowd = crowd(algorithm, (50, 5.0), 40, seed);
        let alone = Crowd { workers: vec![Worker::new(32)], ..crowd.clone() }.run();
        let tally = crowd.run();
        let shares = tally.shares(40, s(0.0)..crowd.duration);
        let context = format!("{algorithm:?} {seed}: {shares:?}, alone {}", alone.accepted.len());
        assert_eq!(tally.refused, 0, "{context}");
        assert!(tally.accepted.len() as f64 >= 0.95 * alone.accepted.len() as f64, "{context}");
        assert!(shares.iter().all(|share| (10..=30).contains(share)), "{context}");
    });
}

#[test]
fn with_no_headers_a_crowd_is_refused_at_most_half_as_often_again_as_one_process() {
    let (mut refused, mut accepted) = ([0; 2], [0; 2]);
    each_case(4, |algorithm, seed| {
        for (index, workers) in
            [vec![Worker::new(32)], vec![Worker::new(32); 20]].into_iter().enumerate()
        {
            let mut crowd = Crowd { workers, ..crowd(algorithm, (50, 5.0), 0, seed) };
            crowd.case.dialect = if seed < 2 { Dialect::RetryAfter } else { Dialect::Silent };
            let tally = crowd.run();
            refused[index] += tally.refused;
            accepted[index] += tally.accepted.len();
        }
    });
    assert!(refused[1] <= refused[0] * 3 / 2, "{refused:?}");
    assert!(accepted[1] >= accepted[0] * 9 / 10, "{accepted:?}");
}

#[test]
fn a_second_run_is_refused_less_than_the_first() {
    let mut first = crowd(Algorithm::SlidingLog, (25, 3.0), 1, 0);
    (first.case.dialect, first.faults) = (Dialect::RetryAfter, vec![(s(25.0), Fault::Kill(0))]);
    let mut both = first.clone();
    both.workers.push(Worker { starts: s(40.0), ..Worker::new(8) });
    let (first, both) = (first.run(), both.run());
    assert!(
        first.refused >= 2 && both.refused - first.refused < first.refused,
        "{} then {}",
        first.refused,
        both.refused
    );
    assert!(within(&both, 40.0, 61.0) >= 165.0, "{}", within(&both, 40.0, 61.0));
}

#[test]
fn all_are_restarted_mid_window_and_keep_the_budget() {
    each_case(3, |algorithm, seed| {
        let mut crowd = crowd(algorithm, (50, 5.0), 40, seed);
        crowd.faults = (0..40).map(|index| (s(22.0), Fault::Kill(index))).collect();
        crowd.workers.extend(vec![Worker { starts: s(22.2), ..Worker::new(8) }; 40]);
        let tally = crowd.run();
        assert_eq!(tally.refused, 0, "{algorithm:?} {seed}");
        assert!(within(&tally, 30.0, 60.0) >= 240.0, "{algorithm:?} {seed}");
    });
}

#[test]
fn a_process_that_sends_one_at_a_time_gets_two_thirds_of_what_a_busy_one_does() {
    each_case(8, |algorithm, seed| {
        let workers = vec![Worker::new(1), Worker::new(64)];
        let tally = Crowd { workers, ..crowd(algorithm, (60, 5.0), 0, seed) }.run();
        let shares = tally.shares(2, s(10.0)..s(60.0));
        assert!(shares[0] * 3 >= shares[1] * 2, "{algorithm:?}: {shares:?}");
    });
}

#[test]
fn lower_priorities_together_get_8_to_25_permits_in_100() {
    each_case(2, |algorithm, seed| {
        let mut crowd = crowd(algorithm, (100, 5.0), 4, seed);
        crowd.workers[1..].iter_mut().for_each(|worker| worker.priority = Priority::Low);
        let tally = crowd.run();
        let high = tally.shares(4, s(10.0)..s(60.0))[0] as f64 / within(&tally, 10.0, 60.0);
        assert!((0.75..0.92).contains(&high), "{algorithm:?} {seed}: {high}");
    });
}

#[test]
fn one_process_s_reserve_binds_only_itself() {
    let mut crowd = crowd(Algorithm::OpenedWindow, (1000, 86_400.0), 2, 2);
    crowd.workers[0].settings.reserve = "30%".parse().unwrap();
    crowd.workers[1].starts = s(30.0);
    let tally = crowd.run();
    let shares = tally.shares(2, s(0.0)..s(60.0));
    assert!((699..=700).contains(&shares[0]) && shares[0] + shares[1] >= 998, "{shares:?}");
    assert_eq!(tally.refused, 0);
}

#[test]
fn one_process_s_ceiling_binds_all() {
    let mut crowd = crowd(Algorithm::SlidingLog, (100_000, 1.0), 5, 1);
    crowd.workers[0].settings.limits = vec!["20/s".parse().unwrap()];
    crowd.workers[1..].iter_mut().for_each(|worker| worker.starts = s(0.1));
    let tally = crowd.run();
    assert!(tally.accepted.windows(21).all(|run| run[20].0 - run[0].0 >= s(1.0)));
    assert!(within(&tally, 0.0, 60.0) > 1100.0, "{}", tally.accepted.len());
}

#[test]
fn a_fast_quota_needs_no_visit_for_each_request() {
    let mut crowd = crowd(Algorithm::TokenBucket, (1_000_000, 1.0), 3, 0);
    crowd.duration = s(4.0);
    let tally = crowd.run();
    assert!(tally.accepted.len() > 25_000, "{}", tally.accepted.len());
    assert!(tally.reads * 20 < tally.accepted.len() as u64, "{} reads", tally.reads);
}

#[test]
fn slots_come_back_from_a_thousand_killed_holders() {
    let mut crowd = crowd(Algorithm::TokenBucket, (1_000_000, 1.0), 0, 0);
    // A call outlasts a lease, so a live holder keeps its slot only by renewing.
    crowd.case.latency = s(8.0);
    for index in 0..1000 {
        let mut worker = Worker { starts: s(index as f64 * 2.0), ..Worker::new(2) };
        worker.settings.slots = Some(4);
        crowd.faults.push((worker.starts + s(9.0), Fault::Kill(index)));
        crowd.workers.push(worker);
    }
    crowd.duration = s(2000.0);
    let tally = crowd.run();
    assert_eq!(tally.most_in_flight, 4);
    assert!(within(&tally, 1900.0, 2000.0) >= 40.0, "{}", within(&tally, 1900.0, 2000.0));
    assert!(tally.state_bytes < 40_000, "{}", tally.state_bytes);
}

#[test]
fn a_store_that_freezes_or_loses_everything_costs_at_most_three_refusals() {
    let (mut runs, mut refused, mut pace, mut slow) = (0, 0, 0.0, 0);
    each_case(6, |algorithm, seed| {
        let at = s(20.0 + seed as f64 * 0.37);
        let freeze = (at, Fault::Freeze(s(15.0)));
        for faults in
            [vec![freeze], vec![(at, Fault::Wipe)], vec![freeze, (at + s(1.0), Fault::Wipe)]]
        {
            for limit in [(30, 1.0), (100, 5.0)] {
                let crowd = Crowd { faults: faults.clone(), ..crowd(algorithm, limit, 3, seed) };
                let (tally, rate) = (crowd.run(), limit.0 as f64 / limit.1);
                let (during, after) = (within(&tally, 24.0, 34.0), within(&tally, 50.0, 60.0));
                let context =
                    format!("{algorithm:?} {limit:?} {seed} {faults:?}: {during}, {after}");
                assert!(tally.refused <= 3, "{} refused in {context}", tally.refused);
                assert!(during >= rate && after >= 5.0 * rate, "{context}");
                slow += usize::from(after < 7.5 * rate);
                (runs, refused) = (runs + 1, refused + tally.refused);
                pace += during / rate / 10.0;
            }
        }
    });
    assert!(slow <= 3, "{slow} of {runs} runs were still slow half a minute later");
    assert!(refused * 20 <= runs, "{refused} in {runs} runs");
    assert!(pace >= 0.7 * runs as f64, "{pace} over {runs} runs");
}

#[test]
fn with_no_store_a_stated_ceiling_is_divided() {
    let mut crowd = crowd(Algorithm::SlidingLog, (30, 1.0), 3, 0);
    crowd.case.dialect = Dialect::Silent;
    crowd
        .workers
        .iter_mut()
        .for_each(|worker| worker.settings.limits = vec!["30/s".parse().unwrap()]);
    crowd.faults = vec![(s(20.0), Fault::Freeze(s(15.0))), (s(30.0), Fault::Wipe)];
    let tally = crowd.run();
    assert_eq!(tally.refused, 0);
    assert!(tally.shares(3, s(24.0)..s(34.0)).iter().all(|share| (85..=100).contains(share)));
    assert!(within(&tally, 45.0, 55.0) >= 280.0);
}

#[test]
fn two_hundred_workers_reach_800_a_second_with_under_10_mb_a_second_to_the_store() {
    let mut crowd = crowd(Algorithm::TokenBucket, (1000, 1.0), 200, 1);
    crowd.duration = s(15.0);
    for (index, worker) in crowd.workers.iter_mut().enumerate() {
        (worker.starts, worker.callers) = (s(index as f64 / 200.0), 4);
    }
    let tally = crowd.run();
    assert!(
        within(&tally, 4.0, 10.0) >= 4800.0 && tally.refused == 0,
        "{}",
        within(&tally, 4.0, 10.0)
    );
    assert!(tally.store_bytes < 15 * 10_000_000, "{} bytes", tally.store_bytes);
}

#[test]
fn a_store_whose_clock_is_set_back_an_hour_costs_at_most_three_of_the_next_ten_windows() {
    each_case(2, |algorithm, seed| {
        let faults = vec![(s(20.3), Fault::SetBack(s(3600.0)))];
        let tally = Crowd { faults, ..crowd(algorithm, (30, 1.0), 3, seed) }.run();
        let after = within(&tally, 21.0, 31.0);
        // The server's clock must be found again, and each probe that comes early costs a window.
        assert!(after >= 210.0 && tally.refused <= 1, "{algorithm:?}: {after}, {}", tally.refused);
    });
}
