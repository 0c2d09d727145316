package cause

import (
	"cmp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/mask"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// factsFormat is the format of stored facts and changes. Format 1 had no number.
const factsFormat = 2

// Facts are the rules in a form that can be stored and compared. They hold no
// setting's value, and possible secrets are masked.
type Facts struct {
	Format int `json:"format,omitempty"`
	// Upgraded is true of facts that were read in format 1, which left out policies without USING.
	Upgraded bool `json:"upgraded,omitempty"`
	// Bound is true when row-level security applies to the worker.
	Bound bool `json:"bound"`
	// Holders are the relations, functions and roles that the facts are about.
	// One that only starts or ceases to matter to the worker has not changed.
	Holders []string `json:"holders"`
	List    []Fact   `json:"list"`
}

// Fact is the state of one thing.
type Fact struct {
	Kind   event.Kind `json:"kind"`
	Object string     `json:"object"`
	Holder string     `json:"holder"`
	// Aspect tells apart the facts about one object, such as a role's attributes.
	Aspect string `json:"aspect,omitempty"`
	Value  string `json:"value"`
	// Hash stands for the whole value, where Value is masked or cut short.
	Hash string `json:"hash,omitempty"`

	// ForOthers marks a fact that does not concern the worker, such as another role's policy.
	ForOthers bool `json:"for_others,omitempty"`
	// Incidental marks a fact whose change is reported, but cannot have cost the worker a job.
	Incidental bool `json:"incidental,omitempty"`
	// Grants is true when the fact gives the worker something, and false when it restricts it.
	Grants bool `json:"grants,omitempty"`

	// Make is the SQL that brings the fact about, and Drop the SQL that ends it. Alter
	// brings it about from another fact of the same Shape. Each is empty where it could
	// give another role more, or would hold a masked value.
	Make  string `json:"make,omitempty"`
	Drop  string `json:"drop,omitempty"`
	Alter string `json:"alter,omitempty"`
	Shape string `json:"shape,omitempty"`
	// Note is a sentence that says who can run that SQL, or why there is none.
	Note string `json:"note,omitempty"`

	// format1Hash is the hash that format 1 stored. It is fast, so it stays in memory.
	format1Hash string
}

// FactsOf lists what in the rules concerns the worker.
func FactsOf(r *rules.Rules, queue config.Queue) Facts {
	l := factLister{rules: r, queue: queue}
	l.facts = Facts{Format: factsFormat, Bound: r.Base() != nil && r.Base().Bound}
	if r.ClaimFunction != nil {
		l.addClaimFunction(r.ClaimFunction)
	}
	l.addTable()
	for _, need := range r.Needs {
		l.rules, l.queue = need.Rules, queueOfNeed(queue, need)
		l.addTable()
	}
	return l.facts
}

// addTable adds what decides the worker's access to the job table, or to a needed one.
func (l *factLister) addTable() {
	r := l.rules
	actors := []rules.Role{r.Login, r.Acting}
	for _, rel := range r.Used(rules.OnPath, rules.InPending, rules.InPolicy) {
		l.addRelation(rel)
		actors = append(actors, r.Role(rel.Actor))
	}
	for _, function := range r.Functions {
		l.addFunction(function)
	}
	for _, role := range actors {
		l.addAttributes(role)
		l.addGroups(role)
	}
	settings := r.ClaimInputs(l.queue.Claim).Settings
	if base := r.Base(); base != nil && slices.Contains(l.queue.Claim, event.Update) {
		settings = append(settings, r.Inputs(base.CheckSet().Deciding(), nil).Settings...)
	}
	for _, name := range append(settings, "search_path", "role", "row_security", rules.ReadOnlySetting) {
		l.addDefault(name)
	}
}

// SameHolders reports whether two sets of facts are about the same things.
func (f *Facts) SameHolders(other Facts) bool {
	return f.Upgraded == other.Upgraded && slices.Equal(f.Holders, other.Holders)
}

func (f *Facts) find(like Fact) (Fact, bool) {
	for _, fact := range f.List {
		if fact.Kind == like.Kind && fact.Object == like.Object && fact.Aspect == like.Aspect {
			return fact, true
		}
	}
	return Fact{}, false
}

// factLister builds the facts of one reading of the rules.
type factLister struct {
	rules *rules.Rules
	queue config.Queue
	facts Facts
}

// hold adds a holder, and reports whether it is new.
func (l *factLister) hold(holder string) bool {
	known := slices.Contains(l.facts.Holders, holder)
	if !known {
		l.facts.Holders = append(l.facts.Holders, holder)
	}
	return !known
}

func (l *factLister) add(fact Fact) {
	if _, known := l.facts.find(fact); !known {
		l.facts.List = append(l.facts.List, fact)
		l.hold(fact.Holder)
	}
}

// addDefinition adds a fact whose value is SQL that may hold a secret.
func (l *factLister) addDefinition(fact Fact) {
	fact.format1Hash = fastHash(fact.Value, format1HashBytes)
	if !fact.ForOthers {
		fact.Hash = definitionHash(fact.Object, fact.Value)
	}
	l.add(fact.masked(l.rules.Names))
}

const maskedDefinition = "The earlier definition holds a masked value, so take it from your migrations."

// masked returns the fact with its value made safe to store, and without SQL that is not.
func (f Fact) masked(names mask.Names) Fact {
	text := mask.SQL(f.Value, names)
	f.Value, f.Make, f.Alter = clip(text.Shown), wholeOrNone(f.Make), wholeOrNone(f.Alter)
	if len(text.Hidden) > 0 {
		f.Make, f.Alter, f.Note = "", "", maskedDefinition
	}
	return f
}

func (l *factLister) addFunction(function rules.Function) {
	// It has no Make, because other roles' policies and queries may call it too.
	l.addDefinition(Fact{Kind: event.KindFunction, Object: function.Signature, Holder: function.Signature, Value: strings.TrimSpace(function.Definition)})
	object := l.rules.Claimer.Name + " on " + function.Signature
	l.add(Fact{Kind: event.KindGrant, Object: object, Holder: object, Value: cmp.Or(humanize.If(function.Executable, "EXECUTE"), "none")})
}
