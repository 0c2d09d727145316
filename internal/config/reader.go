package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxExpansion bounds what aliases and merges may multiply a file into.
	maxExpansion = 128 << 20
	nodeCost     = 64
	maxMerges    = 16 // within one another
)

// reader walks a YAML tree. It keeps the first error and goes on with zero
// values, so that the code that lists the keys needs no error handling.
//
// Its errors name a key and a line and never quote a value, since any value
// may be a secret in the wrong place.
type reader struct {
	file     string // empty when the tree was made from flags
	lines    []string
	use      Use // the settings that the command reads
	expanded int
	err      error
}

func (r *reader) config(root *yaml.Node) (*Config, error) {
	cfg := readConfig(value{reader: r, line: 1}.with(root))
	if r.err != nil {
		return nil, r.err
	}
	return cfg, nil
}

// value is what stands at one key, or would if it were set.
type value struct {
	reader *reader
	node   *yaml.Node // nil when the key is missing
	path   string     // such as "nats.tls.ca"; a queue's keys start afresh
	line   int        // of the key, or else of its block
	use    Use        // the groups that it belongs to; 0 if every command needs it
}

// with returns v holding node, or what node is an alias of.
func (v value) with(node *yaml.Node) value {
	if node != nil && node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if v.node = node; node == nil {
		return v
	}
	if v.reader.expanded += nodeCost + len(node.Value); v.reader.expanded > maxExpansion {
		v.failf("aliases expand the file to more than %d MiB; use fewer", maxExpansion>>20)
	}
	if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		v.failf("starts with !, which YAML takes for a tag; put the value in quotes")
	}
	if v.reader.err != nil {
		v.node = nil
	}
	return v
}

// set reports whether the key has a value. `key:` alone counts as left out.
func (v value) set() bool { return !isNull(v.node) }

func (v value) is(kind yaml.Kind) bool { return v.set() && v.node.Kind == kind }

func (v value) place() string {
	if v.reader.file == "" {
		return flagFor(v.path)
	}
	return fmt.Sprintf("%s:%d", v.reader.file, v.line)
}

func (v value) failf(format string, args ...any) {
	if v.reader.err != nil || v.skipped() {
		return
	}
	where := v.place()
	if v.reader.file != "" && v.path != "" {
		where += ": " + v.path
	}
	v.reader.err = fmt.Errorf("%s: %w", where, fmt.Errorf(format, args...))
}

func (v value) check(err error) {
	if err != nil {
		v.failf("%w", err)
	}
}

// spell returns another key as this user would write it.
func (v value) spell(path string) string {
	if v.reader.file == "" {
		return flagFor(path)
	}
	return "`" + path + "`"
}

// list returns the items of a list, or a lone value as the only item.
func (v value) list() []value {
	if !v.set() {
		return nil
	}
	if !v.is(yaml.SequenceNode) {
		return []value{v}
	}
	items := make([]value, len(v.node.Content))
	for i, node := range v.node.Content {
		v.line = node.Line
		items[i] = v.with(node)
	}
	return items
}

// block is a mapping, with its merges applied.
type block struct {
	value
	order   []string
	entries map[string]entry
}

type entry struct{ key, node *yaml.Node }

// block reads a mapping that may hold only the known keys.
func (v value) block(known []string) block {
	b := v.openBlock()
	for _, key := range b.order {
		// Top-level x- keys are a home for anchors.
		isExtension := slices.Equal(known, topKeys) && strings.HasPrefix(key, "x-")
		if !isExtension && !slices.Contains(known, key) {
			b.failAt(b.entries[key].key, unknownKey(key, known))
		}
	}
	return b
}

// openBlock reads a mapping whose keys are the user's.
func (v value) openBlock() block {
	b := block{value: v, entries: map[string]entry{}}
	b.add(v, 0)
	return b
}

// add takes the entries of mapping that b lacks: its own, then those it merges.
func (b *block) add(mapping value, depth int) {
	switch {
	case !mapping.set():
		return
	case !mapping.is(yaml.MappingNode):
		mapping.failf("must be a block of `key: value` lines, with a space after each colon")
		return
	case depth > maxMerges:
		mapping.failf("merges (<<) go more than %d deep or in a circle; write the keys out", maxMerges)
		return
	}
	var merged []value
	own := map[string]*yaml.Node{}
	for pair := range slices.Chunk(mapping.node.Content, 2) {
		key, node := mapping.with(pair[0]).node, pair[1]
		if key == nil {
			return
		}
		if key.ShortTag() == "!!merge" {
			merged = append(merged, mapping.with(node).list()...)
			continue
		}
		if first := own[key.Value]; first != nil {
			b.failAt(key, fmt.Sprintf("%s is already set on line %d; remove one, or start a new item with `- `", describeKey(key.Value), first.Line))
		}
		own[key.Value] = key
		if _, taken := b.entries[key.Value]; !taken {
			b.entries[key.Value] = entry{key: key, node: node}
			b.order = append(b.order, key.Value)
		}
	}
	for _, source := range merged {
		b.add(source, depth+1)
	}
}

func (b block) failAt(key *yaml.Node, message string) {
	at := b.value
	at.line = key.Line
	at.failf("%s", message)
}

func (b block) get(key string) value {
	v := value{reader: b.reader, path: strings.TrimPrefix(b.path+"."+key, "."), line: b.line, use: cmp.Or(b.use, useOfKey[key])}
	found, ok := b.entries[key]
	if ok {
		v.line = found.key.Line
	}
	return v.with(found.node)
}
