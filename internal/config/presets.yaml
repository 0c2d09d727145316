# The queue libraries. In a condition, {table} is the job table's own name, and
# {schema} is its schema with a dot, or nothing if the table was named without one.
#
#   claim     the commands without which a job is never taken or never finished
#   writes    the SET clauses that take a job to success. `?` is a value that only the worker knows.
#             A column that some versions lack is skipped there.
#   pending   true of a job that is ready. The worker evaluates it too, so it must read only
#             what the worker has to see, and in one snapshot must not turn false as time passes.
#   paused    true of a pending job that waits on purpose; only the watcher evaluates it
#   requires  true of every job, unless the worker cannot see the tables in `required`.
#             Only the worker evaluates it, so the watcher needs no privilege on them.
#   access    every command that a worker needs to start and to take, finish, retry and clear
#             away jobs, by table. A suggested fix gives these and no others.
#
# No condition may read a payload, even as part of a whole row: the watcher has no privilege on it.
#
# A Rails application may store times with or without a zone. Comparing epochs is right
# for both under any TimeZone, and the loose bound before it lets the query use an index.

- name: river
  table: river_job
  claim: [update]
  writes:
    - state = 'running', attempt = attempt + 1, attempted_at = now(), attempted_by = ?
    - state = 'completed', finalized_at = now()
  # River's scheduler makes due jobs available within seconds, unless it is blind too.
  pending: >-
    state in ('available', 'retryable', 'scheduled') and scheduled_at <= now()
    and (state = 'available' or scheduled_at <= now() - interval '1 minute')
  paused: >-
    {table}.queue in (select q.name from {schema}river_queue q where q.paused_at is not null)
  access:
    "{table}": [select, update, delete]
    river_leader: [select, insert, update, delete]
    river_queue: [select, insert, update, delete]
  signature:
    table: river_job
    columns: [state, queue, scheduled_at]
    siblings: [river_migration, river_queue]

- name: graphile-worker
  table: graphile_worker._private_jobs
  claim: [update, delete] # a finished job that cannot be deleted runs again after 4 hours
  writes:
    - attempts = attempts + 1, locked_by = ?, locked_at = now()
  # The subqueries are always true, unless the worker is blind to those tables, which also stops it.
  pending: >-
    is_available and run_at <= now() and task_id in (select t.id from {schema}_private_tasks t)
    and (job_queue_id is null or job_queue_id in (select q.id from {schema}_private_job_queues q))
  paused: >-
    {table}.job_queue_id is not null
    and {table}.job_queue_id in (select q.id from {schema}_private_job_queues q where not q.is_available)
  access:
    "{table}": [select, update, delete]
    _private_job_queues: [select, update]
    _private_tasks: [select, insert]
  signature:
    table: _private_jobs
    columns: [is_available, run_at, job_queue_id]
    siblings: [_private_tasks, _private_job_queues]

- name: pg-boss
  table: pgboss.job_common
  claim: [update]
  writes:
    - >-
      state = 'active', started_on = now(), heartbeat_on = now(),
      retry_count = case when started_on is null then retry_count else retry_count + 1 end
    - state = 'completed', completed_on = now(), output = ?
  pending: state < 'active' and not blocked and start_after <= now()
  # Only the newest versions have paused_on.
  paused: &pg-boss-paused >-
    {table}.name in (select q.name from {schema}queue q where to_jsonb(q) ->> 'paused_on' is not null)
  access:
    "{table}": [select, insert, update, delete] # a retry deletes the job and inserts it again
    job: [insert] # dead letters
    archive: [insert] # version 10
    queue: [select]
    version: [select]
  signature:
    table: job|job_common|j[0-9a-f]{56}
    columns: [name, state, start_after]
    siblings: [queue, version]
    # With job_common the library names the partitions; without it, the parent.
    parent: job
    partitions_named_with: job_common
  variants:
    # Version 10, or a later one without partitions, where jobs may be blocked.
    - table: job
      pending: state < 'active' and start_after <= now()
      paused: >-
        {table}.name in (select q.name from {schema}queue q where to_jsonb(q) ->> 'paused_on' is not null)
        or (select exists (select from {schema}{table} o where blocked and o.name = {table}.name and o.id = {table}.id)
        from (select false as blocked) as fallback)
    - lacks: blocked
      pending: state < 'active' and start_after <= now()
      paused: *pg-boss-paused

- name: pgmq
  table_example: pgmq.q_emails
  claim: [update, delete] # delete, archive and pop all DELETE the message
  writes:
    - vt = ?, read_ct = read_ct + 1, last_read_at = now()
  key: [msg_id] # a partitioned queue has no primary key
  pending: vt <= now()
  access:
    "{table}": [select, update, delete]
  signature:
    table: q_.+
    columns: [msg_id, read_ct, vt]
    siblings: [meta]

- name: oban
  table: public.oban_jobs
  claim: [update]
  writes:
    - state = 'executing', attempt = attempt + 1, attempted_at = now() at time zone 'utc', attempted_by = ?
    - state = 'completed', completed_at = now() at time zone 'utc'
  # Oban's leader makes due jobs available each second, unless it is blind too.
  pending: >-
    (state = 'available' and attempt < max_attempts)
    or (state in ('scheduled', 'retryable') and scheduled_at <= (now() at time zone 'utc') - interval '1 minute')
  access:
    "{table}": [select, update, delete]
    oban_peers: [select, insert, update, delete]
  signature:
    table: oban_jobs
    columns: [state, attempt, max_attempts, scheduled_at]

- name: good_job
  table: good_jobs
  claim: [update]
  writes:
    - performed_at = now(), executions_count = coalesce(executions_count, 0) + 1, locked_by_id = ?, locked_at = now()
    - finished_at = now(), locked_by_id = null, locked_at = null
  pending: >-
    finished_at is null and locked_by_id is null
    and scheduled_at <= now() + interval '24 hours' and extract(epoch from scheduled_at) <= extract(epoch from now())
  paused: >-
    exists (select from {schema}good_job_settings s where s.key = 'pauses' and (
    s.value -> 'queues' ? {table}.queue_name or s.value -> 'job_classes' ? {table}.job_class
    or s.value -> 'labels' ?| {table}.labels))
  access:
    "{table}": [select, update, delete]
    good_job_executions: [select, insert, update, delete]
    good_job_processes: [select, insert, update, delete]
    good_job_settings: [select]
  signature:
    table: good_jobs
    columns: [finished_at, locked_by_id, scheduled_at, labels]
    siblings: [good_job_settings]

- name: solid_queue
  table: solid_queue_ready_executions
  claim: [update, delete]
  pending: "true"
  paused: >-
    {table}.queue_name in (select p.queue_name from {schema}solid_queue_pauses p)
  # An execution holds only the ID of its job, and a foreign key guarantees that the job exists.
  requires: job_id in (select j.id from {schema}solid_queue_jobs j)
  required: [solid_queue_jobs]
  access:
    "{table}": [select, insert, update, delete] # a retry is a new job
    solid_queue_jobs: [select, insert, update, delete]
    solid_queue_ready_executions: [select, insert, update, delete]
    solid_queue_scheduled_executions: [select, insert, update, delete]
    solid_queue_claimed_executions: [select, insert, update, delete]
    solid_queue_processes: [select, insert, update, delete]
    solid_queue_failed_executions: [select, insert]
    solid_queue_pauses: [select]
  signature:
    table: solid_queue_(?:ready|scheduled)_executions
    columns: [job_id, queue_name]
    siblings: [solid_queue_jobs, solid_queue_pauses]
  variants:
    # The dispatcher moves due jobs out of this table, paused or not.
    - table: solid_queue_scheduled_executions
      pending: >-
        scheduled_at <= now() + interval '24 hours' and extract(epoch from scheduled_at) <= extract(epoch from now()) - 60

- name: procrastinate
  table: procrastinate_jobs
  claim: [update]
  writes:
    - status = 'doing', worker_id = ?
    - status = 'succeeded', attempts = attempts + 1, abort_requested = false
  pending: status = 'todo' and (scheduled_at is null or scheduled_at <= now())
  # A job waits for one with its lock that runs, or that is ahead of it and not yet due.
  paused: >-
    {table}.lock is not null and (
    {table}.lock in (select o.lock from {schema}{table} o where o.status = 'doing' and o.lock is not null)
    or ({table}.lock in (select o.lock from {schema}{table} o where o.status = 'todo' and o.lock is not null and o.scheduled_at > now())
    and exists (select from {schema}{table} o where o.lock = {table}.lock and o.status = 'todo' and o.scheduled_at > now()
    and (o.priority, -o.id) > ({table}.priority, -{table}.id))))
  access:
    "{table}": [select, update, delete]
    procrastinate_events: [insert]
    procrastinate_workers: [select, insert, update, delete]
  signature:
    table: procrastinate_jobs
    columns: [status, scheduled_at, lock, priority]
    siblings: [procrastinate_events]

- name: que
  table: public.que_jobs
  claim: [delete] # it takes a job with a plain SELECT, and finishes it by DELETE
  pending: finished_at is null and expired_at is null and job_schema_version = 2 and run_at <= now()
  # A worker holds a job by an advisory lock and writes nothing. Locks lie outside
  # the snapshot, so in `pending` a job just taken would look hidden.
  paused: >-
    {table}.id in (select l.classid::bigint << 32 | l.objid::bigint from pg_catalog.pg_locks l
    join pg_catalog.pg_database d on d.oid = l.database and d.datname = current_database()
    where l.locktype = 'advisory' and l.objsubid = 1 and l.granted)
  access:
    "{table}": [select, update, delete]
    que_lockers: [select, insert, delete]
  signature:
    table: que_jobs
    columns: [run_at, finished_at, expired_at, job_schema_version]
    siblings: [que_lockers]

- name: delayed_job
  table: delayed_jobs
  claim: [update, delete] # a finished job that cannot be deleted runs again when its lock lapses
  writes:
    - locked_at = now(), locked_by = ?
  # A lock lapses after max_run_time, 4 hours unless the application says otherwise.
  pending: >-
    failed_at is null
    and run_at <= now() + interval '24 hours' and extract(epoch from run_at) <= extract(epoch from now())
    and (locked_at is null or extract(epoch from locked_at) < extract(epoch from now()) - 4 * 3600)
  access:
    "{table}": [select, update, delete]
  signature:
    table: .*delayed_jobs
    columns: [handler, run_at, locked_at, locked_by, failed_at]

- name: laravel
  table: jobs
  claim: [update, delete]
  writes:
    - reserved_at = extract(epoch from now()), attempts = attempts + 1
  pending: >-
    available_at <= extract(epoch from now())::bigint
    and (reserved_at is null or reserved_at <= extract(epoch from now())::bigint - 90)
  # An application with long jobs raises retry_after from 90 s, so a reserved job may still be running.
  paused: "{table}.reserved_at is not null"
  access:
    "{table}": [select, insert, update, delete] # a retry deletes the job and inserts it again
    failed_jobs: [select, insert] # it reads back the new ID
  signature:
    table: .+
    columns: [queue, payload, attempts, created_at, available_at, reserved_at]
    integers: [created_at, available_at, reserved_at]
    family: .*(?:failed_jobs|job_batches)

- name: symfony-messenger
  table: messenger_messages
  claim: [update, delete]
  writes:
    - delivered_at = now() at time zone 'utc'
  pending: >-
    available_at <= (now() at time zone 'utc')
    and (delivered_at is null or delivered_at < (now() at time zone 'utc') - interval '1 hour')
  # Failed messages wait for a person. A delivered one may still be running, if redeliver_timeout was raised.
  paused: "{table}.queue_name like 'fail%' or {table}.delivered_at is not null"
  access:
    "{table}": [select, insert, update, delete] # a retry is a new message
  signature:
    table: .+
    columns: [body, headers, queue_name, available_at, delivered_at]

- name: hangfire
  table: hangfire.jobqueue
  claim: [update, delete]
  writes:
    - fetchedat = now()
  # A row holds only the ID of its job, with no foreign key. Times had no zone before schema 19.
  pending: >-
    (fetchedat is null
    or (fetchedat <= now() + interval '24 hours' and extract(epoch from fetchedat) < extract(epoch from now()) - 30 * 60))
    and exists (select from {schema}job j where j.id = jobid)
  # A fetched job may still be running, if InvisibilityTimeout was raised.
  paused: "{table}.fetchedat is not null"
  access:
    "{table}": [select, insert, update, delete] # a retry is queued again
    job: [select, update, delete]
    jobparameter: [select, insert, update]
    state: [select, insert]
    set: [select, insert, update, delete]
    counter: [select, insert, delete]
    aggregatedcounter: [select, insert, update, delete]
    hash: [select, delete]
    list: [select, delete]
    lock: [select, insert, delete]
    server: [select, insert, update, delete]
    schema: [select]
  signature:
    table: jobqueue
    columns: [jobid, queue, fetchedat]
    siblings: [job, jobparameter]

- name: quartz
  table: qrtz_triggers
  claim: [update]
  # A trigger that has fired waits again, is blocked or is complete.
  writes:
    - trigger_state = 'ACQUIRED'
    - trigger_state = ?, prev_fire_time = next_fire_time, next_fire_time = ?
  pending: trigger_state = 'WAITING' and next_fire_time <= (extract(epoch from now()) * 1000)::bigint
  access:
    "{table}": [select, update, delete]
    qrtz_job_details: [select, update, delete]
    qrtz_simple_triggers: [select, update, delete]
    qrtz_cron_triggers: [select, update, delete]
    qrtz_simprop_triggers: [select, update, delete]
    qrtz_blob_triggers: [select, update, delete]
    qrtz_fired_triggers: [select, insert, update, delete]
    qrtz_scheduler_state: [select, insert, update, delete]
    qrtz_locks: [select, insert, update]
    qrtz_calendars: [select]
    qrtz_paused_trigger_grps: [select]
  signature:
    table: .*triggers
    columns: [sched_name, trigger_name, trigger_state, next_fire_time]
    family: .*(?:_triggers|job_details|scheduler_state|paused_trigger_grps)

- name: dbos
  table: dbos.workflow_status
  claim: [update]
  writes:
    - >-
      status = 'PENDING', executor_id = ?, application_version = ?, owner_xid = ?, rate_limited = ?,
      recovery_attempts = recovery_attempts + 1,
      started_at_epoch_ms = extract(epoch from now()) * 1000, updated_at = extract(epoch from now()) * 1000
    - >-
      status = 'SUCCESS', deduplication_id = null, owner_xid = null,
      completed_at = extract(epoch from now()) * 1000, updated_at = extract(epoch from now()) * 1000
  # The worker enqueues delayed workflows when they are due, unless it is blind.
  pending: &dbos-pending >-
    queue_name is not null and (status = 'ENQUEUED'
    or (status = 'DELAYED' and delay_until_epoch_ms <= (extract(epoch from now()) * 1000)::bigint - 60000))
  # A workflow waits while its queue, or its partition of the queue, is at a limit.
  # PENDING means running. Only the newest versions have the columns in `fallback`.
  paused: >-
    (select {table}.queue_name in (select q.name from {schema}queues q
    where q.concurrency <= (select count(*) from {schema}{table} o where o.queue_name = q.name and o.status = 'PENDING')
    or q.rate_limit_max <= (select count(*) from {schema}{table} o where o.queue_name = q.name and o.rate_limited
    and o.started_at_epoch_ms > ((extract(epoch from now()) - q.rate_limit_period_sec) * 1000)::bigint))
    or ({table}.queue_partition_key is not null and ({table}.queue_name, {table}.queue_partition_key) in (
    select q.name, p.* from {schema}queues q, lateral (
    select o.queue_partition_key from {schema}{table} o where o.queue_name = q.name and o.status = 'PENDING'
    group by 1 having count(*) >= partition_concurrency
    union all select o.queue_partition_key from {schema}{table} o where o.queue_name = q.name and o.rate_limited
    and o.started_at_epoch_ms > ((extract(epoch from now()) - partition_rate_limit_period_sec) * 1000)::bigint
    group by 1 having count(*) >= partition_rate_limit_max) p where p.queue_partition_key is not null))
    from (select null::int as partition_concurrency, null::int as partition_rate_limit_max,
    null::int as partition_rate_limit_period_sec) as fallback)
  access:
    "{table}": [select, update]
    workflow_input: [select]
    workflow_output: [select, insert, update]
    operation_outputs: [select, insert, update]
    application_versions: [select, insert, update]
    queues: [select, insert, update]
    workflow_schedules: [select]
    dbos_migrations: [select]
  signature:
    table: workflow_status
    columns: [workflow_uuid, status, queue_name, started_at_epoch_ms]
    siblings: [operation_outputs]
  variants:
    - lacks: delay_until_epoch_ms
      pending: queue_name is not null and status = 'ENQUEUED'
    - lacks: rate_limited
      pending: *dbos-pending

- name: django-tasks
  table: django_tasks_database_dbtaskresult
  claim: [update]
  writes:
    - status = 'RUNNING', started_at = now(), worker_ids = ?
    - status = 'SUCCESSFUL', finished_at = now(), return_value = ?, exception_class_path = '', traceback = ''
  # A task with no delay has the first day of the year 9999, in UTC or in the application's zone.
  pending: status = 'READY' and (run_after <= now() or run_after >= '9998-12-31 00:00+00')
  access:
    "{table}": [select, update]
  signature:
    table: django_tasks_database_dbtaskresult
    columns: [status, task_path, run_after]
    family: django_tasks_database_.+

- name: jobrunr
  table: jobrunr_jobs
  claim: [update]
  writes:
    - state = 'PROCESSING', version = version + 1, jobasjson = ?, updatedat = now() at time zone 'utc'
    - state = 'SUCCEEDED', version = version + 1, jobasjson = ?, updatedat = now() at time zone 'utc'
  # The master server enqueues scheduled jobs ahead of their time, unless it is blind too.
  pending: >-
    state = 'ENQUEUED' or (state = 'SCHEDULED' and scheduledat <= (now() at time zone 'utc') - interval '1 minute')
  access:
    "{table}": [select, update, delete]
    jobrunr_backgroundjobservers: [select, insert, update, delete]
    jobrunr_metadata: [select, insert, update, delete]
    jobrunr_recurring_jobs: [select]
    jobrunr_migrations: [select]
  signature:
    table: .*jobrunr_jobs
    columns: [state, scheduledat, jobasjson]
    family: .*jobrunr_.+

- name: db-scheduler
  table: scheduled_tasks
  claim: [update, delete] # a one-time task that cannot be deleted is taken for dead, and runs again
  writes:
    - picked = true, picked_by = ?, last_heartbeat = now(), version = version + 1
  pending: not picked and execution_time <= now()
  access:
    "{table}": [select, update, delete]
  signature:
    table: .+
    columns: [task_name, task_instance, execution_time, picked]
