package shell

import (
	"cmp"
	"embed"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/spell"
	"github.com/sluice/sluice/internal/yamlfile"
)

// Program describes a program, a subcommand, or what an option changes. Lists are words with
// spaces between them, in keys too. An empty field keeps what the enclosing entry says, and
// "none" clears it. docs/policy.md gives each field's values.
type Program struct {
	Kind       string              `yaml:"kind"`
	Tags       string              `yaml:"tags"`
	Operands   string              `yaml:"operands"`
	Reaches    string              `yaml:"reaches"`
	Writes     string              `yaml:"writes"`
	Interprets string              `yaml:"interprets"`
	Prints     string              `yaml:"prints"`
	Recursive  bool                `yaml:"recursive"`
	Edits      bool                `yaml:"edits"`
	Style      string              `yaml:"style"`
	Options    map[string]string   `yaml:"options"`
	With       map[string]*Program `yaml:"with"`
	Bare       *Program            `yaml:"bare"`
	Commands   map[string]*Program `yaml:"commands"`
}

// traits is what one call of a program does. A zero field says nothing.
type traits struct {
	kind       Kind
	tags       []string
	operands   []role
	repeated   int // which of the operands' roles repeats, or -1
	reaches    []string
	writes     []string
	interprets string
	prints     string
	recursive  bool
	edits      bool
}

func (t *traits) overlay(o *traits) {
	t.kind = cmp.Or(o.kind, t.kind)
	t.interprets = cmp.Or(o.interprets, t.interprets)
	t.prints = cmp.Or(o.prints, t.prints)
	t.recursive = t.recursive || o.recursive
	t.edits = t.edits || o.edits
	if o.tags != nil {
		t.tags = o.tags
	}
	if o.operands != nil {
		t.operands, t.repeated = o.operands, o.repeated
	}
	if o.reaches != nil {
		t.reaches = o.reaches
	}
	if o.writes != nil {
		t.writes = o.writes
	}
}

// program is a compiled [Program].
type program struct {
	traits
	style     style
	options   map[string]option
	variables []variableOption
	patterns  []operandPattern
	bare      *traits
	commands  map[string]*program
	// volatile says that some option turns reading into more.
	volatile bool
}

// style is how a program reads its arguments.
type style uint8

const (
	styleOrdered     style = 1 << iota // options end at the first operand
	styleLong                          // -abc is one option
	styleBundled                       // the first word is options, as in `tar xzf`
	styleTransparent                   // a subcommand that one of its siblings may follow
	styleNamed                         // a subcommand that is followed by a name
)

func (p *program) is(s style) bool { return p.style&s != 0 }

type option struct {
	role role // of its value; empty if it takes none
	with *traits
}

// variableOption is an environment variable that acts as an option.
type variableOption struct {
	name string
	role role
}

// operandPattern changes the traits when the first operand matches.
type operandPattern struct {
	glob string
	with *traits
}

// Catalog is what is known of programs. It is immutable and safe for concurrent use.
type Catalog struct {
	programs map[string]func() *program
	tags     []string
}

// Tags lists the tags that a command can have.
func (c *Catalog) Tags() []string { return slices.Clone(c.tags) }

// tags appends the tags that def and its parts give.
func (def *Program) tags(found []string) []string {
	if def == nil {
		return found
	}
	found = def.Bare.tags(append(found, words(def.Tags)...))
	for _, parts := range []map[string]*Program{def.With, def.Commands} {
		for _, part := range parts {
			found = part.tags(found)
		}
	}
	return found
}

//go:embed programs/*.yaml
var builtinFiles embed.FS

// BuiltinSource returns the built-in catalog as YAML.
func BuiltinSource() string { return builtinSource() }

var builtinSource = sync.OnceValue(func() string {
	var source strings.Builder
	names, _ := fs.Glob(builtinFiles, "programs/*.yaml")
	for _, name := range names {
		data, _ := builtinFiles.ReadFile(name)
		source.Write(data)
	}
	return source.String()
})

// Builtin returns the built-in catalog. Each entry is decoded when it is first needed, since a
// short-lived process needs only a few.
func Builtin() *Catalog { return builtin() }

var builtin = sync.OnceValue(func() *Catalog {
	c := &Catalog{programs: make(map[string]func() *program, 2048), tags: []string{
		TagUnknownCode, TagRunsDownload, TagForkBomb, tagPrivilege, tagHalt, tagOtherSystem, TagHost, TagMachine, TagGitCleanup,
		"credentials", "package-install", "publish", "diagnostic", "build",
	}}
	for names, entry := range entries(BuiltinSource()) {
		load := sync.OnceValue(func() *program {
			var decoded map[string]*Program
			err := yamlfile.Decode("built-in programs", []byte(entry), &decoded)
			var p *program
			if err == nil {
				p, err = compile(nil, decoded[names])
			}
			if err != nil {
				panic(fmt.Errorf("%s: %w", names, err)) // a test loads every entry
			}
			return p
		})
		for name := range strings.FieldsSeq(names) {
			c.programs[name] = load
		}
	}
	return c
})

// entries yields each top-level key of a YAML mapping with the text of its whole entry.
func entries(source string) iter.Seq2[string, string] {
	return func(yield func(key, entry string) bool) {
		key, start, offset := "", 0, 0
		for line := range strings.Lines(source) {
			if !strings.Contains(" #\n", line[:1]) {
				if key != "" && !yield(key, source[start:offset]) {
					return
				}
				if key, _, _ = strings.Cut(line, ":"); line[0] == '"' {
					key, _, _ = strings.Cut(line[1:], `"`)
				}
				start = offset
			}
			offset += len(line)
		}
		yield(key, source[start:])
	}
}

// Extend returns a catalog in which each of these entries adds to what c says of its programs.
// On an error it also returns the key at fault.
func (c *Catalog) Extend(programs map[string]*Program) (extended *Catalog, key string, err error) {
	if len(programs) == 0 {
		return c, "", nil
	}
	extended = &Catalog{programs: maps.Clone(c.programs), tags: c.Tags()}
	for _, names := range slices.Sorted(maps.Keys(programs)) {
		extended.tags = programs[names].tags(extended.tags)
		for name := range strings.FieldsSeq(names) {
			p, err := compile(extended.find(name), programs[names])
			if err != nil {
				return nil, names, err
			}
			extended.programs[name] = func() *program { return p }
		}
	}
	return extended, "", nil
}

func (c *Catalog) find(name string) *program {
	if load := c.programs[name]; load != nil {
		return load()
	}
	return nil
}

// findFamily finds the entry for a name such as python3.13, gcc-14 or mkfs.ext4.
func (c *Catalog) findFamily(name string) *program {
	if stem, _, ok := strings.Cut(name, "."); ok {
		if p := c.find(stem + ".*"); p != nil {
			return p
		}
	}
	return c.find(strings.TrimRight(name, "0123456789.-"))
}

func words(list string) []string {
	switch list {
	case "":
		return nil
	case "none":
		return []string{}
	}
	return strings.Fields(list)
}

func oneOf(field, word string, valid ...string) error {
	if word == "" || slices.Contains(valid, word) {
		return nil
	}
	return fmt.Errorf("unknown %s %q; %s", field, word, spell.Hint(word, valid))
}

func compileTraits(def *Program) (*traits, error) {
	t := &traits{
		kind: ParseKind(def.Kind), tags: words(def.Tags), reaches: words(def.Reaches), writes: words(def.Writes),
		interprets: def.Interprets, prints: def.Prints, recursive: def.Recursive, edits: def.Edits, repeated: -1,
	}
	err := cmp.Or(oneOf("kind", def.Kind, KindNames()...), oneOf("interprets", def.Interprets, "shell", "code", "none"))
	if !strings.HasPrefix(def.Prints, "=") {
		err = cmp.Or(err, oneOf("prints", def.Prints, outputNames()...))
	}
	for i, word := range strings.Fields(def.Operands) {
		name, repeats := strings.CutSuffix(word, "...")
		if repeats {
			t.repeated = i
		}
		err = cmp.Or(err, oneOf("role", name, roleNames()...))
		t.operands = append(t.operands, role(name))
	}
	return t, err
}

// compile lays def over base, which may be nil.
func compile(base *program, def *Program) (*program, error) {
	p := &program{}
	if base != nil {
		*p = *base
		p.options, p.commands = maps.Clone(p.options), maps.Clone(p.commands)
		p.variables, p.patterns = slices.Clone(p.variables), slices.Clone(p.patterns)
	}
	if def == nil {
		return p, nil
	}
	own, err := compileTraits(def)
	if err != nil {
		return nil, err
	}
	p.overlay(own)
	for _, name := range words(def.Style) {
		styles := []string{"ordered", "long", "bundled", "transparent", "named"}
		if err := oneOf("style", name, styles...); err != nil {
			return nil, err
		}
		p.style |= 1 << slices.Index(styles, name)
	}
	if def.Bare != nil {
		if p.bare, err = compileTraits(def.Bare); err != nil {
			return nil, err
		}
	}
	if err := p.compileOptions(def); err != nil {
		return nil, err
	}
	if p.commands == nil && len(def.Commands) > 0 {
		p.commands = map[string]*program{}
	}
	for _, names := range slices.Sorted(maps.Keys(def.Commands)) {
		for name := range strings.FieldsSeq(names) {
			if p.commands[name], err = compile(p.commands[name], def.Commands[names]); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return p, nil
}

func (p *program) compileOptions(def *Program) error {
	if p.options == nil && len(def.Options)+len(def.With) > 0 {
		p.options = map[string]option{}
	}
	for _, name := range slices.Sorted(maps.Keys(def.Options)) {
		if err := oneOf("role", name, roleNames()...); err != nil {
			return err
		}
		p.volatile = p.volatile || role(name) == roleWrite || role(name) == roleShell
		for flag := range strings.FieldsSeq(def.Options[name]) {
			if variable, ok := strings.CutPrefix(flag, "$"); ok {
				p.variables = append(p.variables, variableOption{variable, role(name)})
			} else {
				p.options[flag] = option{role(name), p.options[flag].with}
			}
		}
	}
	for _, flags := range slices.Sorted(maps.Keys(def.With)) {
		with, err := compileTraits(cmp.Or(def.With[flags], &Program{}))
		if err != nil {
			return fmt.Errorf("%s: %w", flags, err)
		}
		p.volatile = p.volatile || with.kind > KindRead
		for flag := range strings.FieldsSeq(flags) {
			if flag[0] == '-' || flag[0] == '+' {
				p.options[flag] = option{p.options[flag].role, with}
			} else {
				p.patterns = append(p.patterns, operandPattern{flag, with})
			}
		}
	}
	return nil
}
