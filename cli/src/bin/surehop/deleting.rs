//! `queue purge` and `queue delete`. An operator who is asked agrees to the messages that wait at that
//! moment, so a look notes those first.

use anyhow::{Context, ensure};
use serde_json::json;
use surehop::internal::counted;
use surehop::{Action, Deployment, MessageChange, Messages, Question};
use surehop_consumer::internal::PurgeMethod;
use surehop_consumer::{Broker, QueueAdmin};

use crate::operator::Operator;
use crate::selection::depth;
use crate::terminal::Terminal;

pub async fn delete(broker: &Broker, queue: &str, terminal: &Terminal) -> anyhow::Result<()> {
    let admin = QueueAdmin::new(broker);
    let operator = Operator::new(Deployment::new().broker(broker), terminal);
    let (depth, stranded) = (depth(&admin, queue).await?, admin.stranded(queue).await?);
    let shown =
        if will_ask(terminal) && depth > 0 { Some(look(&operator, queue).await?) } else { None };
    let messages = counted(depth.into(), "message");
    let mut question =
        format!("this deletes the queue {queue}, its bindings and its {messages} for good");
    let more = "that it holds for a full or missing destination";
    match stranded {
        Some(0) => {}
        Some(stranded) => question += &format!(", and {stranded} {more}"),
        None => question += &format!(", and any {more}, which only the management API counts"),
    }
    terminal.agree(&question)?;
    if let Some(shown) = shown {
        let is_as_shown = look(&operator, queue).await?.is_within(&shown);
        ensure!(is_as_shown, "other messages have arrived, so nothing was deleted");
    }
    admin.delete(queue, depth.saturating_add(stranded.unwrap_or(0))).await?;
    terminal.report(json!({"done": 1}), || format!("deleted the queue {queue}"))
}

pub async fn purge(broker: &Broker, queue: &str, terminal: &Terminal) -> anyhow::Result<()> {
    let admin = QueueAdmin::new(broker);
    let depth = depth(&admin, queue).await?;
    if will_ask(terminal) {
        let operator = Operator::new(Deployment::new().broker(broker), terminal);
        let shown = look(&operator, queue).await?;
        terminal.agree(&purge_question(queue, shown.count()))?;
        return operator.go_ahead(shown).await;
    }
    let mut question = purge_question(queue, depth.into());
    if admin.purge_method(queue).await? == PurgeMethod::BrokerWithHeld {
        question += ", and the dead letters that it holds for a full or missing queue, ";
        match admin.stranded(queue).await? {
            Some(stranded) => question += &format!("now {stranded}"),
            None => question += "which only the management API counts",
        }
    }
    terminal.agree(&question)?;
    let purged = admin.purge(queue).await?;
    terminal.report(json!({"done": purged}), || format!("deleted {purged} from {queue}"))
}

fn purge_question(queue: &str, messages: u64) -> String {
    format!("this deletes the messages that wait in {queue}, now {messages}, for good")
}

fn will_ask(terminal: &Terminal) -> bool {
    terminal.can_ask() && !terminal.yes
}

async fn look(operator: &Operator<'_>, queue: &str) -> anyhow::Result<Question> {
    let all = Action::Messages(Messages::in_queue(queue), MessageChange::Drop);
    operator.ask(all).await.context("cannot note which messages wait; --yes deletes whichever do")
}
