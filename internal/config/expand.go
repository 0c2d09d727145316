package config

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// syntax is the kind of a value, which decides how a variable is escaped in it.
type syntax int

const (
	plainSyntax syntax = iota
	sqlSyntax
	connectionSyntax // a URL, or libpq's key=value pairs
)

// maxConnection limits a URL, because the text before each variable in it is scanned again.
const maxConnection = 16 << 10

const referencePattern = `\\\$\{|\$\{(?:([A-Za-z_]\w*)\})?`

var (
	reference = regexp.MustCompile(referencePattern)
	// In SQL the $ of `$${"a": 1}$$` belongs to the dollar quote.
	referenceInSQL = regexp.MustCompile(sqltoken.DollarTagPattern + `|` + referencePattern)
	unbraced       = regexp.MustCompile(`^\$(?:[A-Z_][A-Z\d_]*|\([A-Z_][A-Z\d_]*\))$`)
)

// expand replaces each ${NAME} with the environment's value, and `\${` with `${`.
func expand(text string, kind syntax) (string, error) {
	if unbraced.MatchString(text) {
		return "", errors.New("looks like a variable without its braces; write ${NAME}")
	}
	pattern := reference
	if kind == sqlSyntax {
		pattern = referenceInSQL
	}
	var out strings.Builder
	for {
		if kind == connectionSyntax && out.Len()+len(text) > maxConnection {
			return "", fmt.Errorf("is longer than %d KiB", maxConnection>>10)
		}
		if out.Len() > maxFileSize {
			return "", fmt.Errorf("is longer than %d MiB with its variables filled in", maxFileSize>>20)
		}
		at := pattern.FindStringSubmatchIndex(text)
		if at == nil {
			return out.String() + text, nil
		}
		out.WriteString(text[:at[0]])
		found, rest := text[at[0]:at[1]], text[at[1]:]
		switch {
		case found == "${":
			return "", errors.New("has a ${ that is not ${NAME}; there are no defaults or other forms, and \\${ gives a literal ${")
		case at[2] < 0:
			found = strings.TrimPrefix(found, `\`)
		default:
			var err error
			if found, err = variable(text[at[2]:at[3]]); err != nil {
				return "", err
			}
			if kind == connectionSyntax {
				found = escapeInConnection(out.String(), found, rest)
			}
		}
		out.WriteString(found)
		text = rest
	}
}

// variable returns a variable's value. An empty one is an error, because it would
// silently turn Slack off or pick the default database.
func variable(name string) (string, error) {
	text, ok := os.LookupEnv(name)
	if !ok {
		return "", fmt.Errorf("${%s} is not set; set it in blindspot's environment, or write \\${ for a literal ${", name)
	}
	// A value that was read from a file often keeps the file's last newline.
	text = strings.TrimRight(text, "\r\n")
	if strings.TrimSpace(text) == "" {
		return "", fmt.Errorf("${%s} is empty; give it a value in blindspot's environment, or remove it from the file", name)
	}
	return text, nil
}

var (
	beforeLogin     = regexp.MustCompile(`://[^/@?]*$`)
	afterLogin      = regexp.MustCompile(`^[^/?]*@`)
	beforeParameter = regexp.MustCompile(`[?&][^&=]+=[^&]*$`)
	beforePairValue = regexp.MustCompile(`(?s)^\s*(?:\w+\s*=\s*` + pairValuePattern + `\s+)*\w+\s*=\s*(?:'(?:[^'\\]|\\.)*|(?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*)?$`)
	specialInPair   = regexp.MustCompile(`[\s\v'\\]`)
)

// escapeInConnection escapes a variable's value where it is a user, a password or a
// parameter's value. Anywhere else it may hold several parts of the URL, and is left alone.
func escapeInConnection(before, text, after string) string {
	switch {
	case beforePairValue.MatchString(before):
		return specialInPair.ReplaceAllString(text, `\$0`)
	case beforeParameter.MatchString(before):
		return percentEncode(text)
	case beforeLogin.MatchString(before) && afterLogin.MatchString(after):
		if user, password, both := strings.Cut(text, ":"); both && strings.HasSuffix(before, "://") && after[0] == '@' {
			return percentEncode(user) + ":" + percentEncode(password)
		}
		return percentEncode(text)
	}
	return text
}

func percentEncode(text string) string {
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20")
}
