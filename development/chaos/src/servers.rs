//! The private servers of one run.

use anyhow::{Context, Result};
use surehop_testkit::{Engine, Fragments, Server, eventually};

use crate::disk::Disk;

/// So that a channel that leaks with each bad message shows soon.
const FEW_CHANNELS: &str = "channel_max = 32";

pub struct Machines {
    pub brokers: Vec<Server>,
    pub database: Server,
    /// One, or a primary and its replica in either order.
    pub redises: Vec<Server>,
    sentinel: Option<Server>,
    _name_server: Option<Server>,
    pub database_disk: Disk,
    /// Redis is on it too.
    pub broker_disk: Disk,
}

impl Machines {
    pub async fn start(engine: Engine, cluster: bool) -> Result<Self> {
        let (database_disk, broker_disk) = (Disk::new().await, Disk::new().await);
        let servers = &broker_disk.servers;
        // Without a timeout, a transaction whose link has gone silent keeps its locks for hours.
        // Syncing would only cost time: a killed server leaves the page cache intact.
        // A stop waits for the log's reader, which may be frozen.
        let postgres = [
            "--idle_in_transaction_session_timeout=10s",
            "--fsync=off",
            "--wal_sender_timeout=15s",
            "--hot_standby_feedback=on",
        ];
        let mysql = ["--wait-timeout=15", "--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0"];
        let (kind, settings) =
            engine.pick(("postgres", &postgres[..]), ("mysql", &mysql), ("", &[]));
        let database = database_disk.servers.start(kind, settings).await;
        let mut redises = vec![servers.start("redis", &["--repl-diskless-sync-delay", "0"]).await];
        if !cluster {
            let brokers = vec![servers.start("rabbitmq", &[FEW_CHANNELS]).await];
            return Ok(Self {
                brokers,
                database,
                redises,
                sentinel: None,
                _name_server: None,
                database_disk,
                broker_disk,
            });
        }

        let port = redises[0].port.to_string();
        redises.push(
            servers
                .start(
                    "redis",
                    &["--repl-diskless-sync-delay", "0", "--replicaof", "127.0.0.1", &port],
                )
                .await,
        );
        let sentinel = servers.start_sentinel("chaos", &redises[0]).await;

        let (name_server, mut brokers) = (servers.start("epmd", &[]).await, Vec::<Server>::new());
        for _ in 0..3 {
            let mut node = servers.prepare("rabbitmq");
            std::fs::write(node.folder().join("cluster-epmd-port"), name_server.port.to_string())?;
            node.start_with(&[FEW_CHANNELS]).await;
            if let Some(first) = brokers.first() {
                for command in [
                    &["await_startup"][..],
                    &["stop_app"],
                    &["join_cluster", &node_name(first)],
                    &["start_app"],
                ] {
                    node.rabbitmqctl(command).await;
                }
            }
            brokers.push(node);
        }
        Ok(Self {
            brokers,
            database,
            redises,
            sentinel: Some(sentinel),
            _name_server: Some(name_server),
            database_disk,
            broker_disk,
        })
    }

    pub fn redis_url(&self) -> String {
        match &self.sentinel {
            Some(sentinel) => format!("redis+sentinel://127.0.0.1:{}/chaos", sentinel.port),
            None => self.redises[0].url(),
        }
    }

    /// The index of the node that leads `queue`, which must have a member on each.
    pub async fn leader_of(&self, queue: &str) -> Result<usize> {
        let mut line = String::new();
        eventually("the queue has a leader and three members", async || {
            let listing =
                self.brokers[0].rabbitmqctl(&["list_queues", "name", "leader", "online"]).await;
            line = listing
                .lines()
                .find(|line| line.split('\t').next() == Some(queue))
                .unwrap_or_default()
                .to_owned();
            line.matches("@localhost").count() == 4
        })
        .await;
        self.brokers
            .iter()
            .position(|node| line.split('\t').nth(1) == Some(&node_name(node)))
            .context("no leader")
    }

    /// The index of the node that the active consumer of `queue` is connected to.
    pub async fn node_that_consumes(&self, queue: &str) -> Result<usize> {
        self.leader_of(queue).await?;
        let list = ["list_consumers", "queue_name", "channel_pid", "activity_status"];
        let mut node = None;
        eventually("the queue has an active consumer", async || {
            let listing = self.brokers[0].rabbitmqctl(&list).await;
            let is_active = |line: &&str| {
                line.split('\t').next() == Some(queue) && line.ends_with("single_active")
            };
            let active = listing.lines().find(is_active).unwrap_or_default();
            node = self.brokers.iter().position(|node| active.contains(&node_name(node)));
            node.is_some()
        })
        .await;
        node.context("no consumer")
    }

    /// The index of Redis's primary, as Sentinel has it.
    pub async fn redis_primary(&self) -> Result<usize> {
        let address: (String, u16) = self.ask_sentinel("get-master-addr-by-name").await?;
        self.redises.iter().position(|redis| redis.port == address.1).context("no primary")
    }

    pub async fn until_redis_can_fail_over(&self) {
        eventually("Sentinel knows a healthy replica", async || {
            let replicas: Vec<std::collections::HashMap<String, String>> =
                self.ask_sentinel("replicas").await.unwrap_or_default();
            replicas
                .iter()
                .any(|replica| replica["flags"] == "slave" && replica["master-link-status"] == "ok")
        })
        .await;
    }

    async fn ask_sentinel<T: redis::FromRedisValue>(&self, question: &str) -> Result<T> {
        let client = redis::Client::open(self.sentinel.as_ref().context("no Sentinel")?.url())?;
        let mut connection = client.get_multiplexed_async_connection().await?;
        Ok(redis::cmd("SENTINEL").arg(question).arg("chaos").query_async(&mut connection).await?)
    }

    pub fn all(&self) -> impl Iterator<Item = &Server> {
        self.brokers.iter().chain([&self.database]).chain(&self.redises).chain(&self.sentinel)
    }
}

fn node_name(node: &Server) -> String {
    format!("surehop{}@localhost", node.port)
}
