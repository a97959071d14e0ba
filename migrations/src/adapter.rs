//! What a database library implements, so that the outbox and the inbox can use its transactions.
//!
//! surehop makes each statement, and the adapter only runs it. So an adapter holds no SQL and no
//! logic. `docs/libraries.md` has a whole one.

use std::error::Error;

pub use crate::report::Report;
pub use crate::statement::{Dialect, Param, Statement};

/// Stands for one database library. It is an empty type of the adapter's own, which lets any crate
/// implement [`Connection`] for that library's types.
pub trait Adapter: 'static {
    /// What the library gives when a statement fails.
    type Error: Error + Send + Sync + 'static;

    /// Reads `error` if it is one of this library's or its pool's, and is about the database.
    ///
    /// From this surehop tells an outage, which uses none of a message's retries, and gives an
    /// error its fix. It asks about each of an error's sources in turn.
    fn report(error: &(dyn Error + 'static)) -> Option<Report>;
}

/// A transaction or connection of the library `A`.
///
/// It must not begin a transaction or a savepoint of its own. For a blocking library, do the work
/// in the call and return [`std::future::ready`].
#[diagnostic::on_unimplemented(
    note = "pass `&mut` a transaction or a connection of the adapter's library, not a pool",
    note = "turn on the adapter's cargo feature for its database"
)]
pub trait Connection<A: Adapter> {
    /// Which database it talks to.
    fn dialect(&self) -> Dialect;

    /// Runs a statement, and gives the number of rows that it affected.
    fn run(&mut self, statement: Statement) -> impl Future<Output = Result<u64, A::Error>> + Send;

    /// Runs a query, and gives its only column: a 64-bit integer called `id`.
    fn query_ids(
        &mut self,
        statement: Statement,
    ) -> impl Future<Output = Result<Vec<i64>, A::Error>> + Send;

    /// Runs a query, and gives its only column: text called `content`, which is never NULL.
    fn query_texts(
        &mut self,
        statement: Statement,
    ) -> impl Future<Output = Result<Vec<String>, A::Error>> + Send;
}

/// The body of an `impl Connection<$adapter>` for a type that wraps a connection: by default the
/// one that it dereferences to.
#[doc(hidden)]
#[macro_export]
macro_rules! forward_connection {
    ($adapter:ty) => {
        $crate::forward_connection!($adapter, |this| **this);
    };
    ($adapter:ty, |$this:ident| $inner:expr) => {
        fn dialect(&self) -> $crate::adapter::Dialect {
            let $this = self;
            $crate::adapter::Connection::<$adapter>::dialect(&$inner)
        }

        fn run(
            &mut self,
            statement: $crate::adapter::Statement,
        ) -> impl Future<Output = Result<u64, <$adapter as $crate::adapter::Adapter>::Error>> + Send
        {
            let $this = self;
            $crate::adapter::Connection::<$adapter>::run(&mut $inner, statement)
        }

        fn query_ids(
            &mut self,
            statement: $crate::adapter::Statement,
        ) -> impl Future<Output = Result<Vec<i64>, <$adapter as $crate::adapter::Adapter>::Error>>
        + Send {
            let $this = self;
            $crate::adapter::Connection::<$adapter>::query_ids(&mut $inner, statement)
        }

        fn query_texts(
            &mut self,
            statement: $crate::adapter::Statement,
        ) -> impl Future<Output = Result<Vec<String>, <$adapter as $crate::adapter::Adapter>::Error>>
        + Send {
            let $this = self;
            $crate::adapter::Connection::<$adapter>::query_texts(&mut $inner, statement)
        }
    };
}

impl<A: Adapter, C: Connection<A>> Connection<A> for Box<C> {
    forward_connection!(A);
}

impl<A: Adapter, C: Connection<A>> Connection<A> for &mut C {
    forward_connection!(A);
}
