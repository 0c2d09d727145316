// A small pg-boss application on DATABASE_URL:
//
//   node pg-boss.js PACKAGE migrate | work | add | add-flaky | pause | resume
const [name, verb] = process.argv.slice(2);
const library = await import(name);
const PgBoss = library.PgBoss ?? library.default; // the latter in version 10

const working = verb === "work";
const boss = new PgBoss({
  connectionString: process.env.DATABASE_URL,
  migrate: verb === "migrate",
  supervise: working,
  schedule: false,
});
boss.on("error", console.error);
await boss.start();

// A flaky job fails the first time that it runs.
const tried = new Set();
async function handle([job]) {
  if (job.data.flaky && !tried.has(job.id)) {
    tried.add(job.id);
    throw new Error("flaky");
  }
  console.log("handled");
}

await {
  migrate: () => boss.createQueue("mail"),
  work: () => boss.work("mail", { pollingIntervalSeconds: 0.5 }, handle),
  add: () => boss.send("mail", {}),
  "add-flaky": () => boss.send("mail", { flaky: true }, { retryLimit: 1, retryDelay: 0 }),
  pause: () => boss.pauseQueue("mail"),
  resume: () => boss.resumeQueue("mail"),
}[verb]();
if (!working) process.exit();
