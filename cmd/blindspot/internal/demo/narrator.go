package demo

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	minWidth, maxWidth = 60, 100

	margin       = "   "
	speakerWidth = len("blindspot  ")

	bold, faint = "1", "2"
)

// narrator prints the scenario. A failed write ends it.
type narrator struct {
	Options
	fail   context.CancelCauseFunc
	scenes int
}

func (n *narrator) print(line string) {
	if _, err := io.WriteString(n.Out, strings.TrimRight(line, " ")+"\n"); err != nil {
		n.fail(err)
	}
}

func (n *narrator) styled(style, text string) string {
	if !n.Colour {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (n *narrator) say(text string) {
	for _, line := range wrap(text, n.Width, 0) {
		n.print(line)
	}
}

func (n *narrator) scene(title string) {
	n.scenes++
	n.print("")
	n.print(n.styled(bold, fmt.Sprintf("%d. %s", n.scenes, title)))
}

// line prints what one part of the system does, in the colour of a state if it has one.
func (n *narrator) line(speaker string, state event.Status, format string, args ...any) {
	n.speak(speaker, "", state, fmt.Sprintf(format, args...))
}

// quote prints a Slack message behind a bar, with its first line in the colour of a state.
func (n *narrator) quote(state event.Status, message string) {
	first, rest, _ := strings.Cut(message, "\n")
	bar := n.Colour.Paint(state, "│") + " "
	n.speak("", bar, state, first)
	if rest != "" {
		n.speak("", bar, "", rest)
	}
}

func (n *narrator) speak(speaker, bar string, state event.Status, text string) {
	for _, line := range wrap(text, n.Width-len(margin)-speakerWidth-len("| "), 0) {
		if state != "" {
			line = n.Colour.Paint(state, line)
		}
		label := strings.Repeat(" ", speakerWidth)
		if speaker != "" {
			label, speaker = n.styled(faint, speaker)+label[len(speaker):], ""
		}
		n.print(margin + label + bar + line)
	}
}

func (n *narrator) pause(ctx context.Context, d time.Duration) {
	if n.Paced {
		timeutil.Sleep(ctx, d)
	}
}

// wrap breaks text at spaces. What is carried over is indented by hang.
func wrap(text string, width, hang int) (lines []string) {
	for paragraph := range strings.SplitSeq(text, "\n") {
		words := strings.Split(paragraph, " ")
		line := words[0]
		for _, word := range words[1:] {
			if utf8.RuneCountInString(line+" "+word) > width && len(line) > hang {
				lines, line = append(lines, line), strings.Repeat(" ", hang)+word
			} else {
				line += " " + word
			}
		}
		lines = append(lines, line)
	}
	return lines
}
