package delivery

// Damping is a Receiver that can be sent one alert for all the incidents of a flapping queue.
type Damping interface {
	// Damped is true where each alert may wake somebody.
	Damped() bool
}
