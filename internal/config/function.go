package config

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

var functionName = regexp.MustCompile(`^(?:` + namePattern + `\.)?` + namePattern +
	`(?:\s*\((?:[\w\s$,.()\[\][:^ascii:]]|` + quotedNamePattern + `)*\))?$`)

// readClaimFunction takes `false` to say that the worker calls none.
func readClaimFunction(v value) string {
	if v.is(yaml.ScalarNode) && strings.EqualFold(v.text(), "false") {
		return ""
	}
	return v.matching(functionName, "", "must be a function's name as written in SQL, such as public.take_jobs, "+
		"with argument types only to choose among overloads, as in public.take_jobs(text, int)")
}

// SetsClaimFunction reports whether the config names a claim function or says that there is none.
func (q Queue) SetsClaimFunction() bool { return q.places["claim_function"] != "" }

// HasPreset reports whether the queue is a known library's.
func (q Queue) HasPreset() bool { return len(q.Library.Commands) > 0 }
