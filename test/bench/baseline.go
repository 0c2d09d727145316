package main

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"text/template"
	"time"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
)

// The baseline's programs, as Debian names them.
const (
	exporter     = "prometheus-sql-exporter"
	prometheus   = "prometheus"
	alertmanager = "prometheus-alertmanager"
)

const (
	baselineTable = "baseline_jobs"
	// baselineAtBest is the interval at which the baseline was found to be fastest.
	baselineAtBest = 10 * time.Millisecond
)

//go:embed baseline
var baselineFiles embed.FS

var baselineConfigs = template.Must(template.ParseFS(baselineFiles, "baseline/*.yml"))

// baseline alerts on a privileged count of pending jobs less the worker's own.
type baseline struct {
	*database
	interval  time.Duration
	processes []*program.Process
	// slack takes any post: Alertmanager sends attachments, which slackfake does not know.
	slack *httptest.Server
	posts chan baselinePost
}

type baselinePost struct {
	firing bool
	at     time.Time
}

func (l *lab) hasBaseline() bool {
	missing := slices.ContainsFunc([]string{exporter, prometheus, alertmanager}, func(name string) bool {
		_, err := exec.LookPath(name)
		return err != nil
	})
	if missing {
		l.note("The baseline is not installed: `apt-get install %s %s %s`.", exporter, prometheus, alertmanager)
	} else {
		l.note("The baseline is sql_exporter, Prometheus and Alertmanager on one queue, with the stated interval for query, scrape and rule, and no `for` or `group_wait`.")
	}
	return !missing
}

// startBaseline returns once the baseline has raised and ended a first alert.
func (d *database) startBaseline(ctx context.Context, interval time.Duration) (*baseline, error) {
	p := &baseline{database: d, interval: interval, posts: make(chan baselinePost, 10_000)}
	p.slack = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		at := time.Now()
		body, _ := io.ReadAll(r.Body)
		p.posts <- baselinePost{bytes.Contains(body, []byte("FIRING")), at}
		_, _ = io.WriteString(w, "ok")
	}))
	d.cleanUp(p.stop)

	dir, err := os.MkdirTemp(d.dir, "baseline")
	if err = errors.Join(err, d.createQueues(ctx, shape{}, baselineTable)); err != nil {
		return nil, err
	}
	values := map[string]any{"Interval": interval, "Table": baselineTable, "Watcher": d.url("watcher"), "Worker": d.url("worker"), "Slack": p.slack.URL}
	for _, name := range []string{"Exporter", "Prometheus", "Alertmanager"} {
		port, err := pgserver.FreePort()
		if err != nil {
			return nil, err
		}
		values[name] = fmt.Sprint("127.0.0.1:", port)
	}
	for _, config := range baselineConfigs.Templates() {
		var text bytes.Buffer
		if err := errors.Join(config.Execute(&text, values), os.WriteFile(filepath.Join(dir, config.Name()), text.Bytes(), 0o600)); err != nil {
			return nil, err
		}
	}

	listen := func(name string) string { return fmt.Sprint("--web.listen-address=", values[name]) }
	for _, args := range [][]string{
		{exporter, listen("Exporter"), "--config.file=exporter.yml"},
		{alertmanager, listen("Alertmanager"), "--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="},
		// The first alert can fire before Prometheus has discovered Alertmanager.
		{prometheus, listen("Prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=series", "--rules.alert.resend-delay=2s"},
	} {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Dir, cmd.Env = dir, []string{"LOGLEVEL=warn"} // and no proxy
		process, err := program.Start(cmd)
		if err != nil {
			return nil, err
		}
		p.processes = append(p.processes, process)
	}
	_, err = p.detect(ctx)
	return p, err
}

func (p *baseline) stop() {
	for _, process := range p.processes {
		process.Kill()
	}
	p.slack.Close()
}

func (p *baseline) pids() (pids []int) {
	for _, process := range p.processes {
		pids = append(pids, process.PID())
	}
	return pids
}

// detect returns the milliseconds from a hidden job's COMMIT to Slack, and awaits the alert's end.
func (p *baseline) detect(ctx context.Context) (float64, error) {
	pauseAbout(ctx, slackPace, p.interval)
	job, err := p.insertHidden(ctx, baselineTable)
	if err != nil {
		return 0, err
	}
	alert, err := await(ctx, "the baseline's alert", p.posts, func(post baselinePost) bool { return post.firing && post.at.After(job.at) })
	if err != nil {
		for _, process := range p.processes {
			err = fmt.Errorf("%w\n%.2000s%.2000s", err, process.Stdout(), process.Stderr())
		}
		return 0, err
	}
	if err := p.exec(ctx, "DELETE FROM %s", baselineTable); err != nil {
		return 0, err
	}
	_, err = await(ctx, "the end of the baseline's alert", p.posts, func(post baselinePost) bool { return !post.firing })
	return millis(alert.at.Sub(job.at)), err
}

// baselineAlerts starts the baseline afresh for each round, which also shuffles the phases of its timers.
func (d *database) baselineAlerts(ctx context.Context, interval time.Duration, n int) contender {
	return func() (samples, error) {
		if !d.hasBaseline() {
			return nil, nil
		}
		p, err := d.startBaseline(ctx, interval)
		if err != nil {
			return nil, err
		}
		defer p.stop()
		return repeat(n, func(int) (float64, error) { return p.detect(ctx) })
	}
}

// fasterThanBaseline holds a time against the baseline's, if that was measured.
func (l *lab) fasterThanBaseline(what string, ours, baselines samples, factor float64) {
	if len(baselines) == 0 {
		l.add(what, "", "≥ "+times.of(factor), notMeasured)
		return
	}
	l.atLeast(what, ratio(baselines, ours, ms), factor)
}
