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

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileSize = 4 << 20

var (
	bracedVariable = regexp.MustCompile(`\$\{(\w+)\}`)
	restoreBraces  = strings.NewReplacer("\uFDD0", "{", "\uFDD1", "}")

	newlines     = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	holdsContent = regexp.MustCompile(`^\s*[^\s#-]`)
	libraryError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
)

// parseYAML returns the file's one document, or nil for an empty file, and its lines.
func parseYAML(name string, data []byte) (root *yaml.Node, lines []string, err error) {
	if len(data) > maxFileSize {
		return nil, nil, fmt.Errorf("%s: is larger than %d MiB; is it the right file?", name, maxFileSize>>20)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, nil, fmt.Errorf("%s: %w; save the file as UTF-8", name, err)
	}
	text := newlines.Replace(string(data))
	lines = strings.Split(text, "\n")

	decoder := yaml.NewDecoder(strings.NewReader(hideBraces(text)))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, lines, nil
		case err != nil:
			return nil, nil, syntaxError(name, lines, err)
		case isNull(document.Content[0]): // an empty document, as after a trailing ---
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

// commonErrors match lines that break YAML in one of the usual ways.
var commonErrors = []struct {
	shape *regexp.Regexp
	fix   string
}{
	{regexp.MustCompile("^ *```"), "remove the ``` lines, which belong to Markdown"},
	{regexp.MustCompile(`^ *\t\s*[^\s#]`), "indent with spaces, not tabs"},
	{regexp.MustCompile(`^[^#]*\x{A0}`), "replace the no-break spaces with ordinary ones"},
	{regexp.MustCompile(`^[^#]*(?:[:,-] +|\[ *)@`), `put a value that starts with @ in quotes, such as "@here"`},
	{regexp.MustCompile(`^[^#]*\{[^}]*channel: +#`), `put the channel in quotes, such as "#ops"`},
	{regexp.MustCompile(`^[\s-]*\w+: +("[^"]*"|'[^']*') *[^\s#']`), `put a value that only starts with a quote in single quotes as a whole, such as '"Jobs"."Mail"', or on its own line after |`},
	{regexp.MustCompile(`^[\s-]*\w+:[^\s]`), "put a space after the colon"},
}

// syntaxError gives the library's error the right line and a fix.
func syntaxError(name string, lines []string, err error) error {
	parts := libraryError.FindStringSubmatch(err.Error())
	number, _ := strconv.Atoi(parts[1])
	number, problem := firstBadLine(lines, max(number, 1), err), parts[2]
	switch {
	case strings.Contains(problem, "unknown anchor"):
		// The library quotes the name, which may be a password that starts with an asterisk.
		return fmt.Errorf("%s:%d: a value that starts with * names an anchor, and none has that name; define the anchor above, or put the value in quotes", name, number)
	case strings.Contains(problem, "UTF-8") || strings.Contains(problem, "control characters") || strings.Contains(problem, "Unicode character"):
		return fmt.Errorf("%s:%d: holds a control character or is not UTF-8; save the file as plain UTF-8 text", name, number)
	case strings.Contains(problem, "<document start>"):
		// The library took a mistyped first key for the whole document.
		if first := slices.IndexFunc(lines, holdsContent.MatchString); first >= 0 && !strings.Contains(lines[first], ": ") {
			number = first + 1
		}
	}
	for at := number; at >= max(number-1, 1); at-- { // some errors show only on the following line
		for _, common := range commonErrors {
			if common.shape.MatchString(lines[at-1]) {
				return fmt.Errorf("%s:%d: is not valid YAML; %s", name, at, common.fix)
			}
		}
	}
	return fmt.Errorf("%s:%d: is not valid YAML (%s); check the indentation and the quotes here and just above, and put a value that holds \": \" in quotes", name, number, problem)
}

// firstBadLine finds the first line at which the file fails as the whole file does.
// The library's own error has no line, or the one on which the enclosing block starts.
func firstBadLine(lines []string, from int, failure error) int {
	from = min(from, len(lines))
	return from + sort.Search(len(lines)-from, func(more int) bool {
		err := yaml.Unmarshal([]byte(hideBraces(strings.Join(lines[:from+more], "\n")+"\n")), new(yaml.Node))
		return err != nil && err.Error() == failure.Error()
	})
}

// hideBraces replaces each variable's braces with two Unicode noncharacters,
// because YAML cannot parse them in a block such as `{url: ${X}}`.
func hideBraces(text string) string {
	return bracedVariable.ReplaceAllString(text, "$$\uFDD0${1}\uFDD1")
}
