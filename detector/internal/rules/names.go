package rules

import (
	"context"
	"slices"
	"strconv"

	"github.com/blindspot-pg/blindspot/detector/internal/mask"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// loadNames finds out which of the long literals in the rules are only names.
func (l *loader) loadNames(ctx context.Context) error {
	l.Names = mask.Names{}
	var texts []string
	var relations, functions []pg.OID
	for _, rel := range l.Relations {
		relations, texts = append(relations, rel.OID), append(texts, rel.Definition)
		for _, policy := range slices.Concat(rel.Policies, rel.CheckOnly) {
			texts = append(texts, policy.Using, policy.Check)
		}
	}
	for _, function := range l.Functions {
		functions, texts = append(functions, function.OID), append(texts, function.Definition)
	}

	if f := l.ClaimFunction; f != nil {
		functions, texts = append(functions, f.OID), append(texts, f.Definition)
	}

	// The catalog does not list custom settings, so they are known by their use.
	for name := range l.Login.Defaults {
		l.Names[name] = true
	}
	for _, text := range texts {
		for _, match := range settingRead.FindAllStringSubmatch(text, -1) {
			l.Names[match[1]] = true
		}
	}
	if !slices.ContainsFunc(texts, func(text string) bool { return len(l.Mask(text).Hidden) > 0 }) {
		return nil
	}
	return l.conn.JSON(ctx, &l.Names, pg.Fixed(namesSQL, pg.OIDs(relations), pg.OIDs(functions), strconv.Itoa(mask.MinLength)))
}
