//! `peers NAME QUEUE COUNT`: one peer's part in `./dev bench peers`, which starts and times it.

mod consumers;
mod relay;

use anyhow::{Context, Result, bail};

/// As surehop has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, queue, count] = &arguments[..] else { bail!("usage: peers NAME QUEUE COUNT") };
    let (broker, count) = (std::env::var("AMQP_URL").context("AMQP_URL")?, count.parse()?);
    match name.as_str() {
        "hexeract" => relay::hexeract(&broker, queue, count).await,
        "carrot-cake" => consumers::carrot_cake(&broker, queue, count).await,
        "ruststream-lapin" => consumers::ruststream(&broker, queue, count).await,
        _ => bail!("no peer {name:?}"),
    }
}
