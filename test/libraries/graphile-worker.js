// A small graphile-worker application on DATABASE_URL:
//
//   node graphile-worker.js PACKAGE migrate | work | add
const [name, verb] = process.argv.slice(2);
const { addJobAdhoc, run, runMigrations } = await import(name);
const options = { connectionString: process.env.DATABASE_URL };

await {
  migrate: () => runMigrations(options),
  work: () => run({ ...options, pollInterval: 200, taskList: { mail: () => console.log("handled") } }),
  add: () => addJobAdhoc(options, "mail", {}),
}[verb]();
