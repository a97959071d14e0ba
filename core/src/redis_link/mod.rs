//! The connection to Redis, whether one server, a Sentinel set or a Cluster.

mod sentinels;
mod stand_in;
mod target;

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use redis::aio::ConnectionLike;
use redis::{Cmd, ErrorKind, FromRedisValue, Pipeline, ScriptInvocation, ServerErrorKind};
use tokio::sync::RwLock;

use crate::renewal::Renewal;
use stand_in::{Answer, StandIn};
use target::{Connection, Target, hosts_in};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

/// A Redis call that failed. It never holds a password.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum RedisError {
    /// The URL is malformed.
    #[error("invalid Redis URL: {0}; expected redis://[user:password@]host:6379[/db]")]
    InvalidUrl(String),
    /// Redis was unreachable, too slow, or answered with an error.
    #[error("Redis is unavailable: {0}")]
    Unavailable(String),
}

/// A failed call, for a caller that tells Redis's refusals apart.
#[derive(Debug)]
pub struct RedisFailure {
    /// The error as users see it.
    pub error: RedisError,
    /// Redis's code, such as `OOM`, if it answered.
    pub code: Option<String>,
}

/// A link to Redis that reconnects by itself, cheap to clone.
///
/// | Set-up | URL |
/// |---|---|
/// | one server | `redis://[user:password@]host:6379[/db]` |
/// | Sentinel | `redis+sentinel://[user:password@]host:26379,host:26379/service[/db]` |
/// | Cluster | `redis+cluster://[user:password@]host:7000,host:7001` |
///
/// `rediss` in place of `redis` turns TLS on. If the Sentinels themselves want a login, add
/// `?sentinel_password=PASSWORD`, and `&sentinel_username=USER` for a user of their own.
#[derive(Clone)]
pub struct Redis {
    target: Arc<Mutex<Arc<Target>>>,
    renewal: Option<Renewal>,
    /// For errors, so without the login.
    hosts: Arc<str>,
    current: Arc<RwLock<Option<Arc<Connection>>>>,
    timeout: Duration,
}

impl Redis {
    /// Connects, and fails if Redis does not answer.
    pub async fn connect(url: &str) -> Result<Self, RedisError> {
        let redis = Self::connect_on_use(url)?;
        redis.command::<()>(&redis::cmd("PING")).await?;
        Ok(redis)
    }

    /// Only reads the URL, for a worker that may start before Redis.
    pub fn connect_on_use(url: &str) -> Result<Self, RedisError> {
        crate::tls::install_crypto_provider();
        Ok(Self::to(Target::parse(url).map_err(RedisError::InvalidUrl)?, hosts_in(url)))
    }

    fn to(target: Target, hosts: &str) -> Self {
        Self {
            target: Arc::new(Mutex::new(Arc::new(target))),
            renewal: None,
            hosts: hosts.into(),
            current: Arc::default(),
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Asks `url` for the URL before each new connection, so that a rotated password needs no
    /// restart. If that fails, or takes half the timeout, the last URL is used, with a warning.
    #[must_use]
    pub fn renew_url<Asking, E: std::fmt::Display>(
        mut self,
        url: impl Fn() -> Asking + Send + Sync + 'static,
    ) -> Self
    where
        Asking: Future<Output = Result<String, E>> + Send + 'static,
    {
        self.renewal = Some(Renewal::new(url));
        self
    }

    /// The time that one call may take, connecting included. Default: 2 s.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    #[doc(hidden)]
    pub fn answered_by(answer: Arc<Answer>) -> Self {
        Self::to(Target::StandIn(StandIn(answer)), "in memory")
    }

    #[doc(hidden)]
    pub async fn command<T: FromRedisValue + Send>(&self, command: &Cmd) -> Result<T, RedisError> {
        self.try_command(command).await.map_err(|failure| failure.error)
    }

    #[doc(hidden)]
    pub async fn script<T: FromRedisValue + Send>(
        &self,
        call: &ScriptInvocation<'_>,
    ) -> Result<T, RedisError> {
        self.try_script(call).await.map_err(|failure| failure.error)
    }

    /// Its `INFO`. A Cluster sends a script to one node, but would send the plain command to all.
    #[doc(hidden)]
    pub async fn info(&self) -> Result<redis::InfoDict, RedisError> {
        self.command(redis::cmd("EVAL").arg("return redis.call('INFO')").arg(0)).await
    }

    /// The `maxmemory-policy`, if that lets Redis drop keys before their time.
    #[doc(hidden)]
    pub async fn eviction_policy(&self) -> Result<Option<String>, RedisError> {
        let info = self.info().await?;
        let has_limit = info.get::<u64>("maxmemory").is_some_and(|bytes| bytes > 0);
        Ok(info.get::<String>("maxmemory_policy").filter(|name| has_limit && name != "noeviction"))
    }

    /// In a Cluster, one node's outage would fail the commands for the others too.
    #[doc(hidden)]
    pub fn takes_pipelines(&self) -> bool {
        let target = self.target.lock().unwrap_or_else(PoisonError::into_inner);
        matches!(**target, Target::Single(_) | Target::Sentinel(_))
    }

    #[doc(hidden)]
    pub async fn pipeline<T: FromRedisValue + Send>(
        &self,
        commands: &Pipeline,
    ) -> Result<Vec<T>, RedisError> {
        self.call(Request::Pipeline(commands)).boxed().await.map_err(|failure| failure.error)
    }

    // Both box the call, or an application's future would be nested too deeply for the compiler.
    #[doc(hidden)]
    pub async fn try_command<T: FromRedisValue + Send>(
        &self,
        command: &Cmd,
    ) -> Result<T, RedisFailure> {
        self.call(Request::Command(command)).boxed().await
    }

    #[doc(hidden)]
    pub async fn try_script<T: FromRedisValue + Send>(
        &self,
        call: &ScriptInvocation<'_>,
    ) -> Result<T, RedisFailure> {
        self.call(Request::Script(call)).boxed().await
    }

    async fn call<T: FromRedisValue>(&self, request: Request<'_>) -> Result<T, RedisFailure> {
        let mut used = None;
        let attempt = async {
            let result = request.send(used.insert(self.connection().await?)).await;
            if !result.as_ref().is_err_and(needs_new_connection) {
                return result;
            }
            // Most often Redis closed an idle connection, or the primary changed.
            self.discard(used.take()).await;
            request.send(used.insert(self.connection().await?)).await
        };
        let (problem, code) = match tokio::time::timeout(self.timeout, attempt).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => {
                let error = first_of_a_pipeline(error);
                // A new connection would get the same answer, so this one is kept.
                used.take_if(|_| matches!(error.code(), Some("OOM" | "NOPERM" | "MISCONF")));
                (error.to_string(), error.code().map(str::to_owned))
            }
            Err(_) => (format!("no answer in {:?}", self.timeout), None),
        };
        self.discard(used).await;
        Err(RedisFailure {
            error: RedisError::Unavailable(format!("{}: {problem}", self.hosts)),
            code,
        })
    }

    async fn connection(&self) -> redis::RedisResult<Arc<Connection>> {
        if let Some(connection) = self.current.read().await.as_ref().filter(|one| one.is_current())
        {
            return Ok(connection.clone());
        }
        let mut current = self.current.write().await;
        current.take_if(|connection| !connection.is_current());
        match &*current {
            Some(connection) => Ok(connection.clone()),
            None => {
                Ok(current.insert(Arc::new(self.renewed_target().await.connect().await?)).clone())
            }
        }
    }

    async fn renewed_target(&self) -> Arc<Target> {
        let renewed = match &self.renewal {
            Some(renewal) => renewal.ask("Redis", self.timeout, Target::parse).await,
            None => None,
        };
        let mut target = self.target.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(renewed) = renewed {
            *target = Arc::new(renewed);
        }
        target.clone()
    }

    /// Forgets a connection that failed, unless another caller has replaced it already.
    async fn discard(&self, failed: Option<Arc<Connection>>) {
        let Some(failed) = failed else { return };
        // A writer that holds the lock for long is connecting, so this one is gone already.
        if let Ok(mut current) = tokio::time::timeout(self.timeout / 10, self.current.write()).await
        {
            current.take_if(|current| Arc::ptr_eq(current, &failed));
        }
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redis").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// A pipeline's error has no code of its own, and repeats the reason for each command.
fn first_of_a_pipeline(error: redis::RedisError) -> redis::RedisError {
    let refusals = error.clone().into_server_errors();
    refusals.and_then(|all| Some(all.first()?.1.clone().into())).unwrap_or(error)
}

fn needs_new_connection(error: &redis::RedisError) -> bool {
    error.is_io_error()
        || error.is_unrecoverable_error()
        || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly)
}

#[derive(Clone, Copy)]
enum Request<'a> {
    Command(&'a Cmd),
    Script(&'a ScriptInvocation<'a>),
    Pipeline(&'a Pipeline),
}

impl Request<'_> {
    async fn send<T: FromRedisValue>(self, connection: &Connection) -> redis::RedisResult<T> {
        match connection {
            Connection::Single(connection) | Connection::Primary(connection, _) => {
                self.send_on(connection.clone()).await
            }
            Connection::Cluster(connection) => self.send_on(connection.clone()).await,
            Connection::StandIn(stand_in) => self.send_on(stand_in.clone()).await,
        }
    }

    async fn send_on<T: FromRedisValue>(
        self,
        mut on: impl ConnectionLike,
    ) -> redis::RedisResult<T> {
        match self {
            Self::Command(command) => command.query_async(&mut on).await,
            Self::Script(call) => call.invoke_async(&mut on).await,
            Self::Pipeline(commands) => commands.query_async(&mut on).await,
        }
    }
}
