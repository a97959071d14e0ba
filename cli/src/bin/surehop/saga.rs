use std::time::Duration;

use anyhow::Context;
use clap::Subcommand;
use surehop::internal::{Detail, counted, relative, saga_progress};
use surehop_consumer::{SagaFilter, SagaInstance, Sagas};
use surehop_core::internal::parse_duration;

use crate::servers::Servers;
use crate::terminal::{Terminal, detail_text, excerpt, table};

/// See the instances of sagas, and find those that are stuck
#[derive(Subcommand)]
#[command(after_help = "Examples:
  surehop saga list --stuck 1h
  surehop saga show order 7")]
pub enum Saga {
    /// List the instances that are not completed, by saga and key
    #[command(after_help = "Example:\n  surehop saga list --saga order")]
    List {
        /// Only those of this saga
        #[arg(long, value_name = "NAME")]
        saga: Option<String>,
        /// Only those that have not changed for this long, and that no timeout will wake
        #[arg(long, value_name = "D", value_parser = parse_duration)]
        stuck: Option<Duration>,
        /// Completed ones too
        #[arg(long, conflicts_with = "stuck")]
        all: bool,
        /// Begin after this key
        #[arg(long, value_name = "KEY", requires = "saga")]
        after: Option<String>,
        /// At most so many
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        count: u32,
    },
    /// Show one instance with its whole state
    #[command(after_help = "Example:\n  surehop saga show order 7")]
    Show {
        /// The saga's name
        saga: String,
        /// The instance's key
        #[arg(allow_negative_numbers = true)]
        key: String,
    },
}

impl Saga {
    pub async fn run(self, servers: &Servers, terminal: &Terminal) -> anyhow::Result<()> {
        let (database, table) = servers.needed_outbox()?;
        let sagas = Sagas::new(database).beside(table);
        match self {
            Self::List { saga, stuck, all, after, count } => {
                let mut filter = SagaFilter::new();
                if let Some(saga) = &saga {
                    filter = filter.saga(saga);
                }
                if let Some(time) = stuck {
                    filter = filter.stuck_for(time);
                }
                if all {
                    filter = filter.with_completed();
                }
                if let Some((saga, key)) = saga.zip(after) {
                    filter = filter.after(saga, key);
                }
                let mut instances = sagas.list(&filter, count as usize + 1).await?;
                let has_more = instances.len() > count as usize;
                instances.truncate(count as usize);
                terminal.report(&instances, || describe(&instances, has_more))
            }
            Self::Show { saga, key } => {
                let found = sagas.find(&saga, &key).await?;
                let instance = found.with_context(|| {
                    format!("the saga {saga:?} has no instance {key:?}: it has not started, or was completed long ago")
                })?;
                terminal.report(&instance, || detail_text(&Detail::of_saga(&instance)))
            }
        }
    }
}

fn describe(instances: &[SagaInstance], has_more: bool) -> String {
    let rows = instances.iter().map(|instance| {
        [
            instance.saga.clone(),
            excerpt(&instance.key),
            excerpt(&instance.state),
            relative(Some(instance.changed_at)),
            saga_progress(instance),
        ]
    });
    let more = if has_more { "; --count and --after show more" } else { "" };
    let total = counted(instances.len() as u64, "instance");
    format!("{}{total}{more}", table(["SAGA", "KEY", "STATE", "CHANGED", "WAITS FOR"], rows))
}
