//! Creates a hundred people at once. Start `paceline sandbox --api norbelys` first.

use paceline::{BoxError, Client, Pacer};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let api = std::env::args().nth(1).unwrap_or("http://127.0.0.1:8429".into());
    let client = Client::with_pacer(Pacer::builder().bearer(&api, "ak_test_pro").build()?)?;

    let mut calls = tokio::task::JoinSet::new();
    for n in 0..100 {
        let person = json!({"email": format!("person{n}@example.com")});
        calls.spawn(client.post(format!("{api}/v1/people")).json(&person).send());
    }
    for result in calls.join_all().await {
        println!("{}", result?.text());
    }
    Ok(())
}
