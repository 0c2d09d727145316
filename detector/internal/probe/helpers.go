package probe

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/config"
)

// helper is a function that a policy calls.
type helper struct {
	schema, name  string // raw
	qualifiedName tokens
	parameters    []parameter
	returns       string
	// attributes are those between its language and its body, such as STRICT.
	attributes string
	// body is nil unless it is in SQL or PL/pgSQL.
	body tokens
	// set is true when it returns any number of values of the type in returns.
	set bool
}

type parameter struct {
	name     string // raw; empty if it has none
	typeName string
}

// helpers says what can be known of some functions from their text.
type helpers struct {
	all []helper
	// tenantSetting has many values, so nothing follows from its value in one session.
	tenantSetting string
}

func newHelpers(functions []rules.Function, tenants *config.Tenants) helpers {
	var h helpers
	if tenants != nil {
		h.tenantSetting = tenants.Setting
	}
	for _, function := range functions {
		h.all = append(h.all, parseHelper(function))
	}
	return h
}

// functionDefinition matches the layout of pg_get_functiondef.
var (
	functionDefinition = regexp.MustCompile(`(?s)^CREATE OR REPLACE FUNCTION (.+?\))\n RETURNS ([^\n]+)\n LANGUAGE (?:sql|plpgsql)\n((?: [^\n]*\n)*)(.*)$`)
	dollarQuoted       = regexp.MustCompile(`(?s)^AS \$functionx*\$(.*)\$functionx*\$\s*$`)
)

func parseHelper(function rules.Function) helper {
	signature := tokenize(function.Signature)
	declared, ok := signature.call()
	h := helper{schema: declared.schema, name: declared.name}
	match := functionDefinition.FindStringSubmatch(function.Definition)
	if !ok || match == nil || strings.HasPrefix(match[2], "TABLE(") {
		return h
	}
	h.qualifiedName = signature[:declared.length-len(declared.arguments)-2]
	h.returns, h.set = strings.CutPrefix(match[2], "SETOF ")
	h.attributes = match[3]
	body := match[4]
	if quoted := dollarQuoted.FindStringSubmatch(body); quoted != nil {
		body = quoted[1]
	}
	h.body = tokenize(body)

	header, _ := tokenize(match[1]).call()
	types, written := declared.arguments.split(","), header.arguments.split(",")
	if len(types) != len(written) {
		h.body = nil // it has OUT parameters
		return h
	}
	for i, typeName := range types {
		p := parameter{typeName: typeName.String()}
		if nameAndType := written[i].split("default")[0]; len(nameAndType) > len(typeName) {
			p.name = identifier(nameAndType[0])
		}
		h.parameters = append(h.parameters, p)
	}
	return h
}

// named returns the functions that a call can mean.
func (h helpers) named(c call) []helper {
	return slices.DeleteFunc(slices.Clone(h.all), func(f helper) bool { return f.name != c.name || c.schema != "" && f.schema != c.schema })
}

// stateless are the keywords, types and built-in functions whose result depends only on their arguments.
var stateless = slices.Concat(keywords, []string{
	"select", "return", "if", "elsif", "cast", "varchar", "varying", "numeric", "lower", "upper", "btrim", "ltrim", "rtrim", "trim",
	"length", "concat", "format", "replace", "split_part", "substr", "left", "right", "starts_with", "string_to_array", "array_position",
	"to_json", "to_jsonb", "json_extract_path_text", "jsonb_extract_path_text", "jsonb_typeof", "uuid", "text",
})

// dependOnSessionOnly reports whether SQL has the same value for as long as the
// worker's settings and any columns in it do. It may not read a table or the clock.
func (h helpers) dependOnSessionOnly(sql tokens) bool { return h.sessionOnly(sql, 0) }

func (h helpers) sessionOnly(sql tokens, depth int) bool {
	for i, token := range sql {
		if sql.startsFrom(i) || isOneOf(token, "table", "execute", "insert", "update", "delete", "merge", "call", "do", "fetch", "set", "reset", "show", "$",
			"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp", "'now'", "'today'", "'tomorrow'", "'yesterday'") {
			return false
		}
	}
	for _, c := range sql.calls() {
		candidates := h.named(c)
		unknown := func(f helper) bool {
			return f.body == nil || f.set || depth == maxInlineDepth || !h.sessionOnly(f.body, depth+1)
		}
		switch {
		case c.isCurrentSetting():
			if !h.isFixedSetting(c.arguments) {
				return false
			}
		case slices.ContainsFunc(candidates, unknown), len(candidates) == 0 && !c.isBuiltIn(stateless...):
			return false
		}
	}
	return true
}

// isFixedSetting reports whether the arguments of current_setting name a setting that
// has the same value in the real worker's session as in the probe's.
func (h helpers) isFixedSetting(arguments tokens) bool {
	name, isLiteral := strings.CutPrefix(arguments.at(0), "'")
	if !isLiteral || !isOneOf(arguments.at(1), "", ",", "::") {
		return h.tenantSetting == ""
	}
	name = strings.TrimSuffix(name, "'")
	return (isCustom(name) || name == "role") && !strings.EqualFold(name, h.tenantSetting)
}

// inline returns the body of the called function, with the call's arguments in it,
// if that is a single expression which means the same outside the function.
func (h helpers) inline(c call) (tokens, bool) {
	candidates, arguments := h.named(c), c.arguments.split(",")
	if len(candidates) != 1 {
		return nil, false
	}
	f := candidates[0]
	expression, ok := f.expression()
	if !ok || f.set || len(arguments) != len(f.parameters) {
		return nil, false
	}
	inlined, ok := h.takeOut(f, expression, arguments)
	return cast(inlined, f.returns), ok
}

// takeOut rewrites an expression of a function so that it means the same outside it.
func (h helpers) takeOut(f helper, expression tokens, arguments []tokens) (tokens, bool) {
	if !h.dependOnSessionOnly(expression) || !f.sameOutside(h) {
		return nil, false
	}
	var inlined tokens
	for i, token := range expression {
		callee, isCall := expression[i:].call()
		qualified := isOneOf(expression.at(i-1), ".", "::")
		callees := h.named(callee)
		place := f.parameterNamed(token)
		switch {
		case !qualified && isCall && callee.schema == "" && len(callees) > 0:
			// The function may have a search path of its own.
			if len(callees) > 1 {
				return nil, false
			}
			inlined = append(inlined, callees[0].qualifiedName...)
		case !qualified && !isCall && place >= 0:
			if place >= len(arguments) {
				return nil, false
			}
			inlined = append(inlined, cast(arguments[place], f.parameters[place].typeName)...)
		default:
			inlined = append(inlined, token)
		}
	}
	return inlined, true
}

func cast(expression tokens, typeName string) tokens {
	return parenthesize(slices.Concat(parenthesize(expression), tokens{"::"}, tokenize(typeName)))
}

func (f helper) parameterNamed(token string) int {
	for i, p := range f.parameters {
		if token == "$"+strconv.Itoa(i+1) || p.name != "" && identifier(token) == p.name {
			return i
		}
	}
	return -1
}

// expression returns what the function computes, if its body is one SELECT or RETURN.
func (f helper) expression() (tokens, bool) { return f.statement().selectedExpression() }

// statement returns the function's body as a SELECT, or nil if it is not one SELECT or RETURN.
func (f helper) statement() tokens {
	body := f.body
	for len(body) > 0 && isOneOf(body[0], "begin", "atomic") {
		body = body[1:]
	}
	statements := slices.DeleteFunc(body.split(";"), func(s tokens) bool { return len(s) == 0 || len(s) == 1 && isOneOf(s[0], "end") })
	if len(statements) != 1 || !isOneOf(statements[0][0], "select", "return") {
		return nil
	}
	if only := statements[0]; isOneOf(only[0], "return") && isOneOf(only.at(1), "query") && isOneOf(only.at(2), "select") {
		return only[2:]
	}
	return slices.Concat(tokens{"select"}, statements[0][1:])
}

var ownSetting = regexp.MustCompile(`(?m)^ SET "?([^ "]+)`)

// sameOutside reports whether nothing in the function's declaration changes what its body means.
func (f helper) sameOutside(all helpers) bool {
	for _, match := range ownSetting.FindAllStringSubmatch(f.attributes, -1) {
		if match[1] != "search_path" {
			return false
		}
	}
	// A cast to one of these types has a length of one, which a parameter does not.
	truncates := func(typeName string) bool { return isOneOf(strings.TrimRight(typeName, "[ ]"), "character", "bit") }
	if truncates(f.returns) || slices.ContainsFunc(f.parameters, func(p parameter) bool { return truncates(p.typeName) }) {
		return false
	}
	readsUser := func(other helper) bool {
		return slices.ContainsFunc(other.body, func(token string) bool {
			return isOneOf(token, "current_user", "current_role", "user", "current_schema")
		})
	}
	changesUser := strings.Contains(f.attributes, "SECURITY DEFINER") || strings.Contains(f.attributes, " SET ")
	return !strings.Contains(f.attributes, "STRICT") && (!changesUser || !slices.ContainsFunc(all.all, readsUser))
}
