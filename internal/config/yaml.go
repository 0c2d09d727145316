package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileSize = 4 << 20

var (
	bracedVariable = regexp.MustCompile(`\$\{(\w+)\}`)
	restoreBraces  = strings.NewReplacer("\uFDD0", "{", "\uFDD1", "}")

	newlines     = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	holdsContent = regexp.MustCompile(`^\s*[^\s#-]`)
	libraryError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	unknownAlias = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

// parseYAML returns the file's one document, or nil for an empty file, and its lines.
func parseYAML(name string, data []byte) (root *yaml.Node, lines []string, err error) {
	if len(data) > maxFileSize {
		return nil, nil, fmt.Errorf("%s: is larger than %d MiB; is it the right file?", name, maxFileSize>>20)
	}
	if data, _, err = transform.Bytes(encoding.BOMOverride(transform.Nop), data); err != nil {
		return nil, nil, fmt.Errorf("%s: %w; save the file as UTF-8", name, err)
	}
	text := newlines.Replace(string(data))
	lines = strings.Split(text, "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
			return nil, nil, fmt.Errorf("%s:%d: holds a control character or is not UTF-8; save the file as plain UTF-8 text", name, i+1)
		}
	}

	decoder := yaml.NewDecoder(strings.NewReader(hideBraces(text)))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, lines, nil
		case err != nil:
			return nil, nil, syntaxError(name, lines, err)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, nil, fmt.Errorf("%s:%d: a second YAML document starts here; remove the `---` line", name, document.Line)
		default:
			root = document.Content[0]
		}
	}
}

func isNull(node *yaml.Node) bool {
	return node == nil || node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

// slips are the usual ways to break YAML, as they show on a line.
var slips = []struct {
	shape *regexp.Regexp
	mend  string
}{
	{regexp.MustCompile("^ *```"), "remove the ``` lines, which belong to Markdown"},
	{regexp.MustCompile(`^ *\t\s*[^\s#]`), "indent with spaces, not tabs"},
	{regexp.MustCompile(`^[^#]*\x{A0}`), "replace the no-break spaces with ordinary ones"},
	{regexp.MustCompile(`^[^#]*(?:[:,-] +|\[ *)@`), `put a value that starts with @ in quotes, such as "@here"`},
	{regexp.MustCompile(`^[^#]*\{[^}]*channel: +#`), `put the channel in quotes, such as "#ops"`},
	{regexp.MustCompile(`^[\s-]*\w+: +("[^"]*"|'[^']*') *[^\s#']`), `put a value that only starts with a quote in single quotes as a whole, such as '"Jobs"."Mail"', or on its own line after |`},
	{regexp.MustCompile(`^[\s-]*\w+:[^\s]`), "put a space after the colon"},
}

// syntaxError rewords the library's error, which quotes the file only when it
// meets an unknown alias. That may be a password that starts with an asterisk.
func syntaxError(name string, lines []string, err error) error {
	parts := libraryError.FindStringSubmatch(err.Error())
	if parts == nil {
		return fmt.Errorf("%s: is not valid YAML", name)
	}
	number, _ := strconv.Atoi(parts[1]) // the library leaves out line 1
	number, problem := max(number, 1), parts[2]

	if alias := unknownAlias.FindStringSubmatch(problem); alias != nil {
		for number < len(lines) && !strings.Contains(lines[number-1], "*"+alias[1]) {
			number++
		}
		return fmt.Errorf("%s:%d: a value that starts with * names an anchor, and none has that name; define the anchor above, or put the value in quotes", name, number)
	}
	// The library often names the line on which the enclosing block starts.
	number = firstBadLine(lines, number, err)
	if strings.Contains(problem, "<document start>") {
		// The first key was taken for text, and so for the whole document.
		if first := slices.IndexFunc(lines, holdsContent.MatchString); first >= 0 && !strings.Contains(lines[first], ": ") {
			number = first + 1
		}
	}
	for at := number; at >= max(number-1, 1); at-- { // some slips tell only on the next line
		for _, slip := range slips {
			if slip.shape.MatchString(lines[at-1]) {
				return fmt.Errorf("%s:%d: is not valid YAML; %s", name, at, slip.mend)
			}
		}
	}
	return fmt.Errorf("%s:%d: is not valid YAML (%s); check the indentation and the quotes here and just above, and put a value that holds \": \" in quotes", name, number, problem)
}

// firstBadLine finds the shortest start of the file that fails as the whole does.
func firstBadLine(lines []string, from int, failure error) int {
	from = min(from, len(lines))
	return from + sort.Search(len(lines)-from, func(more int) bool {
		err := yaml.Unmarshal([]byte(hideBraces(strings.Join(lines[:from+more], "\n")+"\n")), new(yaml.Node))
		return err != nil && err.Error() == failure.Error()
	})
}

// hideBraces puts two Unicode noncharacters in place of each variable's braces,
// at which YAML would end `{url: ${X}}`.
func hideBraces(text string) string {
	return bracedVariable.ReplaceAllString(text, "$$\uFDD0${1}\uFDD1")
}
