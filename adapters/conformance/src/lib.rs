//! Compiles the code in `docs/libraries.md`. The suite is in `tests`.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/libraries.md")]
struct Manual;
