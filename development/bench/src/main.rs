//! Measures surehop beside its baselines, in one run. Every figure checks that its messages
//! arrived. Start it with `./dev bench [GROUP...]`.

mod backfill;
mod bare;
mod chart;
mod conditions;
mod consume;
mod delay;
mod drain;
mod fairness;
mod inbox;
mod ladder;
mod latency;
mod limits;
mod log;
mod measure;
mod outbox;
mod partitions;
mod path;
mod peers;
mod publish;
mod push;
mod report;
mod schedules;
mod speed;
mod tools;
mod worker;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

/// As in the worker. The baselines get it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Group = fn() -> LocalBoxFuture<'static, ()>;

const GROUPS: [(&str, Group); 24] = [
    ("publish", || publish::run().boxed_local()),
    ("drain", || drain::run().boxed_local()),
    ("burdened", || drain::burdened().boxed_local()),
    ("latency", || latency::run().boxed_local()),
    ("worker", || worker::run().boxed_local()),
    ("log", || log::run().boxed_local()),
    ("huge", || log::huge().boxed_local()),
    ("backfill", || backfill::run().boxed_local()),
    ("delay", || delay::run().boxed_local()),
    ("ladder", || ladder::run().boxed_local()),
    ("schedules", || schedules::run().boxed_local()),
    ("limits", || limits::run().boxed_local()),
    ("consume", || consume::run().boxed_local()),
    ("inbox", || inbox::run().boxed_local()),
    ("partitions", || partitions::run().boxed_local()),
    ("idle", || partitions::idle().boxed_local()),
    ("sick", || fairness::sick_keys().boxed_local()),
    ("held", || fairness::held_keys().boxed_local()),
    ("tenants", || fairness::tenants().boxed_local()),
    ("push", || push::run().boxed_local()),
    ("tools", || tools::run().boxed_local()),
    ("conditions", || conditions::run().boxed_local()),
    ("path", || path::run().boxed_local()),
    ("peers", || peers::run().boxed_local()),
];

fn beside_this_program(name: &str) -> std::path::PathBuf {
    std::env::current_exe().unwrap().with_file_name(name)
}

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--limited-process", name] => limits::limited_process(name).await,
        ["--consuming-process", queue] => consume::consuming_process(queue).await,
        ["--partitioned-process", queue] => partitions::process(queue).await,
        wanted => {
            let names = GROUPS.map(|(name, _)| name);
            if let Some(unknown) = wanted.iter().find(|name| !names.contains(name)) {
                eprintln!("no group {unknown:?}; the groups are {}", names.join(", "));
                std::process::exit(2);
            }
            for (name, group) in
                GROUPS.iter().filter(|(name, _)| wanted.is_empty() || wanted.contains(name))
            {
                println!("\n== {name}");
                group().await;
            }
        }
    }
}
