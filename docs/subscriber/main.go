// Subscriber prints a line when one of blindspot's incidents opens or ends. Its
// consumer is durable, so it carries on where it stopped and misses none.
//
//	NATS_URL=nats://127.0.0.1:4222 go run ./docs/subscriber
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
)

func main() {
	if err := subscribe(); err != nil {
		log.Fatal(err)
	}
}

func subscribe() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	conn, err := nats.Connect(os.Getenv("NATS_URL"), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(30*time.Second)) // the server may wait for its disk
	if err != nil {
		return err
	}
	consumer, err := js.CreateOrUpdateConsumer(ctx, "BLINDSPOT", jetstream.ConsumerConfig{
		Durable:       "example",
		FilterSubject: event.Subjects{Prefix: event.DefaultPrefix}.State("*"),
		MaxAckPending: 1, // strictly in order
	})
	if err != nil {
		return err
	}
	consuming, err := consumer.Consume(func(message jetstream.Msg) {
		handle(message.Data())
		if err := message.Ack(); err != nil {
			log.Print(err) // the event will come again, with the same ID
		}
	})
	if err != nil {
		return err
	}
	<-ctx.Done()
	consuming.Drain()
	<-consuming.Closed()
	return conn.Flush()
}

func handle(message []byte) {
	e, err := event.Parse(message)
	switch {
	case err != nil:
		log.Print(err)
	case e.State == nil || e.State.Drill:
	case e.State.Phase == event.Opened && e.State.Cause != nil:
		fmt.Printf("%s is %s: %q\n", e.Queue, e.State.State, e.State.Cause.Summary)
	case e.State.Phase == event.Resolved:
		fmt.Printf("%s: incident %s is over\n", e.Queue, e.State.Incident)
	}
}
