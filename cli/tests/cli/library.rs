//! An action from Rust, and what an operator is told of a table that is missing.

use surehop::{
    Action, ActionError, Controls, Deployment, Ending, Filter, MessageChange, Messages, RowChange,
    RowSearch, Rows, Table,
};
use surehop_consumer::Message;
use surehop_testkit::*;

use crate::console::{Console, assert_shows};
use crate::{dead_letter, refusal, surehop};

on_every_database!(a_missing_table_is_an_error_that_names_the_fix);

#[tokio::test]
async fn a_question_changes_nothing_and_its_answer_leaves_what_came_later() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let dlq = format!("{queue}.dlq");
    let letter = |id, reason| dead_letter(&queue, id, reason);
    sandbox.send([letter("a", "late"), letter("b", "broken"), letter("c", "late")]).await;
    let deployment = Deployment::new().broker(&sandbox.broker);
    let controls = Controls::new();

    let late = Messages::in_queue(&dlq).matching(Filter::new().reason("late"));
    let drop = Action::Messages(late, MessageChange::Drop);
    let question = drop.ask(&deployment, &controls).await.unwrap();
    assert_eq!(question.to_string(), format!("Drop the 2 messages in {dlq} that match the filter"));
    sandbox.send([letter("d", "late")]).await;
    sandbox.until_depth(&dlq, 4).await;

    let report = question.run(&deployment, &controls).await.unwrap();
    assert_eq!(report.to_string(), format!("deleted 2 of 4 in {dlq}"));
    assert_eq!(report.ending, Ending::Done);
    let left = sandbox.tap(&dlq).await.take(2).await;
    assert_eq!([&left[0].id, &left[1].id], ["b", "d"]);
}

#[tokio::test]
async fn rows_stay_if_their_action_is_stopped_or_names_one_in_another_state() {
    let db = TestDatabase::migrated(Engine::Sqlite).await;
    db.enqueue(["a", "b", "c"].map(|id| Message::bytes("x").id(id).to_queue("q"))).await;
    db.execute("UPDATE surehop_outbox SET state = 'parked' WHERE message_id <> 'c'").await;
    let deployment = Deployment::new().outbox(&db.database, Table::default());
    let controls = Controls::new();

    let numbered = Action::Rows(Rows::Numbered(vec![1, 3]), RowChange::Discard);
    let error = numbered.run(&deployment, &controls).await.unwrap_err();
    assert_eq!(error.to_string(), "row 3 is ready, not parked; nothing was changed");
    let error = numbered.run(&Deployment::new(), &controls).await.unwrap_err();
    assert!(matches!(error, ActionError::NoDatabase), "{error}");

    let all = Action::Rows(Rows::Matching(RowSearch::default()), RowChange::Discard);
    let question = all.ask(&deployment, &controls).await.unwrap();
    let report = question.run(&deployment, &Controls::new().stop_when(|| true)).await.unwrap();
    assert_eq!((report.done, report.wanted, report.ending), (0, 2, Ending::Stopped));
    assert_eq!(db.count("state = 'parked'").await, 2);

    assert_eq!(question.run(&deployment, &controls).await.unwrap().done, 2);
    assert_eq!(db.count("1 = 1").await, 1);
}

async fn a_missing_table_is_an_error_that_names_the_fix(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    for table in ["surehop_inbox_held", "surehop_inbox_sagas", "surehop_outbox_schedules"] {
        db.execute(&format!("DROP TABLE {table}")).await;
    }
    for words in ["held list", "held replay 1", "saga list", "schedule list", "schedule pause a"] {
        let output = refusal(surehop(&sandbox, words).env("DATABASE_URL", &db.url)).await;
        assert_shows(&output, &["outbox-relay migrate"]);
    }
    let console = Console::start(&sandbox, &["--database-url", &db.url]).await;
    for path in ["/held", "/sagas", "/schedules"] {
        assert_shows(&console.page(path).await, &["outbox-relay migrate"]);
    }
}
