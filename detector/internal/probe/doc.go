// Package probe finds out, from PostgreSQL alone, which pending jobs a worker
// can obtain. It never writes, deletes or locks a row.
//
// A probe is one short comparison of two sessions. The watcher, which sees every
// row, lists some pending jobs. A session that acts as the worker looks them up
// and tests its claim on them. The watcher then lists the missing ones again, so
// that a job which was taken in between is not mistaken for a hidden one.
//
// A [Scan] is as many probes as it takes to cover the table. It covers a large
// table one range of blocks or of keys at a time, and compares a backlog by checksum.
// It also reads the rows that the worker's poll passes over, since a
// policy can raise an error on any of them.
//
// The statements that are sent form a fixed set for each queue. Whatever varies
// is a parameter or a constant that pg_stat_statements normalizes.
package probe
