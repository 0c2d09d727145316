package delivery

// Go runs a request that may outlast the Send that began it. The request must end with
// that Send's context, which lasts while the route has work. The dispatcher waits for it.
func (s *Sender) Go(request func()) { s.dispatcher.running.Go(request) }
