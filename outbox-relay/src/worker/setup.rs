//! The commands that prepare a database, and undo that.

use anyhow::{anyhow, bail};
use clap::Args;
use surehop_outbox_relay::internal::UNGUARDED;
use surehop_outbox_relay::{LogAdmin, OutboxAdmin, migrate};

use crate::config::{Config, Sources};
use crate::options::Outbox;

#[derive(Args)]
pub struct OneOutbox {
    #[command(flatten)]
    sources: Sources,
    /// Only the outbox with this name, of several in the file
    #[arg(long, value_name = "NAME")]
    outbox: Option<String>,
}

#[derive(Args)]
pub struct RemoveLog {
    #[command(flatten)]
    outbox: OneOutbox,
    /// Only end the capture of this table
    #[arg(long, value_name = "TABLE")]
    captured: Option<String>,
    /// Go on although changes to captured tables that were not yet read will never be sent
    #[arg(long)]
    yes: bool,
}

fn outboxes(sources: &Sources) -> anyhow::Result<Vec<Outbox>> {
    Ok(Config::default().complete(sources, &Outbox::default())?.outboxes)
}

pub async fn migrate_all(sources: &Sources) -> anyhow::Result<()> {
    for outbox in outboxes(sources)? {
        let name = outbox.name();
        let database = outbox.database()?;
        let table = outbox.table()?;
        let log = outbox.log()?;
        let failed = |error: &dyn std::fmt::Display| anyhow!("{name}: {error}");
        let migrated = migrate(&database, &table).await.map_err(|error| failed(&error))?;
        for step in &migrated.steps {
            println!("{name}: applied {step}");
        }
        // The set-up comes before the check for obstacles, as it can mend the table's entry in
        // the publication.
        if let Some(captures) = &log {
            let admin = LogAdmin::new(&database, table.clone());
            admin.set_up(captures).await.map_err(|error| failed(&error))?;
            if !admin.is_guarded().await.map_err(|error| failed(&error))? {
                eprintln!("{name}: warning: {UNGUARDED}");
            }
        }
        let obstacles = OutboxAdmin::new(database, table).obstacles(outbox.keeps_history()).await;
        if let Some(obstacle) = obstacles.map_err(|error| failed(&error))?.first() {
            return Err(failed(obstacle));
        }
        let version = migrated.version;
        match migrated.steps.len() {
            0 => println!("{name}: already up to date, at version {version}"),
            count => {
                println!("{name}: up to date, at version {version}; migrations applied: {count}")
            }
        }
        if let Some(captures) = log {
            println!("{name}: the log is set up, captured tables: {}", captures.len());
        }
    }
    Ok(())
}

impl OneOutbox {
    pub fn choose(&self) -> anyhow::Result<Outbox> {
        let mut all = outboxes(&self.sources)?;
        let names = Vec::from_iter(all.iter().map(Outbox::name));
        all.retain(|outbox| self.outbox.as_ref().is_none_or(|name| *name == outbox.name()));
        let Ok([outbox]) = <[Outbox; 1]>::try_from(all) else {
            bail!("give one of {names:?} with --outbox")
        };
        Ok(outbox)
    }
}

impl RemoveLog {
    pub async fn run(self) -> anyhow::Result<()> {
        let outbox = self.outbox.choose()?;
        let name = outbox.name();
        let log = LogAdmin::new(outbox.database()?, outbox.table()?);
        let failed = |error| anyhow!("{name}: {error}");
        let status = log.status().await.map_err(failed)?;
        let captured = status.map(|status| status.captured).unwrap_or_default();
        if !captured.is_empty() && !self.yes {
            let tables = self.captured.unwrap_or(captured.join(", "));
            bail!(
                "{name}: changes to {tables} that were not yet read would never be sent; add --yes to go on"
            );
        }
        match &self.captured {
            Some(table) => {
                log.stop_capturing(table).await.map_err(failed)?;
                println!(
                    "{name}: {table} is no longer captured; take it out of the relay's settings, and restart the relay"
                );
            }
            None => {
                log.remove().await.map_err(failed)?;
                println!("{name}: the log is no longer set up");
            }
        }
        Ok(())
    }
}
