//! The database's log as the source.

mod backfill;
mod capture;
mod copies;
mod failover;
mod guard;
mod outbox;
mod rows;
mod setup;
mod statements;
mod stops;
mod values;

use serde_json::Value;
use surehop_outbox_relay::*;
use surehop_testkit::*;

use crate::fixture::*;

const ITEMS: &str = "id INT PRIMARY KEY, name VARCHAR(300)";

impl Fixture {
    async fn with_log(engine: Engine) -> Self {
        let f = Self::new(engine).await;
        f.log().set_up(&[]).await.unwrap();
        f
    }

    /// With a table `items` that is captured.
    async fn capturing(engine: Engine, columns: &str) -> Self {
        let f = Self::new(engine).await;
        f.create("items", columns).await;
        f.log().set_up(&[f.items()]).await.unwrap();
        f
    }

    async fn create(&self, table: &str, columns: &str) {
        self.db.execute(&format!("CREATE TABLE {table} ({columns})")).await;
        if self.db.engine == Engine::Postgres {
            self.db.execute(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL")).await;
        }
    }

    fn log(&self) -> LogAdmin {
        LogAdmin::new(&self.db.database, Table::default())
    }

    fn items(&self) -> Capture {
        Capture::new("items", &self.exchange).routing_key("good")
    }

    fn items_config(&self) -> tempfile::NamedTempFile {
        let capture =
            format!("table = 'items'\nexchange = '{}'\nrouting_key = 'good'", self.exchange);
        file(&format!("[[outbox]]\nsource = 'log'\nlease = '2s'\n[[outbox.capture]]\n{capture}"))
    }

    /// Waits until the line for the one backfill has this text.
    async fn until_backfill(&self, text: &str) {
        let says_so = async || {
            self.log()
                .backfills()
                .await
                .unwrap()
                .iter()
                .any(|status| status.to_string().contains(text))
        };
        eventually(&format!("the backfill says {text:?}"), says_so).await;
    }

    async fn is_mariadb(&self) -> bool {
        self.db.texts("SELECT version()").await[0].contains("MariaDB")
    }

    async fn why_stopped(&self) -> String {
        self.log().status().await.unwrap().unwrap().stopped.unwrap()
    }
}

async fn following(relay: Relay) -> Running {
    start(relay.follow_log()).until_log(LogState::Following).await
}

fn change(arrival: &Arrival) -> Value {
    arrival.text().parse().unwrap()
}
