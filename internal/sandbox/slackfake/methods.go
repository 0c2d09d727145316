package slackfake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

func (s *Server) call(r request) answer {
	if r.method == AuthTest {
		return answer{fields: map[string]any{"user_id": botUser, "user": "blindspot", "team": "Stand-in", "url": workspaceURL}}
	}
	method, known := map[string]struct {
		scope string
		do    func(request) answer
	}{
		Post:    {"chat:write", s.post},
		Webhook: {"", s.post},
		Update:  {"chat:write", s.update},
		Delete:  {"chat:write", s.delete},
		History: {"channels:history", s.history},
		Replies: {"channels:history", s.replies},
	}[r.method]
	switch {
	case !known:
		return refuse("unknown_method")
	case method.scope != "" && !slices.Contains(s.options.Scopes, method.scope):
		return refuse("missing_scope")
	case r.channel == "":
		s.violate("%s: %q is not a channel's ID", r.method, r.form.Get("channel"))
		return refuse("channel_not_found")
	}
	return method.do(r)
}

// channelName finds a request's channel. Only a post may give it by name.
func (s *Server) channelName(r request) string {
	given := r.form.Get("channel")
	for _, name := range s.channels {
		if s.channelID(name) == given {
			return name
		}
	}
	if given == "" || given != strings.ToLower(given) || r.method != Post && r.method != Webhook {
		return ""
	}
	return "#" + strings.TrimPrefix(given, "#")
}

func (r request) flag(name string) bool {
	on, _ := strconv.ParseBool(r.form.Get(name))
	return on
}

// write gives m the request's content and metadata, or returns an error code.
func (s *Server) write(m *Message, r request) string {
	content := Content{Text: r.form.Get("text")}
	if blocks := r.form.Get("blocks"); blocks != "" && json.Unmarshal([]byte(blocks), &content.Blocks) != nil {
		s.violate("invalid_blocks_format: %.80q", blocks)
		return "invalid_blocks_format"
	}
	if code := s.checkContent(content); code != "" {
		return code
	}
	if given := r.form.Get("metadata"); given != "" {
		var metadata Metadata
		switch {
		case len(given) > maxMetadata:
			s.violate("metadata_too_large: %d bytes", len(given))
			return "metadata_too_large"
		case json.Unmarshal([]byte(given), &metadata) != nil || !eventType.MatchString(metadata.EventType):
			s.violate("metadata dropped: %.80q", given) // Slack only warns
		default:
			m.Metadata = &metadata
		}
	}
	m.Content = content
	m.linksURLs = r.form.Get("parse") != "none"
	m.linksNames = r.form.Get("parse") == "full" || r.flag("link_names")
	return ""
}

func (s *Server) written(m Message) answer {
	s.announce()
	return answer{message: &m, fields: map[string]any{"channel": s.channelID(m.Channel), "ts": m.TS}}
}

func (s *Server) post(r request) answer {
	m := &Message{Channel: r.channel, ThreadTS: r.form.Get("thread_ts"), Broadcast: r.flag("reply_broadcast"), At: r.at}
	if m.ThreadTS != "" {
		if parent := s.find(r.channel, m.ThreadTS); parent == nil || parent.ThreadTS != "" {
			return refuse("cannot_reply_to_message")
		}
	}
	if code := s.write(m, r); code != "" {
		return refuse(code)
	}
	if m.ThreadTS != "" && slices.ContainsFunc(m.Live(), callsChannel) {
		s.violate("a mention of the channel notifies nobody from a thread: %.80q", m.Text)
	}
	s.lastTS = max(s.lastTS+1, r.at.UnixMicro())
	m.TS = fmt.Sprintf("%d.%06d", s.lastTS/1e6, s.lastTS%1e6)
	s.messages = append(s.messages, m)
	return s.written(*m)
}

func (s *Server) update(r request) answer {
	m := s.find(r.channel, r.form.Get("ts"))
	if m == nil {
		return refuse("message_not_found")
	}
	edit := Edit{At: r.at, Before: m.Content}
	if code := s.write(m, r); code != "" {
		return refuse(code)
	}
	m.Edits = append(m.Edits, edit)
	return s.written(*m)
}

func (s *Server) delete(r request) answer {
	if s.find(r.channel, r.form.Get("ts")) == nil {
		return refuse("message_not_found")
	}
	s.remove(r.form.Get("ts"))
	return answer{fields: map[string]any{}}
}

// history lists, newest first, what shows in the channel itself.
func (s *Server) history(r request) answer {
	messages := slices.Clone(s.messages)
	slices.Reverse(messages)
	return s.list(r, slices.DeleteFunc(messages, func(m *Message) bool { return m.ThreadTS != "" && !m.Broadcast }))
}

func (s *Server) replies(r request) answer {
	if !s.options.ReadableThreads {
		return refuse("not_allowed_token_type")
	}
	ts := r.form.Get("ts")
	return s.list(r, slices.DeleteFunc(slices.Clone(s.messages), func(m *Message) bool { return m.TS != ts && m.ThreadTS != ts }))
}

// list answers with one page of the messages that are in the request's channel and span of time.
func (s *Server) list(r request, messages []*Message) answer {
	oldest, latest := r.form.Get("oldest"), cmp.Or(r.form.Get("latest"), "9999999999")
	messages = slices.DeleteFunc(messages, func(m *Message) bool {
		onEdge := m.TS == oldest || m.TS == latest
		return m.Channel != r.channel || m.TS < oldest || m.TS > latest || onEdge && !r.flag("inclusive")
	})
	from, _ := strconv.Atoi(r.form.Get("cursor"))
	limit, _ := strconv.Atoi(r.form.Get("limit"))
	from = min(from, len(messages))
	to := min(from+cmp.Or(limit, 100), len(messages))

	page := []map[string]any{}
	for _, m := range messages[from:to] {
		page = append(page, s.describe(m, r.flag("include_all_metadata")))
	}
	fields := map[string]any{"messages": page, "has_more": to < len(messages)}
	if to < len(messages) {
		fields["response_metadata"] = map[string]any{"next_cursor": strconv.Itoa(to)}
	}
	return answer{fields: fields}
}

func (s *Server) describe(m *Message, withPayload bool) map[string]any {
	fields := map[string]any{"type": "message", "user": botUser, "ts": m.TS, "text": m.Text}
	if m.ThreadTS != "" {
		fields["thread_ts"] = m.ThreadTS
	}
	count := 0
	for _, reply := range s.messages {
		if reply.ThreadTS == m.TS {
			count++
			fields["thread_ts"], fields["latest_reply"] = m.TS, reply.TS
			fields["reply_count"], fields["reply_users"] = count, []string{botUser}
		}
	}
	if m.Metadata != nil {
		fields["metadata"] = Metadata{EventType: m.Metadata.EventType}
		if withPayload {
			fields["metadata"] = m.Metadata
		}
	}
	return fields
}
