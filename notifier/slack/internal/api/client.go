// Package api makes single requests to Slack, and classifies their failures by
// what to do next. It never retries, and its errors hold no secret.
package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slack-go/slack"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/slack/internal/wording"
)

// Method is a kind of request with a rate limit of its own.
type Method string

// The methods. A webhook counts as Posting.
const (
	Posting  Method = "chat.postMessage"
	Editing  Method = "chat.update"
	Reading  Method = "conversations.history"
	checking Method = "auth.test"
)

const metadataType = "blindspot_alert"

// Client is safe for concurrent use.
type Client struct {
	settings config.Slack
	http     *http.Client
	api      *slack.Client

	mu        sync.Mutex
	held      map[Method]time.Time // Retry-After covers a method in the whole workspace
	scopes    []string             // nil until known
	workspace string               // its address; empty until known
}

// New returns a client that gives each request a time limit.
func New(settings config.Slack, timeout time.Duration) *Client {
	web := &http.Client{
		Timeout: timeout,
		// A redirect would carry the token elsewhere, or turn a post into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &Client{
		settings: settings, http: web, held: map[Method]time.Time{},
		api: slack.New(settings.Token.Reveal(), slack.OptionHTTPClient(web), slack.OptionAPIURL(cmp.Or(settings.APIURL, slack.APIURL))),
	}
}

// Held returns how much longer Slack wants a method left alone.
func (c *Client) Held(method Method) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(time.Until(c.held[method]), 0)
}

// Post is a message to post, or the new content of one.
type Post struct {
	wording.Message
	Channel   string
	TS        string // of the message to edit or reply to
	Broadcast bool
	Keys      []string // go into the metadata
}

func (p Post) options() []slack.MsgOption {
	options := []slack.MsgOption{slack.MsgOptionText(p.Text, false), slack.MsgOptionBlocks(p.Blocks...), slack.MsgOptionParse(false)}
	if len(p.Keys) > 0 {
		options = append(options, slack.MsgOptionMetadata(slack.SlackMetadata{
			EventType: metadataType, EventPayload: map[string]any{"keys": strings.Join(p.Keys, " ")},
		}))
	}
	return options
}

// Post posts a message and returns its channel's ID and its ts. A webhook gives neither.
func (c *Client) Post(ctx context.Context, p Post) (channelID, ts string, err error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	if c.settings.WebhookURL != "" {
		err = c.hook(ctx, p)
	} else {
		channelID, ts, err = c.post(ctx, p)
	}
	err = c.failure(Posting, err)
	if failure, ok := errors.AsType[*Failure](err); ok && failure.Kind == Unanswered && !connected.Load() {
		failure.Kind = Later
	}
	return channelID, ts, err
}

func (c *Client) post(ctx context.Context, p Post) (channelID, ts string, err error) {
	options := append(p.options(), slack.MsgOptionDisableLinkUnfurl(), slack.MsgOptionDisableMediaUnfurl())
	if p.TS != "" {
		options = append(options, slack.MsgOptionTS(p.TS))
	}
	if p.Broadcast {
		options = append(options, slack.MsgOptionBroadcast())
	}
	channelID, ts, err = c.api.PostMessageContext(ctx, p.Channel, options...)
	if err == nil && ts == "" {
		err = errors.New("an answer without a ts")
	}
	return channelID, ts, err
}

// Edit replaces a message's content.
func (c *Client) Edit(ctx context.Context, p Post) error {
	_, _, _, err := c.api.UpdateMessageContext(ctx, p.Channel, p.TS, p.options()...)
	return c.failure(Editing, err)
}

// hook does without slack-go's webhook call, which discards Slack's error code.
func (c *Client) hook(ctx context.Context, p Post) error {
	payload := map[string]any{"text": p.Text, "parse": "none", "unfurl_links": false, "unfurl_media": false}
	if len(p.Blocks) > 0 {
		payload["blocks"] = p.Blocks
	}
	body, err := json.Marshal(payload)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.settings.WebhookURL.Reveal(), bytes.NewReader(body))
	if err != nil {
		return slack.SlackErrorResponse{Err: "invalid_url"}
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, _ = io.ReadAll(io.LimitReader(response.Body, 200))
	code, status := strings.TrimSpace(string(body)), response.StatusCode
	switch {
	case status/100 == 2:
		return nil
	case status == http.StatusTooManyRequests:
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		return &slack.RateLimitedError{RetryAfter: time.Duration(seconds) * time.Second}
	case status/100 == 4 && known(code):
		return slack.SlackErrorResponse{Err: code}
	}
	return slack.StatusCodeError{Code: status}
}

// TestToken asks whether Slack accepts the token, and learns its scopes and its workspace.
func (c *Client) TestToken(ctx context.Context) error {
	response, err := c.api.AuthTestContext(ctx)
	if err != nil {
		return c.failure(checking, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if workspaceURL.MatchString(response.URL) {
		c.workspace = response.URL
	}
	if scopes := response.Header.Get("X-OAuth-Scopes"); scopes != "" {
		c.scopes = strings.Split(strings.ReplaceAll(scopes, " ", ""), ",")
	}
	return nil
}

var workspaceURL = regexp.MustCompile(`^https://[\w.-]+/$`)

// ThreadURL returns a thread's permalink. Asking Slack for it would delay an alert by a request.
func (c *Client) ThreadURL(channelID, ts string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return fmt.Sprintf("%sarchives/%s/p%s?thread_ts=%s&cid=%[2]s", cmp.Or(c.workspace, "https://slack.com/"), channelID, strings.ReplaceAll(ts, ".", ""), ts)
}

// MayRead is false when the token is known to have no scope for reading a channel.
func (c *Client) MayRead() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.scopes == nil || slices.Contains(c.scopes, "channels:history") || slices.Contains(c.scopes, "groups:history")
}
