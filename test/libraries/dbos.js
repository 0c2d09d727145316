// A small DBOS application on DATABASE_URL:
//
//   node dbos.js migrate | work-eagerly | add | add-endless
import { DBOS, DBOSClient } from "@dbos-inc/dbos-sdk";

const verb = process.argv.at(-1);
const systemDatabaseUrl = process.env.DATABASE_URL;

if (verb.startsWith("add")) {
  const client = await DBOSClient.create({ systemDatabaseUrl });
  await client.enqueue({ queueName: "mail", workflowName: "mail" }, verb === "add-endless");
  process.exit();
}

DBOS.registerWorkflow(
  async (endless) => {
    if (endless) {
      console.log("started");
      await new Promise(() => {});
    }
    await DBOS.runStep(async () => console.log("handled"), { name: "send" });
  },
  { name: "mail" },
);
DBOS.setConfig({ name: "mailer", systemDatabaseUrl, runMigrations: verb === "migrate" });
await DBOS.launch();
await DBOS.registerQueue("mail", { globalConcurrency: 1, minPollingIntervalMs: 200 });
if (verb === "migrate") process.exit();
