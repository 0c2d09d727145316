package config

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Flags describe one queue on the command line. Each is the key of the same name.
type Flags struct {
	Database   string // empty for the PG* variables
	Preset     string
	Table      string
	Pending    string
	Reads      string
	WorkerURL  string
	WorkerRole string
	Claim      []string
	Key        []string
	Settings   []string // name=value

	ClaimFunction string
	Writes        []string // a SET clause each
	Needs         []string // TABLE, or TABLE where CONDITION

	ProbeTimeout string
}

// FromFlags returns the configuration that a file with only this queue would give. Its
// errors name flags: --worker-url, --worker-role, --setting, and --KEY for the rest.
func FromFlags(f Flags) (*Config, error) {
	settings := &yaml.Node{Kind: yaml.MappingNode}
	given := map[string]bool{}
	for _, setting := range f.Settings {
		name, text, ok := strings.Cut(setting, "=")
		if name = strings.TrimSpace(name); !ok || given[name] {
			return nil, fmt.Errorf("%s: write name=value, such as app.tenant=42, once for each name", flagFor("worker.settings"))
		}
		given[name] = true
		settings.Content = append(settings.Content, scalarNode(name), scalarNode(text))
	}
	worker := mappingNode(map[string]string{"url": f.WorkerURL, "role": f.WorkerRole})
	worker.Content = append(worker.Content, scalarNode("settings"), settings)
	queue := mappingNode(map[string]string{
		"database": cmp.Or(f.Database, fromEnvironment),
		"preset":   f.Preset,
		"table":    f.Table,
		"pending":  f.Pending,
		"reads":    f.Reads,
		"claim":    strings.Join(f.Claim, ","),
		"key":      strings.Join(f.Key, ","),

		"claim_function": f.ClaimFunction,
	})
	queue.Content = append(queue.Content, scalarNode("writes"), listNode(f.Writes, scalarNode), scalarNode("needs"), listNode(f.Needs, needNode))
	queue.Content = append(queue.Content, scalarNode("worker"), worker)
	queues := &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{queue}}
	root := mappingNode(map[string]string{"probe_timeout": f.ProbeTimeout})
	root.Content = append(root.Content, scalarNode("queues"), queues)
	return (&reader{use: Everything}).config(root)
}

// LoginFromFlag checks a connection string from the command line like one in a
// file. Its errors name the flag.
func LoginFromFlag(flag, text string) (Secret, error) {
	var r reader
	login := value{reader: &r, path: flag}.with(scalarNode(text)).login()
	return login, r.err
}

func scalarNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// listNode is null if the flag was not given.
func listNode(values []string, item func(string) *yaml.Node) *yaml.Node {
	if len(values) == 0 {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	}
	node := &yaml.Node{Kind: yaml.SequenceNode}
	for _, text := range values {
		node.Content = append(node.Content, item(text))
	}
	return node
}

var tableWhere = regexp.MustCompile(`(?is)^((?:"[^"]*"|[^"\s])+)\s+where\s+(.+)$`)

func needNode(text string) *yaml.Node {
	if parts := tableWhere.FindStringSubmatch(text); parts != nil {
		return mappingNode(map[string]string{"table": parts[1], "where": parts[2]})
	}
	return scalarNode(text)
}

// mappingNode leaves out the flags that were not given.
func mappingNode(values map[string]string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	for key, text := range values {
		if text != "" {
			node.Content = append(node.Content, scalarNode(key), scalarNode(text))
		}
	}
	return node
}

func flagFor(path string) string {
	switch {
	case path == "":
		return ""
	case path == "URL":
		return "the URL" // an argument
	case path == "worker":
		return "--worker-url or --worker-role"
	case strings.HasPrefix(path, "worker.settings"):
		return "--setting"
	case strings.HasPrefix(path, "needs"):
		return "--needs"
	}
	return "--" + strings.NewReplacer(".", "-", "_", "-").Replace(path)
}
