package ledger

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

// Format is the version of everything that the notifier stores. A field may be
// added within it only if an older release loses no alert by dropping that field.
// Every release must open the values in the testdata folders.
const Format = 2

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

// Head is the value under the ledger's key. The ledger is JSON, compressed. What
// does not fit into the head is in parts, which are written first and never changed,
// so a save is atomic at any size.
type Head struct {
	Format int      `json:"format"`
	Gzip   []byte   `json:"gzip"`
	Parts  []string `json:"parts,omitempty"` // the keys of the rest of Gzip, in order
}

// Pack compresses a ledger that was marshalled as JSON.
func Pack(marshalled []byte) ([]byte, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, writeErr := w.Write(marshalled)
	err := errors.Join(writeErr, w.Close())
	return packed.Bytes(), err
}

// Unpack fills an empty ledger and its tracker from a stored head, with read giving
// the value of each of its parts. After an error, discard both.
func (l *Ledger) Unpack(value []byte, read func(key string) ([]byte, error)) error {
	if err := CheckFormat(value); err != nil {
		return err
	}
	var head Head
	if err := json.Unmarshal(value, &head); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	for _, key := range head.Parts {
		part, err := read(key)
		if err != nil {
			return err
		}
		head.Gzip = append(head.Gzip, part...)
	}
	marshalled, err := decompress(head.Gzip)
	if err == nil {
		err = json.Unmarshal(marshalled, l)
	}
	if err == nil && head.Format == 1 {
		err = l.migrateFormat1(marshalled)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}

func decompress(packed []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r) // to its end, where the checksum is
}

// migrateFormat1 completes a ledger of the first release, in which a whole destination was unconfirmed.
func (l *Ledger) migrateFormat1(marshalled []byte) error {
	var old struct {
		Destinations map[string]struct {
			Unconfirmed time.Time `json:"doubt"`
		} `json:"channels"`
	}
	if err := json.Unmarshal(marshalled, &old); err != nil {
		return err
	}
	for _, a := range l.Alerts {
		if a.waiting() > 0 {
			a.Unconfirmed = old.Destinations[l.Tracker.Place(a).Destination].Unconfirmed
		}
	}
	return nil
}
