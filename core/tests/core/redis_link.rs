use surehop_core::{Redis, RedisError};
use surehop_testkit::*;

async fn command(redis: &Redis, words: &str) -> Result<String, RedisError> {
    let mut command = redis::Cmd::new();
    command.arg(words.split(' ').collect::<Vec<_>>());
    redis.command(&command).await
}

async fn tell(server: &Server, words: &str) -> String {
    command(&Redis::connect(&server.url()).await.unwrap(), words)
        .await
        .unwrap_or_else(|error| error.to_string())
}

/// A primary, its replica, and a Sentinel that knows them as `shop`.
async fn replicated(servers: &Servers) -> (Server, Server, Server) {
    let primary = servers.start("redis", &["--repl-diskless-sync-delay", "0"]).await;
    let port = primary.port.to_string();
    let replica = servers.start("redis", &["--replicaof", "127.0.0.1", &port]).await;
    eventually("the replica follows", async || {
        tell(&replica, "INFO replication").await.contains("link_status:up")
    })
    .await;
    let sentinel = servers.start_sentinel("shop", &primary).await;
    sentinel.process().until_output("+slave").await;
    (primary, replica, sentinel)
}

#[tokio::test]
async fn a_malformed_url_is_refused_without_its_password() {
    for url in
        ["", "redis://:s3cret@host:port", "http://:s3cret@host", "redis+sentinel://:s3cret@host:1"]
    {
        let error = Redis::connect(url).await.unwrap_err();
        assert!(matches!(error, RedisError::InvalidUrl(_)), "{url}: {error}");
        assert!(!format!("{error:?}").contains("s3cret"), "{error}");
    }
    assert!(!format!("{:?}", Redis::connect_on_use("redis://:s3cret@host")).contains("s3cret"));
}

#[tokio::test]
async fn a_silent_connection_is_replaced() {
    let proxy = Proxy::to(&redis_url()).await;
    let redis = Redis::connect(&proxy.url).await.unwrap().timeout(millis(500));
    proxy.set(Link::Swallowing);
    assert!(command(&redis, "PING").await.unwrap_err().to_string().contains("no answer"));
    proxy.restore();
    eventually("Redis answers", async || command(&redis, "PING").await.is_ok()).await;
}

#[tokio::test]
async fn sentinel_leads_to_the_new_primary_after_a_failover() {
    let servers = Servers::take_turn().await;
    let (mut primary, replica, sentinel) = replicated(&servers).await;

    let redis = Redis::connect(&format!("redis+sentinel://127.0.0.1:{}/shop", sentinel.port))
        .await
        .unwrap();
    command(&redis, "SET before 1").await.unwrap();
    primary.kill().await;
    eventually("writes work again", async || command(&redis, "SET after 2").await.is_ok()).await;
    assert_eq!(tell(&replica, "GET after").await, "2");
}

#[tokio::test]
async fn a_cluster_takes_keys_and_scripts_on_every_node() {
    let servers = Servers::take_turn().await;
    let mut nodes = [servers.prepare("redis"), servers.prepare("redis")];
    for (node, slots) in nodes.iter_mut().zip(["0 8191", "8192 16383"]) {
        node.start_with(&[
            "--cluster-enabled",
            "yes",
            "--cluster-port",
            &(node.port + 1).to_string(),
        ])
        .await;
        assert_eq!(tell(node, &format!("CLUSTER ADDSLOTSRANGE {slots}")).await, "OK");
    }
    tell(&nodes[0], &format!("CLUSTER MEET 127.0.0.1 {} {}", nodes[1].port, nodes[1].port + 1))
        .await;
    for node in &nodes {
        eventually("the cluster forms", async || {
            tell(node, "CLUSTER INFO").await.contains("cluster_state:ok")
        })
        .await;
    }

    let redis =
        Redis::connect(&format!("redis+cluster://127.0.0.1:{}", nodes[0].port)).await.unwrap();
    let script = redis::Script::new("return redis.call('INCR', KEYS[1])");
    for key in 0..20 {
        command(&redis, &format!("SET key{key} 41")).await.unwrap();
        assert_eq!(redis.script::<i64>(&script.key(format!("key{key}"))).await.unwrap(), 42);
    }
    assert!(tell(&nodes[1], "INFO keyspace").await.contains("keys="));
}

#[tokio::test]
async fn sentinel_takes_a_login_and_a_rotated_password_is_asked_for() {
    let servers = Servers::take_turn().await;
    let primary = servers.start("redis", &[]).await;
    let sentinel = servers.start_sentinel("shop", &primary).await;
    tell(&primary, "ACL SETUSER shop on >first ~* +@all").await;
    tell(&sentinel, "ACL SETUSER watcher on >s3@cret ~* &* +@all").await;
    tell(&sentinel, "ACL SETUSER default off").await;
    let url = move |password: &str, query: &str| {
        format!("redis+sentinel://shop:{password}@127.0.0.1:{}/shop{query}", sentinel.port)
    };
    Redis::connect(&url("first", "")).await.unwrap_err();

    let login = "?sentinel_username=watcher&sentinel_password=s3%40cret";
    let renewed = std::sync::Arc::new(std::sync::Mutex::new(Err("the vault is down")));
    let vault = renewed.clone();
    let redis = Redis::connect_on_use(&url("first", login)).unwrap();
    let redis = redis.renew_url(move || std::future::ready(vault.lock().unwrap().clone()));
    assert_eq!(command(&redis, "ACL WHOAMI").await.unwrap(), "shop");

    tell(&primary, "ACL SETUSER shop resetpass >second").await;
    tell(&primary, "CLIENT KILL USER shop").await;
    let error = command(&redis, "PING").await.unwrap_err().to_string();
    assert!(!error.contains("cret") && !error.contains("first"), "{error}");
    *renewed.lock().unwrap() = Ok(url("second", login));
    assert_eq!(command(&redis, "ACL WHOAMI").await.unwrap(), "shop");
}

#[tokio::test]
async fn a_planned_failover_is_followed_while_the_old_primary_still_takes_writes() {
    let servers = Servers::take_turn().await;
    let (primary, replica, sentinel) = replicated(&servers).await;
    let url = format!("redis+sentinel://127.0.0.1:{}/shop", sentinel.port);
    let redis = Redis::connect(&url).await.unwrap();
    eventually("it fails over", async || tell(&sentinel, "SENTINEL FAILOVER shop").await == "OK")
        .await;

    let at_replica = format!("tcp_port:{}", replica.port);
    eventually("it follows", async || {
        command(&redis, "INFO server").await.unwrap().contains(&at_replica)
    })
    .await;
    assert!(tell(&primary, "INFO replication").await.contains("role:master"));
}
