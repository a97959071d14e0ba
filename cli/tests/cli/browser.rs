//! The console's main flows, in headless Chromium.

use fantoccini::actions::{InputSource, KeyAction, KeyActions};
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use nix::unistd::{Pid, geteuid};
use serde_json::json;
use surehop_consumer::{Message, Topology};
use surehop_outbox_relay::Relay;
use surehop_testkit::*;

use crate::console::{Console, TOKEN};
use crate::dead_letter;

const TIMER_KEY: &str = "reminder_for_the_unpaid_order_0123456789abcde";
const MARKUP: &str = "<img src=x onerror=alert(1)> \"&";

struct Browser {
    client: Client,
    driver: Process,
    _profile: tempfile::TempDir,
}

impl Browser {
    async fn open(url: &str, width: u32) -> Self {
        let profile = tempfile::tempdir().unwrap();
        // Left to itself, it takes a port that is free for IPv6, and ends if IPv4 has that in use.
        let (port, _claim) = claim_ports();
        let mut driver = Process::command("chromedriver");
        let driver = Process::spawn(driver.arg(format!("--port={port}")).process_group(0));
        driver.until_output("successfully on port ").await;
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
        client.set_window_size(width, 900).await.unwrap();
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
        self.assert_fits_and_shows_no_markup().await;
    }

    /// For a button that is drawn anew while it has the focus.
    async fn enter_where_the_focus_is(&self) {
        let value = fantoccini::key::Key::Enter.into();
        let keys = KeyActions::new("keys".into())
            .then(KeyAction::Down { value })
            .then(KeyAction::Up { value });
        self.client.perform_actions(keys).await.unwrap();
    }

    async fn tick(&self, name: &str) {
        let selector = format!("[aria-label='Tick {name}']");
        self.client.find(Locator::Css(&selector)).await.unwrap().send_keys(" ").await.unwrap();
    }

    async fn assert_fits_and_shows_no_markup(&self) {
        let is_sound = "document.documentElement.scrollWidth <= innerWidth && !document.querySelector('main img')";
        assert_eq!(
            self.evaluate(is_sound).await,
            true,
            "{}",
            self.client.current_url().await.unwrap()
        );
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
async fn an_operator_mends_dead_letters_rows_and_timers_at_a_desk() {
    mend_everything(1280).await;
}

#[tokio::test]
async fn an_operator_mends_dead_letters_rows_and_timers_on_a_phone() {
    mend_everything(400).await;
}

#[tokio::test]
async fn an_overview_that_stands_still_shows_its_age() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Sqlite).await);
    let console = Console::start(&sandbox, &["--database-url", &db.url]).await;
    let link = format!("{}/login#{}", console.url, console.token.as_ref().unwrap());
    let browser = Browser::open(&link, 1280).await;
    browser.until("#outbox", "no active relay").await;
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('#outbox'))").await;
    browser.until("#age:not([hidden])", "seconds old").await;
    browser.evaluate("getSelection().empty()").await;
    browser.until("#age[hidden]", "").await;
    drop(console);
    browser.until("#offline:not([hidden])", "does not answer").await;
}

async fn mend_everything(width: u32) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let (exchange, queue) = sandbox.route("good").await;
    let dlq = format!("{queue}.dlq");
    let console =
        Console::start(&sandbox, &["--token", TOKEN, "--queue", &queue, "--database-url", &db.url])
            .await;
    let browser = Browser::open(&format!("{}/timers?search=none", console.url), width).await;
    browser.enter(Locator::Css("[name=token]"), "wrong").await;
    browser.until("main", "That is not the token").await;
    browser
        .enter(Locator::Css("[name=token]"), &format!("{TOKEN}{}Ada", fantoccini::key::Key::Tab))
        .await;
    browser.until("#list", "Nothing matches").await;
    browser.go("Overview").await;
    browser.until("#outbox", "no active relay").await;

    let message = |id: &str, key: &str| {
        Message::json(&json!({"note": MARKUP})).unwrap().id(id).to(&exchange, key)
    };
    db.enqueue([
        message("a", "late"),
        message("b", "never"),
        message("t", "good").delay(seconds(3600)).timer_key(TIMER_KEY),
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

    browser.until("#live", TIMER_KEY).await;
    browser.assert_fits_and_shows_no_markup().await;

    browser.enter(Locator::Css("[name=q]"), "markup").await;
    browser.until("#story", MARKUP).await;
    browser.press("story", "Open").await;
    browser.until("#reason", MARKUP).await;
    browser.until("#body", "\"order\": 7").await;
    browser.press("main", "Drop").await;
    browser.press("main", "Drop").await;
    browser.until("#job", "1 done").await;
    browser.client.back().await.unwrap();
    browser.client.refresh().await.unwrap();
    browser.until("main", "ordered already").await;

    browser.go("Dead letters").await;
    browser.go(&dlq).await;
    browser.press("main", "Look").await;
    browser.until("#sample", "31 of 31").await;
    browser.until("#groups", "timed out after # s").await;
    browser.press("list", "Next").await;
    browser.until("#list", "bad card").await;
    browser.enter(Locator::Css("[name=search]"), "BAD CARD").await;
    browser.press("list", "card").await;
    browser.press("main", "Edit and replay").await;
    browser.client.find(Locator::Css("textarea")).await.unwrap().send_keys("\n").await.unwrap();
    browser.press("main", "Replay with this body").await;
    let mut tap = sandbox.tap(&queue).await;
    assert!(tap.next().await.text().contains('\n'));
    assert_eq!(browser.evaluate("document.querySelector('[name=search]').value").await, "BAD CARD");

    browser.press("search", "Clear").await;
    browser.until("#sample", "30 of 30").await;
    for name in ["slow-1", "slow-3"] {
        browser.tick(name).await;
    }
    browser.press("list", "Replay ticked").await;
    browser.until("h1", "Replay 2 ticked dead letters").await;
    browser.press("main", "Replay ticked").await;
    assert_eq!([tap.next().await.message.id, tap.next().await.message.id], ["slow-1", "slow-3"]);
    browser.until("#sample", "28 of 28").await;
    browser.press("groups", "Replay group").await;
    browser.enter(Locator::Css("[name=pace]"), "1").await;
    browser.evaluate("document.querySelector('#job button').focus()").await;
    browser.until("#job", "done").await;
    browser.enter_where_the_focus_is().await;
    browser.until("#job", "stopped").await;
    browser.until("main", "Not looked into yet").await;
    browser.press("main", "Look").await;
    browser.press("main", "Replay all").await;
    browser.press("main", "Replay all").await;
    browser.until("main", "No dead letters").await;
    assert_eq!(tap.take_distinct(28).await.1, 0);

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
    browser.press("list", "Delete timer").await;
    browser.until("h1", TIMER_KEY).await;
    browser.press("main", "Delete timer").await;
    db.until_empty().await;
    browser.go("Activity").await;
    browser.until("#list", "Discard row 2").await;
    browser.until("#list", "Ada, session").await;
    browser.press("session", "Sign out").await;
    browser.go("Activity").await;
    browser.until("h1", "Sign in").await;
    relay.abort();
}
