//! `paceline demo`: one job, sent by Paceline and by a plain retry loop, each to its own sandbox.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use paceline::{Client, Connections, Pacer};
use paceline_sandbox::{Algorithm, Api, Config, Policy, Sandbox};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::progress::{Count, Progress, TICK, say};

const PEOPLE: usize = 300;
const WORKERS: usize = 32;
const LIMIT: u64 = 50;
const WINDOW: Duration = Duration::from_secs(2);
const TOKEN: &str = "ak_demo";
const PLAIN_RETRIES: u32 = 5;

pub(crate) async fn run() -> Result<Exit> {
    say(&format!(
        "Creating {PEOPLE} people, {WORKERS} at a time, in two local sandboxes that each allow \
         {LIMIT} requests per {WINDOW:?}.\nNeither client is told the limit."
    ));
    let config = Config {
        policy: Policy::new(Algorithm::TokenBucket, LIMIT, WINDOW),
        latency: Duration::from_millis(20),
        ..Config::new(Api::Norbelys)
    };
    let loopback = ([127, 0, 0, 1], 0).into();
    let ours = Sandbox::start(loopback, config.clone()).await?;
    let theirs = Sandbox::start(loopback, config).await?;
    let (paced, plain) = tokio::try_join!(with_paceline(&ours), with_retry_loop(&theirs))?;

    println!("\n{:<18}{:>8}{:>6}{:>6}{:>9}", "", "created", "lost", "429s", "seconds");
    for (name, sandbox, time) in [("Paceline", &ours, paced), ("Plain retry loop", &theirs, plain)]
    {
        let (created, refused) = (sandbox.tally().records, sandbox.tally().refused);
        let (lost, seconds) = (PEOPLE - created, time.as_secs_f64());
        println!("{name:<18}{created:>8}{lost:>6}{refused:>6}{seconds:>9.1}");
    }
    let ideal = WINDOW.as_secs_f64() * (PEOPLE as f64 / LIMIT as f64 - 1.0);
    println!(
        "\nThe limit allows no less than {ideal:.1} s. The loop obeys Retry-After and retries \
         {PLAIN_RETRIES} times.\nNext: paceline send --help"
    );
    Ok(if ours.tally().records == PEOPLE { Exit::Complete } else { Exit::Failed })
}

fn person(number: usize) -> Value {
    json!({"email": format!("person{number}@example.com")})
}

async fn with_paceline(sandbox: &Sandbox) -> Result<Duration> {
    let pacer = Pacer::builder().bearer(&sandbox.url(), TOKEN).build()?;
    let mut progress = Progress::new(&pacer, "people");
    let (client, url) = (Client::with_pacer(pacer)?, format!("{}/v1/people", sandbox.url()));
    let create = |number| client.post(&url).json(&person(number)).send();
    let mut answers = stream::iter(0..PEOPLE).map(create).buffer_unordered(WORKERS);
    let mut count = Count { done: 0, total: Some(PEOPLE as u64), requests_each: 1.0 };
    let (started, mut ticks) = (Instant::now(), tokio::time::interval(TICK));
    loop {
        tokio::select! {
            answer = answers.next() => match answer {
                Some(_) => count.done += 1,
                None => return Ok(started.elapsed()),
            },
            _ = ticks.tick() => progress.show(count),
        }
    }
}

async fn with_retry_loop(sandbox: &Sandbox) -> Result<Duration> {
    let (client, url) = (Connections::new(&Pacer::new())?, format!("{}/v1/people", sandbox.url()));
    let create = async |number| {
        for retry in 0..=PLAIN_RETRIES {
            let request =
                http::Request::post(&url).header("authorization", format!("Bearer {TOKEN}"));
            let response =
                client.send(request.body(person(number).to_string().into()).ok()?).await.ok()?;
            let wait = response.headers().get("retry-after").filter(|_| retry < PLAIN_RETRIES)?;
            tokio::time::sleep(Duration::from_secs(wait.to_str().ok()?.parse().ok()?)).await;
        }
        Some(())
    };
    let started = Instant::now();
    stream::iter(0..PEOPLE).map(create).buffer_unordered(WORKERS).count().await;
    Ok(started.elapsed())
}
