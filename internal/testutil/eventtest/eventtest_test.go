package eventtest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/blindspot-pg/blindspot/event"
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(filepath.Dir(schemaPath), name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// properties gathers what a schema describes, through references and arrays.
func properties(s *jsonschema.Schema) map[string]*jsonschema.Schema {
	all := map[string]*jsonschema.Schema{}
	for ; s != nil; s = s.Ref {
		if s.Items2020 != nil {
			s = s.Items2020
		}
		maps.Copy(all, s.Properties)
	}
	return all
}

func TestSchemaAndManualDescribeEveryField(t *testing.T) {
	root, err := schema()
	if err != nil {
		t.Fatal(err)
	}
	manual := read(t, "events.md")
	var compare func(path string, goType reflect.Type, s *jsonschema.Schema)
	compare = func(path string, goType reflect.Type, s *jsonschema.Schema) {
		for goType.Kind() == reflect.Pointer || goType.Kind() == reflect.Slice {
			goType = goType.Elem()
		}
		if goType.Kind() != reflect.Struct || goType == reflect.TypeFor[time.Time]() {
			return
		}
		described := properties(s)
		for _, field := range reflect.VisibleFields(goType) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			switch {
			case field.Anonymous:
			case described[name] == nil:
				t.Errorf("event.schema.json does not describe %s.%s", path, name)
			case !strings.Contains(manual, "`"+name+"`"):
				t.Errorf("events.md does not describe %s.%s", path, name)
			default:
				compare(path+"."+name, field.Type, described[name])
			}
			delete(described, name)
		}
		for name := range described {
			t.Errorf("event.schema.json describes %s.%s, which no event has", path, name)
		}
	}
	for i, data := range []any{event.State{}, event.Change{}, event.Heartbeat{}} {
		compare(reflect.TypeOf(data).Name(), reflect.TypeOf(data), root.AllOf[i].Then.Properties["data"])
	}
}

func TestSchemaAndManualListEveryValue(t *testing.T) {
	schemaText, manual := read(t, "event.schema.json"), read(t, "events.md")
	paths, _ := filepath.Glob("../../../event/*.go")
	values := 0
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			constant, ok := node.(*ast.ValueSpec)
			if !ok || constant.Type == nil || len(constant.Values) != 1 {
				continue
			}
			if literal, ok := constant.Values[0].(*ast.BasicLit); ok && literal.Kind == token.STRING {
				values++
				if !strings.Contains(schemaText, literal.Value) || !strings.Contains(manual, strings.ReplaceAll(literal.Value, `"`, "`")) {
					t.Errorf("the schema or events.md lacks the value %s", literal.Value)
				}
			}
		}
	}
	if values == 0 {
		t.Error("found no constants in the event package")
	}
}

func TestScriptedEventsAndTheManualsExamplesMeetTheSchema(t *testing.T) {
	s := NewScript("jobs")
	s.Incident()
	s.State(event.Unknown, 0, 0).Gap = &event.Gap{From: s.Now, To: s.Now}
	beat := event.NewHeartbeat(event.Source("a b"), s.Now, event.Heartbeat{Queue: "jobs", State: event.Idle, Canary: event.Passed, Notices: event.Off})
	for _, e := range append(s.Events, beat) {
		Validate(t, Lines(t, e))
	}
	for line := range strings.Lines(read(t, "../event/testdata/v1.jsonl")) {
		Validate(t, []byte(line))
	}
	examples := regexp.MustCompile("(?s)```json\n(.*?)```").FindAllStringSubmatch(read(t, "events.md"), -1)
	if len(examples) == 0 {
		t.Error("events.md has no example")
	}
	for _, example := range examples {
		Validate(t, []byte(example[1]))
	}
}

func TestSchemaRefusesWrongEventsButNotNewFields(t *testing.T) {
	s := NewScript("jobs")
	s.State(event.Blind, 3, 3)
	good := string(Lines(t, s.Events...))
	if err := check([]byte(strings.ReplaceAll(good, "{", `{"later":1,`))); err != nil {
		t.Errorf("new fields are refused: %v", err)
	}
	for old, wrong := range map[string]string{
		`"state":"blind"`:   `"state":"red"`,
		`"phase":"opened",`: ``,
		`"pending":3`:       `"pending":"3"`,
		`"hidden":3,`:       ``,
		`"since":"2026`:     `"since":"yesterday`,
		`"subject":"jobs"`:  `"subject":"a.b"`,
		`state.v1`:          `change.v1`,
	} {
		if check([]byte(strings.Replace(good, old, wrong, 1))) == nil {
			t.Errorf("accepted with %s in place of %s", wrong, old)
		}
	}
}
