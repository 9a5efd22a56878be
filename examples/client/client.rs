//! An HTTP client with a rate limit, timeouts, a circuit breaker and budgeted retries.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use breakstep::InvalidSetting;
use breakstep::clock::TokioClock;
use breakstep::pace::{Bucket, Refused};
use breakstep::retry::{
    Breaker, BreakerError, Budget, Open, Retry, Schedule, Verdict, parse_retry_after,
};
use hyper::{StatusCode, Uri, header};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;

const SECOND: Duration = Duration::from_secs(1);
/// For the server's answer.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(300);
/// For the wait for a token as well.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the server said {0}")]
    Status(StatusCode),
    #[error("the server asked us to wait for {0:?}")]
    Throttled(Duration),
    #[error("timed out")]
    TimedOut,
    #[error(transparent)]
    Connection(#[from] legacy::Error),
    #[error(transparent)]
    Open(#[from] Open),
    #[error(transparent)]
    Refused(#[from] Refused),
}

impl Error {
    fn verdict(&self) -> Verdict {
        match *self {
            Self::Throttled(wait) => Verdict::RetryAfter(wait),
            Self::Open(open) => Verdict::RetryAfter(open.retry_after),
            _ => self.is_outage().into(),
        }
    }

    fn is_outage(&self) -> bool {
        match self {
            Self::Status(status) => status.is_server_error(),
            Self::TimedOut | Self::Connection(_) => true,
            Self::Throttled(_) | Self::Open(_) | Self::Refused(_) => false,
        }
    }
}

/// Clones share the limits, and each counts its own requests.
#[derive(Clone)]
pub struct Client {
    http: legacy::Client<HttpConnector, String>,
    retry: Retry<'static>,
    pub breaker: Arc<Breaker>,
    pub bucket: Arc<Bucket<TokioClock>>,
    pub sent: u32,
}

impl Client {
    pub fn new() -> Result<Self, InvalidSetting> {
        let schedule = Schedule::new(SECOND / 20, SECOND).attempts(20).deadline(DEADLINE);
        let budget = Budget::new(0.2, 50)?.floor(1.0)?;
        let breaker = Breaker::new(4, SECOND / 2)?.probes(2)?;
        Ok(Self {
            http: legacy::Client::builder(TokioExecutor::new()).build_http(),
            retry: Retry::new(schedule).shared_budget(Arc::new(budget)),
            breaker: Arc::new(
                breaker.on_change(|old, new| println!("breaker: {old:?} to {new:?}")),
            ),
            bucket: Arc::new(Bucket::token_tokio(200, SECOND, 5)?),
            sent: 0,
        })
    }

    /// Returns how many retries it took.
    pub async fn get(&mut self, uri: &Uri) -> Result<u32, Error> {
        let mut retries = 0;
        let retry = self.retry.clone().timeout(ATTEMPT_TIMEOUT, || Error::TimedOut);
        let retry = retry.on_retry(|error: &Error, retrying| {
            retries += 1;
            println!("{}: {error}; again in {:.0?}", uri.path(), retrying.delay);
        });
        retry
            .call_tokio_with(self, async |client| client.attempt(uri).await, Error::verdict)
            .await?;
        Ok(retries)
    }

    async fn attempt(&mut self, uri: &Uri) -> Result<(), Error> {
        self.bucket.acquire_tokio(1).await?;
        let timeout = async {
            tokio::time::sleep(REQUEST_TIMEOUT).await;
            Error::TimedOut
        };
        let breaker = self.breaker.clone();
        let answer = breaker.call_async(self.send(uri), Error::is_outage, timeout).await;
        answer.map_err(BreakerError::flatten)
    }

    async fn send(&mut self, uri: &Uri) -> Result<(), Error> {
        self.sent += 1;
        let response = self.http.get(uri.clone()).await?;
        let hint = response.headers().get(header::RETRY_AFTER).and_then(|it| it.to_str().ok());
        match hint.and_then(|hint| parse_retry_after(hint, SystemTime::now())) {
            _ if response.status().is_success() => Ok(()),
            Some(wait) => {
                self.bucket.set_rate(50, SECOND).expect("the rate is valid");
                Err(Error::Throttled(wait))
            }
            None => Err(Error::Status(response.status())),
        }
    }
}
