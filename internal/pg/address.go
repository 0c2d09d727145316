package pg

import (
	"crypto/sha256"
	"fmt"
)

// Address is a digest of where the login leads, and holds no secret. The user and the
// options are part of it, because some poolers pick the database by them. Equal
// addresses suggest one database and do not prove it: Identify does.
func (l Login) Address() string {
	sum := sha256.Sum256(fmt.Appendln(nil, l.config.Host, l.config.Port, l.Database, l.User, l.config.RuntimeParams["options"]))
	return fmt.Sprintf("%x", sum[:8])
}
