package humanize

import "github.com/blindspot-pg/blindspot/event"

// Unable returns what a worker cannot do to jobs that it can see, as the words between
// "cannot" and the jobs. It is empty for the claim, where the jobs are called hidden.
func Unable(stage event.Stage) string {
	switch stage {
	case event.StageWrite:
		return "finish"
	case event.StageNeeds:
		return "reach the rows needed by"
	}
	return ""
}
