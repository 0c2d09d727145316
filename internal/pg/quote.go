package pg

import (
	"strconv"
	"strings"
)

// Ident quotes a name for use in SQL.
func Ident(name string) string {
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// Literal quotes text for use in SQL, whatever standard_conforming_strings is.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// Condition wraps a user's SQL condition, which may end in a comment.
func Condition(sql string) string { return "(" + sql + "\n)" }

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// Array returns the text form of an array of any type, to pass as a parameter.
func Array(elements []string) string {
	var array strings.Builder
	array.WriteByte('{')
	for i, element := range elements {
		if i > 0 {
			array.WriteByte(',')
		}
		array.WriteByte('"')
		array.WriteString(arrayEscaper.Replace(element))
		array.WriteByte('"')
	}
	array.WriteByte('}')
	return array.String()
}

// OID is an object identifier.
type OID uint32

func (o OID) String() string { return strconv.FormatUint(uint64(o), 10) }

// OIDs returns the text form of an array of object identifiers.
func OIDs(oids []OID) string {
	elements := make([]string, len(oids))
	for i, oid := range oids {
		elements[i] = oid.String()
	}
	return Array(elements)
}
