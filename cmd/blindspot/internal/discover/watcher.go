package discover

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

//go:embed watcher.sql
var watcherSQL string

var (
	plainRole = regexp.MustCompile(`^[a-z_][a-z\d_]{0,62}$`)
	// watcherName picks out the logins that can be trusted to be blindspot's own. In many a
	// shell DATABASE_URL is the application's, which must never get the watcher's policies.
	watcherName = regexp.MustCompile(`(?i)blindspot|watcher`)
)

// watcher is the role that blindspot is to log in as.
type watcher struct {
	*role
	held
	exists bool
	named  bool // by the user, who so vouches for it
}

// held is what a role has already.
type held struct {
	Role            string
	Groups, Schemas []string // raw
	Connects        bool
	// Each of these is one example, or empty.
	Owns, Writes, Member string
	OnlyIn               string // another database, if it has privileges there and none here
}

// chooseWatcher takes the role that the user named, or else the first of these that
// nobody else uses: the file's login, the role of the last `install`, and the default.
func (s *Survey) chooseWatcher(ctx context.Context, conn *pg.Conn, named, fileLogin string) error {
	candidates := []string{"", Watcher}
	switch {
	case named != "":
		candidates = []string{named}
	case watcherName.MatchString(fileLogin):
		candidates = slices.Insert(candidates, 0, fileLogin)
	}
	var refusal error
	for _, name := range candidates {
		found, err := read[held](ctx, conn, watcherSQL, name)
		if err != nil {
			return err
		}
		name = cmp.Or(name, found.Role)
		s.watcher = watcher{role: s.Roles[name], held: found, exists: s.Roles[name] != nil, named: named != ""}
		switch {
		case s.watcher.exists && s.otherUse() == "":
			return nil
		case s.watcher.exists:
			refusal = fmt.Errorf("role %s %s, so init will not make it the watcher; name a new role with --watcher-role",
				printable(s.watcher.Name), printable(s.otherUse()))
		case plainRole.MatchString(name):
			// BYPASSRLS holds on every table, including those that the watcher gets from PUBLIC.
			s.watcher.role = &role{Raw: name, Name: name, BypassRLS: s.mayGrantBypassRLS() && s.GuardedForPublic == ""}
			if !watcherName.MatchString(name) {
				s.watcher.Name = pg.Ident(name) // it may be a key word
			}
			return nil
		default:
			refusal = errors.New("--watcher-role: a new role's name takes up to 63 of the characters a-z, 0-9 and _, and starts with no digit")
		}
	}
	return refusal
}

// otherUse says why the existing role seems to be somebody else's, if it does.
func (s *Survey) otherUse() string {
	switch w := s.watcher; {
	case w.Powerful:
		return "administers the server"
	case w.Owns != "":
		return "owns " + w.Owns
	case w.Writes != "":
		return "may change " + w.Writes
	case w.Member != "":
		return "has the member " + w.Member
	case !w.CanLogin:
		return "cannot log in"
	}
	return ""
}
