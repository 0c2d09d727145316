package pg

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"time"
)

const (
	refusalFileName = "refused-logins.json"
	// forgetRefusalAfter clears out the entries of passwords that have left the configuration.
	forgetRefusalAfter = 24 * time.Hour
)

// refusalFile keeps refusals across restarts. Failing to read or write it never
// fails a login, since the backoff in memory still holds.
type refusalFile struct {
	Salt     string             `json:"salt"`
	Refusals map[string]refusal `json:"refusals"`

	path string
	log  *slog.Logger
}

func openRefusalFile(dir string, log *slog.Logger, now time.Time) *refusalFile {
	f := &refusalFile{path: filepath.Join(dir, refusalFileName), log: log}
	text, err := os.ReadFile(f.path)
	if err == nil {
		err = json.Unmarshal(text, f)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		log.Warn("cannot read the list of refused logins, so each login is tried again", "file", f.path, "reason", err)
	}
	if err != nil || f.Refusals == nil {
		f.Salt, f.Refusals = rand.Text(), map[string]refusal{}
	}
	maps.DeleteFunc(f.Refusals, func(_ string, r refusal) bool { return now.Sub(r.RetryAt) > forgetRefusalAfter })
	return f
}

// entryName holds a single byte of the password's salted hash. That recognises
// 255 of 256 changes of password, and is too little to confirm a guess.
func (f *refusalFile) entryName(key credential) string {
	sum := sha256.Sum256([]byte(f.Salt + key.login + key.password))
	return fmt.Sprintf("%s #%02x", key.login, sum[0])
}

func (f *refusalFile) load(key credential, now time.Time) refusal {
	r := f.Refusals[f.entryName(key)]
	if r.RetryAt.Sub(now) > maxBackoff {
		r.RetryAt = now.Add(maxBackoff) // the clock has been set back
	}
	if r.RetryAt.After(now) {
		f.warn(key, r)
	}
	return r
}

func (f *refusalFile) store(key credential, r refusal) {
	f.warn(key, r)
	f.Refusals[f.entryName(key)] = r
	f.save()
}

func (f *refusalFile) remove(key credential) {
	delete(f.Refusals, f.entryName(key))
	f.save()
}

func (f *refusalFile) warn(key credential, r refusal) {
	f.log.Warn("the server refused a password; waiting before the next attempt, so that this host is not banned. "+
		"To try sooner, correct the password or delete the file, and restart",
		"login", key.login, "next_attempt", r.RetryAt.UTC().Format(time.RFC3339), "file", f.path)
}

func (f *refusalFile) save() {
	if err := f.write(); err != nil {
		f.log.Warn("cannot save the list of refused logins, so a restart will try them again", "file", f.path, "reason", err)
	}
}

func (f *refusalFile) write() error {
	if len(f.Refusals) == 0 {
		return os.RemoveAll(f.path)
	}
	text, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(f.path), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(f.path+".new", text, 0o600); err != nil {
		return err
	}
	return os.Rename(f.path+".new", f.path)
}
