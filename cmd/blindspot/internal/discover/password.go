package discover

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"

	"github.com/blindspot-pg/blindspot/internal/config"
)

// scramIterations is PostgreSQL's default.
const scramIterations = 4096

// newPassword returns a random password, which needs no escaping in a URL, and its
// SCRAM verifier (RFC 5803). Only the verifier goes to the server, which may log statements.
func newPassword() (password config.Secret, verifier string, err error) {
	text, salt := rand.Text(), []byte(rand.Text()[:16])
	salted, err := pbkdf2.Key(sha256.New, text, salt, scramIterations, sha256.Size)
	if err != nil {
		return "", "", err
	}
	key := func(name string) []byte {
		mac := hmac.New(sha256.New, salted)
		mac.Write([]byte(name))
		return mac.Sum(nil)
	}
	stored, encode := sha256.Sum256(key("Client Key")), base64.StdEncoding.EncodeToString
	return config.Secret(text), fmt.Sprintf("SCRAM-SHA-256$%d:%s$%s:%s", scramIterations, encode(salt), encode(stored[:]), encode(key("Server Key"))), nil
}
