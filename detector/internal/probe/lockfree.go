package probe

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// lockFreeClaim is a FOR UPDATE that locks nothing. The scan applies the SELECT
// and UPDATE policies; the join then drops every row before it reaches the lock,
// and EXPLAIN ANALYZE says how many it dropped. The filter is volatile so that the
// planner can neither fold it nor move it down to the scan, ahead of a policy.
func lockFreeClaim(relation, where string) string {
	return "SELECT FROM (SELECT FROM " + relation + " WHERE " + where + ") blindspot_job\n" +
		"JOIN (SELECT OFFSET 0) blindspot_once ON pg_catalog.random() OPERATOR(pg_catalog.<) 0 FOR UPDATE OF blindspot_job SKIP LOCKED"
}

// fixJoinOrder keeps that join the last, above any that the condition brings.
var fixJoinOrder = pg.SQL("SET LOCAL join_collapse_limit = 1")

type planNode struct {
	Type          string     `json:"Node Type"`
	Relationship  string     `json:"Parent Relationship"`
	Filter        string     `json:"Filter"`
	JoinFilter    string     `json:"Join Filter"`
	OneTimeFilter string     `json:"One-Time Filter"`
	Removed       float64    `json:"Rows Removed by Join Filter"`
	Children      []planNode `json:"Plans"`
}

func parsePlan(explained []byte) (planNode, error) {
	var plans []struct{ Plan planNode }
	if err := json.Unmarshal(explained, &plans); err != nil || len(plans) != 1 {
		return planNode{}, errors.New("EXPLAIN returned no plan")
	}
	return plans[0].Plan, nil
}

// barrier returns the node that keeps all rows from this one, if there is one.
func (n planNode) barrier() (planNode, bool) {
	dropsAll := strings.ReplaceAll(n.JoinFilter, "pg_catalog.", "") == "(random() < '0'::double precision)"
	if dropsAll || n.OneTimeFilter == "false" {
		return n, true
	}
	source := slices.IndexFunc(n.Children, func(child planNode) bool { return child.Relationship == "Outer" })
	if source < 0 || n.Type != "LockRows" && n.Type != "Result" {
		return planNode{}, false
	}
	return n.Children[source].barrier()
}

func (n planNode) mayLock() bool {
	_, shielded := n.barrier()
	// A foreign table's rows are locked as they are fetched.
	return n.Type == "LockRows" && !shielded || n.Type == "Foreign Scan" || slices.ContainsFunc(n.Children, planNode.mayLock)
}

// locksNothing reports whether a plan of lockFreeClaim is safe to run. It is not
// where a view with security_barrier, ORDER BY or LIMIT locks rows by itself.
func locksNothing(explained []byte) bool {
	plan, err := parsePlan(explained)
	_, counted := plan.barrier()
	return err == nil && counted && !plan.mayLock()
}

func rowsThatReachedTheLock(explained []byte) (int, error) {
	plan, err := parsePlan(explained)
	barrier, found := plan.barrier()
	if err == nil && !found {
		err = errors.New("the claim's plan has changed its shape")
	}
	return int(barrier.Removed), err
}
