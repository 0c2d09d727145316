package history_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
)

func keptEvents(t *testing.T) (events []event.Event, clean string) {
	t.Helper()
	s := eventtest.NewScript("jobs")
	s.Change(`Policy "größe}" \ was made.`, "", "{", event.Passed)
	s.Incident()
	return s.Events, string(eventtest.Lines(t, s.Events...))
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	events, clean := keptEvents(t)
	array, err := json.MarshalIndent(events, "", "  ")
	must(t, err)
	var indented bytes.Buffer
	for line := range strings.Lines(clean) {
		must(t, json.Indent(&indented, []byte(line), "", "\t"))
	}
	powerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	must(t, err)
	for name, text := range map[string]string{
		"no last newline": strings.TrimSpace(clean),
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"),
		"joined by copy":  string(eventtest.Lines(t, events[:2]...)) + "\x1a\ufeff" + strings.TrimSpace(clean) + "\ufeff" + clean + "\x1a",
		"UTF-16":          powerShell,
		"UTF-16 twice":    powerShell + powerShell,
		"indented":        indented.String(),
		"arrays":          string(array) + string(array),
		"overlapping":     string(eventtest.Lines(t, events[:4]...)) + "\ufeff" + string(eventtest.Lines(t, events[2:]...)),
	} {
		path := filepath.Join(t.TempDir(), "kept")
		must(t, os.WriteFile(path, []byte(text), 0o600))
		for _, path := range []string{path, "-"} {
			file, err := history.OpenFile(t.Context(), path, iotest.OneByteReader(strings.NewReader(text)), unexpected(t))
			must(t, err)
			var got strings.Builder
			if err := file.Read(t.Context(), history.Filter{}, history.JSONLines(&got)); err != nil || got.String() != clean {
				t.Errorf("%s from %s: %v\n%s", name, path, err, got.String())
			}
			file.Close()
		}
	}
}

func TestFilesJoinedInTheWrongOrderGiveTheSameIncident(t *testing.T) {
	t.Parallel()
	events, _ := keptEvents(t)
	file := openText(t, eventtest.Lines(t, slices.Concat(events[3:], events[:5])...), unexpected(t))
	wantEvents(t, played(t, file, history.Replay{Incident: readIncident(t, file, "").ID}), events...)
}

func TestACutOffLastEventIsLeftOutWithOneWarning(t *testing.T) {
	t.Parallel()
	events, clean := keptEvents(t)
	for _, text := range []string{clean[:len(clean)-30], clean[:len(clean)-2], clean[:len(clean)-13] + "\r\n"} {
		var warnings []string
		file := openText(t, []byte(text), func(text string) { warnings = append(warnings, text) })
		wantEvents(t, played(t, file, history.Replay{Incident: readIncident(t, file, "").ID}), events[:5]...)
		if len(warnings) != 1 || !strings.Contains(warnings[0], "input:6: ") {
			t.Errorf("warnings: %q", warnings)
		}
	}
}

func TestBadFilesAreRefusedByLine(t *testing.T) {
	t.Parallel()
	_, clean := keptEvents(t)
	for text, want := range map[string]string{
		"2026-03-09 (Monday), UTC\n":        ":1: not a JSON object",
		`{"queue":"jobs","state":"idle"}`:   ":1: not an event",
		clean[:40]:                          ":1: the event is cut off",
		clean + "\n\n" + clean[:40] + clean: ":9: ",
		clean + `{"specversion":` + strings.SplitAfter(clean, "\n")[0]: ":7: not valid JSON",
		"\ufeff" + clean + "\ufeff[\n{\n}]":                            ":8: not an event",
		clean + clean[:41] + "\n" + clean:                              ":7: ",
		strings.Replace(clean, "ö", "\xf6", 1):                         ":1: the text is neither UTF-8",
		strings.Replace(clean, `"seq":2`, `"seq":"two"`, 1):            ":4: data of",
		clean + `{"a":"` + strings.Repeat("x", 17<<20):                 ":7: the event is longer than 16 MiB",
	} {
		file := openText(t, []byte(text), unexpected(t))
		_, incidentErr := history.ReadIncident(t.Context(), file, "")
		for _, err := range []error{incidentErr, file.Read(t.Context(), history.Filter{}, history.JSONLines(io.Discard))} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}

func TestAnInterruptEndsAReadOfASilentPipe(t *testing.T) {
	t.Parallel()
	silent, _ := io.Pipe()
	defer silent.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	go interrupt()
	if _, err := history.OpenFile(ctx, "-", silent, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestReadingGivesWhatParseGives(outer *testing.T) {
	outer.Parallel()
	rapid.Check(outer, func(t *rapid.T) {
		s := eventtest.NewScript("jobs")
		text := rapid.String().Draw(t, "text")
		s.Change(text, text, "", event.Failed)
		s.State(rapid.SampledFrom([]event.Status{event.Blind, event.Unknown}).Draw(t, "state"), rapid.Int64().Draw(t, "pending"), 0).Role = text
		var got []event.Event
		err := openText(outer, eventtest.Lines(outer, s.Events...), nil).Read(outer.Context(), history.Filter{}, func(r history.Record) error {
			got = append(got, r.Event)
			return nil
		})
		if err != nil || !reflect.DeepEqual(got, s.Events) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func TestAFilterHidesNoEventAndNoDamage(t *testing.T) {
	t.Parallel()
	jobs, mail := eventtest.NewScript("jobs"), eventtest.NewScript("mail")
	jobs.Incident()
	mail.Incident()
	other, wanted := string(eventtest.Lines(t, mail.Events...)), string(eventtest.Lines(t, jobs.Events...))
	replay := history.Replay{Filter: history.Filter{Queues: []string{"jobs"}}}
	for _, text := range []string{
		other + wanted + other,
		strings.TrimSpace(other) + wanted,
		strings.ReplaceAll(other+wanted, "\n", "\r\n\r\n"),
		other + strings.ReplaceAll(wanted, `"subject":"jobs"`, `"subject":"\u006aobs"`),
	} {
		wantEvents(t, played(t, openText(t, []byte(text), unexpected(t)), replay), jobs.Events...)
	}
	err := replay.Play(t.Context(), openText(t, []byte(other+other[:200]+wanted), unexpected(t)), nil)
	if err == nil || !strings.Contains(err.Error(), "input:6: ") {
		t.Errorf("a cut-off event of another queue gave %v", err)
	}
}
