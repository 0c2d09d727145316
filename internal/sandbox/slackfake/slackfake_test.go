package slackfake_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/slack-go/slack"

	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
)

func start(t *testing.T, options slackfake.Options) (*slackfake.Server, *slack.Client) {
	t.Helper()
	server, err := slackfake.Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server, slack.New(slackfake.Token, slack.OptionAPIURL(server.APIURL()))
}

func text(s string) slack.MsgOption { return slack.MsgOptionText(s, false) }

func section(kind, s string) slack.Block {
	return slack.NewSectionBlock(slack.NewTextBlockObject(kind, s, false, false), nil, nil)
}

func TestPaceIsPerChannel(t *testing.T) {
	server, api := start(t, slackfake.Options{Pace: time.Hour})
	for _, channel := range []string{"#a", "#b"} {
		if _, _, err := api.PostMessage(channel, text("hi")); err != nil {
			t.Fatal(err)
		}
	}
	_, _, err := api.PostMessage(server.ChannelID("#a"), text("hi"))
	if limited, ok := errors.AsType[*slack.RateLimitedError](err); !ok || limited.RetryAfter < time.Minute || len(server.Violations()) != 1 {
		t.Errorf("got %v and %q", err, server.Violations())
	}
}

func TestContentLimits(t *testing.T) {
	long := section(slack.PlainTextType, strings.Repeat("x", 3000))
	for _, test := range []struct {
		code   string
		option slack.MsgOption
	}{
		{"no_text", text("")},
		{"msg_too_long", text(strings.Repeat("x", 4001))},
		{"invalid_blocks", slack.MsgOptionBlocks(section(slack.PlainTextType, strings.Repeat("😀", 1501)))},
		{"invalid_blocks", slack.MsgOptionBlocks(slices.Repeat([]slack.Block{slack.NewDividerBlock()}, 51)...)},
		{"msg_blocks_too_long", slack.MsgOptionBlocks(long, long, long, long, long)},
	} {
		server, api := start(t, slackfake.Options{})
		if _, _, err := api.PostMessage("#ops", test.option); err == nil || err.Error() != test.code || len(server.Violations()) != 1 {
			t.Errorf("got %v, want %s", err, test.code)
		}
	}
}

func TestHistoryWantsAnIDAndAScopeAndGivesMetadataWhenAsked(t *testing.T) {
	_, api := start(t, slackfake.Options{})
	id, _, err := api.PostMessage("#ops", text("hi"), slack.MsgOptionMetadata(slack.SlackMetadata{EventType: "t", EventPayload: map[string]any{"k": "v"}}))
	if err != nil {
		t.Fatal(err)
	}
	for _, asked := range []bool{false, true} {
		page, err := api.GetConversationHistory(&slack.GetConversationHistoryParameters{ChannelID: id, IncludeAllMetadata: asked})
		if err != nil || (page.Messages[0].Metadata.EventPayload["k"] == "v") != asked {
			t.Errorf("asked %t: %+v, %v", asked, page, err)
		}
	}
	_, writer := start(t, slackfake.Options{Scopes: []string{"chat:write"}})
	for want, api := range map[string]*slack.Client{"channel_not_found": api, "missing_scope": writer} {
		if _, err := api.GetConversationHistory(&slack.GetConversationHistoryParameters{ChannelID: "#ops"}); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestLiveFindsWhatSlackWouldParse(t *testing.T) {
	server, api := start(t, slackfake.Options{})
	blocks := slack.MsgOptionBlocks(section(slack.MarkdownType, "@here &lt;!here&gt;"), section(slack.PlainTextType, "<!channel>"))
	if _, _, err := api.PostMessage("#ops", text("<@U1> https://a.example"), blocks); err != nil {
		t.Fatal(err)
	}
	m := server.Messages()[0]
	if live := m.Live(); !slices.Equal(live, []string{"@U1", "https://a.example", "@here"}) || m.Render() != "@here <!here>\n<!channel>" {
		t.Errorf("live %q, rendered %q", live, m.Render())
	}
}
