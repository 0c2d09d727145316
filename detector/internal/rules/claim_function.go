package rules

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

//go:embed claim_function.sql
var claimFunctionSQL string

// ClaimFunction is the function or procedure through which the worker claims jobs.
type ClaimFunction struct {
	Function
	Raw       string
	Identity  string // as pg_identify_object spells it, whatever the search path
	Schema    string
	Procedure bool
	Owner     pg.OID
	Definer   bool // SECURITY DEFINER
	// SchemaUsage and Executable are the worker's, whoever the function runs as.
	SchemaUsage bool
	// Public is true when PUBLIC or end users may call it, and OwnerLends when they
	// may call any function that runs as its owner.
	Public, OwnerLends bool
	// Settings are its SET clauses and the constants that its body sets, by lower-case name. They may be secret.
	Settings map[string]string
	// Computed names the other settings that its body sets.
	Computed []string
}

// Callable reports whether the worker may call the function.
func (f *ClaimFunction) Callable() bool { return f.Executable && f.SchemaUsage }

// Object returns the function as GRANT and ALTER name it.
func (f *ClaimFunction) Object() string {
	if f.Procedure {
		return "PROCEDURE " + f.Signature
	}
	return "FUNCTION " + f.Signature
}

// AsOwner reports whether jobs are claimed with the rights of a function's owner who is not the worker.
func (r *Rules) AsOwner() bool { return r.Claimer.OID != r.Acting.OID }

// RefusesFiltering reports whether the claim function raises an error because row_security is
// off while policies apply to it, given what the worker sets for itself.
func (r *Rules) RefusesFiltering(settings map[string]string) bool {
	const name = "row_security"
	return r.ClaimFunction != nil && r.Base().Bound && !isOn(cmp.Or(r.ClaimFunction.Settings[name], settings[name], r.Login.Defaults[name], "on"))
}

var (
	// argumentType matches one of a list of types, which may have commas in parentheses or quotes.
	argumentType = regexp.MustCompile(`(?:"[^"]*"|\([^)]*\)|[^,])+`)
	signature    = regexp.MustCompile(`(?s)^((?:"[^"]*"|[^(])+)(?:\((.*)\))?\s*$`)
)

// findClaimFunction resolves the function's name, and so decides who the claimer is.
func (l *loader) findClaimFunction(ctx context.Context, written string) error {
	const key = "claim_function"
	parts := signature.FindStringSubmatch(written)
	if parts == nil {
		return &SettingError{key, written + " is not the name of a function.", "Write it as schema.name, or as schema.name(integer, text)."}
	}
	types := argumentType.FindAllString(strings.TrimSpace(parts[2]), -1)
	statement := pg.Fixed(claimFunctionSQL, parts[1], pg.Array(types), l.worker.String(), endUserRoles)
	statement.Nulls = []bool{false, parts[1] == written}
	type candidate struct {
		ClaimFunction
		Matches bool
	}
	var found []candidate
	err := l.conn.JSON(ctx, &found, statement)
	if pg.Rejected(err) {
		return &SettingError{key, fmt.Sprintf("PostgreSQL rejects %s: %s.", written, pg.Describe(err)),
			"Give only the arguments' types, without their names, as in take_jobs(integer, text)."}
	}
	if err != nil {
		return err
	}

	var signatures []string
	for _, c := range found {
		signatures = append(signatures, c.Signature)
	}
	choose := "Write the one that the worker calls, out of " + humanize.List(signatures) + "."
	switch found = slices.DeleteFunc(found, func(c candidate) bool { return !c.Matches }); {
	case len(signatures) == 0:
		return &SettingError{key, "There is no function " + written + ".", `Write its name as in SQL, with its schema; psql's \df lists them.`}
	case len(found) == 0:
		return &SettingError{key, "There is no function " + written + ".", choose}
	case len(found) > 1:
		return &SettingError{key, "More than one function is called " + written + ".", choose}
	}
	l.ClaimFunction = &found[0].ClaimFunction
	if l.ClaimFunction.Definer {
		l.claimer = l.ClaimFunction.Owner
	}
	return nil
}

// setInBody matches set_config and SET of a custom setting, and the value if that is a constant.
var setInBody = regexp.MustCompile(`(?i)\bset_config\s*\(\s*'([^']+\.[^']+)'(?:::text)?\s*,(?:\s*'([^']*)'(?:::text)?\s*(,))?|` +
	`\bset\s+(?:local\s+|session\s+)?"?(\w+(?:\.\w+)+)"?\s*(?:=|to\b)(?:\s*'?([\w-]*)'?\s*(;))?`)

// readClaimFunction reads the definition. It runs with only pg_catalog on the search path.
func (l *loader) readClaimFunction(ctx context.Context) error {
	f := l.ClaimFunction
	row, err := l.conn.Row(ctx, pg.Fixed("SELECT oid::regprocedure, pg_get_functiondef(oid), prosrc FROM pg_proc WHERE oid = $1", f.OID.String()))
	if err != nil {
		return err
	}
	f.Signature, f.Definition = row.Text(0), row.Text(1)
	body := sqltoken.Join(slices.DeleteFunc(sqltoken.Split(row.Text(2)), func(t sqltoken.Token) bool { return t.Kind == sqltoken.Comment }))
	if f.Settings == nil {
		f.Settings = map[string]string{}
	}
	set := map[string]string{}
	for _, match := range setInBody.FindAllStringSubmatch(body, -1) {
		name, value, constant := strings.ToLower(match[1]+match[4]), match[2]+match[5], match[3]+match[6] != ""
		if earlier, again := set[name]; !constant || again && earlier != value {
			f.Computed = append(f.Computed, name)
		}
		set[name], f.Settings[name] = value, value
	}
	for _, name := range f.Computed {
		delete(f.Settings, name)
	}
	return nil
}
