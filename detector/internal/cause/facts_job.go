package cause

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

const (
	securityDefiner = "SECURITY DEFINER"
	securityInvoker = "SECURITY INVOKER"
	securityAspect  = "security"
)

// definerClause matches the security mode as pg_get_functiondef prints it: on a line of its own, or after other attributes.
var definerClause = regexp.MustCompile(`\n SECURITY DEFINER(\n)| SECURITY DEFINER`)

func (l *factLister) addClaimFunction(f *rules.ClaimFunction) {
	// The security mode is a fact of its own, since that change can be undone.
	definition := definerClause.ReplaceAllString(f.Definition, "$1")
	l.addDefinition(Fact{Kind: event.KindFunction, Object: f.Signature, Holder: f.Signature, Value: strings.TrimSpace(definition)})

	// Whoever may call the function gains what its owner has.
	restorable := !f.Public
	mode := Fact{Kind: event.KindFunction, Object: f.Signature, Holder: f.Signature, Aspect: securityAspect, Value: securityInvoker}
	if f.Definer {
		mode.Value = securityDefiner
	}
	mode.Make = humanize.If(restorable || !f.Definer, fmt.Sprintf("ALTER %s %s;", f.Object(), mode.Value))
	l.add(mode)

	owner := l.rules.Role(f.Owner)
	l.add(Fact{
		Kind: event.KindOwner, Object: f.Signature, Holder: f.Signature, Value: owner.Name, Incidental: !f.Definer,
		Make: humanize.If(restorable, fmt.Sprintf("ALTER %s OWNER TO %s;", f.Object(), owner.Name)), Note: humanize.If(owner.Superuser, superuserOnly),
	})
	object := l.rules.Acting.Name + " on " + f.Signature
	held := cmp.Or(humanize.If(f.Executable, "EXECUTE"), "none") + humanize.If(!f.SchemaUsage, "; no USAGE on schema "+f.Schema)
	l.add(Fact{Kind: event.KindGrant, Object: object, Holder: object, Value: held})
}

// jobDigestText lists what Digest covers besides the claim. It is empty for a queue that has only that.
func jobDigestText(r *rules.Rules, queue config.Queue, sql, value func(string) string) string {
	var text []byte
	if f := r.ClaimFunction; f != nil {
		text = fmt.Appendln(text, r.Claimer.Raw, sql(f.Definition))
	}
	if base := r.Base(); base != nil && base.CheckSet().Condition() != base.PolicySet(event.Update).Condition() {
		text = fmt.Appendln(text, sql(base.CheckSet().Condition()))
	}
	for _, write := range queue.Writes {
		if !write.Preset {
			text = fmt.Appendln(text, sql(write.Set))
		}
	}
	for _, need := range r.Needs {
		text = fmt.Appendln(text, sql(need.Join), value(fmt.Sprint(need.Config.Settings)), digestText(need.Rules, queueOfNeed(queue, need), sql, value))
	}
	return string(text)
}
