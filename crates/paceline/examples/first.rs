//! The example in the README. It needs `paceline sandbox --api norbelys` running.

use paceline::{Client, Pacer};

#[tokio::main]
async fn main() -> Result<(), paceline::BoxError> {
    let api = "http://127.0.0.1:8429";
    let client = Client::with_pacer(Pacer::builder().bearer(api, "test").shared().build()?)?;
    for _ in 0..30 {
        println!("{}", client.get(format!("{api}/v1/people")).send().await?.status());
    }
    client.pacer().close().await;
    Ok(())
}
