package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/slack-go/slack"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Kind says what to do about a failure.
type Kind int

// The kinds of failure.
const (
	Unconfirmed    Kind = iota // Slack may have done it: search the history before trying again
	Unanswered                 // the same, and with no error from Slack it probably has
	Unknown                    // the same, but Slack's error code may also mean a bad payload
	Later                      // Slack did not do it: try again
	Throttled                  // try again when Held allows
	TokenRefused               // an operator must fix the token or webhook
	ChannelRefused             // an operator must fix the channel
	BadPayload                 // send something plainer
	NoReplies                  // post outside the thread
	Gone                       // the message cannot be edited: post afresh
)

// maxHold bounds a Retry-After, so that one absurd header cannot end alerting.
const maxHold = time.Hour

// Failure is the type of every error from a Client.
type Failure struct {
	Kind   Kind
	Reason string // Slack's error code, if it gave one
}

func (f *Failure) Error() string { return f.Reason }

// KindOf returns the kind of an error from a Client.
func KindOf(err error) Kind {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure.Kind
	}
	return Unconfirmed
}

var kinds = func() map[string]Kind {
	kinds := map[string]Kind{}
	for kind, codes := range map[Kind]string{
		Unconfirmed: "internal_error fatal_error service_unavailable rollup_error",
		Later:       "request_timeout team_added_to_org org_login_required message_limit_exceeded",
		Throttled:   "ratelimited rate_limited",
		TokenRefused: "invalid_auth not_authed token_revoked token_expired account_inactive missing_scope not_allowed_token_type " +
			"unknown_method invalid_token invalid_url no_service no_active_hooks no_team team_disabled " +
			"team_not_found accesslimited app_access_restricted enterprise_is_restricted",
		ChannelRefused: "channel_not_found not_in_channel is_archived channel_is_archived no_permission ekm_access_denied " +
			"access_denied action_prohibited posting_to_general_channel_denied is_inactive",
		BadPayload: "invalid_blocks invalid_blocks_format msg_blocks_too_long msg_too_long no_text invalid_payload invalid_arguments " +
			"invalid_metadata_format invalid_metadata_schema metadata_too_large metadata_must_be_sent_from_app",
		NoReplies: "cannot_reply_to_message thread_not_found restricted_action_thread_locked restricted_action_non_threadable_channel",
		Gone:      "message_not_found cant_update_message edit_window_closed",
	} {
		for code := range strings.FieldsSeq(codes) {
			kinds[code] = kind
		}
	}
	return kinds
}()

// contentStatuses are those with which Slack, or a filter on the way, may refuse one message for what it holds.
var contentStatuses = []int{
	http.StatusBadRequest, http.StatusForbidden, http.StatusNotAcceptable, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity,
}

func known(code string) bool {
	_, found := kinds[code]
	return found
}

// failure classifies an error, removes any secret from it, and records a Retry-After.
func (c *Client) failure(method Method, err error) error {
	if err == nil {
		return nil
	}
	failure := classify(method, err)
	if failure.Kind == Throttled {
		wait := time.Second
		if limited, ok := errors.AsType[*slack.RateLimitedError](err); ok {
			wait = min(max(wait, limited.RetryAfter), maxHold)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if until := time.Now().Add(wait); until.After(c.held[method]) {
			c.held[method] = until
		}
	}
	for _, secret := range []string{c.settings.Token.Reveal(), c.settings.WebhookURL.Reveal()} {
		if secret != "" {
			failure.Reason = strings.ReplaceAll(failure.Reason, secret, "[redacted]")
		}
	}
	failure.Reason = humanize.Line(failure.Reason)
	return failure
}

func classify(method Method, err error) *Failure {
	if _, ok := errors.AsType[*slack.RateLimitedError](err); ok {
		return &Failure{Throttled, "ratelimited"}
	}
	if refusal, ok := errors.AsType[slack.SlackErrorResponse](err); ok {
		switch {
		case known(refusal.Err):
			return &Failure{kinds[refusal.Err], refusal.Err}
		case strings.HasPrefix(refusal.Err, "restricted_action"):
			return &Failure{ChannelRefused, refusal.Err}
		}
		return &Failure{Unknown, refusal.Err}
	}
	if status, ok := errors.AsType[slack.StatusCodeError](err); ok {
		failure := &Failure{Unconfirmed, fmt.Sprintf("HTTP status %d", status.Code)}
		switch {
		case status.Code == http.StatusTooManyRequests:
			failure.Kind = Throttled
		case status.Code == http.StatusRequestTimeout:
			failure.Kind = Later
		case status.Code == http.StatusGatewayTimeout:
			failure.Kind = Unanswered
		case (method == Posting || method == Editing) && slices.Contains(contentStatuses, status.Code):
			failure.Kind = BadPayload
		case status.Code < http.StatusInternalServerError:
			failure.Kind = TokenRefused
		}
		return failure
	}
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return &Failure{Unconfirmed, "an answer that is not JSON, perhaps from a proxy or a wrong slack.api_url"}
	}
	if transport, ok := errors.AsType[*url.Error](err); ok {
		err = transport.Err // without the URL, which is a webhook's secret
	}
	return &Failure{Unanswered, err.Error()}
}

// Temporary reports whether the same request may succeed later, with nothing fixed.
func (k Kind) Temporary() bool { return k.MayHavePosted() || k == Later || k == Throttled }

// MayHavePosted reports whether Slack may have done what was asked.
func (k Kind) MayHavePosted() bool { return k == Unconfirmed || k == Unanswered || k == Unknown }

// Refused reports whether a plainer message may succeed.
func (k Kind) Refused() bool { return k == BadPayload || k == Unknown }
