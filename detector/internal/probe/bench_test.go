package probe_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// compare times some work in turn with a base, and reports the medians and their ratio.
func compare(b *testing.B, base, work func()) {
	base()
	work()
	var took [2][]time.Duration
	for b.Loop() {
		for i, f := range []func(){base, work} {
			start := time.Now()
			f()
			took[i] = append(took[i], time.Since(start))
		}
	}
	var medians [2]float64
	for i, all := range took {
		slices.Sort(all)
		medians[i] = all[len(all)/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medians[0], "base-ms")
	b.ReportMetric(medians[1], "ms")
	b.ReportMetric(medians[1]/medians[0], "times")
}

// BenchmarkOneProbe looks up one job by probe function, against the same by the worker's own login.
func BenchmarkOneProbe(b *testing.B) {
	bed := testbed.New(b, testbed.Jobs+secretJobs+"create policy own on jobs using (tenant = 'a');")
	leastPrivilege(b, bed, queue(pending, byRole))
	lookUp := func(worker string) func() {
		p := newProber(b, bed, queue(pending, worker))
		return func() {
			if r, err := p.LookUp(b.Context(), []probe.Key{{"2"}}); err != nil || r.Hidden != 1 {
				b.Fatal(outcome(r, err))
			}
		}
	}
	compare(b, lookUp(byURL(bed)), lookUp(byRole))
}

// BenchmarkTheWholeJob scans a healthy queue whose every policy depends on the row, against a scan of its claim alone.
func BenchmarkTheWholeJob(b *testing.B) {
	bed := testbed.New(b, testbed.Jobs)
	for _, jobs := range []int{1000, 10_000, 100_000} {
		for _, c := range [][2]string{{"writes", twoWrites}, {"needs", setsTenant}, {"all", viaFunction + "," + twoWrites + "," + setsTenant}} {
			bed.Exec(b, wholeJob+definer+byTenant+fmt.Sprintf(backlog, 7, jobs)+`grant select, update on jobs to worker;
				create policy p on jobs using (tenant <> 'z') with check (status <> 'lost' and tenant <> 'z');
				create table plain (like jobs including all); insert into plain overriding system value table jobs; analyze plain;
				alter table plain enable row level security; create policy p on plain using (tenant <> 'z'); grant select, update on plain to worker;
				grant select on plain to watcher`)
			queues := []string{fmt.Sprintf("{table: plain, pending: %q, worker: {%s}}", pending, byRole), queue(pending, byRole, c[1])}
			scans := func(b *testing.B, queue string) func() {
				p := newProber(b, bed, queue)
				return func() {
					if r := scan(b, p); r.Fault != nil {
						b.Fatal(outcome(r, nil))
					}
				}
			}
			run := func(b *testing.B) { compare(b, scans(b, queues[0]), scans(b, queues[1])) }
			b.Run(fmt.Sprint(jobs, "/", c[0], "/role"), run)
			leastPrivilege(b, bed, queues...)
			b.Run(fmt.Sprint(jobs, "/", c[0], "/function"), run)
		}
	}
}
