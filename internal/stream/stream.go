package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	// ContentType marks a message as a CloudEvent in structured JSON.
	ContentType = "application/cloudevents+json"

	// formatKey, in a stream's metadata, says that blindspot made it, and in which format.
	formatKey = "blindspot.format"
	format    = "1"

	bucketMaxBytes  = 64 << 20
	duplicateWindow = 2 * time.Minute
)

// Stream returns the stream of state and change events, creating it if it is
// missing. One that somebody else made is used as it is. Each call asks the server.
func (c *Conn) Stream(ctx context.Context) (jetstream.Stream, error) {
	if err := c.checkVersion(); err != nil {
		return nil, err
	}
	stream, err := c.JS.Stream(ctx, c.settings.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = c.JS.CreateStream(ctx, c.withLimits(jetstream.StreamConfig{
			Name:        c.settings.Stream,
			Description: "blindspot's state and change events",
			Subjects:    c.storedSubjects(),
			Storage:     jetstream.FileStorage,
			Metadata:    map[string]string{formatKey: format},
		}))
		if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			stream, err = c.JS.Stream(ctx, c.settings.Stream)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", c.settings.Stream, c.Explain(err))
	}
	found := stream.CachedInfo().Config
	if err := c.canServe(found); err != nil {
		return nil, fmt.Errorf("stream %s %w", found.Name, err)
	}
	c.checked.Store(true)
	// Only `run` applies limits: reading the history must never shorten it.
	if c.applyLimits.Swap(false) && found.Metadata[formatKey] == format {
		if err := c.updateLimits(ctx, found); err != nil {
			c.log.Warn("the stream keeps its old retention, size and replicas until NATS accepts the change", "stream", found.Name, "error", err)
			c.retries.Go(c.retryLimits)
		}
	}
	return stream, nil
}

func (c *Conn) storedSubjects() []string {
	return []string{c.Subjects.State("*"), c.Subjects.Change("*")}
}

func (c *Conn) withLimits(stream jetstream.StreamConfig) jetstream.StreamConfig {
	stream.MaxAge = c.settings.Retention
	stream.MaxBytes = c.settings.MaxBytes
	stream.Replicas = c.settings.Replicas
	stream.Duplicates = duplicateWindow
	if stream.MaxAge > 0 {
		stream.Duplicates = min(duplicateWindow, stream.MaxAge)
	}
	return stream
}

func (c *Conn) updateLimits(ctx context.Context, found jetstream.StreamConfig) error {
	want := c.withLimits(found)
	if want.MaxAge == found.MaxAge && want.MaxBytes == found.MaxBytes && want.Replicas == found.Replicas {
		return nil
	}
	if _, err := c.JS.UpdateStream(ctx, want); err != nil {
		return err
	}
	c.log.Info("changed the stream's limits", "stream", found.Name,
		"retention", want.MaxAge, "max_bytes", want.MaxBytes, "replicas", want.Replicas)
	return nil
}

// retryLimits runs in the background, because the stream serves with its old limits meanwhile.
func (c *Conn) retryLimits() {
	for pause := time.Second; timeutil.Sleep(c.open, pause); pause = min(2*pause, 5*time.Minute) {
		stream, err := c.JS.Stream(c.open, c.settings.Stream)
		if err == nil && c.updateLimits(c.open, stream.CachedInfo().Config) == nil {
			return
		}
	}
}

func (c *Conn) canServe(found jetstream.StreamConfig) error {
	const otherwise = "or name another in nats.stream"
	if made := found.Metadata[formatKey]; made != "" && made != format {
		return fmt.Errorf("is in format %q, from a newer blindspot: upgrade this one", made)
	}
	for _, subject := range c.storedSubjects() {
		covers := func(filter string) bool { return server.SubjectMatchesFilter(subject, filter) }
		if !slices.ContainsFunc(found.Subjects, covers) {
			return fmt.Errorf("does not store %s: add that subject to it, correct nats.prefix, %s", subject, otherwise)
		}
	}
	switch {
	case found.Retention != jetstream.LimitsPolicy:
		return fmt.Errorf("has %s retention, which deletes an event once it is read: make it again with limits retention, %s", found.Retention, otherwise)
	case found.NoAck:
		return fmt.Errorf("does not acknowledge what it stores: turn no_ack off, %s", otherwise)
	case found.SubjectTransform != nil:
		return fmt.Errorf("rewrites subjects: remove its subject transform, %s", otherwise)
	}
	return nil
}

// BucketName returns what NATS calls one of blindspot's key-value buckets.
func (c *Conn) BucketName(name string) string { return c.settings.Stream + "_" + name }

// Bucket returns a key-value bucket, creating it if it is missing.
func (c *Conn) Bucket(ctx context.Context, name string) (jetstream.KeyValue, error) {
	if err := c.checkVersion(); err != nil {
		return nil, err
	}
	name = c.BucketName(name)
	bucket, err := c.JS.KeyValue(ctx, name)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		bucket, err = c.JS.CreateKeyValue(ctx, jetstream.KeyValueConfig{
			Bucket: name, MaxBytes: bucketMaxBytes, Replicas: c.settings.Replicas, Storage: jetstream.FileStorage,
		})
		if errors.Is(err, jetstream.ErrBucketExists) {
			bucket, err = c.JS.KeyValue(ctx, name)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("bucket %s: %w", name, c.Explain(err))
	}
	return bucket, nil
}

// Message returns an event as it goes on the wire.
func (c *Conn) Message(e event.Event) (*nats.Msg, error) {
	e.Environment = c.Environment
	data, err := json.Marshal(e)
	if err != nil {
		return nil, fmt.Errorf("encode event %s: %w", e.ID, err)
	}
	return &nats.Msg{Subject: c.Subjects.Of(e), Data: data, Header: nats.Header{"Content-Type": {ContentType}}}, nil
}

// Publish stores a state or change event. A repeat of its ID within two minutes
// is not stored again.
func (c *Conn) Publish(ctx context.Context, e event.Event) error {
	if !c.checked.Load() {
		if _, err := c.Stream(ctx); err != nil {
			return err
		}
	}
	message, err := c.Message(e)
	if err != nil {
		return err
	}
	if _, err := c.JS.PublishMsg(ctx, message, jetstream.WithMsgID(e.ID)); err != nil {
		c.checked.Store(false)
		return fmt.Errorf("store an event on %s: %w", message.Subject, c.Explain(err))
	}
	return nil
}

// Explain adds the likely cause to the error of a JetStream request.
func (c *Conn) Explain(err error) error {
	if down := c.Down(); down != nil {
		return down
	}
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled):
		return fmt.Errorf("JetStream is off, or its disk is full: %w", err)
	case errors.Is(err, context.DeadlineExceeded) && errors.Is(c.NATS.LastError(), nats.ErrPermissionViolation):
		return fmt.Errorf("%w (see docs/nats.md for the permissions needed)", c.NATS.LastError())
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("JetStream did not answer: %w", err)
	}
	return err
}
