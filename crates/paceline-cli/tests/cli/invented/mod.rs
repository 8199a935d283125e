//! Runs jobs against invented APIs, one for each seed. `PACELINE_SEEDS=1000-3000` runs others.
//!
//! No run may exit 0 with a record missing where an answer held any sign of it, and few healthy
//! runs may raise an alarm.

mod answers;
mod lists;

use futures_util::{StreamExt, stream};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};

struct Dice {
    rng: Xoshiro256PlusPlus,
    casing: usize,
}

/// How one run went.
struct Run {
    is_healthy: bool,
    is_alarm: bool,
    /// It claimed something that is false.
    is_wrong: bool,
    account: String,
}

impl Dice {
    fn new(seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self { casing: rng.random_range(0..3), rng }
    }

    fn chance(&mut self, share: f64) -> bool {
        self.rng.random_bool(share)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.rng.random_range(0..limit)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    /// A word that is in no language.
    fn nonsense(&mut self) -> String {
        (0..3).map(|_| self.pick(&["za", "ku", "vo", "mi", "xe", "blo", "fru", "gna"])).collect()
    }

    /// One of these names, in this API's way of writing them. `?` stands for a nonsense word.
    fn name(&mut self, choices: &str) -> String {
        let chosen =
            self.pick(&choices.split(' ').collect::<Vec<_>>()).replace('?', &self.nonsense());
        self.cased(&chosen)
    }

    fn cased(&self, name: &str) -> String {
        let capital = |word: &str| word[..1].to_uppercase() + &word[1..];
        match self.casing {
            0 => name.into(),
            casing => name
                .split('_')
                .enumerate()
                .map(|(at, word)| if at == 0 && casing == 1 { word.into() } else { capital(word) })
                .collect(),
        }
    }

    /// Members that say nothing about the records.
    fn noise(&mut self) -> Map<String, Value> {
        let all = [
            ("took_ms", json!(self.below(900))),
            ("request_id", json!(format!("{:x}", self.rng.random::<u64>()))),
            ("generated_at", json!(1_790_000_000)),
            ("api_version", json!("2026-01-01")),
            ("credits_remaining", json!(self.below(5000))),
            ("warnings", json!([])),
            ("error", Value::Null),
        ];
        let kept: Vec<_> = all.into_iter().filter(|_| self.chance(0.2)).collect();
        kept.into_iter().map(|(name, value)| (self.cased(name), value)).collect()
    }

    fn wrappers(&mut self, usual: &str, most: usize) -> Vec<String> {
        (0..self.below(most + 1)).map(|_| self.name(usual)).collect()
    }
}

fn wrapped(names: &[String], inner: Value) -> Value {
    names.iter().fold(inner, |inner, name| json!({ name: inner }))
}

async fn check<F: Future<Output = Run>>(what: &str, run: impl Fn(u64) -> F) {
    let range = std::env::var("PACELINE_SEEDS").unwrap_or("0-400".into());
    let [from, to] = range.split('-').map(|end| end.parse().unwrap()).collect::<Vec<u64>>()[..]
    else {
        panic!("write the seeds as FROM-TO");
    };
    let runs: Vec<Run> = stream::iter(from..to).map(run).buffered(16).collect().await;
    let accounts = |keep: fn(&Run) -> bool| {
        runs.iter().filter(|run| keep(run)).map(|run| &*run.account).collect::<Vec<_>>()
    };
    let (wrong, alarms) =
        (accounts(|run| run.is_wrong), accounts(|run| run.is_healthy && run.is_alarm));
    let healthy = accounts(|run| run.is_healthy).len();
    println!("{}", alarms.join("\n"));
    println!(
        "{what}: {} runs, {} wrong; {healthy} healthy, {} of them with an alarm",
        runs.len(),
        wrong.len(),
        alarms.len()
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(50 * alarms.len() < healthy && healthy < runs.len());
}
