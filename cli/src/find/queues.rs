//! What the broker and Redis know of a message.

use std::time::{Duration, Instant};

use surehop_consumer::internal::done_key;
use surehop_consumer::{Filter, QueueAdmin, Queued};
use tokio::time::timeout;

use super::{Event, MOST_EVENTS, Place, Story};
use crate::internal::counted;
use crate::{Deployment, QueueSummary, Scope};

const LISTING_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_MARKS: usize = 5000;

/// Searches each dead-letter queue, smallest first. It gives the names of the other queues.
pub(super) async fn dead_letters(
    deployment: &Deployment,
    patience: Duration,
    story: &mut Story,
) -> Vec<String> {
    const WHAT: &str = "dead letters";
    let (Some(admin), Some(broker)) = (deployment.queue_admin(), &deployment.broker) else {
        story.could_not(WHAT, "no broker was given", "set AMQP_URL");
        return Vec::new();
    };
    let began = Instant::now();
    let survey = match timeout(LISTING_TIMEOUT, deployment.survey(Scope::All)).await {
        Ok(Ok(survey)) => survey,
        Ok(Err(error)) => {
            story.could_not(WHAT, error, "run `surehop doctor`");
            return Vec::new();
        }
        Err(_timed_out) => {
            story.could_not(WHAT, broker.links().consuming().trouble(), "run `surehop doctor`");
            return Vec::new();
        }
    };
    if deployment.api().is_none() {
        story.could_not(
            "the dead letters of queues that were not named",
            "AMQP cannot list queues",
            "set SUREHOP_MANAGEMENT_URL, or add --queue NAME",
        );
    }
    if !survey.hidden.is_empty() {
        story.could_not(
            survey.hidden.join(", "),
            "this login has no permission there",
            "see docs/privileges.md",
        );
    }
    let (mut dead, work): (Vec<_>, Vec<_>) =
        survey.queues.into_iter().partition(|queue| queue.holds_dead_letters);
    dead.sort_by_key(|queue| queue.messages);
    for queue in dead.iter().filter(|queue| queue.consumers > 0) {
        let what = format!("what a consumer or another action holds of {}", queue.name);
        story.could_not(
            what,
            "the broker shows those to nobody else",
            "search again when that has ended",
        );
    }
    for queue in dead.iter().filter(|queue| queue.messages > 0) {
        let time_left = patience.saturating_sub(began.elapsed());
        match timeout(time_left, deployment.turns.take(&queue.name)).await {
            Ok(_turn) => {
                look_into(&admin, &queue.name, move || began.elapsed() > patience, story).await
            }
            Err(_) => story.could_not(
                &queue.name,
                "another action works on it",
                "search again when that has ended",
            ),
        }
    }
    note_what_is_on_its_way(&work, story);
    work.into_iter().map(|queue| queue.name).collect()
}

async fn look_into(
    admin: &QueueAdmin,
    queue: &str,
    is_out_of_time: impl Fn() -> bool + Send + Sync + 'static,
    story: &mut Story,
) {
    let pass =
        admin.pass(queue).filter(Filter::new().known_as(story.ids())).count(MOST_EVENTS as u32);
    let tell = |queued: Queued| {
        story.events.extend(events_of(queue, &queued));
        Ok(())
    };
    let fix = "search that queue itself, as with `surehop dlq list --dlq NAME --id ID`";
    match pass.stop_when(is_out_of_time).look(tell).await {
        Ok(tally) if tally.done as usize == MOST_EVENTS => story.note_if_full(queue, MOST_EVENTS),
        Ok(tally) if tally.seen < tally.depth => {
            let why = if tally.stopped { "the time was up" } else { "someone else has taken them" };
            story.could_not(
                format!("{} of {} in {queue}", tally.depth - tally.seen, tally.depth),
                why,
                fix,
            );
        }
        Ok(_) => {}
        Err(error) => story.could_not(queue, error, fix),
    }
}

fn events_of(queue: &str, queued: &Queued) -> Vec<Event> {
    let id = &queued.message().id;
    let letter = queued.dead_letter();
    let failed_in = letter.map_or("", |letter| &letter.queue);
    let attempts = letter.into_iter().flat_map(|letter| &letter.attempts);
    let mut events = Vec::from_iter(attempts.map(|attempt| {
        Event::new(
            "failed",
            Some(attempt.at),
            id,
            format!("attempt {} in {failed_in}: {}", attempt.number, attempt.error),
        )
    }));
    // A dead letter's own time is in whole seconds, and must not come before its last attempt.
    let at = queued.since().max(events.last().and_then(|event| event.at));
    let place = Place::DeadLetter { queue: queue.into(), fingerprint: queued.fingerprint() };
    events.push(
        Event::new("dead-lettered", at, id, format!("and waits in {queue}: {}", queued.reason()))
            .in_place(place),
    );
    events
}

fn note_what_is_on_its_way(work: &[QueueSummary], story: &mut Story) {
    let backlogs = work.iter().filter(|queue| queue.messages > 0).take(10);
    let places = backlogs
        .map(|queue| format!("{} in {}, ", counted(queue.messages.into(), "message"), queue.name));
    story.could_not(
        String::from_iter(places) + "what a consumer holds, and what waits for a retry or a delay",
        "a look would disturb the consumers",
        "search again shortly; `surehop queue peek QUEUE --id ID` looks into a backlog",
    );
}

/// Asks Redis which queues have handled these ids. It misses a consumer that chose its own scope or key.
pub(super) async fn marked_in_redis(deployment: &Deployment, queues: &[String], story: &mut Story) {
    const WHAT: &str = "what consumers with `dedupe` have handled";
    let (Some(redis), Some(broker)) = (&deployment.redis, &deployment.broker) else {
        return story.could_not(
            WHAT,
            "that takes Redis and the broker",
            "set REDIS_URL and AMQP_URL",
        );
    };
    let ids = story.ids();
    if queues.len() * ids.len() > MOST_MARKS {
        return story.could_not(
            WHAT,
            "there are too many queues and messages",
            "search for one message's id",
        );
    }
    let pairs =
        Vec::from_iter(queues.iter().flat_map(|queue| ids.iter().map(move |id| (queue, id))));
    for (queue, id) in pairs {
        let (key, done) = done_key(broker.server().vhost(), queue, id);
        match redis.command::<Option<String>>(redis::cmd("GET").arg(key)).await {
            Ok(mark) if mark.as_ref().is_some_and(|mark| mark.starts_with(done)) => {
                story.events.push(Event::new(
                    "handled",
                    None,
                    id,
                    format!("from {queue}, as Redis says"),
                ));
            }
            Ok(_) => {}
            Err(error) => return story.could_not(WHAT, error, "check REDIS_URL"),
        }
    }
}
