package api

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/slack-go/slack"
)

const (
	pageSize = 200
	maxPages = 10
)

// Found is one of blindspot's messages, read back.
type Found struct {
	TS       string
	Keys     []string
	ThreadTS string // of its parent, if it is a reply
}

func ours(messages []slack.Message) (found []Found) {
	for _, m := range messages {
		if keys, ok := m.Metadata.EventPayload["keys"].(string); ok && m.Metadata.EventType == metadataType {
			if m.ThreadTimestamp == m.Timestamp {
				m.ThreadTimestamp = ""
			}
			found = append(found, Found{m.Timestamp, strings.Fields(keys), m.ThreadTimestamp})
		}
	}
	return found
}

// History returns blindspot's messages that have shown in a channel since a time, oldest first.
func (c *Client) History(ctx context.Context, channelID string, since time.Time) ([]Found, error) {
	request := &slack.GetConversationHistoryParameters{
		ChannelID: channelID, Oldest: strconv.FormatInt(since.Unix(), 10), Limit: pageSize, IncludeAllMetadata: true,
	}
	var found []Found
	for range maxPages {
		page, err := c.api.GetConversationHistoryContext(ctx, request)
		if err != nil {
			return nil, c.failure(Reading, err)
		}
		found = append(found, ours(page.Messages)...)
		request.Cursor = page.ResponseMetaData.NextCursor
		if request.Cursor == "" {
			break
		}
	}
	slices.SortFunc(found, func(a, b Found) int { return strings.Compare(a.TS, b.TS) })
	return found, nil
}

// Replies returns blindspot's replies in a thread that are newer than the one
// with the ts after. Slack may refuse a bot token the thread itself. Then a newer
// reply, in a thread where nobody else has written, is taken to carry the keys tried.
func (c *Client) Replies(ctx context.Context, channelID, ts, after string, tried []string) ([]Found, error) {
	replies, _, _, err := c.api.GetConversationRepliesContext(ctx, &slack.GetConversationRepliesParameters{
		ChannelID: channelID, Timestamp: ts, Oldest: after, Limit: pageSize, IncludeAllMetadata: true,
	})
	err = c.failure(Reading, err)
	if err == nil || KindOf(err).Temporary() {
		return ours(replies), err
	}
	page, err := c.api.GetConversationHistoryContext(ctx, &slack.GetConversationHistoryParameters{
		ChannelID: channelID, Latest: ts, Inclusive: true, Limit: 1,
	})
	if err != nil {
		return nil, c.failure(Reading, err)
	}
	for _, parent := range page.Messages {
		if parent.Timestamp == ts && parent.LatestReply > after && slices.Equal(parent.ReplyUsers, []string{parent.User}) {
			return []Found{{TS: parent.LatestReply, Keys: tried}}, nil
		}
	}
	return nil, nil
}

// Delete removes one of blindspot's messages, if Slack lets it.
func (c *Client) Delete(ctx context.Context, channelID, ts string) {
	_, _, _ = c.api.DeleteMessageContext(ctx, channelID, ts)
}
