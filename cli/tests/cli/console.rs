//! The console's guards, over plain HTTP.

use reqwest::{Client, RequestBuilder, StatusCode};
use surehop_testkit::*;
use tokio::process::Command;

use crate::{dead_letter, refusal, surehop};

pub const TOKEN: &str = "a token; of twenty";

pub struct Console {
    pub process: Process,
    /// Without a slash at its end.
    pub url: String,
    /// The one that it has made, if it was given none.
    pub token: Option<String>,
}

impl Console {
    pub async fn start(sandbox: &Sandbox, flags: &[&str]) -> Self {
        Self::run(surehop(sandbox, "console").args(flags)).await
    }

    pub async fn run(command: &mut Command) -> Self {
        let process = Process::spawn(command.args(["--listen", "127.0.0.1:0"]));
        process.until_output("/\n").await;
        let output = process.output();
        let mut links = output.split_whitespace().filter(|word| word.starts_with("http://"));
        let url = links.clone().find_map(|link| link.strip_suffix('/')).unwrap().into();
        let token = links.find_map(|link| Some(link.split_once('#')?.1.into()));
        Self { process, url, token }
    }

    fn request(&self, method: reqwest::Method, path: &str) -> RequestBuilder {
        let request = client().request(method, format!("{}{path}", self.url));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(reqwest::Method::GET, path)
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(reqwest::Method::POST, path)
    }

    /// Follows redirects, and waits for a job that the page shows to end.
    pub async fn page(&self, path: &str) -> String {
        let (mut path, mut page) = (path.to_owned(), String::new());
        eventually("the page stands still", async || {
            let answer = self.get(&path).send().await.unwrap();
            if answer.status().is_redirection() {
                path = location(&answer);
                return false;
            }
            page = answer.text().await.unwrap();
            !page.contains("data-running")
        })
        .await;
        page
    }

    pub async fn until_page(&self, path: &str, text: &str) {
        let shows =
            async || self.get(path).send().await.unwrap().text().await.unwrap().contains(text);
        eventually(&format!("{path} shows {text:?}"), shows).await;
    }

    /// Sends a form, and gives the link that it leads to.
    pub async fn submit(&self, path: &str, form: &[(&str, &str)]) -> String {
        let answer =
            with_form(self.post(path).header("origin", &self.url), form).send().await.unwrap();
        assert_eq!(answer.status(), 303, "{}", answer.text().await.unwrap());
        location(&answer)
    }

    /// Follows the button `label` on a list, and gives its question and where the answer goes.
    pub async fn ask(&self, list: &str, label: &str) -> (String, String) {
        let question = self.page(&target(&self.page(list).await, label)).await;
        (between(&question, "<h1>", "</h1>"), between(&question, "method=\"post\" action=\"", "\""))
    }
}

/// Where the first link or form that reads `label` leads.
pub fn target(page: &str, label: &str) -> String {
    let (before, _) =
        page.split_once(&format!(">{label}</")).unwrap_or_else(|| panic!("{label}: {page}"));
    let start =
        [" href=\"", " action=\""].map(|attribute| before.rfind(attribute)).into_iter().max();
    between(&before[start.flatten().unwrap()..], "\"", "\"")
}

pub fn between(page: &str, start: &str, end: &str) -> String {
    let (_, rest) = page.split_once(start).unwrap_or_else(|| panic!("{start}: {page}"));
    rest.split_once(end).unwrap().0.replace("&#38;", "&").replace("&amp;", "&")
}

#[track_caller]
pub fn assert_shows(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "{text:?} is not in {page}");
    }
}

pub fn with_form(request: RequestBuilder, form: &[(&str, &str)]) -> RequestBuilder {
    request
        .header("content-type", "application/x-www-form-urlencoded")
        .body(serde_urlencoded::to_string(form).unwrap())
}

fn location(answer: &reqwest::Response) -> String {
    answer.headers()["location"].to_str().unwrap().to_owned()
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

pub async fn status(request: RequestBuilder) -> u16 {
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
        (client().post(format!("{own}{drop}")), StatusCode::FORBIDDEN),
        (client().post(format!("{own}{drop}")).header("origin", own), StatusCode::UNAUTHORIZED),
        (client().get(format!("{own}/dead-letters?queue={dlq}")), StatusCode::UNAUTHORIZED),
        (console.post(&drop).header("origin", "null"), StatusCode::FORBIDDEN),
        (console.post(&drop).header("origin", &read_only.url), StatusCode::FORBIDDEN),
        (
            console.post(&drop).header("origin", own).body("x".repeat(20_000)),
            StatusCode::PAYLOAD_TOO_LARGE,
        ),
        (console.post(&format!("{drop}&mesage=1")).header("origin", own), StatusCode::BAD_REQUEST),
        (console.get(&format!("/parked?search={}", "x".repeat(9000))), StatusCode::URI_TOO_LONG),
        (
            console
                .get("/find?q=1")
                .header("sec-fetch-site", "cross-site")
                .header("sec-fetch-dest", "image"),
            StatusCode::FORBIDDEN,
        ),
        (console.post(&format!("{drop}&picked=")).header("origin", own), StatusCode::BAD_REQUEST),
        (
            console.post(&format!("{drop}&from=yesterday")).header("origin", own),
            StatusCode::BAD_REQUEST,
        ),
        (console.post(&format!("{drop}&once=unknown")).header("origin", own), StatusCode::CONFLICT),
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

#[tokio::test]
async fn behind_a_proxy_each_sign_in_has_a_session_that_ends() {
    let sandbox = Sandbox::new().await;
    let mut console = Console::start(&sandbox, &["--token", TOKEN, "--host", "ops.test"]).await;
    let proxy = Proxy::to(&console.url).await;
    console.url = proxy.url.trim_end_matches('/').into();
    let from = |request: RequestBuilder, host: &str| {
        request.header("host", host).header("origin", format!("https://{host}"))
    };
    let sign_in = async |host, next| {
        let form = [("token", TOKEN), ("next", next)];
        let answer = with_form(from(console.post("/login"), host), &form).send().await.unwrap();
        let cookie = answer.headers()["set-cookie"].to_str().unwrap();
        assert_shows(cookie, &["HttpOnly", "Secure"]);
        (cookie.split(';').next().unwrap().to_owned(), location(&answer))
    };
    let opens = async |cookie: &str| {
        status(from(console.get("/"), "ops.test").header("cookie", cookie)).await == 200
    };

    let wanted =
        from(console.get("/parked?search=a%20b"), "ops.test").header("accept", "text/html");
    assert_eq!(location(&wanted.send().await.unwrap()), "/login?next=%2Fparked%3Fsearch%3Da%2520b");
    let (first, next) = sign_in("ops.test", "/parked?search=a%20b").await;
    let (second, elsewhere) = sign_in("ops.test", "//other.test").await;
    assert_eq!([next, elsewhere], ["/parked?search=a%20b", "/"]);
    let (on_another_port, _) = sign_in("ops.test:8471", "/").await;
    assert_ne!(first.split('=').next(), on_another_port.split('=').next());
    assert!(opens(&format!("{on_another_port}; {first}")).await);

    assert_eq!(
        status(from(console.post("/logout"), "ops.test").header("cookie", &first)).await,
        303
    );
    assert!(!opens(&first).await && opens(&second).await);
}

#[tokio::test]
async fn the_overview_says_when_its_servers_do_not_answer() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let (database, broker) = (Proxy::to(&db.url).await, Proxy::to(&sandbox.url).await);
    let queue = sandbox.queue("work").await;
    let console = Console::start(
        &sandbox,
        &["--queue", &queue, "--database-url", &database.url, "--amqp-url", &broker.url],
    )
    .await;
    console.until_page("/live", "Nothing is sent until").await;
    database.set(Link::Stalled);
    console.until_page("/live", "has not answered since").await;
    assert_shows(&console.page("/live").await, &["old figures", "as of "]);
    database.restore();
    broker.set(Link::Cut);
    console.until_page("/live", "stands by while it cannot reach the broker").await;
    let letters = console.page(&format!("/dead-letters?queue={queue}.dlq")).await;
    assert!(
        letters.contains("does not answer") && !letters.contains("No dead letters"),
        "{letters}"
    );
    assert_shows(&console.page("/row/abc").await, &["its address needs a number"]);
}
