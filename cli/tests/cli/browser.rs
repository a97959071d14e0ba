//! The console's main flows, in headless Chromium.

use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use nix::unistd::{Pid, geteuid};
use serde_json::json;
use surehop_consumer::{Message, Topology};
use surehop_outbox_relay::Relay;
use surehop_testkit::*;

use crate::console::{Console, TOKEN};
use crate::dead_letter;

const MARKUP: &str = "<img src=x onerror=alert(1)> \"&";

struct Browser {
    client: Client,
    driver: Process,
    _profile: tempfile::TempDir,
}

impl Browser {
    async fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let driver =
            Process::spawn(Process::command("chromedriver").arg("--port=0").process_group(0));
        driver.until_output("successfully on port ").await;
        let port = driver
            .output()
            .rsplit("on port ")
            .next()
            .unwrap()
            .split('.')
            .next()
            .unwrap()
            .to_owned();
        let flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update \
                     disable-sync disable-dev-shm-usage window-size=1280,900";
        let mut flags: Vec<_> = flags.split(' ').map(str::to_owned).collect();
        flags.push(format!("user-data-dir={}", profile.path().display()));
        flags.extend(geteuid().is_root().then(|| "no-sandbox".into()));
        let capabilities =
            [("goog:chromeOptions".to_owned(), json!({"args": flags}))].into_iter().collect();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client = builder
            .capabilities(capabilities)
            .connect(&format!("http://127.0.0.1:{port}"))
            .await
            .unwrap();
        client.goto(url).await.unwrap();
        Self { client, driver, _profile: profile }
    }

    async fn until(&self, selector: &str, text: &str) {
        let script =
            "return document.querySelector(arguments[0])?.innerText.includes(arguments[1])";
        let shows = async || {
            self.client
                .execute(script, vec![selector.into(), text.into()])
                .await
                .is_ok_and(|found| found == true)
        };
        eventually(&format!("{selector} shows {text:?}"), shows).await;
    }

    /// Follows the first link or button under the element `id` that reads `label`.
    async fn press(&self, id: &str, label: &str) {
        let path =
            format!("//*[@id='{id}']//*[self::a or self::button][normalize-space()='{label}']");
        self.enter(Locator::XPath(&path), "").await;
    }

    /// All is done by keyboard. It returns once the next page has come.
    async fn enter(&self, locator: Locator<'_>, text: &str) {
        let element = self.client.wait().at_most(PATIENCE).for_element(locator).await.unwrap();
        element.send_keys(&format!("{text}{}", fantoccini::key::Key::Enter)).await.unwrap();
        eventually("the page changes", async || element.is_displayed().await.is_err()).await;
    }

    async fn go(&self, tab: &str) {
        self.enter(Locator::LinkText(tab), "").await;
    }

    async fn evaluate(&self, expression: &str) -> serde_json::Value {
        self.client.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = nix::sys::signal::killpg(Pid::from_raw(self.driver.id() as i32), Signal::SIGKILL);
    }
}

#[tokio::test]
async fn an_operator_signs_in_and_mends_dead_letters_rows_and_timers() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let (exchange, queue) = sandbox.route("good").await;
    let dlq = format!("{queue}.dlq");
    let console =
        Console::start(&sandbox, &["--token", TOKEN, "--queue", &queue, "--database-url", &db.url])
            .await;
    let browser = Browser::open(&console.url).await;
    browser.enter(Locator::Css("[name=token]"), "wrong").await;
    browser.until("main", "That is not the token").await;
    browser.enter(Locator::Css("[name=token]"), TOKEN).await;
    browser.until("#outbox", "no active relay").await;

    let message = |id: &str, key: &str| {
        Message::json(&json!({"note": MARKUP})).unwrap().id(id).to(&exchange, key)
    };
    db.enqueue([
        message("a", "late"),
        message("b", "never"),
        message("t", "good").delay(seconds(3600)).timer_key("order-7"),
    ])
    .await;
    let relay = tokio::spawn(
        Relay::new(&db.database, &sandbox.broker).max_attempts(1).run(std::future::pending()),
    );
    let slow = (0..30)
        .map(|n| dead_letter(&queue, format!("slow-{n}"), &format!("timed out after {n} s")));
    sandbox
        .send(slow.chain([
            dead_letter(&queue, "markup", MARKUP),
            dead_letter(&queue, "card", "bad card"),
        ]))
        .await;
    browser.until("#outbox", "relay active").await;
    browser.until(".charts .alarming strong", "32").await;

    browser.go("Dead letters").await;
    browser.go(&dlq).await;
    browser.press("main", "Look").await;
    browser.until("#sample", "32 of 32").await;
    browser.until("#groups", "timed out after # s").await;
    browser.press("list", "Next").await;
    browser.press("list", "markup").await;
    browser.until("#reason", MARKUP).await;
    browser.until("#body", "\"order\": 7").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length").await, 0);
    browser.press("main", "Drop").await;
    browser.press("main", "Drop").await;
    browser.until("#sample", "31 of 31").await;
    browser.enter(Locator::Css("[name=search]"), "BAD CARD").await;
    browser.press("list", "Replay").await;
    let mut tap = sandbox.tap(&queue).await;
    assert_eq!(tap.next().await.id, "card");
    browser.until("#sample", "30 of 30").await;

    browser.client.set_window_size(400, 800).await.unwrap();
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await, true);
    browser.press("groups", "Replay group").await;
    browser.press("main", "Replay group").await;
    browser.until("main", "No dead letters").await;
    assert!(tap.take(30).await.iter().all(|arrival| arrival.id.starts_with("slow")));

    sandbox.declare(Topology::new().bind(&exchange, "late", &queue)).await;
    browser.go("Parked rows").await;
    browser.press("list", "Retry").await;
    assert_eq!(tap.next().await.id, "a");
    browser.press("list", "#2 b").await;
    browser.until("#body", "<img src=x").await;
    browser.press("main", "Discard").await;
    browser.press("main", "Discard").await;
    browser.until("main", "Nothing is parked").await;
    browser.go("Timers").await;
    browser.enter(Locator::Css("[name=search]"), "order-7").await;
    browser.press("list", "Cancel").await;
    browser.press("main", "Cancel").await;
    db.until_empty().await;
    browser.go("Activity").await;
    browser.until("#list", "Discard row 2").await;
    relay.abort();
}
