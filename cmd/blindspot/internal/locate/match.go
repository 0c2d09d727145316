package locate

import (
	"slices"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/finding"
)

// callWords is how far into a call its object's name can be.
const callWords = 12

// object is a finding's object, with each name split as statements are.
type object struct {
	kind                      event.Kind
	schema, name, table, role []string
	groups                    []string
}

func objectOf(o finding.Object) object {
	return object{o.Kind, wordsOf(o.Schema), wordsOf(o.Name), wordsOf(o.Table), wordsOf(o.Role), o.Groups}
}

// touches reports whether the statement makes or changes the object.
func (s *statement) touches(o object) bool {
	grants := s.verb == "grant" || s.verb == "revoke"
	switch o.kind {
	case event.KindPolicy:
		if s.isCall {
			return s.noun == "policy" && s.isAbout(nil, o.name) && s.isAbout(o.schema, o.table)
		}
		rest, named := cutName(s.words, nil, o.name)
		_, onTable := cutName(rest[min(1, len(rest)):], o.schema, o.table)
		cascades := s.has("drop", "column") && s.has("cascade") && !s.has("delete", "cascade") && !s.has("update", "cascade")
		return s.noun == "policy" && named && onTable || s.noun == "table" && s.isAbout(o.schema, o.table) && cascades
	case event.KindRowSecurity:
		gone := s.verb == "drop" || s.verb == "rename" || s.has("rename", "to") || s.has("set", "schema")
		return s.noun == "table" && s.isAbout(o.schema, o.name) && (gone || s.has("row", "level", "security") || s.has("levelsecurity"))
	case finding.KindColumn:
		does := func(verb string) bool { return mentions(s.words, nil, append([]string{verb}, o.name...)) }
		return s.verb == "alter" && s.noun == "table" && s.isAbout(o.schema, o.table) &&
			(does("drop") || does("rename") || (does("column") || does("exists")) && (s.has("drop") || s.has("rename")))
	case finding.KindLabel:
		return s.noun == "type" && s.isAbout(o.schema, o.table) && (s.verb != "alter" || s.has("rename"))
	case event.KindFunction, event.KindView:
		return s.noun == string(o.kind) && s.isAbout(o.schema, o.name)
	case event.KindOwner:
		return s.verb == "reassign" || s.isAbout(o.schema, o.name) && (s.verb == "create" || s.has("owner", "to"))
	case event.KindGrant:
		// A revoke from a group or from PUBLIC counts too, and so does dropping the object or making it afresh.
		covers := mentions(s.words, o.schema, o.name) || len(o.schema) > 0 && s.coversSchema() && s.has(o.schema...)
		return grants && covers && (s.verb == "revoke" && s.reaches(o.groups) || s.has(o.role...)) || (s.verb == "create" || s.verb == "drop") && s.isAbout(o.schema, o.name)
	case event.KindMembership:
		return grants && !s.has("on") && s.has(o.name...) && s.has(o.role...)
	case event.KindRoleAttribute:
		return s.noun == "role" && s.isAbout(nil, o.name) && !s.has("set") && !s.has("reset")
	case event.KindRoleSetting:
		forRole := s.noun == "database" || s.noun == "role" && (s.isAbout(nil, o.role) || s.isAbout(nil, []string{"all"}))
		return forRole && (s.has(o.name...) || s.has("reset", "all"))
	default:
		return false
	}
}

// reaches reports whether a revoke can be from one of some roles. Any can if they are not known.
func (s *statement) reaches(roles []string) bool {
	return len(roles) == 0 || s.has("from", "public") || slices.ContainsFunc(roles, func(role string) bool { return s.has(wordsOf(role)...) })
}

// isAbout reports whether the name is that of the statement's own object.
func (s *statement) isAbout(schema, name []string) bool {
	if s.noun == "" || s.noun == "index" || s.noun == "trigger" {
		return false
	}
	if s.isCall {
		return mentions(s.words[:min(len(s.words), callWords)], schema, name)
	}
	_, found := cutName(s.words, schema, name)
	return found
}

// coversSchema reports whether a grant or revoke bears on all the objects of a schema.
func (s *statement) coversSchema() bool {
	return s.has("in", "schema") || s.has("on", "schema") && (s.has("usage") || s.has("all"))
}

func (s *statement) has(phrase ...string) bool { return mentions(s.words, nil, phrase) }

func mentions(words, schema, name []string) bool {
	for i := range words {
		if _, found := cutName(words[i:], schema, name); found && (i == 0 || words[i-1] != ".") {
			return true
		}
	}
	return false
}

// cutName returns what follows a name, with or without its schema, at the start of words.
func cutName(words, schema, name []string) (rest []string, found bool) {
	if n := len(schema); n > 0 && len(words) > n && words[n] == "." && slices.Equal(words[:n], schema) {
		words = words[n+1:]
	}
	if len(words) < len(name) || !slices.Equal(words[:len(name)], name) {
		return nil, false
	}
	rest = words[len(name):]
	return rest, len(rest) == 0 || rest[0] != "."
}
