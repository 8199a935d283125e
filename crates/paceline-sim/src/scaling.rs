//! The table of what crowds of several sizes ask of the store.

use std::time::Duration;

use paceline_sandbox::{Algorithm, Policy, ResetMeaning};
use paceline_sim::{Case, Crowd, Worker};

const RUN: Duration = Duration::from_secs(35);

pub(crate) fn print_table(seed: u64) {
    println!(
        "| Workers | Limiter | Limit | Of the limit | 429s | Least and most for a worker | Reads a second | Writes a second | Of which lost | State | To and from the store |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|---|");
    let limits = [
        (Algorithm::FixedWindow, 600, 10),
        (Algorithm::TokenBucket, 60, 1),
        (Algorithm::FixedWindow, 10_000, 10),
        (Algorithm::TokenBucket, 1000, 1),
    ];
    for workers in [6, 40, 200] {
        for (algorithm, limit, seconds) in limits {
            let case = Case {
                meaning: ResetMeaning::Full,
                latency: Duration::from_millis(40),
                ..Case::new(Policy::new(algorithm, limit, Duration::from_secs(seconds)), seed)
            };
            // Processes are started over one second, and between them can keep 64 in flight.
            let worker = |index| Worker {
                starts: Duration::from_secs(1) * index as u32 / workers as u32,
                ..Worker::new((64 / workers).max(4))
            };
            let crowd = Crowd {
                case,
                workers: (0..workers).map(worker).collect(),
                faults: Vec::new(),
                duration: RUN,
            };
            let tally = crowd.run();
            let shares = tally.shares(workers, Duration::ZERO..RUN);
            let each_second = |count: u64| count / RUN.as_secs();
            println!(
                "| {workers} | {algorithm:?} | {limit} per {seconds} s | {:.2} | {} | {} to {} | {} | {} | {} | {:.1} kB | {:.1} MB/s |",
                tally.accepted.len() as f64 / case.best(RUN) as f64,
                tally.refused,
                shares.iter().min().unwrap_or(&0),
                shares.iter().max().unwrap_or(&0),
                each_second(tally.reads),
                each_second(tally.writes),
                each_second(tally.conflicts),
                tally.state_bytes as f64 / 1e3,
                each_second(tally.store_bytes) as f64 / 1e6,
            );
        }
    }
}
