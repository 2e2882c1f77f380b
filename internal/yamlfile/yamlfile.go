// Package yamlfile reads the YAML files that people write, strictly and with errors that
// name the line.
//
// Keys come from `yaml` struct tags, or else from the field's name in lower case. The tag "-",
// the option "inline", merge keys, [yaml.Node], [yaml.Unmarshaler] and
// [encoding.TextUnmarshaler] work as they do in the yaml package.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Limits on a file.
const (
	MaxBytes = 4 << 20
	// maxExpanded bounds the document's size, in bytes, with every alias written out.
	maxExpanded = 4 * MaxBytes
	maxDepth    = 100
)

// Read reads a file, or just enough of it for [Decode] to refuse it as too large.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxBytes+1))
}

// Decode fills the value that into points to. Keys that are absent or null keep their prior
// values, in maps too; a list replaces the prior one. Errors start with "name:LINE: ".
func Decode(name string, data []byte, into any) error {
	_, err := DecodeSource(name, data, into)
	return err
}

// DecodeSource is like [Decode], and also tells where each value came from.
func DecodeSource(name string, data []byte, into any) (*Source, error) {
	source := &Source{name: name, lines: map[string]int{}}
	root, err := source.parse(data)
	if err != nil {
		return nil, err
	}
	if root == nil {
		return source, nil
	}
	budget := maxExpanded
	if !fits(root, maxDepth, &budget) {
		return nil, source.errorAt(root.Line, "",
			"with its aliases written out, the file is over %s or nested over %d deep", Size(maxExpanded), maxDepth)
	}
	if err := source.decode(root, reflect.ValueOf(into).Elem(), ""); err != nil {
		return nil, err
	}
	return source, nil
}

// Source knows the lines of a decoded file. A path joins keys and list indexes with dots, as
// in "worker.workspaces.0.name".
type Source struct {
	name  string
	lines map[string]int
}

// Has reports whether the file gives path a value other than null.
func (s *Source) Has(path string) bool { return s.lines[path] > 0 }

// Line returns the line of path or else of its nearest parent in the file, or 0.
func (s *Source) Line(path string) int {
	for path != "" && !s.Has(path) {
		path = path[:max(0, strings.LastIndexByte(path, '.'))]
	}
	return s.lines[path]
}

// Errorf returns an error that reads "name:LINE: path: message".
func (s *Source) Errorf(path, format string, args ...any) error {
	return s.errorAt(s.Line(path), path, format, args...)
}

func (s *Source) errorAt(line int, path, format string, args ...any) error {
	place := s.name
	if line > 0 {
		place += fmt.Sprintf(":%d", line)
	}
	if path != "" {
		place += ": " + path
	}
	return fmt.Errorf("%s: %w", place, fmt.Errorf(format, args...))
}

// parse returns the file's one document, or nil if it has none.
func (s *Source) parse(data []byte) (*yaml.Node, error) {
	if len(data) > MaxBytes {
		return nil, s.errorAt(0, "", "the file is over the limit of %s", Size(MaxBytes))
	}
	loader, err := yaml.NewLoader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	var root *yaml.Node
	for {
		var document yaml.Node
		err := loader.Load(&document)
		if errors.Is(err, io.EOF) {
			return root, nil
		}
		if err != nil {
			return nil, s.syntaxError(err, data)
		}
		if len(document.Content) == 0 || isNull(document.Content[0]) {
			continue
		}
		if root != nil {
			return nil, s.errorAt(document.Line, "", "a second document starts here; the file must hold one")
		}
		root = document.Content[0]
	}
}

func (s *Source) syntaxError(err error, data []byte) error {
	load, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return s.errorAt(0, "", "%w", err)
	}
	line, message := load.Mark.Line, load.Message
	if load.Stage == yaml.ReaderStage {
		line = 1 + bytes.Count(data[:min(load.Mark.Index, len(data))], []byte("\n"))
		message += "; save the file as UTF-8 text"
	}
	if load.ContextMsg != "" && load.ContextMark.Line > 0 && load.ContextMark.Line != line {
		message += fmt.Sprintf(" (%s that starts on line %d)", load.ContextMsg, load.ContextMark.Line)
	}
	return s.errorAt(line, "", "%s%s", message, likelyCause(data, line))
}

// likelyCause looks at a bad line, and the one before it, for what editors and pasting leave.
func likelyCause(data []byte, line int) string {
	number := 0
	for text := range bytes.Lines(data) {
		switch number++; {
		case number < line-1 || number > line:
		case bytes.HasPrefix(bytes.TrimLeft(text, " "), []byte("\t")):
			return "; indent with spaces, not tabs"
		case bytes.HasPrefix(text, []byte("```")):
			return "; remove the Markdown fence"
		case bytes.ContainsRune(text, '\u00a0'):
			return fmt.Sprintf("; line %d has a non-breaking space", number)
		}
	}
	return ""
}

// fits walks node through its aliases until depth or budget runs out, as a cycle makes them do.
func fits(node *yaml.Node, depth int, budget *int) bool {
	const nodeCost = 8
	*budget -= nodeCost + len(node.Value)
	if depth == 0 || *budget < 0 {
		return false
	}
	for _, child := range resolve(node).Content {
		*budget -= len(resolve(child).Value) - len(child.Value)
		if !fits(child, depth-1, budget) {
			return false
		}
	}
	return true
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}
