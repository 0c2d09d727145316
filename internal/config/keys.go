package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// The keys of each block.
var (
	topKeys = []string{
		"database", "listen_url", "data_dir", "interval", "settle", "recover_after", "unknown_after",
		"probe_timeout", "http", "ping_url", "queues", "nats", "slack",
		"environment", "pagerduty", "alertmanager", "webhook", "flap_detection",
	}
	queueKeys = []string{
		"name", "preset", "table", "pending", "paused", "claim", "worker", "key", "reads", "canary_row",
		"canary_roles", "stalled_after", "notify", "slack", "database", "listen_url",
		"observe", "claim_function", "writes", "needs",
	}
	needKeys        = []string{"table", "where", "commands", "settings"}
	needSettingKeys = []string{"column"}
	workerKeys      = []string{"url", "role", "settings"}
	tenantsKeys     = []string{"query"}
	queueSlackKeys  = []string{"channel", "mention", "runbook"}
	slackKeys       = append([]string{"token", "webhook_url", "api_url"}, queueSlackKeys...)
	natsKeys        = []string{"url", "creds", "tls", "prefix", "stream", "replicas", "retention", "max_bytes"}
	tlsKeys         = []string{"ca", "cert", "key"}

	pagerDutyKeys    = []string{"routing_key", "api_url", "states"}
	alertmanagerKeys = []string{"url", "states"}
	webhookKeys      = []string{"url", "secret", "states"}
)

// keyPlaces says where each key belongs, for the error about one that is indented wrongly.
var keyPlaces = []struct {
	keys  []string
	where string
}{
	{topKeys, "at the top level, not indented"},
	{queueKeys, "in an item of `queues`"},
	{workerKeys, "under a queue's `worker`"},
	{needKeys, "in an item of a queue's `needs`"},
	{slackKeys, "under the top-level `slack`"},
	{natsKeys, "under `nats`"},
	{tlsKeys, "under `nats.tls`"},
	{pagerDutyKeys, "under `pagerduty`"},
	{alertmanagerKeys, "under `alertmanager`"},
	{webhookKeys, "under `webhook`"},
}

// wordLike matches the keys that an error may quote. A typo such as a missing
// colon can turn a secret into a key.
var wordLike = regexp.MustCompile(`^[\pL_.-]+\d?$`)

func describeKey(key string) string {
	if len(key) > 25 || !wordLike.MatchString(key) {
		return "the key"
	}
	return fmt.Sprintf("key %q", key)
}

func unknownKey(key string, known []string) string {
	switch {
	case strings.ContainsRune(key, '\u00A0'):
		return "the line holds no-break spaces; replace them with ordinary ones"
	case strings.ContainsAny(key, ": "):
		return "the key is unknown; write `key: value`, with a space after the colon"
	}
	var places []string
	for _, place := range keyPlaces {
		if slices.Contains(place.keys, key) {
			places = append(places, place.where)
		}
	}
	if places != nil && !slices.Contains(known, key+"_url") { // `webhook` under `slack` is meant for Slack
		return describeKey(key) + " does not go here; it belongs " + strings.Join(places, " or ")
	}
	return describeKey(key) + " is unknown; " + suggest(key, known)
}

// suggest names the choice that word is probably a typo of, or else lists them all.
func suggest(word string, choices []string) string {
	word = strings.ToLower(word[:min(len(word), 64)])
	nearest := slices.MinFunc(choices, func(a, b string) int { return editDistance(word, a) - editDistance(word, b) })
	if editDistance(word, nearest) > 1+len(nearest)/4 {
		i := slices.IndexFunc(choices, func(choice string) bool {
			return len(word) > 2 && (strings.HasPrefix(choice, word) || strings.HasPrefix(word, choice))
		})
		if i < 0 {
			return "use one of " + strings.Join(choices, ", ")
		}
		nearest = choices[i]
	}
	return fmt.Sprintf("did you mean %q?", nearest)
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
