package cireport

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/url"
	"strings"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/locate"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

type object = map[string]any

var (
	sarifLevels = map[finding.Severity]string{finding.Critical: "error", finding.Warning: "warning", finding.Info: "note"}
	// Even in a plain message, brackets make a link and braces a placeholder.
	sarifText = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, "{", "{{", "}", "}}")
)

// writeSARIF prints a SARIF 2.1.0 log, with a rule for each code that occurs.
func writeSARIF(out *bytes.Buffer, findings []finding.Finding, migrations locate.Migrations) {
	rules, results, listed := []object{}, []object{}, map[event.Code]bool{}
	for _, f := range findings {
		if !listed[f.Code] {
			listed[f.Code] = true
			about := "The worker's access to rows: " + strings.ReplaceAll(string(f.Code), "_", " ")
			rules = append(rules, object{"id": f.Code, "shortDescription": object{"text": about}})
		}
		// The escapes would spoil SQL that is to be pasted, so that goes in the properties.
		result := object{
			"ruleId": f.Code, "level": sarifLevels[f.Severity], "message": object{"text": sarifText.Replace(plainText(f, false))},
			"locations": []object{sarifLocation(f, migrations)},
		}
		if len(f.Fixes) > 0 {
			result["properties"] = object{"fixes": f.Fixes}
		}
		results = append(results, result)
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(object{ // to memory, and of nothing but text and numbers
		"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0",
		"runs": []object{{"tool": object{"driver": object{"name": "blindspot", "rules": rules}}, "results": results}},
	})
}

// sarifLocation falls back on the directory, because GitHub refuses a result without a path.
func sarifLocation(f finding.Finding, migrations locate.Migrations) object {
	physical := object{}
	at, found := migrations.Find(f)
	if found {
		physical["region"] = object{"startLine": at.Line}
	}
	uri := url.URL{Path: cmp.Or(at.Path, migrations.Dir, ".")}
	if strings.HasPrefix(uri.Path, "/") {
		uri.Scheme = "file"
	}
	physical["artifactLocation"] = object{"uri": uri.String()}
	return object{"physicalLocation": physical, "logicalLocations": []object{{"fullyQualifiedName": humanize.Line(f.Subject)}}}
}
