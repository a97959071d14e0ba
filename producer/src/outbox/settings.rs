/// The builder's methods, for each kind of `Outbox`. `$field` leads to its `Statements`.
macro_rules! settings {
    ($($field:tt).+) => {
        /// Uses another table.
        pub fn table(mut self, table: surehop_migrations::Table) -> Self {
            self.$($field).+.table = table;
            self
        }

        /// The largest body. Match it to the relay's and the broker's. Default: 16 MiB.
        pub fn max_body(mut self, bytes: usize) -> Self {
            self.$($field).+.limits.body = bytes;
            self
        }

        /// The server's `max_allowed_packet`, past which MySQL would close the connection. A larger row
        /// is refused instead. Default: 16 MiB, as on MariaDB.
        pub fn mysql_max_packet(mut self, bytes: usize) -> Self {
            self.$($field).+.mysql_packet = bytes;
            self
        }

        /// Wakes a listening relay with PostgreSQL's `NOTIFY`. That makes all notifying transactions
        /// commit one at a time, so it suits only a quiet database. Other databases ignore it.
        pub fn notify(mut self) -> Self {
            self.$($field).+.notify = true;
            self
        }

        /// Keeps no statement prepared, for a pooler in transaction mode such as PgBouncer.
        pub fn through_pooler(mut self) -> Self {
            self.$($field).+.pooler = true;
            self
        }
    };
}

pub(super) use settings;
