//! The console's guards, over plain HTTP.

use reqwest::{Client, RequestBuilder, StatusCode};
use surehop_testkit::*;

use crate::{dead_letter, refusal, surehop};

pub const TOKEN: &str = "a token; of twenty";

pub struct Console {
    pub process: Process,
    /// Without a slash at its end.
    pub url: String,
}

impl Console {
    pub async fn start(sandbox: &Sandbox, flags: &[&str]) -> Self {
        let process = Process::spawn(surehop(sandbox, "console --listen 127.0.0.1:0").args(flags));
        process.until_output("/\n").await;
        let url = process
            .output()
            .split_whitespace()
            .find(|word| word.starts_with("http://"))
            .unwrap()
            .trim_end_matches('/')
            .into();
        Self { process, url }
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        client().get(format!("{}{path}", self.url))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        client().post(format!("{}{path}", self.url))
    }
}

fn client() -> Client {
    surehop_core::internal::install_crypto_provider();
    Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(PATIENCE)
        .build()
        .unwrap()
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn it_is_not_opened_to_others_without_a_good_token() {
    let sandbox = Sandbox::new().await;
    for (flags, named) in [
        ("--listen 0.0.0.0:0", "needs a token"),
        ("--host ops.test", "needs a token"),
        ("--token short", "at least 16"),
    ] {
        assert!(refusal(&mut surehop(&sandbox, &format!("console {flags}"))).await.contains(named));
    }
    let console = Console::start(&sandbox, &["--token", TOKEN, "--host", "ops.test"]).await;
    assert_eq!(status(console.get("/metrics")).await, 401);
    assert_eq!(status(console.get("/").bearer_auth("a token; of twentx")).await, 401);
    assert_eq!(status(console.get("/").header("cookie", "surehop_console=")).await, 401);
    assert_eq!(
        status(console.get("/").bearer_auth(TOKEN).header("host", "OPS.test:80")).await,
        200
    );
    assert_eq!(status(console.get("/").bearer_auth(TOKEN).header("host", "other.test")).await, 403);
}

#[tokio::test]
async fn only_a_post_from_its_own_pages_changes_anything_and_that_is_logged() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let (dlq, console) =
        (format!("{queue}.dlq"), Console::start(&sandbox, &["--queue", &queue]).await);
    let read_only = Console::start(&sandbox, &["--read-only"]).await;
    sandbox.send([dead_letter(&queue, 1, "no")]).await;
    let (drop, own) = (format!("/act?action=Drop&queue={dlq}"), &console.url);
    for (request, refused) in [
        (console.get(&drop), StatusCode::METHOD_NOT_ALLOWED),
        (console.get("/").header("host", "rebound.test"), StatusCode::FORBIDDEN),
        (console.post(&drop), StatusCode::FORBIDDEN),
        (console.post(&drop).header("origin", "null"), StatusCode::FORBIDDEN),
        (console.post(&drop).header("origin", &read_only.url), StatusCode::FORBIDDEN),
        (
            console.post(&drop).header("origin", own).body("x".repeat(20_000)),
            StatusCode::PAYLOAD_TOO_LARGE,
        ),
        (console.post(&format!("{drop}&mesage=1")).header("origin", own), StatusCode::BAD_REQUEST),
        (console.get(&format!("/parked?search={}", "x".repeat(9000))), StatusCode::URI_TOO_LONG),
        (read_only.post(&drop).header("origin", &read_only.url), StatusCode::FORBIDDEN),
    ] {
        assert_eq!(status(request).await, refused);
    }
    for path in ["/".into(), format!("/dead-letters?queue={dlq}"), drop.replace("act?", "confirm?")]
    {
        let response = console.get(&path).send().await.unwrap();
        assert!(
            response.headers()["content-security-policy"]
                .to_str()
                .unwrap()
                .starts_with("default-src 'none'")
        );
        assert_eq!(response.status(), 200);
    }
    assert!(!console.process.output().contains("action") && sandbox.depth(&dlq).await == 1);
    assert_eq!(status(console.post(&drop).header("origin", own)).await, 303);
    console.process.until_output("the action is done").await;
    assert!(console.process.output().contains(&format!("Drop every dead letter in {dlq}")));
    sandbox.until_depth(&dlq, 0).await;
}
