//! Finds the primary through Sentinel, and notices when it is another.
//!
//! After a planned failover the old primary goes on taking writes for some seconds, and then loses them.
//! So it is not enough to wait for an error.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Client, ErrorKind, RedisError, RedisResult, cmd};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::target::connect;

const ASK_EVERY: Duration = Duration::from_millis(100);
const SILENT_AFTER: Duration = Duration::from_secs(1);

type Address = (String, u16);

pub(super) struct Sentinels {
    pub each: Vec<Client>,
    pub service: String,
    /// The primary's URL before and after its address.
    pub around_address: (String, String),
}

impl Sentinels {
    /// Also gives a task that ends when the primary has moved.
    pub async fn connect_to_primary(
        self: &Arc<Self>,
    ) -> RedisResult<(MultiplexedConnection, AbortOnDropHandle<()>)> {
        let mut failure = RedisError::from((ErrorKind::Client, "it names no Sentinel"));
        for sentinel in self.in_random_order() {
            let attempt = async {
                let address = self.ask(&mut connect(sentinel).await?).await?;
                RedisResult::Ok((connect(&self.client_for(&address)?).await?, address))
            };
            match attempt.await {
                Ok((primary, address)) => {
                    let watching = tokio::spawn(self.clone().until_moved(address));
                    return Ok((primary, AbortOnDropHandle::new(watching)));
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn until_moved(self: Arc<Self>, address: Address) {
        for sentinel in self.in_random_order().into_iter().cycle() {
            if self.watch_through(sentinel, &address).await == Err(Ended::Moved) {
                return;
            }
            sleep(ASK_EVERY).await;
        }
    }

    async fn watch_through(
        &self,
        sentinel: &Client,
        address: &Address,
    ) -> Result<Infallible, Ended> {
        let mut connection = in_time(connect(sentinel)).await?;
        while in_time(self.ask(&mut connection)).await? == *address {
            sleep(ASK_EVERY).await;
        }
        Err(Ended::Moved)
    }

    async fn ask(&self, sentinel: &mut MultiplexedConnection) -> RedisResult<Address> {
        let mut question = cmd("SENTINEL");
        question.arg("get-master-addr-by-name").arg(&self.service);
        let address: Option<Address> = question.query_async(sentinel).await?;
        let unknown = (ErrorKind::Client, "Sentinel knows no such service", self.service.clone());
        Ok(address.ok_or(unknown)?)
    }

    pub fn client_for(&self, (host, port): &Address) -> RedisResult<Client> {
        let (before, after) = &self.around_address;
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        Client::open(format!("{before}{host}:{port}{after}"))
    }

    /// So that one silent Sentinel does not use up every call's time.
    fn in_random_order(&self) -> Vec<&Client> {
        let mut sentinels = Vec::from_iter(&self.each);
        fastrand::shuffle(&mut sentinels);
        sentinels
    }
}

#[derive(PartialEq)]
enum Ended {
    Moved,
    SentinelIsAway,
}

async fn in_time<T>(call: impl Future<Output = RedisResult<T>>) -> Result<T, Ended> {
    timeout(SILENT_AFTER, call).await.ok().and_then(Result::ok).ok_or(Ended::SentinelIsAway)
}
