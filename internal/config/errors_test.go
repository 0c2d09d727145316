package config_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/internal/config"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

func TestErrorsGiveTheLineAndTheFix(t *testing.T) {
	t.Setenv("EMPTY", "")
	swap := func(old, replacement string) string { return strings.Replace(minimal, old, replacement, 1) }
	pending := func(sql string) string { return swap("status = 'pending'", sql) }
	worker := func(block string) string { return swap("{role: worker}", block) }
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{minimal + "intervall: 1s", 6, `did you mean "interval"?`},
		{minimal + "    stalledAfter: 1s", 6, `did you mean "stalled_after"?`},
		{minimal + "    role: w", 6, "under a queue's `worker`"},
		{minimal + "slack: {webhook: x}", 6, `did you mean "webhook_url"?`},
		{minimal + "    table: other", 6, "already set on line 3"},
		{minimal + "\tnotify: true", 6, "spaces, not tabs"},
		{minimal + "\u00A0\u00A0notify: true", 6, "no-break spaces"},
		{"# mine\ninterval:\u00A01s # often\n" + minimal, 2, "no-break spaces"},
		{"interval:1s # often\n" + minimal, 1, "a space after the colon"},
		{"```yaml\n" + minimal + "```\n", 1, "Markdown"},
		{minimal + "   notify: true\nsettle: 1s", 6, "check the indentation"},
		{minimal + "---\nsettle: 1s", 6, "second YAML document"},
		{minimal + "# caf\xe9", 6, "UTF-8"},
		{minimal + "interval: 5", 6, "with its unit"},
		{minimal + "interval: 0", 6, "from 10 ms to 1 d"},
		{minimal + "http: 9470", 6, "127.0.0.1:9470"},
		{minimal + "ping_url: ping.example", 6, "https://"},
		{minimal + "    notify: maybe", 6, "true or false"},
		{minimal + "    name: a.b", 6, "A-Z, a-z"},
		{minimal + "    preset: rivr", 6, `did you mean "river"?`},
		{minimal + "    claim: updte", 6, `did you mean "update"?`},
		{minimal + "  - {preset: pgmq, worker: {role: w}}", 6, "pgmq.q_emails"},
		{minimal + "  - {table: other.jobs, pending: x, worker: {role: w}}", 6, "line 3 is also called jobs"},
		{minimal + "    slack:\n      mention: @here", 7, `such as "@here"`},
		{minimal + "    slack: {mention: '@alice'}", 6, "Copy member ID"},
		{minimal + "    slack: {mention: SRE}", 6, "Copy group ID"},
		{minimal + "    slack: {channel: #ops}\nsettle: 1s", 6, `such as "#ops"`},
		{minimal + "    slack: {runbook: 'javascript:alert(1)'}", 6, "https://"},
		{minimal + "    slack: {channel: ops}\nslack: {webhook_url: 'https://h/x'}", 6, "no effect with a webhook"},
		{minimal + "slack: {token: xoxb-1}", 6, "slack.channel: is missing"},
		{minimal + "slack: {token: , channel: ops}", 6, "no alert would be posted"},
		{minimal + "slack: {token: xoxb-1, webhook_url: 'https://h/x'}", 6, "keep one"},
		{minimal + "slack:\n  token: ${EMPTY}", 7, "${EMPTY} is empty"},
		{minimal + "slack:\n  channel: “#ops”", 7, "curly quote"},
		{minimal + "nats: {prefix: a.*}", 6, "A-Z, a-z"},
		{minimal + "nats: {prefix: blindspot-replay}", 6, "replayed"},
		{minimal + "nats: {retention: 3m}", 6, "from 1 h"},
		{minimal + "nats: {max_bytes: 1G}", 6, "1GiB"},
		{minimal + "nats: {creds: a.creds}", 6, "nats.url: is missing"},
		{minimal + "nats: {url: 'http://h'}", 6, "nats://host:4222"},
		{minimal + "nats: {url: h, tls: {cert: c}}", 6, "both `cert` and `key`"},
		{swap("database: postgres://watcher@db/app", ""), 3, "database: is missing"},
		{swap("postgres://watcher@db/app", "${NOT_SET_ANYWHERE}"), 1, "${NOT_SET_ANYWHERE} is not set"},
		{swap("postgres://watcher@db/app", "$DATABASE_URL"), 1, "write ${NAME}"},
		{swap("postgres://watcher@db/app", "${URL:-x}"), 1, "no defaults"},
		{swap("watcher@", "watcher:p@ss@"), 1, "%40"},
		{swap("watcher@", "watcher:p/s?s@"), 1, "%2F"},
		{swap("watcher@", "watcher:100%@"), 1, "%25"},
		{swap("postgres://watcher@db/app", "user=w password=two words"), 1, "single quotes"},
		{swap("  - table", "    table"), 2, "start each queue with a dash"},
		{swap("public.jobs", "jobs; drop table jobs"), 3, "nothing more"},
		{swap("public.jobs", "db.public.jobs"), 3, "nothing more"},
		{swap("public.jobs", `"App"."Jobs"`), 3, "single quotes"},
		{pending(""), 4, "pending: is missing"},
		{pending("true) or (true"), 4, "closes nothing"},
		{pending("(true"), 4, "never closed"},
		{pending(`a = E'\'`), 4, "never closed"},
		{pending("a = $x$ $y$"), 4, "never closed"},
		{pending("a /* /* */"), 4, "never closed"},
		{pending("true; select 1"), 4, "semicolon"},
		{pending("queue = $1"), 4, "parameter"},
		{pending("status = ‘pending’"), 4, "curly quote"},
		{pending("-- later"), 4, "is empty"},
		{pending("'!done'\n    paused: !held"), 5, "tag"},
		{pending("ready and data #>> '{a}' = 'b'"), 4, "for a comment"},
		{pending(">\n      ready -- by the app\n      and due"), 4, "would swallow"},
		{pending("ready -- by the app\n      and due"), 4, "would swallow"},
		{worker(""), 5, "worker: is missing"},
		{worker("worker"), 5, "{role: NAME}"},
		{worker("{role: w, url: 'postgres://'}"), 5, "keep one"},
		{worker("{role: 'postgres://w@h'}"), 5, "not a URL"},
		{worker("{role: w, settings: {a.b: }}"), 5, "no value"},
		{worker("{role: w, settings: {a.b: 1, A.B: 2}}"), 5, "set twice"},
		{worker("{role: w, settings: {a.b: {sub: 1}}}"), 5, "put JSON"},
		{worker("{role: w, settings: {a.b: {query: select 1}, a.c: {query: select 2}}}"), 5, "only one"},
		{minimal + "    claim_function: select take()", 6, "a function's name"},
		{minimal + "    claim_function: take('a')", 6, "argument types"},
		{minimal + "    writes:\n      - a = 1\n      - done", 8, "`column = expression`"},
		{minimal + "    writes: (a, b) = (1, 2)", 6, "each column whole"},
		{minimal + "    writes: a = 1, A = 2", 6, "a column twice"},
		{minimal + "    writes: a = 1 where id = 2", 6, "leave out WHERE"},
		{minimal + "    writes: a = 1), b = (2", 6, "closes nothing"},
		{minimal + "    writes: a = (1], b = [2)", 6, "balance"},
		{minimal + "    writes: a = /* soon */", 6, "`column = expression`"},
		{minimal + "    writes: [a = coalesce(a, 1)]", 6, "at each comma"},
		{minimal + "    writes:\n      - status: done", 7, "must be a SET clause"},
		{minimal + "    writes: [" + strings.Repeat("a = 1,", 17) + "]", 6, "more than 16 steps"},
		{minimal + "    needs: [" + strings.Repeat("a,", 17) + "]", 6, "more than 16 tables"},
		{minimal + "    needs:\n      - a\n      - where: x", 8, "needs.table: is missing"},
		{minimal + "    needs:\n      - table: a\n        command: update", 8, `did you mean "commands"?`},
		{minimal + "    needs: [{table: a, commands: insert}]", 6, "a row that exists"},
		{minimal + "    needs: [{table: a, settings: {role: {column: r}}}]", 6, "with a dot"},
		{minimal + "    needs: [{table: a, settings: {a.b: {query: x}}}]", 6, "{column: NAME}"},
		{minimal + "    needs: [a]\n    where: x", 7, "an item of a queue's `needs`"},
		{"queues: [&q {<<: *q}]", 1, "in a circle"},
		{"x-a: &a\n  stream: s\n  replicas: 9\nnats: {<<: *a}", 3, "from 1 to 5"},
		{"x-a: &a\n  strem: s\nnats: {<<: *a}", 2, `did you mean "stream"?`},
		{"nats:\n  <<: text", 2, "cannot merge"},
		{minimal + "ping_url: *secret\nsettle: 1s", 6, "none has that name"},
		{minimal + "# \x01\nsettle: 1s", 6, "control character"},
		{mergeBomb(), 1, "thousands of times"},
	} {
		_, err := config.Parse("b.yaml", []byte(c.text))
		if err == nil || !strings.HasPrefix(err.Error(), fmt.Sprintf("b.yaml:%d: ", c.line)) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v\nwant line %d and %q in:\n%s", err, c.line, c.want, c.text)
		}
	}
}

func mergeBomb() string {
	var text strings.Builder
	text.WriteString("{x-0: &a0 {stream: s}")
	for i := range 12 {
		fmt.Fprintf(&text, ", x-%d: &a%[1]d {<<: [%s]}", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
	}
	return text.String() + ", nats: *a12}"
}

func TestNoTypoRevealsASecret(t *testing.T) {
	const secret = "s3cr3tW0rd"
	t.Setenv("SECRET", secret)
	clean := strings.Replace(minimal, "watcher@", "watcher:"+secret+"@", 1) +
		"    listen_url: host=db password=" + secret + "\n" +
		"nats: {url: 'nats://u:${SECRET}@h', stream: S}\nping_url: https://h/" + secret + "\n" +
		"slack: {token: xoxb-" + secret + ", channel: ops}\n"
	parse(t, clean)
	placed := regexp.MustCompile(`^b\.yaml:\d+: `)
	typos := []string{"", " ", "\n", "\t", ":", ": ", ",", "*", " *", "&", "!", "'", `"`, "{", "}", "[", "#", "%", "@", "${", "|", "- ", "? "}
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			at := rapid.IntRange(0, len(clean)-3).Draw(t, "at")
			text := clean[:at] + rapid.SampledFrom(typos).Draw(t, "typo") + clean[at+rapid.IntRange(0, 3).Draw(t, "cut"):]
			if _, err := config.Parse("b.yaml", []byte(text)); err != nil && (strings.Contains(err.Error(), secret) || !placed.MatchString(err.Error())) {
				t.Fatalf("%v\nin:\n%s", err, text)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(minimal))
	f.Add([]byte(minimal + "    paused: |\n      a = E'\\'' /* $$ */ -- x\n    slack: &s {mention: [here]}\nslack: {<<: *s}\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := config.Parse("b.yaml", data); err != nil && !strings.HasPrefix(err.Error(), "b.yaml:") {
			t.Errorf("the error names no file: %v", err)
		}
	})
}
