//! Prints a crate's public items, one to a line, from the file of rustdoc's JSON that it is given.

use anyhow::{Context, Result};

/// They differ between Rust versions, or nobody relies on them.
const NOISE: [&str; 4] = ["::Freeze for", "::UnsafeUnpin for", "UnwindSafe for", "PartialEq for"];

fn main() -> Result<()> {
    let json = std::env::args().nth(1).context("give the JSON file")?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    for item in api.items().map(ToString::to_string) {
        if !NOISE.iter().any(|noise| item.contains(noise)) {
            println!("{item}");
        }
    }
    Ok(())
}
