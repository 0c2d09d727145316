// A small pg-boss application on DATABASE_URL:
//
//   node pg-boss.js PACKAGE migrate | work | work-eagerly | add | add-flaky | add-doomed | add-endless | pause | resume
const [name, verb] = process.argv.slice(2);
const library = await import(name);
const PgBoss = library.PgBoss ?? library.default; // the latter in version 10

const working = verb.startsWith("work");
const boss = new PgBoss({
  connectionString: process.env.DATABASE_URL,
  migrate: verb === "migrate",
  supervise: working,
  schedule: false,
});
boss.on("error", console.error);
await boss.start();

const tenant = "acme";

// A flaky job fails the first time that it runs.
const tried = new Set();
async function handle([job]) {
  if (job.data.flaky && !tried.has(job.id)) {
    tried.add(job.id);
    throw new Error("flaky");
  }
  if (job.data.endless) {
    console.log("started");
    await new Promise(() => {});
  }
  console.log("handled");
}

await {
  migrate: () => boss.createQueue("mail").then(() => boss.createQueue("dead")),
  work: () => boss.work("mail", handle),
  "work-eagerly": () => boss.work("mail", { pollingIntervalSeconds: 0.5 }, handle),
  add: () => boss.send("mail", { tenant }),
  "add-flaky": () => boss.send("mail", { flaky: true }, { retryLimit: 1, retryDelay: 0 }),
  "add-doomed": () => boss.send("mail", { flaky: true }, { retryLimit: 0, deadLetter: "dead" }),
  "add-endless": () => boss.send("mail", { tenant, endless: true }),
  pause: () => boss.pauseQueue("mail"),
  resume: () => boss.resumeQueue("mail"),
}[verb]();
if (!working) process.exit();
