package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// reader walks a YAML tree. It keeps the first error and continues with zero
// values, so that the code that reads each key needs no error handling.
//
// Its errors name a key and a line. They never quote a value, since any value
// may be a secret in the wrong place.
type reader struct {
	file  string // empty when the tree was made from flags
	lines []string
	use   Use // the settings that the command reads
	err   error
}

func (r *reader) config(root *yaml.Node) (*Config, error) {
	cfg := readConfig(value{reader: r, line: 1}.with(root))
	if r.err != nil {
		return nil, r.err
	}
	return cfg, nil
}

// value is the value of one key, which may be missing from the file.
type value struct {
	reader *reader
	node   *yaml.Node // nil when the key is missing
	path   string     // such as "nats.tls.ca"; a queue's keys have no prefix
	line   int        // of the key, or else of its block
	use    Use        // the groups that it belongs to; 0 if every command needs it
}

// with returns v holding node, or the node that it is an alias of.
func (v value) with(node *yaml.Node) value {
	if node != nil && node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	v.node = node
	if node != nil && node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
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

// keyName returns another key as the user would write it: as a flag or as a key.
func (v value) keyName(path string) string {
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

type entry struct {
	line int
	node *yaml.Node
}

// block reads a mapping that may hold only the known keys.
func (v value) block(known []string) block {
	b := v.openBlock()
	for _, key := range b.order {
		// Top-level keys that start with x- are there to hold anchors.
		isExtension := slices.Equal(known, topKeys) && strings.HasPrefix(key, "x-")
		if !isExtension && !slices.Contains(known, key) {
			b.failAt(b.entries[key].line, unknownKey(key, known))
		}
	}
	return b
}

// openBlock reads a mapping that may hold any keys.
func (v value) openBlock() block {
	b := block{value: v, entries: map[string]entry{}}
	if !v.set() {
		return b
	}
	if !v.is(yaml.MappingNode) {
		v.failf("must be a block of `key: value` lines, with a space after each colon")
		return b
	}
	var merges [][]*yaml.Node
	for pair := range slices.Chunk(v.node.Content, 2) {
		key := pair[0]
		if first, taken := b.entries[key.Value]; taken {
			b.failAt(key.Line, fmt.Sprintf("%s is already set on line %d; remove one, or start a new item with `- `", describeKey(key.Value), first.line))
		}
		if key.ShortTag() == "!!merge" {
			merges = append(merges, pair)
		} else {
			b.add(key.Value, entry{key.Line, pair[1]})
		}
	}
	for _, pair := range merges {
		b.merge(pair)
	}
	return b
}

// merge adds the entries of a `<<: *anchor` pair that the block does not have yet.
func (b *block) merge(pair []*yaml.Node) {
	var merged map[string]yaml.Node
	// The library's error can quote a key or an anchor, so it is not shown.
	if (&yaml.Node{Kind: yaml.MappingNode, Content: pair}).Decode(&merged) != nil {
		b.failAt(pair[0].Line, "cannot merge (<<) this; it takes blocks that repeat no key, and that do not merge each other in a circle or thousands of times")
	}
	for _, key := range slices.Sorted(maps.Keys(merged)) {
		node := merged[key]
		b.add(key, entry{node.Line, &node})
	}
}

func (b *block) add(key string, e entry) {
	if _, taken := b.entries[key]; !taken {
		b.entries[key] = e
		b.order = append(b.order, key)
	}
}

func (b block) failAt(line int, message string) {
	at := b.value
	at.line = line
	at.failf("%s", message)
}

func (b block) get(key string) value {
	found := b.entries[key]
	v := value{
		reader: b.reader,
		path:   strings.TrimPrefix(b.path+"."+key, "."),
		line:   cmp.Or(found.line, b.line),
		use:    cmp.Or(b.use, useOfKey[key]),
	}
	return v.with(found.node)
}
