package probe

// bare returns t without the parentheses around the whole of it.
func (t tokens) bare() tokens {
	if inner, ok := t.group(); ok && len(inner)+2 == len(t) {
		return inner.bare()
	}
	return t
}
