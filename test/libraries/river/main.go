// Command river is a small River application on DATABASE_URL:
//
//	river migrate | work | work-eagerly | add | add-endless | schedule | pause | resume
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

const tenant = "acme"

type mail struct {
	Tenant  string `json:"tenant"`
	Endless bool   `json:"endless"`
}

func (mail) Kind() string { return "mail" }

func main() {
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, verb string) error {
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	driver, workers := riverpgxv5.New(pool), river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[mail]) error {
		if job.Args.Endless {
			fmt.Println("started")
			<-ctx.Done()
			return ctx.Err()
		}
		fmt.Println("handled")
		return nil
	}))
	config := &river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1}},
		Workers: workers,
	}
	if verb == "work-eagerly" {
		config.FetchPollInterval = 200 * time.Millisecond
	}
	client, err := river.NewClient(driver, config)
	if err != nil {
		return err
	}

	switch verb {
	case "migrate":
		var migrator *rivermigrate.Migrator[pgx.Tx]
		if migrator, err = rivermigrate.New(driver, nil); err == nil {
			_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
		}
	case "work", "work-eagerly":
		if err = client.Start(ctx); err == nil {
			<-client.Stopped()
		}
	case "add":
		_, err = client.Insert(ctx, mail{Tenant: tenant}, nil)
	case "add-endless":
		_, err = client.Insert(ctx, mail{Tenant: tenant, Endless: true}, nil)
	case "schedule":
		_, err = client.Insert(ctx, mail{}, &river.InsertOpts{ScheduledAt: time.Now().Add(time.Hour)})
	case "pause":
		err = client.QueuePause(ctx, river.QueueDefault, nil)
	case "resume":
		err = client.QueueResume(ctx, river.QueueDefault, nil)
	default:
		err = fmt.Errorf("unknown verb %q", verb)
	}
	return err
}
