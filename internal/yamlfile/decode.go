package yamlfile

import (
	"cmp"
	"encoding"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/spell"
)

func (s *Source) decode(node *yaml.Node, into reflect.Value, path string) error {
	line := node.Line
	node = resolve(node)
	if isNull(node) {
		return nil
	}
	if path != "" && !s.Has(path) {
		s.lines[path] = line
	}
	for into.Kind() == reflect.Pointer {
		if into.IsNil() {
			into.Set(reflect.New(into.Type().Elem()))
		}
		into = into.Elem()
	}
	var err error
	switch target := into.Addr().Interface().(type) {
	case *yaml.Node:
		*target = *node
	case yaml.Unmarshaler:
		err = target.UnmarshalYAML(node)
	case *any:
		err = node.Decode(target)
	default:
		_, text := target.(encoding.TextUnmarshaler)
		switch kind := into.Kind(); {
		case !text && (kind == reflect.Struct || kind == reflect.Map):
			return s.decodeMapping(node, into, path)
		case !text && kind == reflect.Slice:
			return s.decodeList(node, into, path)
		case node.Kind != yaml.ScalarNode:
			err = fmt.Errorf("expected a single value, found %s", describe(node))
		case !strings.HasPrefix(node.ShortTag(), "!!"):
			err = fmt.Errorf("YAML reads %q as a tag; put the value in quotes", node.Tag)
		default:
			err = SetScalar(into, node.Value)
		}
	}
	if err != nil {
		return s.errorAt(line, path, "%w", err)
	}
	return nil
}

func (s *Source) decodeList(node *yaml.Node, into reflect.Value, path string) error {
	if node.Kind != yaml.SequenceNode {
		return s.errorAt(node.Line, path, "expected a list such as [a, b], found %s", describe(node))
	}
	list := reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content))
	for i, item := range node.Content {
		if isNull(resolve(item)) {
			return s.errorAt(item.Line, path, "an item is empty; remove it, or put ~ or null in quotes")
		}
		if err := s.decode(item, list.Index(i), join(path, strconv.Itoa(i))); err != nil {
			return err
		}
	}
	into.Set(list)
	return nil
}

func (s *Source) decodeMapping(node *yaml.Node, into reflect.Value, path string) error {
	entries, err := s.entries(node, path)
	if err != nil {
		return err
	}
	var fields map[string]reflect.Value
	if into.Kind() == reflect.Struct {
		fields = Fields(into)
	} else if into.IsNil() {
		into.Set(reflect.MakeMap(into.Type()))
	}
	for _, entry := range entries {
		name := entry.key.Value
		child := join(path, name)
		if !isNull(resolve(entry.value)) {
			s.lines[child] = entry.key.Line
		}
		if fields == nil {
			err = s.decodeMapEntry(entry, into, child)
		} else if field, ok := fields[name]; ok {
			err = s.decode(entry.value, field, child)
		} else {
			err = s.errorAt(entry.key.Line, path, "unknown key %.80q; %s", name, spell.Hint(name, slices.Sorted(maps.Keys(fields))))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Source) decodeMapEntry(entry entry, into reflect.Value, path string) error {
	key, value := reflect.New(into.Type().Key()).Elem(), reflect.New(into.Type().Elem()).Elem()
	if err := SetScalar(key, entry.key.Value); err != nil {
		return s.errorAt(entry.key.Line, path, "%w", err)
	}
	if prior := into.MapIndex(key); prior.IsValid() {
		value.Set(prior)
	}
	if err := s.decode(entry.value, value, path); err != nil {
		return err
	}
	into.SetMapIndex(key, value)
	return nil
}

type entry struct{ key, value *yaml.Node }

// entries lists a mapping's own entries, then those that its merge key adds.
func (s *Source) entries(node *yaml.Node, path string) ([]entry, error) {
	if node.Kind != yaml.MappingNode {
		return nil, s.errorAt(node.Line, path, `expected "key: value" lines, found %s`, describe(node))
	}
	var entries []entry
	var merged []*yaml.Node
	seen := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := resolve(pair[0]), pair[1]
		if key.Kind != yaml.ScalarNode {
			return nil, s.errorAt(key.Line, path, "expected a name as the key, found %s", describe(key))
		}
		if first, ok := seen[key.Value]; ok {
			return nil, s.errorAt(key.Line, path, "key %.80q is already set on line %d", key.Value, first)
		}
		seen[key.Value] = key.Line
		switch {
		case key.ShortTag() != "!!merge":
			entries = append(entries, entry{key, value})
		case resolve(value).Kind == yaml.SequenceNode:
			merged = resolve(value).Content
		default:
			merged = pair[1:]
		}
	}
	for _, other := range merged {
		inherited, err := s.entries(resolve(other), path)
		if err != nil {
			return nil, err
		}
		for _, entry := range inherited {
			if _, ok := seen[entry.key.Value]; !ok {
				seen[entry.key.Value] = entry.key.Line
				entries = append(entries, entry)
			}
		}
	}
	return entries, nil
}

// Fields returns a struct's fields by their keys.
func Fields(value reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for i := range value.NumField() {
		field := value.Type().Field(i)
		name, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if strings.Contains(options, "inline") {
			maps.Copy(fields, Fields(value.Field(i)))
		} else if field.IsExported() && name != "-" {
			fields[cmp.Or(name, strings.ToLower(field.Name))] = value.Field(i)
		}
	}
	return fields
}

// SetScalar sets a string, boolean, number or [encoding.TextUnmarshaler] from its text.
func SetScalar(into reflect.Value, text string) error {
	if target, ok := reflect.TypeAssert[encoding.TextUnmarshaler](into.Addr()); ok {
		err := target.UnmarshalText([]byte(text))
		if _, level := target.(*slog.Level); level && err != nil {
			return fmt.Errorf("expected debug, info, warn or error, found %.80q", text)
		}
		return err
	}
	switch {
	case into.Kind() == reflect.String:
		into.SetString(text)
	case into.Kind() == reflect.Bool:
		word := strings.ToLower(text)
		on := slices.Contains([]string{"true", "yes", "on", "1"}, word)
		if !on && !slices.Contains([]string{"false", "no", "off", "0"}, word) {
			return fmt.Errorf("expected true or false, found %.80q", text)
		}
		into.SetBool(on)
	case into.CanInt():
		n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, into.Type().Bits())
		if err != nil {
			return fmt.Errorf("expected a whole number, found %.80q", text)
		}
		into.SetInt(n)
	case into.CanUint():
		n, err := strconv.ParseUint(strings.ReplaceAll(text, "_", ""), 10, into.Type().Bits())
		if err != nil {
			return fmt.Errorf("expected a whole number from 0 up, found %.80q", text)
		}
		into.SetUint(n)
	case into.CanFloat():
		n, err := strconv.ParseFloat(text, into.Type().Bits())
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return fmt.Errorf("expected a number such as 1.5, found %.80q", text)
		}
		into.SetFloat(n)
	default:
		return fmt.Errorf("a %s cannot be set from a single value", into.Type())
	}
	return nil
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return `"key: value" pairs`
	case yaml.SequenceNode:
		return "a list"
	default:
		return fmt.Sprintf("%.80q", node.Value)
	}
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
