use surehop_consumer::*;
use surehop_testkit::*;
use tokio::sync::mpsc;

use crate::fixture::*;

#[tokio::test]
async fn a_body_that_does_not_decode_is_parked_at_once_and_intact() {
    let sandbox = Sandbox::new().await;
    let (exchange, queue) = sandbox.route("created").await;
    let garbage =
        Message::bytes(vec![0xff, 0, 1]).to(&exchange, "created").header("tenant", "acme");
    sandbox.send([garbage.clone()]).await;
    let (alerts, mut alerted) = mpsc::unbounded_channel();
    let hook = move |letter: DeadLetter, message: Message| {
        alerts.send((letter, message.id)).unwrap();
        async { panic!("a hook that fails changes nothing") }
    };
    let running =
        start(consumer(&sandbox, &queue).on_dead_letter(hook), async |_: Delivery<u32>| Ok(()));

    let (alert, id) = soon("the hook", alerted.recv()).await.unwrap();
    running.stop().await;
    let parked = dead_letters(&sandbox, &queue, 1).await.remove(0);
    let letter = parked.dead_letter().unwrap();
    assert_eq!((parked.message(), &id, &alert.reason), (&garbage, &garbage.id, &letter.reason));
    assert_eq!(
        (letter.cause, letter.retries, &letter.exchange),
        (Cause::Undecodable, 0, &exchange)
    );
    assert_drained(&sandbox, &queue).await;
}

#[tokio::test]
async fn what_the_broker_dead_letters_lands_in_the_same_queue_with_its_history() {
    let sandbox = Sandbox::new().await;
    let expiring = sandbox.queue_with("expiring", |name| Queue::new(name).ttl(millis(10))).await;
    let short = sandbox
        .queue_with("short", |name| Queue::new(name).max_length(1).overflow(Overflow::DropHead))
        .await;
    sandbox
        .send([
            message(&expiring, "old").delay(millis(50)),
            message(&short, "old"),
            message(&short, "new"),
        ])
        .await;

    for (queue, cause) in [(expiring, Cause::Expired), (short, Cause::OverLength)] {
        let parked = dead_letters(&sandbox, &queue, 1).await.remove(0);
        let ([death], letter) = (parked.deaths(), parked.dead_letter().unwrap()) else {
            panic!("{parked:?}")
        };
        assert_eq!(
            (death.cause, &death.queue, death.count, death.at.is_some()),
            (cause, &queue, 1, true)
        );
        assert_eq!(
            (letter.cause, &letter.routing_key, &*parked.message().id),
            (cause, &queue, "old")
        );
    }
}

#[tokio::test]
async fn a_consumer_of_dead_letters_that_fails_does_not_loop() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let (parked, work_runs, dead_runs) =
        (sandbox.name("work.dlq"), Runs::default(), Runs::default());
    sandbox.send([message(&queue, "a")]).await;
    let _both = [
        start(consumer(&sandbox, &queue), work_runs.failing()),
        start(consumer(&sandbox, &parked), dead_runs.failing()),
    ];

    let last = dead_letters(&sandbox, &parked, 1).await.remove(0);
    assert_eq!(
        [work_runs.now().retry_counts("a"), dead_runs.now().retry_counts("a")],
        [[0, 1, 2, 3]; 2]
    );
    assert!(
        dead_runs.now().started.iter().all(|(run, _)| run.dead_letter().unwrap().queue == queue)
    );
    assert_eq!(last.dead_letter().unwrap().queue, parked);
}

#[tokio::test]
async fn a_deleted_dead_letter_queue_is_declared_again() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let running = start(consumer(&sandbox, &queue).retry(Retry::none()), Runs::default().failing());
    running.until(ConsumerStatus::Consuming).await;
    sandbox.delete_queue(&dlq(&queue)).await;
    sandbox.send([message(&queue, "a")]).await;

    let exists = Topology::new().queue(Queue::existing(dlq(&queue)));
    eventually("it is back", async || sandbox.broker.declarer().has(&exists).await.unwrap()).await;
    assert_eq!(sandbox.tap(&dlq(&queue)).await.texts(1).await, ["a"]);
}

#[tokio::test]
async fn the_original_stays_while_the_dead_letter_queue_is_full() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.name("work");
    sandbox
        .declare(
            Topology::new()
                .queue(Queue::new(&queue))
                .queue(Queue::classic(dlq(&queue)).max_length(1)),
        )
        .await;
    sandbox.send([message(&dlq(&queue), "fills it"), message(&queue, "unparkable")]).await;

    let (consumer_behind, proxy) = consumer_behind_proxy(&sandbox, &queue).await;
    let (runs, started) = (Runs::default(), tokio::time::Instant::now());
    let running = start(consumer_behind.retry(Retry::none()), runs.failing());
    eventually("it has tried four times", async || proxy.count_sent("surehop-dead-reason") >= 4)
        .await;
    assert!(started.elapsed() >= millis(700), "the tries must back off");
    running.stop().await;
    sandbox.until_depth(&queue, 1).await;
    assert_eq!(runs.now().started.len(), 1);

    let _running = start(consumer(&sandbox, &queue).retry(Retry::none()), runs.failing());
    runs.until_started(2).await;
    assert_eq!(sandbox.tap(&dlq(&queue)).await.texts(2).await, ["fills it", "unparkable"]);
}

#[tokio::test]
async fn an_existing_set_up_with_its_own_dead_letter_names_keeps_working() {
    let sandbox = Sandbox::new().await;
    let (exchange, parked) =
        (sandbox.name("dlx"), sandbox.queue_with("graveyard", Queue::classic).await);
    let queue = sandbox.queue_with("legacy", Queue::classic).await;
    sandbox.declare(Topology::new().exchange(Exchange::topic(&exchange))).await;
    sandbox.send([message(&queue, "a")]).await;

    let described = Queue::existing(&queue)
        .dead_letters(DeadLetters::new().exchange(&exchange).key("dead").queue(&parked));
    let _running = start(consumer(&sandbox, described), Runs::default().failing());
    let dead = sandbox.tap(&parked).await.next().await;
    assert_eq!(
        (&dead.exchange, &*dead.routing_key, dead.headers.integer("x-retry-count")),
        (&exchange, "dead", Some(3))
    );
}
