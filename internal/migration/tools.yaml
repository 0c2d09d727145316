# The history tables of migration tools. A table belongs to the first entry that it fits.
#
#   table, schema     its default name, and its schema if the tool has one of its own
#   reads             the columns that name and applied use; the watcher is granted these
#   also_has          other columns by which it is recognised
#   name              SQL for a migration's name
#   applied           SQL that is false for a row of a failed, unfinished or undone migration
#   own_transaction   the tool never writes the row in the migration's transaction
#   target            the table holds only the current version
#
# Every tool writes a migration's row, or marks it as applied, after its statements.

- tool: Supabase CLI
  table: schema_migrations
  schema: supabase_migrations
  reads: [version, name]
  also_has: [statements]
  name: concat_ws('_', version, nullif(name::text, ''))

- tool: golang-migrate
  table: schema_migrations
  reads: [version, dirty]
  name: version
  applied: dirty::text = 'false'
  own_transaction: true
  target: true

- tool: Ecto
  table: schema_migrations
  reads: [version]
  also_has: [inserted_at]
  name: version

- tool: Rails
  table: schema_migrations
  reads: [version]
  name: version

- tool: Django
  table: django_migrations
  reads: [app, name]
  name: concat(app, '.', name)

- tool: Alembic
  table: alembic_version
  reads: [version_num]
  name: version_num
  target: true

- tool: goose
  table: goose_db_version
  reads: [version_id, is_applied]
  name: nullif(version_id::text, '0') # it starts the table with a row for version 0
  applied: is_applied::text = 'true'

- tool: Flyway
  table: flyway_schema_history
  reads: [script, type, success]
  name: CASE WHEN type::text NOT IN ('SCHEMA', 'BASELINE', 'DELETE') THEN script END
  applied: success::text = 'true' AND type::text NOT LIKE 'UNDO%'
  own_transaction: true

- tool: Liquibase
  table: databasechangelog
  reads: [filename, id, exectype]
  name: concat(filename, '::', id)
  applied: exectype::text IN ('EXECUTED', 'RERAN')
  own_transaction: true

- tool: Prisma
  table: _prisma_migrations
  reads: [migration_name, finished_at, rolled_back_at]
  name: migration_name
  applied: finished_at IS NOT NULL AND rolled_back_at IS NULL
  own_transaction: true

- tool: knex
  table: knex_migrations
  reads: [name]
  name: name

- tool: node-pg-migrate
  table: pgmigrations
  reads: [name]
  name: name

- tool: Drizzle
  table: __drizzle_migrations
  schema: drizzle
  reads: [name, created_at]
  name: coalesce(name::text, created_at::text)

# Before version 1 it stores no name. created_at is the migration's "when" in meta/_journal.json.
- tool: Drizzle
  table: __drizzle_migrations
  schema: drizzle
  reads: [created_at]
  name: created_at
