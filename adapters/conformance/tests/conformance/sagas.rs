//! A saga that counts its messages.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use surehop_consumer::*;
use surehop_testkit::*;

use crate::library::{Case, receipt};

#[derive(Serialize, Deserialize)]
pub struct Count {
    messages: u32,
    /// Older states lack it.
    #[serde(default)]
    note: String,
}

pub fn counter() -> Saga<String> {
    Saga::new("counter", |event: &Delivery<String>| event.message().routing_key.clone())
}

pub fn count(state: Option<Count>, event: Delivery<String>) -> Result<Next<Count>, Failure> {
    let messages = state.as_ref().map_or(1, |state| state.messages + 1);
    let next = Count { messages, note: "é 😀 \0".into() };
    let timeout = Message::json("timeout")?.to("sagas", "elsewhere").delay(seconds(3600));
    Ok(match (state, &**event.body()) {
        (None, "start") => Next::state(next).timeout(timeout),
        (None, _) => Next::unchanged().send(receipt()),
        (_, "complete") => Next::complete(next),
        (_, "fail") => return Err(Failure::commit_and_park("no")),
        (_, "send nonsense") => Next::state(next).send(receipt()).send(Message::bytes("")),
        _ => Next::state(next).send(receipt()),
    })
}

async fn tell(case: &Case, message: Message) -> Result<(), Failure> {
    case.library.saga.as_ref().unwrap()(message).await
}

fn event(key: &str, what: &str) -> Message {
    Message::json(what).unwrap().to("sagas", key)
}

fn sagas(case: &Case) -> Sagas {
    Sagas::new(&case.db.database).beside(case.target.table.clone())
}

async fn counted(case: &Case, key: &str) -> Option<u32> {
    let instance = sagas(case).find("counter", key).await.unwrap()?;
    Some(serde_json::from_str::<Count>(&instance.state).unwrap().messages)
}

pub async fn messages_and_starts_at_once_take_turns(case: Case) {
    let early = tell(&case, event("k", "early")).await.unwrap_err();
    assert!(matches!(early.kind(), FailureKind::Postponed(_)), "{early}");
    assert_eq!((counted(&case, "k").await, case.count("1 = 1").await), (None, 0));

    let long = "k".repeat(300);
    for key in ["k", "K", "k ", &long] {
        let start = event(key, "start");
        let starts = (0..8).map(|n| tell(&case, start.clone().id(format!("{key}{n}"))));
        join_all(starts).await.into_iter().for_each(Result::unwrap);
        tell(&case, start.id(format!("{key}0"))).await.unwrap();
        assert_eq!(counted(&case, key).await, Some(8), "{key}");
    }
    assert_eq!(
        [case.count("deliver_at IS NOT NULL").await, case.count("deliver_at IS NULL").await],
        [4, 4 * 7]
    );
}

pub async fn a_step_commits_whole_or_not_at_all(case: Case) {
    tell(&case, event("k", "start")).await.unwrap();
    for what in ["fail", "send nonsense"] {
        assert_eq!(
            tell(&case, event("k", what).id("same")).await.unwrap_err().kind(),
            FailureKind::Fatal
        );
    }
    assert_eq!(tell(&case, event("", "start")).await.unwrap_err().kind(), FailureKind::Fatal);
    assert_eq!((counted(&case, "k").await, case.count("1 = 1").await), (Some(1), 1));
    tell(&case, event("k", "more").id("same")).await.unwrap();
    assert_eq!((counted(&case, "k").await, case.count("1 = 1").await), (Some(2), 2));

    case.db.execute(&format!("DROP TABLE {}_sagas", case.target.table.inbox())).await;
    let failure = tell(&case, event("k", "more")).await.unwrap_err();
    assert!(
        failure.kind() == FailureKind::NotStarted && failure.to_string().contains("migrate"),
        "{failure}"
    );
}

pub async fn a_timeout_after_completion_is_dropped(case: Case) {
    tell(&case, event("k", "start")).await.unwrap();
    let headers =
        case.db.texts(&format!("SELECT headers FROM {}", case.target.table)).await.remove(0);
    let timeout = || {
        let mut timeout = event("elsewhere", "timeout");
        timeout.headers = serde_json::from_str(&headers).unwrap();
        timeout
    };
    let stuck =
        async || sagas(&case).list(&SagaFilter::new().stuck_for(millis(0)), 9).await.unwrap().len();
    tell(&case, timeout()).await.unwrap();
    assert_eq!((counted(&case, "k").await, stuck().await), (Some(2), 0));

    tell(&case, event("k", "complete")).await.unwrap();
    tell(&case, timeout()).await.unwrap();
    assert_eq!(
        (counted(&case, "k").await, case.count("deliver_at IS NOT NULL").await),
        (Some(3), 0)
    );
    assert_eq!(sagas(&case).list(&SagaFilter::new(), 9).await.unwrap(), []);

    // A late message finds the last state, and this one opens the instance again.
    tell(&case, event("k", "more")).await.unwrap();
    tell(&case, timeout()).await.unwrap();
    assert_eq!(counted(&case, "k").await, Some(4));
    eventually("nothing will wake it", async || stuck().await == 1).await;
}

pub async fn an_older_state_loads_or_parks_the_message(case: Case) {
    tell(&case, event("k", "start")).await.unwrap();
    let store = async |json: &str| {
        case.db
            .execute(&format!("UPDATE {}_sagas SET state = '{json}'", case.target.table.inbox()))
            .await;
    };
    store(r#"{"total": 6}"#).await;
    let failure = tell(&case, event("k", "more").id("same")).await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Fatal);
    assert!(
        failure
            .to_string()
            .contains("does not load as conformance::sagas::Count: missing field `messages`"),
        "{failure}"
    );
    store(r#"{"messages": 6}"#).await;
    tell(&case, event("k", "more").id("same")).await.unwrap();
    assert_eq!(counted(&case, "k").await, Some(7));
}
