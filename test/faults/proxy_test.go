//go:build faults && linux

package faults

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// proxy is a loopback link that can go half open.
type proxy struct {
	listener net.Listener

	mu               sync.Mutex
	network, address string
	silent           bool
	links            map[*link]bool
}

// link is one connection. A dead one swallows what either end sends, and never
// tells the client that the server has hung up.
type link struct {
	client, server net.Conn
	dead           atomic.Bool
	abandoned      bool // by the client
}

func newProxy(t *testing.T, network, address string) *proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &proxy{listener: listener, network: network, address: address, links: map[*link]bool{}}
	t.Cleanup(func() {
		_ = listener.Close()
		p.closeLinks(func(*link) bool { return true })
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.connect(client)
		}
	}()
	return p
}

func (p *proxy) host() string { return p.listener.Addr().String() }

func (p *proxy) retarget(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.address = address
}

// halfOpen kills every connection for good, and each new one until heal.
func (p *proxy) halfOpen() (heal func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silent = true
	for l := range p.links {
		l.dead.Store(true)
	}
	return func() {
		p.mu.Lock()
		p.silent = false
		p.mu.Unlock()
		p.closeLinks(func(l *link) bool { return l.abandoned })
	}
}

func (p *proxy) closeLinks(which func(*link) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		if which(l) {
			_, _ = l.client.Close(), l.server.Close()
			delete(p.links, l)
		}
	}
}

func (p *proxy) connect(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	server, err := net.Dial(p.network, p.address)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	l.dead.Store(p.silent)
	p.links[l] = true
	go func() {
		l.pump(server, client)
		p.closeLinks(func(other *link) bool {
			other.abandoned = other.abandoned || other == l
			return other == l && !p.silent
		})
	}()
	go func() {
		if l.pump(client, server); !l.dead.Load() {
			_ = client.Close()
		}
	}()
}

func (l *link) pump(to, from net.Conn) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if !l.dead.Load() {
			_, _ = to.Write(buffer[:n]) // the other pump meets the same error
		}
	}
}
