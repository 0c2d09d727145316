package migration

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// xid is a transaction ID as rows carry it. It wraps around.
type xid uint32

func (x xid) compare(other xid) int { return cmp.Compare(int32(x-other), 0) }

// snapshot tells which transactions had ended at one moment.
type snapshot struct {
	xmin, xmax xid
	running    []xid
}

// parseSnapshot reads the text of a pg_snapshot. It returns nil for anything else.
func parseSnapshot(text string) *snapshot {
	var ids []xid
	for _, field := range strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' }) {
		id, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return nil
		}
		ids = append(ids, xid(id)) // without its epoch
	}
	if len(ids) < 2 {
		return nil
	}
	return &snapshot{xmin: ids[0], xmax: ids[1], running: ids[2:]}
}

// precedes reports whether a transaction ended after the snapshot was taken.
func (s *snapshot) precedes(x xid) bool {
	return x.compare(s.xmax) >= 0 || slices.Contains(s.running, x)
}
