use surehop_consumer::*;
use surehop_testkit::seconds;

use crate::stored;

#[test]
fn each_key_of_a_topology_file_keeps_its_meaning() {
    let days = |count: u64| seconds(count * 24 * 3600);
    let parked = DeadLetters::new().queue("billing.parked").exchange("parked").key("billing");
    let billing = Queue::new("billing")
        .ttl(days(7))
        .max_length(100_000)
        .max_bytes(1_000_000_000)
        .single_active_consumer()
        .delivery_limit(50)
        .dead_letters(parked.max_length(500).ttl(days(30)))
        .argument("x-quorum-initial-group-size", 3_i64);
    let prices = Queue::classic("prices").overflow(Overflow::DropHead).max_priority(5);
    let expected = Topology::new()
        .exchange(Exchange::topic("orders").park_delayed(&Ladder::default()))
        .exchange(Exchange::headers("regions").alternate("strays"))
        .exchange(Exchange::fanout("strays"))
        .exchange(Exchange::existing("legacy"))
        .queue(billing)
        .queue(prices.exclusive().auto_delete())
        .queue(Queue::classic("mail").overflow(Overflow::RejectPublishDlx))
        .queue(Queue::existing("audit"))
        .bind("orders", "order.*", "billing")
        .binding(Binding::to_exchange("regions", "orders").header("region", "eu").match_any());
    assert_eq!(Topology::from_toml(&stored("topology.toml")).unwrap(), expected);
}
