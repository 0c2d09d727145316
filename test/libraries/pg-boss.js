// A small pg-boss application on DATABASE_URL:
//
//   node pg-boss.js PACKAGE migrate | work | add | pause | resume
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

await {
  migrate: () => boss.createQueue("mail"),
  work: () => boss.work("mail", { pollingIntervalSeconds: 0.5 }, async () => console.log("handled")),
  add: () => boss.send("mail", {}),
  pause: () => boss.pauseQueue("mail"),
  resume: () => boss.resumeQueue("mail"),
}[verb]();
if (!working) process.exit();
