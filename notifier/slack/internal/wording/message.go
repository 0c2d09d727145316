package wording

import (
	"slices"
	"strings"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/slackutilsx"

	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// Slack's limits. They count characters; counting bytes stays within them.
const (
	maxText      = 4000
	maxHeading   = 150
	maxSection   = 3000
	maxAllBlocks = 12500
)

// Message is what is sent to Slack.
type Message struct {
	Text   string // for notifications and screen readers; it is complete without the blocks
	Blocks []slack.Block
}

type style int

const (
	heading  style = iota
	prose          // any text
	code           // any text, never shortened
	markup         // mrkdwn that holds nothing from a database, never shortened
	footnote       // any text; not in the notification
)

type paragraph struct {
	style style
	text  string
}

// draft holds a message's two forms, which differ in how they list many queues.
type draft struct{ shown, notified []paragraph }

func (d *draft) add(style style, text string) {
	if text == "" {
		return
	}
	d.shown = append(d.shown, paragraph{style, text})
	if style != footnote {
		d.notified = append(d.notified, paragraph{style, text})
	}
}

func (d *draft) labelled(label, text string) {
	if text != "" {
		d.add(prose, label+": "+text)
	}
}

func (d *draft) list(rows []string, brief string) {
	d.notified = append(d.notified, paragraph{prose, brief})
	section := rows[0]
	for _, row := range rows[1:] {
		if len(section)+1+len(row) > maxSection {
			d.shown, section = append(d.shown, paragraph{prose, section}), row
		} else {
			section += "\n" + row
		}
	}
	d.shown = append(d.shown, paragraph{prose, section})
}

func (d *draft) message() (m Message) {
	escaped := slices.Clone(d.notified)
	for i, p := range escaped {
		if p.style != markup {
			escaped[i].text = escape(p.text)
		}
	}
	var lines []string
	for _, p := range fit(escaped, maxText) {
		lines = append(lines, p.text)
	}
	m.Text = strings.Join(lines, "\n")
	for _, p := range fit(d.shown, maxAllBlocks) {
		m.Blocks = append(m.Blocks, p.block())
	}
	return m
}

// fit keeps paragraphs within room. Mentions and links are served first, and
// then the rest in order.
func fit(paragraphs []paragraph, room int) []paragraph {
	paragraphs = slices.Clone(paragraphs)
	for _, first := range []bool{true, false} {
		for i := range paragraphs {
			p := &paragraphs[i]
			if first != (p.style == markup) {
				continue
			}
			limit := min(room-1, maxSection)
			if len(p.text) > limit && (p.style == markup || p.style == code) {
				p.text = ""
			}
			p.text = ledger.Clip(p.text, limit)
			room -= len(p.text) + 1
		}
	}
	return slices.DeleteFunc(paragraphs, func(p paragraph) bool { return p.text == "" })
}

func (p paragraph) block() slack.Block {
	literal := slack.NewTextBlockObject(slack.PlainTextType, p.text, false, false)
	verbatim := func(text string) slack.Block {
		return slack.NewSectionBlock(slack.NewTextBlockObject(slack.MarkdownType, text, false, true), nil, nil)
	}
	switch {
	case p.style == markup:
		return verbatim(p.text)
	case p.style == heading && len(p.text) <= maxHeading:
		return slack.NewHeaderBlock(literal)
	case p.style == footnote:
		return slack.NewContextBlock("", literal)
	// Slack has no escape for a backtick, which would end the code block.
	case p.style == code && !strings.Contains(p.text, "`") && len(escape(p.text)) < len(p.text)+200:
		return verbatim("```\n" + escape(p.text) + "\n```")
	}
	return slack.NewSectionBlock(literal, nil, nil)
}

func escape(text string) string { return slackutilsx.EscapeMessage(text) }
