//! One message's step of one instance, inside the inbox's transaction.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use surehop_core::internal::{header, simulation};
use surehop_migrations::adapter::{Adapter, Connection, Report};
use surehop_migrations::internal::report_in;
use surehop_producer::Timer;
use surehop_producer::adapter::{Outbox, OutboxError};
use tokio::sync::OwnedMutexGuard;
use tracing::debug;

use super::{Next, Saga, Statements};
use crate::inbox::{InboxTransaction, Settings, Stored, on_own_table};
use crate::{Delivery, Failure, Message};

const SERIALIZATION_FAILURE: &str = "40001";
const MAX_STATE_BYTES: usize = 1 << 20;
const FIRST_POSTPONEMENT: Duration = Duration::from_millis(250);
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(60);

/// A saga, on the tables of one inbox.
pub(crate) struct Steps<A, Event> {
    saga: Saga<Event>,
    statements: Statements,
    outbox: Outbox<A>,
}

/// An instance that has started.
struct Instance {
    /// The timer key of its timeouts. It is empty once the instance is completed, and a new one if
    /// that is opened again.
    timer_key: String,
    /// As JSON.
    state: String,
}

impl<A: Adapter, Event> Steps<A, Event> {
    /// It also has the inbox clean up completed instances.
    pub fn new(saga: Saga<Event>, inbox: &mut Settings) -> Self {
        let table = inbox.statements.outbox.clone();
        let pooler = inbox.statements.pooler;
        let outbox = Outbox::new().table(table.clone());
        let outbox = if pooler { outbox.through_pooler() } else { outbox };
        let statements = Statements { saga: Stored::new(saga.name.clone()), outbox: table, pooler };
        inbox.saga = Some(statements.clone());
        Self { saga, statements, outbox }
    }

    pub async fn take<T: Connection<A>, State: Serialize + DeserializeOwned, Deciding>(
        &self,
        mut transaction: InboxTransaction<T>,
        event: Delivery<Event>,
        decide: &impl Fn(InboxTransaction<T>, Option<State>, Delivery<Event>) -> Deciding,
    ) -> Result<(), Failure>
    where
        Deciding: Future<Output = Result<Next<State>, Failure>>,
    {
        let headers = &event.message().headers;
        // A timeout names the instance that set it.
        let timeout = headers.text(header::SAGA_TIMEOUT).zip(headers.text(header::SAGA_KEY));
        let key = match timeout {
            Some((_timer_key, key)) => key.to_owned(),
            None => (self.saga.key)(&event),
        };
        if key.is_empty() {
            return Err(Failure::fatal(format!("it has no key for the saga {:?}", self.saga.name)));
        }
        let key = Stored::new(key);
        let may_start = timeout.is_none();
        let instance = self.lock(&mut transaction, &key, may_start).await;
        let instance = instance.map_err(|error| self.on_sagas_table(error))?;
        if let Some((timer_key, _)) = timeout
            && instance.as_ref().is_none_or(|instance| instance.timer_key != timer_key)
        {
            debug!(saga = self.saga.name, key = key.text(), "dropped a timeout after completion");
            return Ok(());
        }
        let state =
            instance.as_ref().map(|instance| self.read(&key, &instance.state)).transpose()?;

        let postponed_at = event.received().postponed_at;
        let lent = OwnedMutexGuard::mutex(&transaction.0).clone();
        let next = decide(transaction, state, event).await.map_err(Failure::without_commit)?;
        let mut transaction = lent.try_lock_owned().or(Err("the saga kept its transaction"))?;
        if instance.is_none() && next.state.is_none() {
            let waited = postponed_at.and_then(|since| (simulation::now() - since).to_std().ok());
            return Err(self.not_started(&key, waited.unwrap_or_default()));
        }
        self.write(&mut *transaction, &key, instance, next).await
    }

    async fn lock(
        &self,
        transaction: &mut impl Connection<A>,
        key: &Stored,
        may_start: bool,
    ) -> Result<Option<Instance>, A::Error> {
        let dialect = transaction.dialect();
        if may_start {
            transaction.run(self.statements.claim(dialect, key)).await?;
        }
        let row =
            crate::inbox::query_texts(transaction, self.statements.load(dialect, key)).await?.pop();
        let parts = row.as_ref().and_then(|row| row.split_once(' '));
        Ok(parts.map(|(timer_key, state)| Instance {
            timer_key: timer_key.into(),
            state: state.into(),
        }))
    }

    fn read<State: DeserializeOwned>(&self, key: &Stored, json: &str) -> Result<State, Failure> {
        serde_json::from_str(json).map_err(|error| {
            let instance = self.describe(key);
            let expected = std::any::type_name::<State>();
            Failure::fatal(format!("the state of {instance} does not load as {expected}: {error}"))
        })
    }

    /// A state that could not be loaded again would stop the instance at its next message.
    fn to_json<State: Serialize + DeserializeOwned>(
        &self,
        key: &Stored,
        state: State,
    ) -> Result<String, Failure> {
        let json = serde_json::to_string(&state).map_err(Failure::fatal)?;
        if json.len() > MAX_STATE_BYTES {
            let instance = self.describe(key);
            let bytes = json.len();
            let reason =
                format!("the state of {instance} has {bytes} bytes, over the limit of 1 MiB");
            return Err(Failure::fatal(reason));
        }
        self.read::<State>(key, &json)?;
        Ok(json)
    }

    async fn write<State: Serialize + DeserializeOwned>(
        &self,
        transaction: &mut impl Connection<A>,
        key: &Stored,
        instance: Option<Instance>,
        Next { state, completes, mut messages, timeouts }: Next<State>,
    ) -> Result<(), Failure> {
        let old_timer_key = instance.map(|instance| instance.timer_key).unwrap_or_default();
        let was_open = !old_timer_key.is_empty();
        let timer_key = if completes {
            String::new()
        } else if !was_open && state.is_some() {
            format!("saga:{:032x}", fastrand::u128(..))
        } else {
            old_timer_key.clone()
        };
        if timer_key.is_empty() && !timeouts.is_empty() {
            let reason = format!("{} is completed, so it can have no timeout", self.describe(key));
            return Err(Failure::fatal(reason));
        }
        if let Some(json) = state.map(|state| self.to_json(key, state)).transpose()? {
            let save = self.statements.save(transaction.dialect(), key, json, &timer_key);
            transaction.run(save).await.map_err(|error| self.on_sagas_table(error))?;
        }
        if completes && was_open {
            // A timeout that is on its way already is dropped when it comes.
            let _ = self.outbox.cancel(transaction, Timer::Key(old_timer_key)).await?;
        }
        messages.extend(timeouts.into_iter().map(|timeout: Message| {
            let marked = timeout.header(header::SAGA_TIMEOUT, &*timer_key);
            marked.header(header::SAGA_KEY, key.text()).timer_key(&timer_key)
        }));
        match self.outbox.enqueue_all(transaction, messages).await {
            Err(OutboxError::Invalid(problem)) => Err(Failure::fatal(problem)),
            other => Ok(other?),
        }
    }

    fn not_started(&self, key: &Stored, waited: Duration) -> Failure {
        let reason = format!("{} has not started", self.describe(key));
        let left = self.saga.wait_for_start.saturating_sub(waited);
        if left.is_zero() {
            return Failure::fatal(format!("{reason} within {:?}", self.saga.wait_for_start));
        }
        // Waiting as long again as so far doubles the wait each time.
        let wait = waited.clamp(FIRST_POSTPONEMENT, LONGEST_POSTPONEMENT);
        Failure::postpone(wait.min(left), reason)
    }

    fn on_sagas_table(&self, error: A::Error) -> Failure {
        // If a start is rolled back while others wait for its row, MySQL ends one of those as a
        // deadlock. That is no fault of its message.
        if let Some(Report::Refused { sqlstate: Some(state), message, .. }) = report_in::<A>(&error)
            && state == SERIALIZATION_FAILURE
        {
            return Failure::postpone(FIRST_POSTPONEMENT, message);
        }
        let inbox = self.statements.outbox.inbox();
        let privileges = format!("SELECT, INSERT, UPDATE and DELETE on {inbox}_sagas");
        on_own_table::<A>(error.into(), &privileges)
    }

    fn describe(&self, key: &Stored) -> String {
        format!("the saga {:?} with the key {:?}", self.saga.name, key.text())
    }
}
