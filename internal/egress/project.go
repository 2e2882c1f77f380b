package egress

import (
	"io"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/egress/hostlist"
	"github.com/sluice/sluice/internal/shell"
)

const (
	maxProjectFile  = 1 << 20
	maxProjectHosts = 16
)

// ProjectFile is a file in which a project names hosts for a preset.
type ProjectFile struct {
	// Name is relative to the project's folder.
	Name, Preset string
	// keys are the endings of the settings that name a host, in lower case.
	keys string
}

// ProjectFiles lists the files that are read. The caller must not change it.
var ProjectFiles = []ProjectFile{
	{".git/config", hostlist.PresetGit, "url"},
	{".gitmodules", hostlist.PresetGit, "url"},
	{".npmrc", hostlist.PresetNPM, "registry"},
	{".yarnrc", hostlist.PresetNPM, "registry"},
	{".yarnrc.yml", hostlist.PresetNPM, "registryserver"},
	{"requirements.txt", hostlist.PresetPyPI, "index-url -i"},
	{"pyproject.toml", hostlist.PresetPyPI, "url"},
	{"uv.toml", hostlist.PresetPyPI, "url"},
	{"Pipfile", hostlist.PresetPyPI, "url"},
	{".cargo/config.toml", hostlist.PresetCrates, "index registry"},
}

// Hosts returns the first hosts that the file's content names, and closes it.
func (f ProjectFile) Hosts(content io.ReadCloser) (hosts []string, err error) {
	defer content.Close()
	data, err := io.ReadAll(io.LimitReader(content, maxProjectFile))
	keys := strings.Fields(f.keys)
	for line := range strings.Lines(string(data)) {
		words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n=\"'", r) })
		if len(words) < 2 || strings.ContainsAny(words[0][:1], "#;") {
			continue
		}
		key, value := strings.ToLower(strings.TrimSuffix(words[0], ":")), words[1]
		host := shell.HostOf(value)
		if slices.ContainsFunc(keys, func(ending string) bool { return strings.HasSuffix(key, ending) }) && shell.IsRemote(value) &&
			hostlist.Of(host) != nil && !slices.Contains(hosts, host) && len(hosts) < maxProjectHosts {
			hosts = append(hosts, host)
		}
	}
	return hosts, err
}
