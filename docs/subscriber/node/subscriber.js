// Prints a line when one of blindspot's incidents opens or ends. Its consumer is
// durable, so it carries on where it stopped and misses none.
//
//   npm install && NATS_URL=$(cat "$DATA_DIR/nats.url") node subscriber.js
import { AckPolicy, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

// This client ignores a login in the URL, which the server answers with "Authorization Violation".
const url = new URL(process.env.NATS_URL);
const [user, pass] = [url.username, url.password].map(decodeURIComponent);
const login = pass ? { user, pass } : { token: user || undefined };
const tls = url.protocol === "tls:" ? {} : undefined;
const connection = await connect({ servers: url.host, ...login, tls, maxReconnectAttempts: -1 });

const manager = await jetstreamManager(connection, { timeout: 30_000 }); // the server may wait for its disk
await manager.consumers.add("BLINDSPOT", {
  durable_name: "example-node",
  filter_subject: "blindspot.state.*",
  ack_policy: AckPolicy.Explicit,
  max_ack_pending: 1, // strictly in order
});
const consumer = await manager.jetstream().consumers.get("BLINDSPOT", "example-node");
const messages = await consumer.consume();
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => messages.stop());
}

for await (const message of messages) {
  const { subject: queue, data } = message.json();
  if (data.phase === "opened" && !data.drill) {
    console.log(`${queue} is ${data.state}: ${JSON.stringify(data.cause?.summary)}`);
  } else if (data.phase === "resolved" && !data.drill) {
    console.log(`${queue}: incident ${data.incident} is over`);
  }
  message.ack(); // if this is lost, the event comes again, with the same ID
}
await connection.drain();
