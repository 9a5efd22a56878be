//! Shapes of code that users write, and that have to compile.

use std::error::Error;
use std::sync::Arc;

use super::*;

fn policy() -> Retry<'static> {
    Retry::new(Schedule::new(ZERO, ZERO))
}

struct Client {
    budget: Arc<Budget>,
    retry: Retry<'static>,
    sent: Vec<String>,
}

impl Client {
    async fn send(&mut self, request: &str) -> anyhow::Result<usize> {
        tokio::task::yield_now().await;
        self.sent.push(request.into());
        anyhow::ensure!(self.sent.len() > 2, "busy");
        Ok(self.sent.len())
    }

    async fn get(&mut self, request: &str) -> anyhow::Result<(usize, u32)> {
        let mut retries = 0;
        let retry = self.retry.clone().on_retry(|_: &anyhow::Error, _| retries += 1);
        let retry = retry.timeout(FOREVER, || anyhow::anyhow!("timed out"));
        let sent = retry.call_tokio_with(self, async |it| it.send(request).await, |_| true).await?;
        Ok((sent, retries))
    }
}

#[tokio::test]
async fn a_spawned_task_retries_a_method_that_takes_mut_self() {
    let budget = Arc::new(Budget::new(0.0, 2).unwrap());
    let retry = policy().shared_budget(budget.clone());
    let mut client = Client { budget, retry, sent: Vec::new() };
    let task = tokio::spawn(async move { (client.get("ping").await.unwrap(), client) });
    let (result, client) = task.await.unwrap();
    assert_eq!((result, client.budget.withdraw()), ((3, 2), false));
}

#[tokio::test]
async fn a_future_can_own_its_policy() {
    fn count(mut calls: u32) -> impl Future<Output = Result<u32, u32>> + Send + 'static {
        let attempt = move || {
            calls += 1;
            async move { if calls > 2 { Ok(calls) } else { Err(calls) } }
        };
        policy().call_tokio(attempt, |_| true)
    }
    assert_eq!(tokio::spawn(count(0)).await.unwrap(), Ok(3));
    let fail = policy().call_tokio(|| async { Err::<(), _>("down") }, |_| true);
    assert_eq!(tokio::spawn(fail).await.unwrap(), Err("down"));
}

#[test]
fn the_question_mark_works_on_boxed_errors_and_on_anyhow() {
    fn parse<E: From<std::num::ParseIntError> + From<Open>>() -> Result<u8, E> {
        let breaker = Breaker::new(9, SECOND).unwrap();
        let attempt = || Ok::<u8, E>("x".parse()?);
        let guarded = || breaker.call(attempt, |_| true).map_err(BreakerError::flatten);
        Ok(policy().call(guarded, |_| true)? + 1)
    }
    assert!(parse::<anyhow::Error>().unwrap_err().is::<std::num::ParseIntError>());
    assert!(parse::<Box<dyn Error>>().unwrap_err().is::<std::num::ParseIntError>());
}

#[test]
fn threads_share_a_hook_that_changes_a_local() {
    let mut retries = 0;
    let retry = policy().on_retry(|(), _| retries += 1);
    on_threads(4, |_| retry.run(|| Err::<(), _>(()), |()| true));
    assert_eq!(retries, 16);
}
