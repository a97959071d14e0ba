//! An order reserves its stock and awaits its payment. If that is late, the stock is released.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use surehop_consumer::{Delivery, Failure, Message, Next, Saga};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Reserving { is_paid: bool },
    AwaitingPayment,
    Shipped,
    Cancelled,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub order: i64,
    pub what: What,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum What {
    Placed { pay_within: Duration },
    Reserved,
    Paid,
    TimedOut,
}

pub fn saga() -> Saga<Event> {
    Saga::new("order", |event: &Delivery<Event>| event.order)
}

/// The first argument is the inbox's transaction, for work of your own.
pub async fn decide<Transaction>(
    _: Transaction,
    state: Option<Order>,
    event: Delivery<Event>,
) -> Result<Next<Order>, Failure> {
    use {Order::*, What::*};
    let (order, shop) = (event.order, &event.message().exchange);
    let command =
        |name| Message::json(&order).map(|it| it.to(shop, name).id(format!("{name}:{order}")));

    Ok(match (state, event.what) {
        (None, Placed { pay_within }) => {
            let timeout =
                Message::json(&Event { order, what: TimedOut })?.id(format!("timeout:{order}"));
            Next::state(Reserving { is_paid: false })
                .send(command("stock.reserve")?)
                .timeout(timeout.to(shop, "order").delay(pay_within))
        }
        (Some(Reserving { is_paid: false }), Reserved) => Next::state(AwaitingPayment),
        (Some(Reserving { .. }), Paid) => Next::state(Reserving { is_paid: true }),
        (Some(Reserving { is_paid: true }), Reserved) | (Some(AwaitingPayment), Paid) => {
            Next::complete(Shipped).send(command("parcel.ship")?)
        }
        (Some(Reserving { is_paid: false }), TimedOut) => Next::complete(Cancelled),
        (Some(AwaitingPayment), TimedOut) | (Some(Cancelled), Reserved) => {
            Next::complete(Cancelled).send(command("stock.release")?)
        }
        (Some(Cancelled), Paid) => Next::unchanged().send(command("payment.refund")?),
        // A message that comes before the order is placed waits for that.
        _ => Next::unchanged(),
    })
}
