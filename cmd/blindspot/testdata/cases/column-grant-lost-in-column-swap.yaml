story: >
  The worker holds column-level grants only. A migration swaps the status column for a new one of
  the same name; the grants went with the old column, though the one on id remains.
setup: |
  create role verifier login;
  create table public.id_checks (
    id bigint generated always as identity primary key,
    status varchar(10) not null default 'pending',
    document bytea);
  grant select (id, status), update (status) on public.id_checks to verifier;
  insert into public.id_checks (status) values ('pending'), ('pending'), ('passed');
change: |
  alter table public.id_checks add column status_next text not null default 'pending';
  update public.id_checks set status_next = status;
  alter table public.id_checks drop column status;
  alter table public.id_checks rename column status_next to status;
watcher_loses_grant: true
queue:
  table: public.id_checks
  pending: status = 'pending'
  claim: update
  worker: {role: verifier}
poll: update public.id_checks set status = 'checking' where status = 'pending' returning id
expect:
  state: blind
  pending: 2
  hidden: 2
  cause: privilege_missing
  command: select
  mentions: [id_checks]
  loud: true
  changed: to SELECT (id)
