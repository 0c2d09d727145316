// Package seeded fixes the seed of the property tests in a package that imports it,
// so that a run can be repeated. -rapid.seed tries other seeds.
package seeded

import (
	"flag"

	_ "pgregory.net/rapid" // it defines the flags
)

func init() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
}
