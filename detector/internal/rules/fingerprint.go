package rules

import (
	"context"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// takeFingerprint reads the probe functions and ends the transaction. One fingerprint covers the needed tables' rules too.
func (l *loader) takeFingerprint(ctx context.Context, subject Subject) error {
	all := []*Rules{l.Rules}
	for _, need := range l.Needs {
		all = append(all, need.Rules)
	}
	var relations, functions, roles []pg.OID
	for _, r := range all {
		for _, rel := range r.Relations {
			relations = append(relations, rel.OID)
			for _, trigger := range rel.Triggers {
				functions = append(functions, trigger.Function)
			}
		}
		for _, function := range r.Functions {
			functions = append(functions, function.OID)
		}
		for _, role := range r.Roles {
			roles = append(roles, role.OID)
		}
	}
	var names []string
	if subject.ProbeFunctions != nil {
		names = subject.ProbeFunctions(l.Rules)
	}
	installed := pg.Fixed(installedSQL, pg.Array(names))
	if l.ClaimFunction != nil {
		names = append(names, l.ClaimFunction.Raw)
	}
	statement := pg.Fixed(fingerprintSQL, pg.OIDs(relations), pg.OIDs(functions), pg.OIDs(roles),
		l.Login.OID.String(), subject.Table, unqualified(subject.Reads), pg.Array(names))
	rows, err := l.conn.Run(ctx, ownSearchPath, statement, installed, pg.SQL("ROLLBACK"))
	if err == nil {
		err = rows[2].JSON(&l.Installed)
	}
	if err != nil {
		return err
	}
	for _, r := range all {
		r.Fingerprint, r.FingerprintQuery, r.Installed = rows[1].Text(0), statement, l.Installed
	}
	return nil
}

// unqualified returns the raw name of a relation that is written without a
// schema, and "" for one that has it.
func unqualified(written string) string {
	if name := codeOf(written); len(name) == 1 {
		return name[0].Value
	}
	return ""
}
