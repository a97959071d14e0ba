// node amqplib_peer.js URL QUEUE DECLARATIONS: declares as the docs say, and sends with no options.
const [url, queue, declarations] = process.argv.slice(2);
const declare = new (async () => {}).constructor("channel", "queue", declarations);

require("amqplib")
  .connect(url)
  .then(async (connection) => {
    const channel = await connection.createConfirmChannel();
    await declare(channel, queue);
    channel.sendToQueue(queue, Buffer.from("7"));
    await channel.waitForConfirms();
    await connection.close();
  });
