package slackfake

import (
	"slices"
	"strings"
	"time"
)

// The methods, for Fault.Method and Server.Calls.
const (
	Post     = "chat.postMessage"
	Update   = "chat.update"
	Delete   = "chat.delete"
	History  = "conversations.history"
	Replies  = "conversations.replies"
	AuthTest = "auth.test"
	Webhook  = "webhook"
)

// Fault makes requests fail. Its first four fields say which requests; set one
// of the others to say how.
type Fault struct {
	Method  string // default: every method
	Channel string // such as "#ops"; default: every request
	Holding string // words in the text or the blocks; default: every request
	Times   int    // default: until Heal

	RetryAfter time.Duration // answer 429; rounded up to whole seconds
	Status     int           // answer this HTTP status, such as 503
	Error      string        // refuse with this code, such as "invalid_auth" or "not_in_channel"
	Hang       bool          // do nothing, and never answer
	LoseReply  bool          // do what is asked, then drop the connection
	Delay      time.Duration // do what is asked, and answer only after this long
}

// Inject adds a fault. Of those that match a request, the earliest applies.
func (s *Server) Inject(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, fault)
}

// Heal removes every fault.
func (s *Server) Heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = nil
}

func (s *Server) takeFault(r request) Fault {
	for i, fault := range s.faults {
		if fault.Method != "" && fault.Method != r.method || fault.Channel != "" && fault.Channel != r.channel ||
			!strings.Contains(r.form.Get("text")+r.form.Get("blocks"), fault.Holding) {
			continue
		}
		s.faults[i].Times--
		if fault.Times == 1 {
			s.faults = slices.Delete(s.faults, i, i+1)
		}
		return fault
	}
	return Fault{}
}
