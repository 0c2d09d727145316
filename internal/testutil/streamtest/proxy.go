package streamtest

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"testing"
)

// Proxy is a network link to a Server that a test can break.
type Proxy struct {
	listener net.Listener
	target   string

	mu       sync.Mutex
	conns    []net.Conn
	cut      bool
	loseNext []byte // in a reply if ofReply, and otherwise in a request
	ofReply  bool
}

// NewProxy forwards connections to the server until the test ends.
func NewProxy(t testing.TB, s *Server) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: listener, target: strings.TrimPrefix(s.URL(), "nats://")}
	t.Cleanup(func() { _ = listener.Close(); p.Cut() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.link(client)
		}
	}()
	return p
}

// URL returns the address to give a client.
func (p *Proxy) URL() string { return "nats://" + p.listener.Addr().String() }

// Cut closes every connection, and refuses new ones until Restore.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sever()
}

func (p *Proxy) sever() {
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns, p.cut = nil, true
}

// Restore lets connections through again.
func (p *Proxy) Restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = false
}

// IsCut reports whether the link is cut.
func (p *Proxy) IsCut() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cut
}

// CutAtReply cuts the link in place of the next reply that contains the text.
func (p *Proxy) CutAtReply(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.loseNext, p.ofReply = []byte(text), true
}

// CutAtRequest cuts the link in place of the next request that contains the text.
func (p *Proxy) CutAtRequest(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.loseNext, p.ofReply = []byte(text), false
}

// loses decides and cuts in one step, so that no cut lands after a later Restore.
func (p *Proxy) loses(data []byte, isReply bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.loseNext == nil || isReply != p.ofReply || !bytes.Contains(data, p.loseNext) {
		return false
	}
	p.loseNext = nil
	p.sever()
	return true
}

func (p *Proxy) link(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.cut {
		if server, err := net.Dial("tcp", p.target); err == nil {
			p.conns = append(p.conns, client, server)
			go p.forward(server, client, false)
			go p.forward(client, server, true)
			return
		}
	}
	_ = client.Close()
}

func (p *Proxy) forward(to, from net.Conn, replies bool) {
	defer func() { _ = to.Close() }()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if p.loses(buffer[:n], replies) {
			return
		}
		if _, failed := to.Write(buffer[:n]); failed != nil || err != nil {
			return
		}
	}
}
