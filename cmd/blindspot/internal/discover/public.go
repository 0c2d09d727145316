package discover

import (
	"fmt"
	"strings"
)

// advisePublic lists the grants to PUBLIC that give the watcher, like any login, more than init does.
// It revokes none of them, since the application may rely on them.
func (s *Survey) advisePublic(p *page) {
	var revokes []string
	add := func(why, format string, args ...any) {
		revokes = append(revokes, printable(fmt.Sprintf(format, args...)+" -- "+why))
	}
	for _, g := range s.grants {
		if g.Public && !g.history {
			add("it may read or change these rows", "REVOKE ALL ON %s FROM PUBLIC;", g.Name)
		}
		for _, function := range g.PublicDefiners {
			add("it may use "+g.Name+" with the owner's rights", "REVOKE EXECUTE ON ROUTINE %s FROM PUBLIC;", function)
		}
	}
	if s.Schemas["public"].Writable {
		add("it may plant code that the worker then runs", "REVOKE CREATE ON SCHEMA public FROM PUBLIC;")
	}
	if s.watcher.BypassRLS && s.GuardedForPublic != "" {
		add("with BYPASSRLS, no policy keeps it from this table", "REVOKE ALL ON %s FROM PUBLIC;", s.GuardedForPublic)
	}
	if len(revokes) > 0 {
		p.line("\nThe watcher also has what every role has. Grant these to the roles that need them, such as the worker, and then run:\n")
		p.WriteString(strings.Join(revokes, "\n") + "\n")
	}
}
