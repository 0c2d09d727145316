package history

import (
	"bytes"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
)

func TestASketchAgreesWithItsEvent(outer *testing.T) {
	outer.Parallel()
	misleading := []string{`,"incident":"x"`, `,"drill":true}}`, `{"specversion":"`, "incident", "drill", `\`}
	var sketcher sketcher
	rapid.Check(outer, func(t *rapid.T) {
		s := eventtest.NewScript(rapid.SampledFrom([]string{"jobs", "mail"}).Draw(t, "queue"))
		text := rapid.SampledFrom(append(misleading, "worker")).Draw(t, "text")
		s.State(event.Idle, 0, 0)
		s.Incident()
		for _, e := range s.Events {
			want := e
			want.ID, want.Change = "", nil
			if state := e.State; state != nil {
				state.Role, state.Drill = text, state.Incident != "" && rapid.Bool().Draw(t, "drill")
				want.State = &event.State{Incident: state.Incident, OpenedAt: state.OpenedAt, Drill: state.Drill}
			}
			line := bytes.TrimSpace(eventtest.Lines(outer, e))
			got, ok := sketcher.sketch(line)
			if !ownLine(line) || ok && !reflect.DeepEqual(got, want) || !ok && text == "worker" {
				t.Fatalf("%s gave %+v, %t", line, got, ok)
			}
		}
	})
}
