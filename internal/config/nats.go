package config

import (
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

func readNATS(v value) NATS {
	b := v.block(natsKeys)
	tls := b.get("tls").block(tlsKeys)
	n := NATS{
		URL:      readServers(b.get("url")),
		Creds:    b.get("creds").filePath(),
		TLS:      TLS{CA: tls.get("ca").filePath(), Cert: tls.get("cert").filePath(), Key: tls.get("key").filePath()},
		Prefix:   b.get("prefix").matching(simpleName, event.DefaultPrefix, simpleNameRule),
		Stream:   b.get("stream").matching(simpleName, "BLINDSPOT", simpleNameRule),
		Replicas: b.get("replicas").integer(1, 1, 5),
		// The minimum is an hour, so that "3m" meant as months is refused and deletes nothing.
		Retention: b.get("retention").duration(90*day, time.Hour, 36500*day),
		MaxBytes:  b.get("max_bytes").size(1 << 30),
	}
	switch replaySuffix := (event.Subjects{}).Replay().Prefix; {
	case strings.HasSuffix(n.Prefix, replaySuffix):
		b.get("prefix").failf("cannot end in %s, which marks replayed events", replaySuffix)
	case (tls.get("cert").text() == "") != (tls.get("key").text() == ""):
		tls.failf("needs both `cert` and `key`, or neither")
	case n.URL == "" && (n.Creds != "" || n.TLS != TLS{} || n.Replicas > 1):
		b.get("url").failf("is missing, and the embedded server takes no creds, tls or replicas; name your server, or remove them")
	}
	return n
}

// readServers returns one server's URL, or several with commas between.
func readServers(v value) Secret {
	var servers []string
	for _, item := range v.list() {
		for server := range strings.SplitSeq(item.expandedAs(connectionSyntax), ",") {
			server = strings.TrimSpace(server)
			full := server
			if !strings.Contains(server, "://") {
				full = "nats://" + server
			}
			_, rest, _ := strings.Cut(full, "://")
			login := rest[:strings.LastIndex(rest, "@")+1]
			if !isURL(full, "nats", "tls", "ws", "wss") || strings.ContainsAny(login, "/?#") {
				item.failf("is not a NATS URL; write nats://host:4222 or tls://host:4222, with a password percent-encoded or in a variable of its own")
			}
			servers = append(servers, server)
		}
	}
	return Secret(strings.Join(servers, ","))
}
