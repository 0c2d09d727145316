package stream

import (
	"fmt"
	"reflect"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// minBlock is the smallest buffer that the server reads a block into.
	minBlock = 256 << 10
	// maxBlocks bounds the files of a full stream, each of which has an index in memory.
	maxBlocks = 1024
)

// useSmallBlocks makes each stream and bucket go on to a new file sooner.
//
// The server keeps every file that is in use in memory, overwritten values
// included, and lets it grow to 8 MiB. It has no setting for that but a size
// limit under 128 kB, which after a crash deletes a bucket's live keys. So this
// sets FileStoreConfig.BlockSize where the server keeps it, under the server's
// locks. The size is not part of the stored format.
func useSmallBlocks(srv *server.Server) (err error) {
	defer func() {
		if changed := recover(); changed != nil {
			err = fmt.Errorf("nats-server %s is laid out differently: %v", server.VERSION, changed)
		}
	}()
	var account reflect.Value
	locked(reflect.ValueOf(srv.GlobalAccount()), "js", func(js reflect.Value) { account = reflect.ValueOf(js.Interface()) })
	if account.IsNil() { // JetStream is off
		return nil
	}
	var streams []any
	locked(account, "streams", func(byName reflect.Value) {
		for _, stream := range byName.Seq2() {
			streams = append(streams, stream.Interface())
		}
	})
	for _, stream := range streams {
		store := stream.(interface{ Store() server.StreamStore }).Store()
		if store == nil || store.Type() != server.FileStorage {
			continue
		}
		files := reflect.ValueOf(store)
		locked(files, "fcfg", func(settings reflect.Value) {
			if limit := field(files, "cfg").FieldByName("MaxBytes").Int(); limit > 0 {
				size := &settings.Addr().Interface().(*server.FileStoreConfig).BlockSize
				*size = min(*size, max(minBlock, uint64(limit)/maxBlocks))
			}
		})
	}
	return nil
}

// locked lets use have a field of a struct while it holds the struct's lock.
func locked(owner reflect.Value, name string, use func(reflect.Value)) {
	mu := field(owner, "mu").Addr().Interface().(sync.Locker)
	mu.Lock()
	defer mu.Unlock()
	use(field(owner, name))
}

// field returns an unexported field of the struct that owner points to.
func field(owner reflect.Value, name string) reflect.Value {
	f := owner.Elem().FieldByName(name)
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem()
}
