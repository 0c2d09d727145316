package stream_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
)

func TestKVComparesAndSets(t *testing.T) {
	t.Parallel()
	conn, ctx := streamtest.Serve(t, streamtest.NewServer(t).Config(t)), streamtest.Patient(t)
	kv := conn.KV("test")
	want := func(key, value string) uint64 {
		t.Helper()
		got, revision, err := kv.Get(ctx, key)
		if err != nil || string(got) != value || (got == nil) != (value == "") {
			t.Fatalf("%s is %q, %v; want %q", key, got, err, value)
		}
		return revision
	}
	put := func(key, value string, revision uint64) uint64 {
		t.Helper()
		written, err := kv.Put(ctx, key, []byte(value), revision)
		must(t, err)
		return written
	}

	first := put("a.one", "1", want("a.one", ""))
	second := put("a.one", "2", first)
	for _, stale := range []uint64{0, first} {
		if _, err := kv.Put(ctx, "a.one", []byte("3"), stale); !errors.Is(err, stream.ErrConflict) {
			t.Errorf("writing over revision %d gave %v", stale, err)
		}
	}
	put("a.two", "1", 0)
	put("b.three", "1", 0)
	must(t, kv.Delete(ctx, "a.one", first))
	want("a.one", "2")
	must(t, kv.Delete(ctx, "a.one", second))
	if names, err := kv.List(ctx, "a."); err != nil || !slices.Equal(names, []string{"two"}) {
		t.Errorf("listed %q, %v", names, err)
	}

	bucket, err := conn.Bucket(ctx, "test")
	must(t, err)
	must(t, bucket.Delete(ctx, "a.two"))
	put("a.two", "again", want("a.two", ""))

	must(t, conn.JS.DeleteKeyValue(ctx, conn.BucketName("test")))
	if _, _, err := kv.Get(ctx, "a.two"); err == nil {
		t.Error("a lost bucket was read")
	}
	put("a.two", "anew", want("a.two", ""))
}
