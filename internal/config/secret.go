package config

// Secret is a value that may hold a password or token. It masks itself when
// printed, logged or marshalled.
type Secret string

const mask = "[redacted]"

// Reveal returns the value, to hand to the server it is meant for.
func (s Secret) Reveal() string { return string(s) }

// String masks the value.
func (Secret) String() string { return mask }

// GoString masks the value under %#v.
func (Secret) GoString() string { return mask }

// MarshalText masks the value in JSON and in structured logs.
func (Secret) MarshalText() ([]byte, error) { return []byte(mask), nil }
