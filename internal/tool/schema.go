package tool

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/sluice/sluice/internal/spell"
)

const (
	// unquoteKeyword, on a string's schema, asks for padding and a pair of quotes to be taken off.
	unquoteKeyword = "x-unquote"
	// maxDepth bounds the nesting of arguments, since each level is read once more.
	maxDepth = 32
	// Messages show a value whole or not at all: part of a secret would escape redaction.
	maxShownValue = 80
	maxShownFault = 400
)

// schema mends the slips that can be read in only one way, and validates the result.
type schema struct{ *jsonschema.Resolved }

func compile(source jsontext.Value) (*schema, error) {
	var root jsonschema.Schema
	if err := json.Unmarshal(source, &root); err != nil {
		return nil, fmt.Errorf("not a JSON Schema: %w", err)
	}
	if root.Type != "object" {
		return nil, errors.New(`the arguments are an object, so the schema needs "type": "object"`)
	}
	if err := checkTypes(&root, 0); err != nil {
		return nil, err
	}
	resolved, err := root.Resolve(&jsonschema.ResolveOptions{ValidateDefaults: true})
	return &schema{resolved}, err
}

// checkTypes finds a type such as "int", which no argument could have.
func checkTypes(s *jsonschema.Schema, depth int) error {
	if s == nil || depth > maxDepth {
		return nil
	}
	if slices.Contains(slices.AppendSeq(slices.Clone(s.AnyOf), maps.Values(s.Properties)), nil) {
		return errors.New("a property or an alternative has no schema; write {} to allow anything")
	}
	known := []string{"string", "integer", "number", "boolean", "array", "object", "null"}
	for _, name := range types(s) {
		if !slices.Contains(known, name) {
			return fmt.Errorf("unknown type %.80q; %s", name, spell.Hint(name, known))
		}
	}
	for _, child := range slices.Concat(slices.Collect(maps.Values(s.Properties)), slices.Collect(maps.Values(s.Defs)),
		s.AnyOf, s.OneOf, s.AllOf, []*jsonschema.Schema{s.Items, s.AdditionalProperties}) {
		if err := checkTypes(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func types(s *jsonschema.Schema) []string {
	if s.Type != "" {
		return []string{s.Type}
	}
	return s.Types
}

// read returns the arguments as compact JSON, with the schema's defaults filled in.
func (s *schema) read(arguments jsontext.Value) (jsontext.Value, error) {
	if len(arguments) == 0 {
		arguments = jsontext.Value("{}")
	}
	mended, err := s.mend(s.Schema(), arguments, "", 0)
	if err != nil {
		return nil, err
	}
	var tree any
	if err := json.Unmarshal(mended, &tree); err != nil {
		return nil, errors.New("a number is out of range")
	}
	if err := s.Validate(tree); err != nil {
		return nil, reword(err)
	}
	return mended, nil
}

// reword keeps the innermost place and the fault of a validator's error.
func reword(err error) error {
	parts := regexp.MustCompile(`(?s)^(?:validating (\S+): )*((\w*).*)$`).FindStringSubmatch(err.Error())
	place, fault := strings.Trim(strings.ReplaceAll(parts[1], "/properties/", "."), "."), parts[2]
	if len(fault) > maxShownFault {
		fault = fmt.Sprintf("it fails the schema's %q", parts[3])
	}
	if place == "root" || place == "" {
		return errors.New(fault)
	}
	return fmt.Errorf("%q: %s", place, fault)
}

// plain looks through a local reference, and through "this or null".
func (s *schema) plain(node *jsonschema.Schema) (_ *jsonschema.Schema, nullable bool) {
	for range maxDepth {
		if node == nil || types(node) != nil {
			break
		}
		if name, local := strings.CutPrefix(node.Ref, "#/$defs/"); local {
			node = s.Schema().Defs[name]
		} else if name, local := strings.CutPrefix(node.Ref, "#/definitions/"); local {
			node = s.Schema().Definitions[name]
		} else if at := slices.IndexFunc(node.AnyOf, func(o *jsonschema.Schema) bool { return o.Type == "null" }); at >= 0 && len(node.AnyOf) == 2 {
			node, nullable = node.AnyOf[1-at], true
		} else {
			break
		}
	}
	return node, nullable || node != nil && slices.Contains(types(node), "null")
}

func (s *schema) mend(node *jsonschema.Schema, value jsontext.Value, place string, depth int) (jsontext.Value, error) {
	node, nullable := s.plain(node)
	if node == nil || nullable && value.Kind() == 'n' {
		return value, nil
	}
	if depth > maxDepth {
		return nil, fmt.Errorf("they nest more than %d levels deep", maxDepth)
	}
	converted, ok := convert(types(node), value)
	if !ok {
		return nil, fmt.Errorf("%q must be of type %s, found %s", place, strings.Join(types(node), " or "), show(value))
	}
	switch value = converted; value.Kind() {
	case '{':
		return s.mendObject(node, value, place, depth)
	case '[':
		var items []jsontext.Value
		err := json.Unmarshal(value, &items)
		for i := len(node.PrefixItems); i < len(items) && err == nil; i++ {
			items[i], err = s.mend(node.Items, items[i], fmt.Sprintf("%s[%d]", place, i), depth+1)
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(items)
	case '"':
		return mendString(node, value, place)
	case '0':
		number, _ := strconv.ParseFloat(string(value), 64) // an infinity fails either bound
		if node.Minimum != nil && number < *node.Minimum {
			return nil, fmt.Errorf("%q must be at least %v, found %s", place, *node.Minimum, show(value))
		}
		if node.Maximum != nil && number > *node.Maximum {
			return nil, fmt.Errorf("%q must be at most %v, found %s", place, *node.Maximum, show(value))
		}
	}
	return value, nil
}

func (s *schema) mendObject(node *jsonschema.Schema, value jsontext.Value, place string, depth int) (jsontext.Value, error) {
	var members map[string]jsontext.Value
	if err := json.Unmarshal(value, &members); err != nil {
		return nil, err
	}
	within := func(name string) string { return strings.TrimPrefix(place+"."+name, ".") }
	for _, name := range slices.Sorted(maps.Keys(members)) {
		property, listed := node.Properties[name]
		if !listed && node.PatternProperties == nil {
			if property = node.AdditionalProperties; property != nil && property.Not != nil && types(property.Not) == nil && property.Not.Enum == nil {
				hint := "there are none to give"
				if len(node.Properties) > 0 {
					hint = spell.Hint(name, slices.Sorted(maps.Keys(node.Properties)))
				}
				return nil, fmt.Errorf("unknown argument %s; %s", show(quoted(within(name))), hint)
			}
		}
		if !slices.Contains(node.Required, name) && s.leftBlank(property, members[name]) {
			delete(members, name)
			continue
		}
		var err error
		if members[name], err = s.mend(property, members[name], within(name), depth+1); err != nil {
			return nil, err
		}
	}
	for name, property := range node.Properties {
		if members[name] == nil && property.Default != nil {
			members[name] = property.Default
		}
	}
	for _, name := range node.Required {
		if members[name] == nil {
			return nil, fmt.Errorf("%q is missing", within(name))
		}
	}
	return json.Marshal(members, json.Deterministic(true))
}

// leftBlank reports whether a value is null or "" where the schema has no use for that.
func (s *schema) leftBlank(node *jsonschema.Schema, value jsontext.Value) bool {
	node, nullable := s.plain(node)
	switch {
	case node == nil || types(node) == nil:
		return false
	case value.Kind() == 'n':
		return !nullable
	}
	return string(value) == `""` && (!slices.Contains(types(node), "string") || node.Enum != nil && !slices.Contains(node.Enum, any("")))
}

// convert returns value as one of the wanted types, if it is one or plainly stands for one.
func convert(wanted []string, value jsontext.Value) (jsontext.Value, bool) {
	if wanted == nil {
		return value, true
	}
	if fitted, ok := fit(wanted, value); ok {
		return fitted, true
	}
	var text string
	switch kind := value.Kind(); {
	case kind == '"' && json.Unmarshal(value, &text) == nil:
		inner := jsontext.Value(strings.TrimSpace(text))
		if bytes.EqualFold(inner, []byte("true")) || bytes.EqualFold(inner, []byte("false")) {
			inner = bytes.ToLower(inner)
		}
		if fitted, ok := fit(wanted, inner); ok && inner.IsValid() {
			return fitted, true
		}
		if slices.Contains(wanted, "array") && inner.Kind() != '[' {
			return slices.Concat([]byte("["), value, []byte("]")), true
		}
	case (kind == '0' || kind == 't' || kind == 'f') && slices.Contains(wanted, "string"):
		return quoted(string(value)), true
	}
	return nil, false
}

// fit writes a whole number as an integer where one is wanted, so that a program can read it as one.
func fit(wanted []string, value jsontext.Value) (jsontext.Value, bool) {
	var name string
	switch value.Kind() {
	case '"':
		name = "string"
	case 't', 'f':
		name = "boolean"
	case '[':
		name = "array"
	case '{':
		name = "object"
	case 'n':
		name = "null"
	case '0':
		if name = "integer"; slices.Contains(wanted, "number") {
			return value, true
		}
		if bytes.ContainsAny(value, ".eE") {
			number, err := strconv.ParseFloat(string(value), 64)
			if err != nil || number != math.Trunc(number) || math.Abs(number) >= 1<<53 || !value.IsValid() {
				return nil, false
			}
			value = strconv.AppendInt(nil, int64(number), 10)
		}
	}
	return value, slices.Contains(wanted, name)
}

func mendString(node *jsonschema.Schema, value jsontext.Value, place string) (jsontext.Value, error) {
	var text string
	if node.Enum == nil && node.Extra[unquoteKeyword] != true || json.Unmarshal(value, &text) != nil || slices.Contains(node.Enum, any(text)) {
		return value, nil
	}
	if text = unquote(text); node.Enum == nil {
		return quoted(text), nil
	}
	var fitting []string
	for _, choice := range node.Enum {
		if word, ok := choice.(string); ok && word == text {
			return quoted(word), nil
		} else if ok && strings.EqualFold(word, text) {
			fitting = append(fitting, word)
		}
	}
	if len(fitting) != 1 {
		choices, _ := json.Marshal(node.Enum) // they came from JSON
		return nil, fmt.Errorf("%q must be one of %s, found %s", place, choices, show(value))
	}
	return quoted(fitting[0]), nil
}

// unquote takes off padding, and quotes that enclose the whole text.
func unquote(text string) string {
	text = strings.TrimSpace(text)
	for _, pair := range [...][2]string{{`"`, `"`}, {"“", "”"}, {"«", "»"}, {"「", "」"}, {"`", "`"}, {"'", "'"}, {"‘", "’"}} {
		inner, opens := strings.CutPrefix(text, pair[0])
		if inner, closes := strings.CutSuffix(inner, pair[1]); opens && closes {
			// An apostrophe may stand inside a name; a double quote there closes an earlier one.
			if isApostrophe := pair[1] == "'" || pair[1] == "’"; isApostrophe || !strings.Contains(inner, pair[1]) {
				text = strings.TrimSpace(inner)
			}
		}
	}
	return text
}

func quoted(text string) jsontext.Value {
	value, _ := jsontext.AppendQuote(nil, text) // the text came from valid JSON
	return value
}

func show(value jsontext.Value) string {
	if len(value) > maxShownValue {
		return fmt.Sprintf("a value of %d bytes", len(value))
	}
	return string(value)
}
