package rules_test

import (
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
)

func TestWhetherATriggerMaySetAColumn(t *testing.T) {
	for body, want := range map[string]bool{
		`NEW.status := 'x';`:                                true,
		`if a then /* b */ new."status"='x'; end if;`:       true,
		`"new".status[1] = 2;`:                              true,
		`new := old;`:                                       true,
		`select 1, 2 into strict new.a, new.status from t;`: true,
		`select * into new from t;`:                         true,
		`if a then return old; end if;`:                     true,
		`if a then return (old); end if;`:                   true,
		`if new.status = 'x' then new.at := now(); end if;`: false,
		`select new.status into new.a from t;`:              false,
		`insert into log (a, b) values (1, new.status);`:    false,
		`raise notice 'return to sender; new.status = 1';`:  false,
		"-- return early\n":                                 false,
	} {
		trigger := rules.Trigger{Language: "plpgsql", Source: "begin " + body + " return new; end"}
		if got := trigger.MaySet(rules.Column{Raw: "status"}); got != want {
			t.Errorf("%s: got %v", body, got)
		}
	}
}

func TestAVolatileFunctionIsKnownByItsNameInTheCatalog(t *testing.T) {
	r := rules.Rules{Volatile: []string{"Ändere", "nextval"}}
	for expression, want := range map[string]bool{"Ändere(1)": true, "NEXTVAL /* a /* b */ */ ('s')": true, "'nextval()'": false} {
		if got := r.MayHaveEffects(expression); got != want {
			t.Errorf("%s: got %v", expression, got)
		}
	}
}
