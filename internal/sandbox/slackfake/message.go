package slackfake

import (
	"regexp"
	"strings"
	"time"
)

// Message is a message as it now stands.
type Message struct {
	Content
	Channel   string // by name, such as "#ops"
	TS        string
	ThreadTS  string // the parent's TS, on a reply
	Broadcast bool   // a reply that shows in the channel too
	Metadata  *Metadata
	At        time.Time // when the post arrived
	Edits     []Edit    // oldest first

	linksNames, linksURLs bool // the request left Slack's own parsing of Text on
}

// Content is what a message says.
type Content struct {
	Text   string  `json:"text"` // what notifications show
	Blocks []Block `json:"blocks"`
}

// Edit is one chat.update.
type Edit struct {
	At     time.Time
	Before Content
}

// Metadata is what an app attaches to a message for its own use.
type Metadata struct {
	EventType    string         `json:"event_type"`
	EventPayload map[string]any `json:"event_payload,omitempty"`
}

// Block is a header, section, context or divider block.
type Block struct {
	Type     string `json:"type"`
	Text     *Text  `json:"text,omitempty"`
	Fields   []Text `json:"fields,omitempty"`
	Elements []Text `json:"elements,omitempty"`
}

// Text is a plain_text or mrkdwn object.
type Text struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Verbatim bool   `json:"verbatim,omitempty"`
}

var (
	markup   = regexp.MustCompile(`<([^<>|]*)(?:\|([^<>]*))?>`)
	bareName = regexp.MustCompile(`\B[@#][\w-]+`)
	bareURL  = regexp.MustCompile(`https?://\S+`)
	fences   = regexp.MustCompile("```\n?|\n```")
	entities = strings.NewReplacer("&lt;", "<", "&gt;", ">", "&amp;", "&")
)

// Posted returns the content as first posted, before any edit.
func (m Message) Posted() Content {
	if len(m.Edits) > 0 {
		return m.Edits[0].Before
	}
	return m.Content
}

// Render returns the content as plain text, the way Slack would show it.
func (c Content) Render() string {
	if len(c.Blocks) == 0 {
		return renderMarkup(c.Text)
	}
	var lines []string
	for _, text := range c.texts() {
		if text.Type == "mrkdwn" {
			text.Text = renderMarkup(text.Text)
		}
		lines = append(lines, text.Text)
	}
	return strings.Join(lines, "\n")
}

// Live returns each mention and link that Slack would make of the message, such
// as "!here", "@U123" or a URL, once for each place in which it stands.
func (m Message) Live() []string {
	live := liveIn(m.Text, m.linksNames, m.linksURLs)
	for _, text := range m.texts() {
		if text.Type == "mrkdwn" {
			live = append(live, liveIn(text.Text, !text.Verbatim, !text.Verbatim)...)
		}
	}
	return live
}

func callsChannel(mention string) bool {
	return mention == "!here" || mention == "!channel" || mention == "!everyone"
}

func liveIn(text string, names, urls bool) (live []string) {
	for _, match := range markup.FindAllStringSubmatch(text, -1) {
		if !strings.HasPrefix(match[1], "!date^") {
			live = append(live, entities.Replace(match[1]))
		}
	}
	text = markup.ReplaceAllString(text, "")
	if names {
		live = append(live, bareName.FindAllString(text, -1)...)
	}
	if urls {
		live = append(live, bareURL.FindAllString(text, -1)...)
	}
	return live
}

func (c Content) texts() (texts []Text) {
	for _, block := range c.Blocks {
		if block.Text != nil {
			texts = append(texts, *block.Text)
		}
		texts = append(append(texts, block.Fields...), block.Elements...)
	}
	return texts
}

func renderMarkup(text string) string {
	text = markup.ReplaceAllStringFunc(text, func(whole string) string {
		parts := markup.FindStringSubmatch(whole)
		target, label := parts[1], parts[2]
		switch {
		case label != "":
			return label
		case strings.HasPrefix(target, "!"):
			return "@" + strings.TrimPrefix(target[1:], "subteam^")
		default:
			return target
		}
	})
	return entities.Replace(fences.ReplaceAllString(text, ""))
}
