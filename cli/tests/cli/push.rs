//! `surehop consume --url`, against a worker that answers as each message's body says.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use surehop_consumer::{Message, Queue, Topology};
use surehop_testkit::*;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::{file, refusal, surehop};

#[derive(Debug, Clone)]
struct Request {
    connection: usize,
    headers: HashMap<String, String>,
}

impl Request {
    fn id(&self) -> &str {
        &self.headers["surehop-message-id"]
    }
}

type Requests = Arc<Mutex<Vec<Request>>>;

struct Worker {
    url: String,
    requests: Requests,
    _serving: AbortOnDropHandle<()>,
}

impl Worker {
    async fn start() -> Self {
        Self::knowing("127.0.0.1:0", Requests::default()).await
    }

    async fn knowing(address: &str, requests: Requests) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let url = format!("http://{}/in", listener.local_addr().unwrap());
        let noted = requests.clone();
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            for number in 0.. {
                connections.spawn(serve(listener.accept().await.unwrap().0, number, noted.clone()));
            }
        });
        Self { url, requests, _serving: AbortOnDropHandle::new(serving) }
    }

    fn requests_for(&self, id: &str) -> Vec<Request> {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|request| request.id() == id).cloned().collect()
    }

    fn retry_counts(&self, id: &str) -> Vec<String> {
        self.requests_for(id)
            .iter()
            .map(|request| request.headers["surehop-retry-count"].clone())
            .collect()
    }

    async fn until_asked(&self, id: &str) -> Request {
        eventually(&format!("the worker gets {id}"), async || !self.requests_for(id).is_empty())
            .await;
        self.requests_for(id).remove(0)
    }
}

/// A body lists the answers to its tries between commas, and the last one repeats.
async fn serve(socket: TcpStream, connection: usize, requests: Requests) -> Option<()> {
    let mut socket = BufStream::new(socket);
    loop {
        let (mut headers, mut line) = (HashMap::new(), String::new());
        while line != "\r\n" {
            line.clear();
            socket.read_line(&mut line).await.ok().filter(|&read| read > 0)?;
            if let Some((name, value)) = line.split_once(':') {
                assert!(headers.insert(name.to_lowercase(), value.trim().to_owned()).is_none());
            }
        }
        let mut body = vec![0; headers["content-length"].parse().unwrap()];
        socket.read_exact(&mut body).await.ok()?;
        let tries = {
            let mut requests = requests.lock().unwrap();
            let id = headers["surehop-message-id"].clone();
            requests.push(Request { connection, headers });
            requests.iter().filter(|request| request.id() == id).count()
        };
        let answer = str::from_utf8(&body).unwrap().split(',').take(tries).last().unwrap();
        let reply = match answer {
            "hang up" => return None,
            "silence" => std::future::pending().await,
            "flood" => {
                socket.write_all(b"HTTP/1.1 422 No\r\n\r\n").await.ok()?;
                loop {
                    socket.write_all(&[b'x'; 65536]).await.ok()?;
                }
            }
            status => {
                format!("HTTP/1.1 {status}\r\nLocation: /in\r\nContent-Length: 7\r\n\r\nbecause")
            }
        };
        socket.write_all(reply.as_bytes()).await.ok()?;
        socket.flush().await.ok()?;
    }
}

fn answered(queue: &str, id: impl ToString, answers: &str) -> Message {
    Message::bytes(answers.to_owned()).id(id).to_queue(queue)
}

fn consume(sandbox: &Sandbox, queue: &str, url: &str, flags: &str) -> Process {
    Process::spawn(&mut surehop(
        sandbox,
        &format!("consume {queue} --url {url} --backoff 10ms {flags}"),
    ))
}

async fn dead_letters(sandbox: &Sandbox, queue: &str, count: usize) -> HashMap<String, String> {
    let dead = sandbox.tap(&format!("{queue}.dlq")).await.take(count).await;
    let why = |dead: &Arrival| {
        ["cause", "reason"]
            .map(|part| dead.headers.text(&format!("surehop-dead-{part}")).unwrap())
            .join(": ")
    };
    dead.iter().map(|dead| (dead.id.clone(), why(dead))).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_status_decides() {
    let (sandbox, worker) = (Sandbox::new().await, Worker::start().await);
    let queue = sandbox.queue("work").await;
    let answers = [
        ("ok", "201 Made"),
        ("invalid", "422 No"),
        ("broken", "500 Oh"),
        ("moved", "307 There"),
        ("slow", "silence"),
        ("flood", "flood"),
        ("busy", "429 Wait\r\nRetry-After: 1,503 Wait,200 Ok"),
        ("never", "503 Wait\r\nRetry-After: 99999"),
        ("killer", "hang up"),
    ];
    sandbox.send(answers.map(|(id, answers)| answered(&queue, id, answers))).await;
    let flags = "--max-retries 1 --timeout 3s --max-postponement 30m";
    let _process = consume(&sandbox, &queue, &worker.url, flags);

    let dead = dead_letters(&sandbox, &queue, 7).await;
    for (id, why, retry_counts) in [
        ("invalid", "fatal: HTTP 422 Unprocessable Entity: because", &["0"][..]),
        ("broken", "retries_exhausted: HTTP 500 Internal Server Error: because", &["0", "1"]),
        ("moved", "retries_exhausted: HTTP 307 Temporary Redirect, and no redirect", &["0", "1"]),
        ("slow", "retries_exhausted: the worker did not answer in 3s", &["0", "1"]),
        ("flood", "fatal: HTTP 422 Unprocessable Entity: xxx", &["0"]),
        ("never", "postponed_too_long: HTTP 503", &["0"]),
        ("killer", "retries_exhausted: the worker gave no answer", &["0", "0", "0", "0", "1"]),
    ] {
        assert!(dead[id].starts_with(why) && dead[id].len() < 2200, "{}", dead[id]);
        assert_eq!(worker.retry_counts(id), retry_counts, "{id}");
    }
    eventually("the busy one is through", async || worker.retry_counts("busy") == ["0"; 3]).await;
    assert_eq!(worker.retry_counts("ok"), ["0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateways_answer_costs_a_retry_only_while_others_get_through() {
    let (sandbox, worker) = (Sandbox::new().await, Worker::start().await);
    let queue = sandbox.queue("work").await;
    let _process = consume(&sandbox, &queue, &worker.url, "--max-retries 0");
    sandbox.send([answered(&queue, "outage", "502 Down,504 Slow,401 Stale,200 Ok")]).await;
    eventually("it is through", async || worker.retry_counts("outage") == ["0"; 4]).await;

    sandbox.send([answered(&queue, "culprit", "502 Down")]).await;
    worker.until_asked("culprit").await;
    sandbox.send([answered(&queue, "good", "200 Ok")]).await;
    let dead = dead_letters(&sandbox, &queue, 1).await;
    assert!(dead["culprit"].starts_with("retries_exhausted: HTTP 502"), "{dead:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_is_told_of_a_compressed_body_and_not_of_a_charset() {
    let (sandbox, worker) = (Sandbox::new().await, Worker::start().await);
    let queue = sandbox.queue("work").await;
    let _process = consume(&sandbox, &queue, &worker.url, "--max-retries 0");
    for (encoding, told) in [("GZIP", Some("gzip")), ("utf-8", None)] {
        let mut message = answered(&queue, encoding, "200 Ok");
        message.properties.content_encoding = Some(encoding.into());
        sandbox.send([message]).await;
        let Request { headers, .. } = worker.until_asked(encoding).await;
        assert_eq!(headers.get("content-encoding").map(String::as_str), told);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_port_that_accepts_nothing_is_an_outage_under_a_short_timeout() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = socket.listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    let _fills_the_backlog = TcpStream::connect(address).await.unwrap();
    sandbox.send([answered(&queue, "waits", "200 Ok")]).await;
    let process =
        consume(&sandbox, &queue, &format!("http://{address}"), "--timeout 4s --max-retries 0");
    process.until_output("cannot reach the worker").await;
    assert_eq!(sandbox.depth(&format!("{queue}.dlq")).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_gets_headers_as_text_and_a_token_that_is_rotated() {
    let (sandbox, worker) = (Sandbox::new().await, Worker::start().await);
    let (exchange, queue) = sandbox.route("work").await;
    sandbox.declare(Topology::new().bind(&exchange, "a b\r\nX: 100%é", &queue)).await;
    let mut hostile = Message::bytes("200 Ok").to(&exchange, "a b\r\nX: 100%é").id("i\r\nY: 1");
    hostile = hostile.header("Host", "\r\n😀\u{7f}").header("n", 7_i32).header("traceparent", "\n");
    hostile.properties.correlation_id = Some("ü".into());
    let token = file("\u{feff}first\r\n");
    sandbox.send([hostile.content_type("text/plain\r\nZ: 1").ordering_key("k")]).await;
    let _process =
        consume(&sandbox, &queue, &worker.url, &format!("--token-file {}", token.path().display()));

    let Request { headers, .. } = worker.until_asked("i%0D%0AY:%201").await;
    assert_eq!(headers["surehop-routing-key"], "a%20b%0D%0AX:%20100%25%C3%A9");
    let json = |name: &str| headers[name].parse::<Value>().unwrap();
    assert_eq!(
        json("surehop-headers"),
        json!({"Host": "\r\n😀\u{7f}", "n": 7, "traceparent": "\n"})
    );
    assert_eq!(json("surehop-properties")["correlation_id"], "ü");
    assert_eq!([&headers["surehop-exchange"], &headers["surehop-ordering-key"]], [&exchange, "k"]);
    assert_eq!(
        [&headers["content-type"], &headers["authorization"]],
        ["application/octet-stream", "Bearer first"]
    );
    assert!(
        ["x", "y", "z", "traceparent"].iter().all(|name| !headers.contains_key(*name)),
        "{headers:?}"
    );

    std::fs::write(&token, "second").unwrap();
    eventually("the token is read again", async || {
        let id = unique("message");
        sandbox.send([answered(&queue, &id, "200 Ok")]).await;
        worker.until_asked(&id).await.headers["authorization"] == "Bearer second"
    })
    .await;
    let requests = worker.requests.lock().unwrap();
    assert!(
        requests.last().unwrap().connection < requests.len() / 2,
        "connections are not kept alive"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_is_down_or_restarts_costs_no_retry_and_no_order() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue_with("work", |name| Queue::new(name).single_active_consumer()).await;
    let first = Worker::start().await;
    let (url, address) = (first.url.clone(), first.url[7..].replace("/in", ""));
    let cut_off = answered(&queue, "cut", "silence,200 Ok").ordering_key("k");
    let behind = (0..50).map(|n| answered(&queue, n, "200 Ok").ordering_key("k"));
    sandbox.send([cut_off].into_iter().chain(behind)).await;
    let process =
        consume(&sandbox, &queue, &url, "--skip-dead-letters --max-retries 0 --concurrency 4");
    first.until_asked("cut").await;
    let requests = first.requests.clone();
    drop(first);
    process.until_output("the worker gave no answer").await;
    process.until_output("cannot reach the worker").await;

    let second = Worker::knowing(&address, requests).await;
    second.until_asked("49").await;
    let ids = Vec::from_iter(
        second.requests.lock().unwrap().iter().map(|request| request.id().to_owned()),
    );
    assert_eq!(ids[..2], ["cut"; 2]);
    assert_eq!(ids[2..], Vec::from_iter((0..50).map(|n| n.to_string())));
    assert_eq!(sandbox.depth(&format!("{queue}.dlq")).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn https_trusts_only_the_given_authority() {
    let (sandbox, folder) = (Sandbox::new().await, tempfile::tempdir().unwrap());
    let (queue, certificates) = (sandbox.queue("work").await, Certificates::new(folder.path()));
    let script = "const [cert, key] = process.argv.slice(1).map((path) => fs.readFileSync(path));
        const server = https.createServer({ cert, key }, (request, response) => {
            console.log('got', request.headers['surehop-message-id']);
            response.end();
        }).listen(0, '127.0.0.1', () => console.log(server.address().port, 'listens'));";
    let worker =
        Process::spawn(node().args(["-e", script, &certificates.certificate, &certificates.key]));
    worker.until_output("listens").await;
    let url = format!("https://localhost:{}", worker.output().split(' ').next().unwrap());
    sandbox.send([answered(&queue, "secret", "")]).await;

    let mut suspicious = consume(&sandbox, &queue, &url, "--max-retries 0");
    suspicious.until_output("certificate").await;
    assert!(suspicious.end(Signal::SIGTERM).await.success() && !worker.output().contains("got"));
    let _trusting = consume(&sandbox, &queue, &url, &format!("--ca {}", certificates.authority));
    worker.until_output("got secret").await;
}

#[tokio::test]
async fn bad_settings_are_refused_before_any_message_is_taken() {
    let (sandbox, empty) = (Sandbox::new().await, file("\n"));
    let empty = empty.path().display();
    for (flags, named) in [
        ("--url localhost:8000".to_owned(), "http://"),
        ("--url http://127.0.0.1:1 --timeout 0s".to_owned(), "above zero"),
        ("--url http://127.0.0.1:1 --concurrency 16 --prefetch 1".to_owned(), "--prefetch 1"),
        ("--url http://127.0.0.1:1 --limit-key mail".to_owned(), "--limit-key needs"),
        ("--limit-by t --limit-for a=1/1s --limit-for a=2/1s -- true".to_owned(), "twice"),
        ("--url http://127.0.0.1:1 -- true".to_owned(), "cannot be used with"),
        (format!("--url http://127.0.0.1:1 --token-file {empty}"), "it is empty"),
        (format!("--url https://127.0.0.1:1 --ca {empty}"), "no PEM certificate"),
    ] {
        let output =
            refusal(&mut surehop(&sandbox, &format!("consume {} {flags}", sandbox.name("q"))))
                .await;
        assert!(output.contains(named), "{output}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_refuses_everything_is_left_in_peace() {
    let (sandbox, worker) = (Sandbox::new().await, Worker::start().await);
    let queue = sandbox.queue("work").await;
    sandbox.send((0..500).map(|id| answered(&queue, id, "429 No\r\nRetry-After: 60"))).await;
    let consumer = consume(&sandbox, &queue, &worker.url, "--concurrency 1");
    consumer.until_output("wait for an outage").await;
    let (began, asked) = (tokio::time::Instant::now(), worker.requests.lock().unwrap().len());
    worker.until_asked(&(asked + 1).to_string()).await;
    assert!(asked < 25 && began.elapsed() >= seconds(3), "{asked}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_path_that_every_message_meets_costs_no_retries() {
    let (sandbox, worker) = (Sandbox::new().await, Worker::start().await);
    let queue = sandbox.queue("work").await;
    sandbox.send((0..8).map(|id| answered(&queue, id, "404,404,404,200"))).await;
    let _consumer = consume(&sandbox, &queue, &worker.url, "--max-retries 2");
    eventually("one gets through", async || {
        (0..8).any(|id| worker.retry_counts(&id.to_string()).len() == 4)
    })
    .await;
    assert_eq!(worker.retry_counts("1")[..2], ["0", "0"]);
    assert_eq!(worker.until_asked("1").await.headers["surehop-digest"].len(), 16);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_worker_or_a_proxy_with_no_backend_parks_nothing() {
    let sandbox = Sandbox::new().await;
    let outlast = async |name: &str, answers: &str| {
        let (queue, worker) = (sandbox.queue(name).await, Worker::start().await);
        sandbox.send((0..2).map(|id| answered(&queue, id, &format!("{answers},200 Ok")))).await;
        let _consumer = consume(&sandbox, &queue, &worker.url, "--max-retries 1 --timeout 1s");
        let tries = answers.split(',').count() + 1;
        eventually(&format!("one outlasts {answers}"), async || {
            ["0", "1"].iter().any(|id| worker.retry_counts(id).len() == tries)
        })
        .await;
    };
    let closing = ["hang up"; 6].join(",");
    tokio::join!(
        outlast("frozen", "silence,silence,silence"),
        outlast("closing", &closing),
        outlast("mixed", "404,503,404,503,404"),
        outlast("later", "413 Big\r\nRetry-After: 1,500 Oh\r\nRetry-After: 1"),
    );
}
