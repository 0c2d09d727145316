version: "2"

run:
  build-tags: [faults, hosts, migrations, receivers, upgrade]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    depguard:
      rules:
        event:
          files: ["${base-path}/event/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
        worker-helper:
          files: ["${base-path}/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
        notifier:
          files: ["${base-path}/notifier/**", "!$test"]
          deny:
            - {pkg: github.com/jackc/pgx, desc: the notifier knows only events}
            - {pkg: github.com/blindspot-pg/blindspot/detector, desc: the notifier knows only events}
            - {pkg: github.com/blindspot-pg/blindspot/listener, desc: the notifier knows only events}
            - {pkg: github.com/blindspot-pg/blindspot/sql, desc: the notifier knows only events}
        any-receiver:
          files: ["${base-path}/notifier/*.go", "${base-path}/notifier/internal/**", "!$test"]
          deny:
            - {pkg: github.com/slack-go, desc: Slack is only one receiver}
            - {pkg: github.com/blindspot-pg/blindspot/notifier/slack, desc: Slack is only one receiver}
        postgres-only:
          files:
            - "${base-path}/detector/internal/probe/**"
            - "${base-path}/detector/internal/{rules,cause,checker}/**"
            - "${base-path}/sql/**"
            - "${base-path}/listener/**"
            - "!$test"
          deny:
            - {pkg: github.com/nats-io, desc: this package talks only to PostgreSQL}
            - {pkg: github.com/slack-go, desc: this package talks only to PostgreSQL}
            - {pkg: github.com/blindspot-pg/blindspot/internal/stream, desc: this package talks only to PostgreSQL}
            - {pkg: github.com/blindspot-pg/blindspot/notifier, desc: this package talks only to PostgreSQL}
        incident:
          files: ["${base-path}/detector/internal/incident/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/blindspot-pg/blindspot/event
            - github.com/blindspot-pg/blindspot/internal/humanize
        pure:
          files: ["${base-path}/detector/internal/{incident,observer,scheduler}/**", "!$test"]
          deny:
            - {pkg: database, desc: this package does no I/O}
            - {pkg: io, desc: this package does no I/O}
            - {pkg: log, desc: this package does no I/O}
            - {pkg: net, desc: this package does no I/O}
            - {pkg: os, desc: this package does no I/O}
            - {pkg: syscall, desc: this package does no I/O}
        recorder:
          files: ["${base-path}/detector/internal/{recorder,scheduler}/**", "!$test"]
          deny:
            - {pkg: github.com/jackc/pgx, desc: only the checker talks to the database}
            - {pkg: github.com/nats-io, desc: only the outbox talks to NATS}
            - {pkg: github.com/blindspot-pg/blindspot/detector/internal/checker, desc: only the checker talks to the database}
            - {pkg: github.com/blindspot-pg/blindspot/detector/internal/probe, desc: only the checker talks to the database}
            - {pkg: github.com/blindspot-pg/blindspot/internal/pg, desc: only the checker talks to the database}
        config:
          files: ["${base-path}/internal/config/**", "!$test"]
          deny:
            - {pkg: github.com/jackc/pgx, desc: the configuration talks to no server}
            - {pkg: github.com/nats-io, desc: the configuration talks to no server}
        foundations:
          files: ["${base-path}/internal/**", "!${base-path}/internal/testutil/**", "!$test"]
          deny:
            - {pkg: github.com/blindspot-pg/blindspot/detector, desc: internal holds only foundations}
            - {pkg: github.com/blindspot-pg/blindspot/listener, desc: internal holds only foundations}
            - {pkg: github.com/blindspot-pg/blindspot/notifier, desc: internal holds only foundations}
            - {pkg: github.com/blindspot-pg/blindspot/sql, desc: internal holds only foundations}
        test-support:
          files: ["!$test", "!${base-path}/**/*test/*.go", "!${base-path}/internal/testutil/**", "!${base-path}/test/**"]
          deny:
            - {pkg: testing, desc: for tests only}
            - {pkg: pgregory.net/rapid, desc: for tests only}
            - {pkg: github.com/blindspot-pg/blindspot/internal/testutil, desc: for tests only}
        sandbox:
          files:
            - "!$test"
            - "!${base-path}/**/*test/*.go"
            - "!${base-path}/internal/{sandbox,testutil}/**"
            - "!${base-path}/cmd/blindspot/internal/demo/**"
            - "!${base-path}/test/**"
          deny:
            - {pkg: github.com/blindspot-pg/blindspot/internal/sandbox, desc: "for the demo, the benchmark and tests only"}
    errcheck:
      exclude-functions:
        - (*github.com/jackc/pgx/v5.Conn).Close
        - (github.com/jackc/pgx/v5.Tx).Rollback
    gocritic:
      disabled-checks: [ifElseChain]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB,*testing.B"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration

  exclusions:
    presets: [std-error-handling, common-false-positives]
    paths: [node_modules]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/blindspot-pg/blindspot]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
