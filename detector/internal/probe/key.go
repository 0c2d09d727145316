package probe

import (
	"slices"
	"strings"
)

// Key identifies a job: the text of each key column.
type Key []string

// Joined returns a string that only equal keys share: PostgreSQL's text holds no NUL.
func (k Key) Joined() string { return strings.Join(k, "\x00") }

// Among reports whether the key is one of keys.
func (k Key) Among(keys []Key) bool {
	return slices.ContainsFunc(keys, func(other Key) bool { return slices.Equal(k, other) })
}

// keySet holds each key as [Key.Joined] has it.
func keySet(keys []Key) map[string]bool {
	set := make(map[string]bool, len(keys))
	for _, key := range keys {
		set[key.Joined()] = true
	}
	return set
}

func without(keys, unwanted []Key) []Key {
	drop := keySet(unwanted)
	return slices.DeleteFunc(slices.Clone(keys), func(key Key) bool { return drop[key.Joined()] })
}
