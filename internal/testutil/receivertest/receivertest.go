// Package receivertest has stand-ins on loopback for PagerDuty and for a user's webhook.
package receivertest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

// Fault is a way for a stand-in to fail.
type Fault struct {
	Status     int    // the answer; 0 breaks the connection
	RetryAfter string // the header
	Body       string
	// Taken has the request take effect although the sender is not told so.
	Taken bool
	// Only limits the fault to requests that it is true of.
	Only func(body []byte) bool
}

// server is what the stand-ins share.
type server struct {
	t     testing.TB
	url   string
	mu    sync.Mutex
	fault *Fault
	calls int
}

// start serves take, which is called with s.mu held and returns the answer.
func (s *server) start(t testing.TB, path string, take func(*http.Request, []byte) (status int, answer string)) {
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the sender was killed
		}
		if r.Method != http.MethodPost || r.URL.Path != path {
			t.Errorf("a stand-in got %s %s", r.Method, r.URL.Path)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.calls++
		fault := s.fault
		if fault == nil || fault.Only != nil && !fault.Only(body) {
			status, answer := take(r, body)
			w.WriteHeader(status)
			_, _ = io.WriteString(w, answer)
			return
		}
		if fault.Taken {
			take(r, body)
		}
		if fault.Status == 0 {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Retry-After", fault.RetryAfter)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(fault.Status)
		_, _ = io.WriteString(w, fault.Body)
	}))
	t.Cleanup(web.Close)
	s.t, s.url = t, web.URL+path
}

// URL returns the address to post to.
func (s *server) URL() string { return s.url }

// Break makes requests fail until heal is called.
func (s *server) Break(fault Fault) (heal func()) {
	set := func(fault *Fault) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.fault = fault
	}
	set(&fault)
	return func() { set(nil) }
}

// Calls counts the requests, failed ones included.
func (s *server) Calls() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}
