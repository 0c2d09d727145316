// Applies the migrations in a directory with Drizzle's migrator.
import { drizzle } from "drizzle-orm/node-postgres";
import { migrate } from "drizzle-orm/node-postgres/migrator";

const db = drizzle(process.env.DATABASE_URL);
await migrate(db, { migrationsFolder: process.argv[2] });
await db.$client.end();
