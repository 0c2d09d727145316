package config

import (
	"cmp"
	"fmt"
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
	})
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
	}
	return "--" + strings.NewReplacer(".", "-", "_", "-").Replace(path)
}
