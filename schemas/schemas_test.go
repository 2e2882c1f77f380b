package schemas_test

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/sluice/sluice/wire"
)

func compile(t *testing.T, name string) *jsonschema.Schema {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(name + ".schema.json")
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

// wireConstants reads the values of each string type from the source, so that none is missed.
func wireConstants(t *testing.T) map[string][]string {
	constants := map[string][]string{}
	paths, _ := filepath.Glob("../wire/*.go")
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.ValueSpec); ok && len(spec.Values) == 1 {
				typeName, named := spec.Type.(*ast.Ident)
				if literal, ok := spec.Values[0].(*ast.BasicLit); ok && named {
					constants[typeName.Name] = append(constants[typeName.Name], strings.Trim(literal.Value, `"`))
				}
			}
		}
	}
	return constants
}

func TestSchemasMatchTheGoTypes(t *testing.T) {
	constants := wireConstants(t)
	enums := map[string][]string{"result.type": {"result", "status"}, "result.tier": append(constants["Tier"], "")}
	jsonTypes := map[reflect.Kind]string{
		reflect.String: "string", reflect.Bool: "boolean", reflect.Int: "integer", reflect.Int64: "integer",
		reflect.Uint64: "integer", reflect.Float64: "number", reflect.Slice: "array", reflect.Map: "object", reflect.Struct: "object",
	}
	same := func(what string, schema, code []string) {
		if schema, code = slices.Sorted(slices.Values(schema)), slices.Sorted(slices.Values(code)); !slices.Equal(schema, code) {
			t.Errorf("%s: the schema has %q, Go has %q", what, schema, code)
		}
	}
	var compare func(path string, schema *jsonschema.Schema, goType reflect.Type)
	compare = func(path string, schema *jsonschema.Schema, goType reflect.Type) {
		if goType == reflect.TypeFor[jsontext.Value]() {
			same(path, schema.Types.ToStrings(), []string{"object"})
			return
		}
		var types []string
		if goType.Kind() == reflect.Pointer {
			types, goType = []string{"null"}, goType.Elem()
		} else if goType == reflect.TypeFor[[]byte]() {
			goType = reflect.TypeFor[string]()
		}
		if schema.Enum != nil || constants[goType.Name()] != nil {
			var listed []string
			for _, value := range schema.Enum.Values {
				listed = append(listed, value.(string))
			}
			if enums[path] == nil {
				enums[path] = constants[goType.Name()]
			}
			same(path, listed, enums[path])
			return
		}
		same(path, schema.Types.ToStrings(), append(types, jsonTypes[goType.Kind()]))
		switch goType.Kind() {
		case reflect.Slice:
			compare(path, schema.Items2020, goType.Elem())
		case reflect.Map:
			compare(path, schema.AdditionalProperties.(*jsonschema.Schema), goType.Elem())
		case reflect.Struct:
			var names, required []string
			for field := range goType.Fields() {
				name, _, optional := strings.Cut(field.Tag.Get("json"), ",")
				if name == "-" {
					continue
				}
				if names = append(names, name); !optional {
					required = append(required, name)
				}
				if property := schema.Properties[name]; property != nil {
					compare(path+"."+name, property, field.Type)
				}
			}
			same(path+" fields", slices.Collect(maps.Keys(schema.Properties)), names)
			same(path+" required", schema.Required, required)
		}
	}
	compare("intent", compile(t, "intent"), reflect.TypeFor[wire.Intent]())
	compare("frame", compile(t, "frame"), reflect.TypeFor[wire.Frame]())
	compare("result", compile(t, "result"), reflect.TypeFor[wire.Result]())
}

func TestMarshalledValues(t *testing.T) {
	output := func(data string) wire.Frame {
		frame := wire.OutputFrame(wire.Stdout, []byte(data))
		frame.Seq = 2
		return frame
	}
	completed := wire.Result{
		Type: wire.FrameResult, Seq: 3, ID: "a", Agent: "default", Status: wire.StatusCompleted, ExitCode: new(0), Tier: wire.TierMedium,
		Changes: []wire.Change{{Path: "a.txt", Change: wire.Added}}, ChangeTotals: wire.ChangeTotals{Added: 1}, Applied: true,
	}
	for _, c := range []struct {
		schema string
		value  any
		valid  bool
	}{
		{"intent", wire.Intent{Command: "ls", Timeout: wire.MaxTimeout, Env: map[string]string{"A": "b"}, StdinBase64: []byte{255}, Hosts: []string{"a.test"}}, true},
		{"intent", wire.Intent{Action: wire.ActionUndo, Job: "a", Since: true}, true},
		{"intent", wire.Intent{Action: wire.ActionUndo}, false},
		{"intent", wire.Intent{}, false},
		{"intent", wire.Intent{Command: "ls", Timeout: wire.MaxTimeout + 1}, false},
		{"intent", map[string]string{"command": "ls", "cwd": "."}, false},
		{"frame", output("text"), true},
		{"frame", output("\xff"), true},
		{"frame", output(""), false},
		{"frame", wire.Frame{Type: wire.FrameStatus, Seq: 1, Status: wire.StatusQueued}, true},
		{"frame", wire.Frame{Type: wire.FrameGap, Seq: 4, Stream: wire.Stderr, Bytes: 9}, true},
		{"frame", completed, true},
		{"frame", wire.Frame{Type: wire.FrameResult, Seq: 1}, false},
		{"result", completed, true},
		{"result", wire.Result{Type: wire.FrameStatus, ID: "a", Agent: "default", Status: wire.StatusQueued}, true},
		{"result", wire.Result{}, false},
	} {
		text, err := json.Marshal(c.value)
		if err != nil {
			t.Fatal(err)
		}
		instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
		if err != nil {
			t.Fatal(err)
		}
		if err := compile(t, c.schema).Validate(instance); (err == nil) != c.valid {
			t.Errorf("%s as %s: got %v, want valid = %v", text, c.schema, err, c.valid)
		}
	}
}
