database: "postgres://watcher@/postgres?host=/tmp/blindspot-pg-864870860&port=31308&sslmode=disable&connect_timeout=60"
data_dir: data
interval: 50ms
settle: 20ms
recover_after: 100ms
unknown_after: 300ms
probe_timeout: 20s

queues:
  - {table: jobs, pending: "status = 'pending'", worker: {role: worker, settings: {app.tenant: {query: select name from tenants}}}, }
