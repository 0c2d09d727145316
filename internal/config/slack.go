package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxMentions = 20
	maxRunbook  = 1000
)

var (
	slackToken     = regexp.MustCompile(`^[\w.-]+$`)
	slackChannel   = regexp.MustCompile(`^#?[\pL\pM\pN_.-]+$`) // the length is checked apart, since {1,80} would take 2 MiB
	channelComment = regexp.MustCompile(`^[\s-]*channel:\s+(#[\pL\pM\pN_.-]+)(?:\s+#.*|\s*)$`)

	mentionToken = regexp.MustCompile(`<[^>]*>|[^\s,]+`)
	mentionForms = []struct {
		shape  *regexp.Regexp
		markup string
	}{
		{regexp.MustCompile(`^(?:@?(here|channel)|<!(here|channel)(?:\|.*)?>)$`), "<!$1$2>"},
		{mentionOfID("[UW]", "@"), "<@$1$2>"},
		{mentionOfID("S", `!subteam\^`), "<!subteam^$1$2>"},
	}
)

// mentionOfID matches an ID in Slack's markup, or bare. A bare one has a digit
// or at least nine characters, unlike a name such as SRE.
func mentionOfID(initial, sigil string) *regexp.Regexp {
	return regexp.MustCompile(`^(?:@?(` + initial + `(?:[A-Z]{0,20}\d[A-Z\d]{0,20}|[A-Z]{8,20}))|<` + sigil + `(` + initial + `[A-Z\d]{1,40})(?:\|.*)?>)$`)
}

func readSlack(v value) Slack {
	b := v.block(slackKeys)
	s := Slack{
		Token:      Secret(b.get("token").matching(slackToken, "", "is not a bot token, which starts with xoxb-; a webhook goes in `webhook_url`")),
		WebhookURL: Secret(b.get("webhook_url").webURL()),
		APIURL:     strings.TrimSuffix(cmp.Or(b.get("api_url").webURL(), "https://slack.com/api/"), "/") + "/",
	}
	if s.Token != "" && s.WebhookURL != "" {
		b.get("webhook_url").failf("cannot go with `token`; keep one")
	}
	s.QueueSlack = readQueueSlack(b, s)
	switch {
	case s.Token != "" && s.Channel == "":
		b.get("channel").failf(`is missing; name the channel for alerts, such as "#ops"`)
	case !s.Enabled() && s.QueueSlack != QueueSlack{}:
		b.get("token").failf("is missing, so no alert would be posted; add it or `webhook_url`, or remove the `slack` block")
	}
	return s
}

// readQueueSlack reads channel, mention and runbook. Those that b leaves out come from top.
func readQueueSlack(b block, top Slack) QueueSlack {
	s := top.QueueSlack
	if channel := readChannel(b.get("channel")); channel != "" {
		s.Channel = channel
		if top.WebhookURL != "" {
			b.get("channel").failf("has no effect with a webhook, which posts to the channel it was made for; remove it, or use a bot `token`")
		}
	}
	if v := b.get("mention"); v.set() {
		s.Mention = readMention(v)
	}
	if v := b.get("runbook"); v.set() {
		s.Runbook = readRunbook(v)
	}
	return s
}

func readChannel(v value) string {
	if v.node != nil && !v.set() {
		// YAML takes the value of `channel: #ops` for a comment.
		if name := channelComment.FindStringSubmatch(v.reader.lines[min(v.line, len(v.reader.lines))-1]); name != nil {
			return name[1]
		}
	}
	channel := v.matching(slackChannel, "", `is not a channel; write its name, such as "#ops", or its ID, such as C0123456789`)
	if strings.HasPrefix(channel, "xoxb-") {
		v.failf("is a token; it goes in `token`")
	} else if utf8.RuneCountInString(strings.TrimPrefix(channel, "#")) > 80 {
		v.failf("is longer than the 80 characters that Slack allows a channel's name")
	}
	return channel
}

// readMention returns Slack's markup for everyone named.
func readMention(v value) string {
	var mentions []string
	for _, item := range v.list() {
		for _, token := range mentionToken.FindAllString(item.text(), -1) {
			markup := mentionMarkup(token)
			switch {
			case markup == "":
				item.failf(`Slack mentions by ID, not by name; write @here, @channel, a member's ID (U…, from "Copy member ID" in the profile's menu) or a group's ID (S…, from "Copy group ID" in the user group's menu)`)
			case len(mentions) == maxMentions:
				item.failf("names more than %d; mention a user group instead", maxMentions)
			case !slices.Contains(mentions, markup):
				mentions = append(mentions, markup)
			}
		}
	}
	return strings.Join(mentions, " ")
}

func mentionMarkup(token string) string {
	for _, form := range mentionForms {
		if form.shape.MatchString(token) {
			return form.shape.ReplaceAllString(token, form.markup)
		}
	}
	return ""
}

// linkEscaper encodes the characters that would end a link in Slack's markup.
var linkEscaper = strings.NewReplacer("<", "%3C", ">", "%3E", "|", "%7C")

func readRunbook(v value) string {
	link := linkEscaper.Replace(v.webURL())
	_, rest, _ := strings.Cut(link, "://")
	switch host, _, _ := strings.Cut(rest, "/"); {
	case strings.Contains(host, "@"):
		v.failf("holds a login, which every alert would show; remove it")
	case len(link) > maxRunbook:
		v.failf("is longer than %d characters; use a shorter link", maxRunbook)
	}
	return link
}
