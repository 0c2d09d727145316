package access

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/mask"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

var allCommands = []event.Command{event.Select, rules.Insert, event.Update, event.Delete}

// takeSnapshot reads a snapshot. choose says what the worker uses, and returns the node of each target that it adds.
func takeSnapshot(ctx context.Context, p *probe.Prober, searchPath string, queue config.Queue, choose func(*loader, *Snapshot) []node) (*Snapshot, error) {
	s := &Snapshot{Format: format, Config: configOf(queue), Worker: &Worker{}}
	var l *loader
	var targets []node
	err := p.ReadCatalog(ctx, func(ctx context.Context, c *rules.Catalog) (err error) {
		if l, err = newLoader(ctx, c, searchPath, queue.Table == ""); err != nil {
			return err
		}
		targets = choose(l, s)
		return l.readAll(ctx)
	})
	if err != nil {
		return nil, err
	}
	for i, n := range targets {
		if n.function {
			s.Worker.ClaimFunction = l.idOf(n)
		} else {
			s.Targets[i].Relation = l.idOf(n)
		}
	}
	s.Targets = slices.DeleteFunc(s.Targets, func(t Target) bool { return t.Relation == "" })
	l.fill(s)
	s.addWorker(l.Rules)
	return s, nil
}

// queueTargets chooses what a queue's worker uses.
func queueTargets(r *rules.Rules, queue config.Queue) func(*loader, *Snapshot) []node {
	return func(l *loader, s *Snapshot) (nodes []node) {
		add := func(target Target, n node) { s.Targets, nodes = append(s.Targets, target), append(nodes, l.want(n)) }
		worker, claimer := r.Acting.OID, r.Claimer.OID
		s.Config["table"] = &Text{unmasked: r.Table.Name}
		if r.Base() != nil {
			add(Target{Use: "claim", Commands: queue.Claim, Jobs: r.Base().Name}, node{r.Reads, claimer, claimer, false})
		}
		if rest := slices.DeleteFunc(slices.Clone(queue.Library.Commands), func(c event.Command) bool { return slices.Contains(queue.Claim, c) }); len(rest) > 0 {
			add(Target{Use: "library", Commands: rest}, node{r.Table.OID, worker, worker, false})
		}
		for _, object := range l.objects {
			commands := queue.Library.Tables[object.Raw]
			if len(commands) == 0 && slices.Contains(queue.Library.Required, object.Raw) {
				commands = []event.Command{event.Select}
			}
			if len(commands) > 0 && !object.Function && object.Schema == rawName(r.Table.Schema) {
				add(Target{Use: "library", Commands: commands}, node{object.OID, worker, worker, false})
			}
		}
		for _, need := range r.Needs {
			add(Target{Use: "needs", Commands: need.Config.Commands}, node{need.Table.OID, worker, worker, false})
		}
		if r.ClaimFunction != nil {
			nodes = append(nodes, l.want(node{r.ClaimFunction.OID, worker, worker, true}))
		}
		// Beneath a claim function, its own text says what the condition reads.
		if r.ClaimFunction == nil {
			l.resolve(s.Config["pending"], expr.Words(queue.Pending), l.searchPath, worker, worker, nil)
		}
		return nodes
	}
}

// roleTargets chooses what a role was granted, and what it was granted earlier.
func roleTargets(earlier *Snapshot) func(*loader, *Snapshot) []node {
	return func(l *loader, s *Snapshot) (nodes []node) {
		had := map[[2]string]bool{}
		for _, target := range earlier.Targets {
			had[splitName(target.Relation)] = true
		}
		schemas := schemasOn(l.searchPath, l.Acting.Raw)
		for _, object := range l.objects {
			n := node{object.OID, l.Acting.OID, l.Acting.OID, false}
			if object.Granted || !object.Function && had[[2]string{object.Schema, object.Raw}] {
				s.Targets, nodes = append(s.Targets, Target{OnPath: l.onPath(object, schemas)}), append(nodes, l.want(n))
			}
		}
		return nodes
	}
}

// configOf returns the settings that must be the same for two audits to be compared.
func configOf(queue config.Queue) map[string]*Text {
	var writes, needs, set []string
	for _, write := range queue.Writes {
		writes = append(writes, write.Set)
	}
	for _, need := range queue.Needs {
		parts := []string{fmt.Sprintf("%s %v (%s\n)", need.Table, need.Commands, need.Where)}
		for _, setting := range need.Settings {
			parts = append(parts, setting.Name+"="+setting.Column+stampOf(setting.Value))
		}
		needs = append(needs, strings.Join(parts, " "))
	}
	for _, name := range slices.Sorted(maps.Keys(queue.Worker.Settings)) {
		set = append(set, name+"="+stampOf(queue.Worker.Settings[name]))
	}
	if tenants := queue.Worker.Tenants; tenants != nil {
		set = append(set, tenants.Setting+"="+stampOf(tenants.Query))
	}
	texts := map[string]*Text{}
	for key, text := range map[string]string{
		"pending": queue.Pending, "claim": strings.Trim(fmt.Sprint(queue.Claim), "[]"), "reads": queue.Reads, "claim_function": queue.ClaimFunction,
		"writes": strings.Join(writes, "\n; "), "needs": strings.Join(needs, "; "), "worker.settings": strings.Join(set, ", "),
	} {
		if text != "" {
			texts[key] = &Text{unmasked: text}
		}
	}
	return texts
}

// stamped begins a stamp, which stands where mask would put its placeholder.
const stamped = "[masked:"

func stampOf(secret string) string {
	if secret == "" {
		return ""
	}
	return stamped + cause.Stamp(secret) + "]"
}

// stamp masks SQL so that two results are equal only if their secrets are.
func stamp(sql string) string {
	if !strings.ContainsAny(sql, "'$-/") { // no literal or comment
		return sql
	}
	text := mask.SQL(sql, nil)
	pieces := strings.Split(text.Shown, mask.Placeholder)
	if len(text.Hidden) == 0 {
		return sql
	}
	var out strings.Builder
	for i, piece := range pieces[:len(pieces)-1] {
		switch out.WriteString(piece); {
		case len(pieces) != len(text.Hidden)+1: // the SQL itself holds the placeholder
			out.WriteString(stampOf(strings.Join(text.Hidden, "\x00")))
		case strings.HasSuffix(piece, "/* ") && strings.HasPrefix(pieces[i+1], " */"):
			out.WriteString(mask.Placeholder)
		default:
			out.WriteString(stampOf(text.Hidden[i]))
		}
	}
	return out.String() + pieces[len(pieces)-1]
}

// fill puts what was read into a snapshot, masked and sorted.
func (l *loader) fill(s *Snapshot) {
	texts := slices.Collect(maps.Values(s.Config))
	ids := map[string]any{}
	for n, found := range l.nodes {
		ids[l.idOf(n)] = found
	}
	for _, name := range slices.Sorted(maps.Keys(ids)) {
		switch found := ids[name].(type) {
		case *Relation:
			s.Relations, texts = append(s.Relations, found), append(texts, found.texts()...)
		case *Function:
			s.Functions, texts = append(s.Functions, found), append(texts, found.Definition)
		}
	}
	masked := map[string]string{}
	for _, text := range texts {
		if _, done := masked[text.unmasked]; !done {
			masked[text.unmasked] = stamp(text.unmasked)
		}
		text.SQL = masked[text.unmasked]
		for _, n := range l.uses[text] {
			text.Uses = append(text.Uses, l.idOf(n))
		}
		slices.Sort(text.Uses)
		text.Uses = slices.Compact(text.Uses)
	}
	s.index()
	s.live = &live{Rules: l.Rules, exists: map[[2]string]bool{}}
	for name := range l.named {
		s.live.exists[name] = true
	}
}

// sessionSettings can take rows away though no rule reads them. Their values are no secret.
var sessionSettings = []string{"search_path", "role", "row_security", rules.ReadOnlySetting}

func (s *Snapshot) addWorker(r *rules.Rules) {
	s.Worker.Login, s.Worker.Role, s.Worker.Connects = r.Login.Name, r.Acting.Name, !r.Login.Barred() && r.Login.CanAssume(r.Acting)
	s.Worker.Defaults = map[string]Default{}
	read := settingsRead(s.Relations, s.Functions)
	if pending := s.Config["pending"]; pending != nil {
		read = append(read, pending.seq().Settings()...)
	}
	for name, value := range r.Login.Defaults {
		switch {
		case slices.Contains(sessionSettings, name):
			s.Worker.Defaults[name] = Default{value, r.Login.DefaultLevels[name]}
		case slices.Contains(read, name) || slices.Contains(read, "*"):
			s.Worker.Defaults[name] = Default{stampOf("=" + value), r.Login.DefaultLevels[name]}
		}
	}

	wanted := map[string]bool{r.Login.Name: true, r.Acting.Name: true}
	for _, rel := range s.Relations {
		wanted[rel.As] = true
	}
	for _, f := range s.Functions {
		wanted[f.User] = true
	}
	for known := 0; known < len(wanted); {
		known = len(wanted)
		for _, role := range r.Roles {
			for _, membership := range role.Groups {
				if wanted[role.Name] {
					wanted[membership.Group] = true
				}
			}
		}
	}
	for _, role := range r.Roles {
		if wanted[role.Name] {
			s.Roles = append(s.Roles, storedRole(role))
		}
	}
}

func storedRole(from rules.Role) Role {
	role := Role{Name: from.Name}
	for name, held := range attributes(&from) {
		if *held {
			role.Attributes = append(role.Attributes, name)
		}
	}
	for _, membership := range from.Groups {
		if membership.Inherit {
			role.Inherits = append(role.Inherits, membership.Group)
		} else {
			role.MemberOf = append(role.MemberOf, membership.Group)
		}
	}
	for _, list := range [][]string{role.Attributes, role.Inherits, role.MemberOf} {
		slices.Sort(list)
	}
	return role
}

func attributes(role *rules.Role) map[string]*bool {
	return map[string]*bool{"login": &role.CanLogin, "superuser": &role.Superuser, "bypassrls": &role.BypassRLS, "inherit": &role.Inherit, "connect": &role.Connect}
}
