package tool

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

const (
	manifestName    = "tool.yaml"
	manifestVersion = 1
)

// Manifest is a tool as it lies in a folder.
type Manifest struct {
	Definition
	Path string
	// Content holds each of [Definition.Parts].
	Content map[string][]byte
	Tests   []Test
}

// Test is a call that `sluice tool test` makes, and what it must give.
type Test struct {
	Arguments map[string]any
	// Output is text that the standard output must hold, or with Fails, the error.
	Output string
	Fails  bool
}

type manifestFile struct {
	Version     int
	Name        string
	Description string
	Group       string
	Schema      map[string]any
	Executable  string
	Files       []string
	Timeout     yamlfile.Duration
	Workspace   Access
	ReadOnly    *bool `yaml:"read_only"`
	Hosts       []string
	Env         map[string]string
	Profile     string
	Tests       []Test
}

// Load reads the tools at each path: a manifest, a folder with one, or a folder of such folders.
func Load(paths ...string) (manifests []Manifest, err error) {
	for _, root := range paths {
		files, err := findManifests(root)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			m, err := loadManifest(file)
			if err != nil {
				return nil, err
			}
			if at := slices.IndexFunc(manifests, func(other Manifest) bool { return other.Name == m.Name }); at < 0 {
				manifests = append(manifests, m)
			} else if manifests[at].Digest != m.Digest {
				return nil, fmt.Errorf("%s and %s both define the tool %s", manifests[at].Path, file, m.Name)
			}
		}
	}
	return manifests, nil
}

func findManifests(root string) (files []string, err error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return []string{root}, err
	}
	exists := func(file string) bool {
		_, err := os.Stat(file)
		return err == nil || errors.Is(err, fs.ErrPermission)
	}
	if own := filepath.Join(root, manifestName); exists(own) {
		return []string{own}, nil
	}
	entries, err := os.ReadDir(root)
	for _, entry := range entries {
		if file := filepath.Join(root, entry.Name(), manifestName); exists(file) {
			files = append(files, file)
		}
	}
	if err == nil && files == nil {
		err = fmt.Errorf("neither %s nor a folder in it has a %s", root, manifestName)
	}
	return files, err
}

func loadManifest(name string) (Manifest, error) {
	data, err := yamlfile.Read(name)
	if err != nil {
		return Manifest{}, err
	}
	var file manifestFile
	source, err := yamlfile.DecodeSource(name, data, &file)
	if err != nil {
		return Manifest{}, err
	}
	m := Manifest{Path: name, Content: map[string][]byte{}, Tests: file.Tests}
	if key, err := m.define(&file); err != nil {
		return m, source.Errorf(key, "%w", err)
	}
	return m, nil
}

func (m *Manifest) define(file *manifestFile) (key string, err error) {
	m.Definition = Definition{
		Name: file.Name, Description: file.Description, Group: file.Group, Timeout: file.Timeout.Std().Seconds(),
		Workspace: cmp.Or(Access(strings.ToLower(string(file.Workspace))), AccessNone),
	}
	if m.ReadOnly = m.Workspace != AccessWrite && len(file.Hosts) == 0; file.ReadOnly != nil {
		m.ReadOnly = *file.ReadOnly
	}
	switch {
	case file.Version > manifestVersion || file.Version < 0:
		return "version", fmt.Errorf("this Sluice reads version %d; upgrade it", manifestVersion)
	case !slices.Contains([]Access{AccessNone, AccessRead, AccessWrite}, m.Workspace):
		return "workspace", fmt.Errorf("expected none, read or write, found %.80q", file.Workspace)
	case m.ReadOnly && m.Workspace == AccessWrite:
		return "read_only", errors.New("a tool that writes to the workspace is not read-only")
	case file.Executable == "":
		return "executable", errors.New("name the program, which lies beside the manifest")
	case len(file.Files) >= maxFiles:
		return "files", fmt.Errorf("a tool has at most %d files; put them in an archive", maxFiles)
	}
	// These become an intent's fields, and are held to the same form.
	var settings wire.Intent
	for key, value := range map[string]any{"hosts": file.Hosts, "env": file.Env, "profile": file.Profile} {
		text, _ := json.Marshal(map[string]any{"command": "true", key: value}, jsontext.AllowInvalidUTF8(true))
		if settings, err = intent.Parse(text); err != nil {
			return key, errors.New(strings.TrimPrefix(err.Error(), strconv.Quote(key)+": "))
		}
		m.Hosts, m.Profile = append(m.Hosts, settings.Hosts...), cmp.Or(m.Profile, settings.Profile)
	}
	if m.Env = file.Env; file.Schema != nil {
		if m.Schema, err = json.Marshal(file.Schema, json.Deterministic(true)); err != nil {
			return "schema", err
		}
	}
	if err := m.addFile(file.Executable); err != nil {
		return "executable", err
	}
	if err := m.checkExecutable(); err != nil {
		return "executable", err
	}
	for i, name := range file.Files {
		if err := m.addFile(name); err != nil {
			return "files." + strconv.Itoa(i), err
		}
	}
	return m.complete()
}

func (m *Manifest) addFile(name string) error {
	if name = path.Clean(name); !filepath.IsLocal(name) || strings.ContainsAny(name, "\x00\\") {
		return fmt.Errorf("%.80q is not a path inside the manifest's folder", name)
	}
	room := maxBundleBytes
	for _, file := range m.Files {
		if room -= file.Size; file.Name == name {
			return nil
		}
	}
	full := filepath.Join(filepath.Dir(m.Path), name)
	if info, err := os.Stat(full); err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", full)
	}
	source, err := os.Open(full)
	if err != nil {
		return err
	}
	defer source.Close()
	data, err := io.ReadAll(io.LimitReader(source, int64(room)+1))
	if len(data) > room {
		return fmt.Errorf("with %s, the tool's files are over the limit of %d MiB", name, maxBundleBytes>>20)
	}
	file := File{Name: name, Size: len(data)}
	for part := range slices.Chunk(data, partBytes) {
		sum := digest(part)
		file.Parts, m.Content[sum] = append(file.Parts, sum), part
	}
	m.Files = append(m.Files, file)
	return err
}

// checkExecutable finds what would otherwise fail at each call, with a less helpful message.
func (m *Manifest) checkExecutable() error {
	var start []byte
	if parts := m.Files[0].Parts; parts != nil {
		start = m.Content[parts[0]]
	}
	line, _, _ := bytes.Cut(start, []byte("\n"))
	switch {
	case bytes.HasPrefix(start, []byte("\x7fELF")):
	case !bytes.HasPrefix(line, []byte("#!")):
		return errors.New("expected a Linux program, or a script with #! as its very first bytes")
	case bytes.HasSuffix(line, []byte("\r")):
		return errors.New("the script has CRLF line ends, which Linux cannot start; save it with LF")
	}
	return nil
}

// Trial returns a plain command that does what a call would, keeps no changes, and needs the tool to be
// installed nowhere. The reader is its standard input.
func (m Manifest) Trial(arguments jsontext.Value) (wire.Intent, io.Reader, error) {
	call, err := m.Resolve(wire.Intent{Tool: m.Name, Arguments: arguments})
	var input []io.Reader
	for _, part := range m.Parts() {
		input = append(input, bytes.NewReader(m.Content[part]))
	}
	return wire.Intent{
		Command: call.Command, Env: call.Env, Hosts: call.Hosts, Profile: call.Profile, Timeout: call.Timeout,
		Apply: wire.ApplyNever, Reason: "test of the tool " + m.Name,
	}, io.MultiReader(append(input, strings.NewReader(call.Stdin))...), err
}
