// The unpaid order that closes itself, with nothing but node-postgres and an HTTP server.
//
//     DATABASE_URL=postgres://... node shop.js PORT SECONDS_TO_PAY [QUEUE]
//
// docs/languages.md shows what runs beside it.

const { createServer } = require("node:http");
const { text } = require("node:stream/consumers");
const { Pool } = require("pg");

const [port, secondsToPay, queue = "orders.timeout"] = process.argv.slice(2);
const CONSUMER = "close-orders";
const pool = new Pool({ connectionString: process.env.DATABASE_URL, connectionTimeoutMillis: 5000 });
pool.on("error", (error) => console.error("an idle connection broke:", error.message));

/** A request that no retry would help. */
class Invalid extends Error {}

/** @param {(tx: import("pg").PoolClient) => Promise<string>} work */
async function transaction(work) {
  const tx = await pool.connect();
  try {
    await tx.query("BEGIN");
    const answer = await work(tx);
    await tx.query("COMMIT");
    tx.release();
    return answer;
  } catch (error) {
    tx.release(true); // Closing the connection rolls back.
    throw error;
  }
}

/** @param {import("pg").PoolClient} tx @param {string} order */
async function place(tx, order) {
  await tx.query("INSERT INTO orders VALUES ($1, 'unpaid')", [order]);
  await tx.query("SELECT surehop_outbox_enqueue('', $1, $2, delay => $3, timer_key => $4)", [
    queue,
    JSON.stringify({ order }),
    `${secondsToPay} seconds`,
    `order-${order}`,
  ]);
  return "placed";
}

/** @param {import("pg").PoolClient} tx @param {string} order */
async function pay(tx, order) {
  const update = "UPDATE orders SET status = 'paid' WHERE id = $1 AND status = 'unpaid'";
  if ((await tx.query(update, [order])).rowCount === 0) return "not open";
  // If it is too late, the timeout finds the order paid, and leaves it.
  const { rows } = await tx.query("SELECT surehop_outbox_cancel($1) AS in_time", [`order-${order}`]);
  return rows[0].in_time ? "paid, and its timeout is cancelled" : "paid";
}

/** @param {import("pg").PoolClient} tx @param {string} messageId @param {string} digest @param {string} order */
async function closeIfUnpaid(tx, messageId, digest, order) {
  const claim = "SELECT surehop_inbox_claim_message($1, $2, $3) AS first";
  const { rows } = await tx.query(claim, [CONSUMER, messageId, digest]);
  if (!rows[0].first) return "a duplicate";
  await tx.query("UPDATE orders SET status = 'closed' WHERE id = $1 AND status = 'unpaid'", [order]);
  return "handled";
}

async function keepInboxClean() {
  const step = pool.query("SELECT surehop_inbox_clean($1)::int AS deleted", [CONSUMER]);
  const deleted = await step.then(({ rows }) => rows[0].deleted, console.error);
  setTimeout(keepInboxClean, deleted === 1000 ? 0 : 60_000);
}

/** @param {import("node:http").IncomingMessage} request */
async function route(request) {
  const body = await text(request);
  const [, order, payment] = /^\/orders\/(\d+)(\/payment)?$/.exec(request.url ?? "") ?? [];
  if (order) return transaction((tx) => (payment ? pay : place)(tx, order));
  if (request.url !== "/timeouts") throw new Invalid(`no such path: ${request.url}`);
  const messageId = decodeURIComponent(String(request.headers["surehop-message-id"] ?? ""));
  const digest = String(request.headers["surehop-digest"]);
  return transaction((tx) => closeIfUnpaid(tx, messageId, digest, JSON.parse(body).order));
}

/** @param {Error & { code?: string }} error */
function statusFor(error) {
  if (error instanceof Invalid || error instanceof SyntaxError || error.code?.startsWith("22")) return 422;
  // The database is down, so this uses no retry.
  return /^(ECONN|08|53|57)/.test(error.code ?? "") ? 503 : 500;
}

async function main() {
  await pool.query("CREATE TABLE IF NOT EXISTS orders (id bigint PRIMARY KEY, status text)");
  await keepInboxClean();
  const server = createServer((request, response) =>
    route(request).then(
      (answer) => response.end(`${answer}\n`),
      (error) => response.writeHead(statusFor(error)).end(`${error}\n`),
    ),
  );
  server.listen(Number(port), "127.0.0.1", () => {
    const address = /** @type {import("node:net").AddressInfo} */ (server.address());
    console.log(`listening on http://127.0.0.1:${address.port}`);
  });
}

main();
