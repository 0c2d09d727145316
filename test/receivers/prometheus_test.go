//go:build receivers

package receivers

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/receivertest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

func TestTheRulesAndTheDashboardWorkOnRealMetrics(t *testing.T) {
	t.Parallel()
	target, address := freeAddress(t), freeAddress(t)
	_, user := blindQueue(t, "environment: production\nhttp: "+target+"\n"+receivertest.NewWebhook(t).Config())
	user.Run()
	rulesPath, err := filepath.Abs("../../deploy/prometheus-rules.yml")
	usertest.Must(t, err)
	config := user.Write("prometheus.yml", fmt.Sprintf("global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%q]\n"+
		"scrape_configs: [{job_name: blindspot, static_configs: [{targets: [%q]}]}]\n", rulesPath, target))
	usertest.Start(t, exec.Command("prometheus", "--config.file", config, "--storage.tsdb.path", t.TempDir(), "--web.listen-address", address))
	await := func(query string) {
		t.Helper()
		wait.For(t, "a result of "+query, func() bool {
			var answer struct{ Data struct{ Result []any } }
			return get("http://"+address+"/api/v1/query?query="+url.QueryEscape(query), &answer) && len(answer.Data.Result) > 0
		})
	}
	await(`ALERTS{alertname="BlindspotJobsHidden", alertstate="firing", environment="production", queue="jobs"}`)

	rules, err := os.ReadFile(rulesPath)
	usertest.Must(t, err)
	for _, metric := range regexp.MustCompile(`blindspot_\w+`).FindAllString(string(rules), -1) {
		await(metric)
	}
	text, err := os.ReadFile("../../deploy/grafana-dashboard.json")
	usertest.Must(t, err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal(text, &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("the dashboard has no panels: %v", err)
	}
	for _, panel := range dashboard.Panels {
		await(strings.NewReplacer("$environment", "production", "$queue", ".*").Replace(panel.Targets[0].Expr))
	}
}
