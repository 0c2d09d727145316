package stream

import "time"

// A stalled machine must not make a command give up on a server, or on another command.
func init() { handshakeLimit, guestLinger, guestPatience = time.Minute, time.Minute, time.Minute }

// TurnJetStreamOff does to the embedded server what a full disk does.
func (c *Conn) TurnJetStreamOff() error { return c.host.server.server.ShutdownJetStream() }

// LooksHealthy reports whether `run` would leave the embedded server running.
func (c *Conn) LooksHealthy() bool { return c.host.server.healthy() }

// HasTheStore reports whether it is this process that serves the embedded store.
func (c *Conn) HasTheStore() bool { return c.host.storeLock.Locked() }
