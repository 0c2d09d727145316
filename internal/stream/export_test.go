package stream

// TurnJetStreamOff does to the embedded server what a full disk does.
func (c *Conn) TurnJetStreamOff() error { return c.host.server.server.ShutdownJetStream() }
