package rules_test

import (
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
)

func TestPolicySet(t *testing.T) {
	permit := func(using string) rules.Policy {
		return rules.Policy{Raw: using, Command: "all", Using: using, ForActor: true}
	}
	restrict := func(using string) rules.Policy {
		return rules.Policy{Raw: using, Command: "select", Using: using, ForActor: true, Restrictive: true}
	}
	for _, c := range []struct {
		policies   []rules.Policy
		open, shut bool
		deciding   []string
		condition  string
	}{
		{nil, false, true, nil, "false AND true"},
		{[]rules.Policy{permit("a"), permit("true")}, true, false, nil, "true"},
		{[]rules.Policy{permit("false")}, false, true, []string{"false"}, "((false)) AND true"},
		{[]rules.Policy{restrict("true")}, false, true, nil, "false AND ((true))"},
		{[]rules.Policy{permit("true"), restrict("false")}, false, true, []string{"false"}, "((false))"},
		{[]rules.Policy{permit("a"), permit("b"), restrict("c")}, false, false, []string{"a", "b", "c"}, "((a) OR (b)) AND ((c))"},
		{[]rules.Policy{{Command: "all", Using: "true"}, {Command: "update", Using: "true", ForActor: true}}, false, true, nil, "false AND true"},
	} {
		set := (&rules.Relation{Bound: true, Policies: c.policies}).PolicySet(event.Select)
		equal(t, []bool{set.Open(), set.Shut()}, c.open, c.shut)
		equal(t, names(set.Deciding()), c.deciding...)
		equal(t, []string{set.Condition()}, c.condition)

		exempt := (&rules.Relation{Policies: c.policies}).PolicySet(event.Select)
		equal(t, []bool{exempt.Open(), exempt.Shut()}, true, false)
	}
}

func TestColumnsInSkipsLiteralsAndLongerWords(t *testing.T) {
	table := rules.Table{Columns: []rules.Column{{Raw: "id"}, {Raw: "status"}, {Raw: "done"}}}
	equal(t, table.ColumnsIn("STATUS <> 'done' and user_id > 0"), rules.Column{Raw: "status"})
}
