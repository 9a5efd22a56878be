//! Four tasks fetch 60 pages from a local server that fails, throttles and hangs.

mod client;
mod server;

use anyhow::anyhow;
use client::Client;
use tokio::task::JoinSet;

const TASKS: u32 = 4;
const PAGES_EACH: u32 = 15;

/// Returns how many requests were sent, and how many retries were made.
async fn fetch_all(client: &Client) -> anyhow::Result<(u32, u32)> {
    let address = server::start().map_err(|error| anyhow!(error))?;
    let tasks = JoinSet::from_iter((0..TASKS).map(|task| {
        let (mut client, address) = (client.clone(), address.clone());
        async move {
            let mut retries = 0;
            for page in 0..PAGES_EACH {
                retries += client.get(&format!("{address}/{task}/{page}").parse()?).await?;
            }
            anyhow::Ok((client.sent, retries))
        }
    }));
    let add = |(sent, retries), counts: anyhow::Result<(u32, u32)>| {
        counts.map(|counts| (sent + counts.0, retries + counts.1))
    };
    tasks.join_all().await.into_iter().try_fold((0, 0), add)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let client = Client::new()?;
    let (sent, retries) = fetch_all(&client).await?;
    println!("\n{} pages took {sent} requests and {retries} retries.", TASKS * PAGES_EACH);
    let (state, tokens) = (client.breaker.state(), client.bucket.available());
    println!("The breaker is {state:?}, and the bucket has {tokens} tokens.");
    Ok(())
}

#[tokio::test]
async fn every_page_arrives_after_a_retry_for_each_bad_answer() {
    const BAD_ANSWERS: u32 = 13;
    let (sent, retries) = fetch_all(&Client::new().unwrap()).await.unwrap();
    assert!(sent >= TASKS * PAGES_EACH + BAD_ANSWERS && retries >= BAD_ANSWERS);
}
