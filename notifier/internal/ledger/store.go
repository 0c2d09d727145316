package ledger

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Format is the version of everything that the notifier stores. A field may be
// added within it only if an older release loses no alert by dropping that field.
// Every release must open the values in the testdata folders.
const Format = 1

// CheckFormat refuses what a later release has stored.
func CheckFormat(stored []byte) error {
	var header struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(stored, &header); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if header.Format > Format {
		return fmt.Errorf("the notifier's state is in format %d, from a newer blindspot: upgrade this one", header.Format)
	}
	return nil
}

// ErrDamaged means that stored state cannot be read by any release.
var ErrDamaged = errors.New("the notifier's stored state is damaged")

// stored is the ledger in its bucket. It is one value, so that a save is atomic,
// and compressed, so that thousands of alerts fit into a NATS message.
type stored struct {
	Format int    `json:"format"`
	Gzip   []byte `json:"gzip"`
}

// Pack returns the stored form of a ledger that was marshalled as JSON.
func Pack(marshalled []byte) ([]byte, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, writeErr := w.Write(marshalled)
	if err := errors.Join(writeErr, w.Close()); err != nil {
		return nil, err
	}
	return json.Marshal(stored{Format, packed.Bytes()})
}

// Unpack fills an empty ledger and its tracker from the stored form. After an error, discard both.
func (l *Ledger) Unpack(value []byte) error {
	if err := CheckFormat(value); err != nil {
		return err
	}
	marshalled, err := decompress(value)
	if err == nil {
		err = json.Unmarshal(marshalled, l)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}

func decompress(value []byte) ([]byte, error) {
	var s stored
	if err := json.Unmarshal(value, &s); err != nil {
		return nil, err
	}
	r, err := gzip.NewReader(bytes.NewReader(s.Gzip))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r) // to its end, where the checksum is
}
