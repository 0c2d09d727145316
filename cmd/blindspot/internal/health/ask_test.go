package health

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blindspot-pg/blindspot/internal/config"
)

func TestAPauseDoesNotUseUpTheWaitForAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pause = 10 * time.Second
		began, inbox := time.Now(), make(chan *nats.Msg, 1)
		time.AfterFunc(pause+time.Second, func() { inbox <- &nats.Msg{Data: []byte(`{"process":"late"}`)} })
		next := func(ctx context.Context) (*nats.Msg, error) {
			time.Sleep(pause - time.Since(began))
			select {
			case message := <-inbox:
				return message, nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		answers, err := gather(t.Context(), &config.Config{Queues: []config.Queue{{Name: "jobs"}}}, next)
		if waited := time.Since(began) - pause; err != nil || len(answers) != 1 || waited > 2*time.Second {
			t.Errorf("got %d answers in %s: %v", len(answers), waited, err)
		}
	})
}
