// Package eventtest validates events against the published JSON Schema, and makes
// up events for tests.
package eventtest

import (
	"bytes"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// schemaPath is found at start, before any test changes directory.
var schemaPath = func() string {
	dir, _ := os.Getwd()
	for {
		path := filepath.Join(dir, "docs", "event.schema.json")
		if _, err := os.Stat(path); err == nil || dir == filepath.Dir(dir) {
			return path
		}
		dir = filepath.Dir(dir)
	}
}()

var schema = sync.OnceValues(func() (*jsonschema.Schema, error) {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	return compiler.Compile(schemaPath)
})

// Validate fails the test unless a message meets docs/event.schema.json. Any
// goroutine may call it.
func Validate(t testing.TB, message []byte) {
	t.Helper()
	if err := check(message); err != nil {
		t.Errorf("an event does not meet the schema: %v\n%s", err, message)
	}
}

func check(message []byte) error {
	compiled, err := schema()
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(message))
	if err != nil {
		return err
	}
	return compiled.Validate(value)
}
