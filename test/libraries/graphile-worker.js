// A small graphile-worker application on DATABASE_URL:
//
//   node graphile-worker.js PACKAGE migrate | work | work-eagerly | add | add-endless
const [name, verb] = process.argv.slice(2);
const { addJobAdhoc, run, runMigrations } = await import(name);
const options = { connectionString: process.env.DATABASE_URL };
const tenant = "acme";

async function mail(payload) {
  if (payload.endless) {
    console.log("started");
    await new Promise(() => {});
  }
  console.log("handled");
}

await {
  migrate: () => runMigrations(options),
  work: () => run({ ...options, taskList: { mail } }),
  "work-eagerly": () => run({ ...options, pollInterval: 200, taskList: { mail } }),
  add: () => addJobAdhoc(options, "mail", { tenant }),
  "add-endless": () => addJobAdhoc(options, "mail", { tenant, endless: true }),
}[verb]();
