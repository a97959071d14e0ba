//! A small shop whose unpaid orders close themselves. `shop` is what an application would write,
//! `story` plays it through, and `report` checks the outcome.
//!
//! With `--cancel`, a payment cancels its order's timeout. With `--console`, the shop stays open for
//! a `busy_day` that the web console shows.

mod busy_day;
mod report;
mod shop;
mod story;

use std::time::Duration;

use anyhow::{Result, bail};
use sqlx::{MySqlPool, PgPool, SqlitePool};
use surehop_examples::Stage;

#[tokio::main]
async fn main() -> Result<()> {
    let cancel = match std::env::args().nth(1).as_deref() {
        None => false,
        Some("--cancel") => true,
        Some("--console") => return Stage::play_for(Duration::MAX, busy_day::run).await,
        Some(other) => bail!("unknown argument {other:?}; there are --cancel and --console"),
    };
    Stage::play(async |stage| {
        let url = std::env::var("DATABASE_URL")
            .ok()
            .filter(|url| !url.is_empty())
            .unwrap_or(stage.sqlite_url());
        match url.split(':').next().unwrap_or_default() {
            "postgres" | "postgresql" => {
                story::tell(stage, PgPool::connect(&url).await?, cancel).await
            }
            "mysql" | "mariadb" => {
                story::tell(stage, MySqlPool::connect(&url).await?, cancel).await
            }
            "sqlite" => {
                let options =
                    url.parse::<sqlx::sqlite::SqliteConnectOptions>()?.create_if_missing(true);
                story::tell(stage, SqlitePool::connect_with(options).await?, cancel).await
            }
            _ => bail!("DATABASE_URL must start with postgres://, mysql:// or sqlite:"),
        }
    })
    .await
}
