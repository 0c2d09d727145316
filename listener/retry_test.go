package listener

import (
	"io"
	"testing"
	"time"
)

func TestOnlyRetriesThatUseATransactionIDBecomeRare(t *testing.T) {
	for err, want := range map[error]struct{ least, most time.Duration }{
		io.EOF:       {time.Second, 3 * time.Second},
		errQueueFull: {time.Second, 3 * time.Second},
		errPooler:    {time.Minute, time.Minute},
		errLostTest:  {15 * time.Minute, 15 * time.Minute},
	} {
		retry := newRetryPolicy()
		if first := retry.waitAfter(err); first > 100*time.Millisecond && want.least != time.Minute {
			t.Errorf("%v: the first retry waits %s", err, first)
		}
		for range 20 {
			retry.waitAfter(err)
		}
		if wait := retry.waitAfter(err); wait < want.least || wait > want.most {
			t.Errorf("%v: a late retry waits %s", err, wait)
		}
	}
}
