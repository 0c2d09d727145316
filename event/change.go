package event

// Change is the data of a blindspot.change.v1 event: something that bears on
// the worker's access differs from the last probe.
type Change struct {
	Queue   string       `json:"queue"`
	Table   string       `json:"table"`
	Role    string       `json:"role"`
	Summary string       `json:"summary"`
	Changes []Difference `json:"changes"`
	// RLSStarted is true when row-level security binds the worker now and did not before.
	RLSStarted bool `json:"rls_started,omitempty"`
	// Canary is the canary's outcome just after the change.
	Canary Canary `json:"canary"`
	// Migration is set when all the differences have the same one.
	Migration Migration `json:"migration,omitzero"`
}

// Kind is the kind of thing that changed.
type Kind string

// The kinds of change.
const (
	KindPolicy        Kind = "policy"
	KindRowSecurity   Kind = "row_security"
	KindFunction      Kind = "function"
	KindView          Kind = "view"
	KindGrant         Kind = "grant"
	KindOwner         Kind = "owner"
	KindMembership    Kind = "membership"
	KindRoleAttribute Kind = "role_attribute"
	KindRoleSetting   Kind = "role_setting"
)

// Difference is one thing that changed.
type Difference struct {
	Kind    Kind   `json:"kind"`
	Object  string `json:"object"`
	Summary string `json:"summary"`
	Before  string `json:"before"` // empty when it did not exist
	After   string `json:"after"`  // empty when it no longer exists
	// Migration is the zero value when none is known.
	Migration Migration `json:"migration,omitzero"`
}

// Migration is the entry in a migration tool's history that goes with a change.
type Migration struct {
	Name string `json:"name"`
	// Exact is true when one transaction made the change and recorded the migration.
	// Otherwise the two only appeared together.
	Exact bool `json:"exact"`
	// Target is true when the tool records only the current version. Name is then
	// the version that one or more migrations, up or down, led to.
	Target bool `json:"target,omitempty"`
}
