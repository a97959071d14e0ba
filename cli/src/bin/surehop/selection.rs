//! The messages of a queue that a command's flags pick.

use surehop::{Action, Deployment, MessageChange, Messages};
use surehop_consumer::{AdminError, Broker, Filter, QueueAdmin};

use crate::operator::Operator;
use crate::pick::Pick;
use crate::terminal::Terminal;

pub struct Selection<'a> {
    pub queue: String,
    /// The queue whose dead letters are meant, if others use the same dead-letter queue.
    pub failed_in: Option<String>,
    pub pick: &'a Pick,
    pub terminal: &'a Terminal,
    pub operator: Operator<'a>,
    admin: QueueAdmin,
}

impl<'a> Selection<'a> {
    pub fn new(broker: &Broker, queue: String, pick: &'a Pick, terminal: &'a Terminal) -> Self {
        let mut operator = Operator::new(Deployment::new().broker(broker), terminal);
        operator.pace = pick.limit;
        Self { queue, failed_in: None, pick, terminal, operator, admin: QueueAdmin::new(broker) }
    }

    pub fn messages(&self) -> Messages {
        let in_queue = self.pick.ids().iter().fold(Messages::in_queue(&self.queue), Messages::id);
        in_queue
            .matching(self.filter())
            .described_as(self.pick.in_words())
            .first(self.pick.first.unwrap_or(u32::MAX))
            .count(self.pick.count.unwrap_or(u32::MAX))
    }

    fn filter(&self) -> Filter {
        match &self.failed_in {
            Some(queue) => self.pick.filter().failed_in(queue),
            None => self.pick.filter(),
        }
    }

    pub fn is_a_search(&self) -> bool {
        !self.pick.ids().is_empty() || self.filter() != Filter::new()
    }

    fn check(&self, change: &MessageChange) -> anyhow::Result<()> {
        self.pick.check(matches!(change, MessageChange::Replay | MessageChange::Move { .. }))
    }

    pub async fn dry_run(&self, change: MessageChange) -> anyhow::Result<()> {
        self.check(&change)?;
        let question = self.operator.ask(Action::Messages(self.messages(), change)).await?;
        self.operator.dry_run(&question)
    }

    /// To count the messages takes a look into their queue, so that is done only for a question.
    pub async fn change(&self, change: MessageChange) -> anyhow::Result<()> {
        self.check(&change)?;
        let action = Action::Messages(self.messages(), change.clone());
        if !action.destroys() || self.terminal.yes {
            return self.operator.run(action).await;
        }
        if self.is_a_search() || self.terminal.can_ask() {
            return self.operator.answer(self.operator.ask(action).await?).await;
        }
        // Nobody can answer, so this is refused. The queue's depth is count enough to say that.
        let depth = depth(&self.admin, &self.queue).await?;
        let waiting = self.messages().first(self.pick.first.unwrap_or(depth).min(depth));
        self.operator.confirm_and_run(Action::Messages(waiting, change)).await
    }
}

/// How many messages wait in a queue, which must exist, and in its partitions.
pub async fn depth(admin: &QueueAdmin, queue: &str) -> Result<u32, AdminError> {
    let stats = admin.stats(queue).await?;
    let own = stats.ok_or_else(|| AdminError::NoQueue(queue.to_owned()))?.messages;
    let partitions = admin.partitions(queue).await?;
    Ok(partitions.iter().map(|(_, stats)| stats.messages).fold(own, u32::saturating_add))
}
