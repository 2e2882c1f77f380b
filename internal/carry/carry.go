// Package carry takes a shell's directory and exported variables from one bash to the next. The
// shell reports them itself, with builtins alone, so it works alike in every sandbox.
package carry

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/sluice/sluice/internal/sandbox"
)

const (
	// File is where, in its home folder, the shell reports.
	File = ".sluice-shell"
	// MaxReport bounds that file, in bytes.
	MaxReport = 2 << 20
	// MaxExports bounds all variables together. The next report must hold them twice, and two paths.
	MaxExports = 1000 << 10

	noDir = "no directory"
)

// Start says how a script begins.
type Start struct {
	// Dir, if set, is entered first. Previous is where `cd -` leads.
	Dir, Previous string
	Unset         []string
	// Report asks for [File].
	Report bool
}

// Wrap returns script with a start on the same line, so that line numbers stay right.
func (s Start) Wrap(script string) string { return s.wrap(script, sandbox.HomeDir+"/"+File) }

func (s Start) wrap(script, file string) string {
	var start string
	if s.Dir != "" {
		start += "cd -P -- " + quote(s.Dir) + " || { printf '" + noDir + "' >" + file + "; exit 125; }; "
	}
	if s.Previous != "" {
		start += "OLDPWD=" + quote(s.Previous) + "; "
	}
	if len(s.Unset) > 0 {
		names := make([]string, len(s.Unset))
		for i, name := range s.Unset {
			names[i] = quote(name)
		}
		start += "unset -v " + strings.Join(names, " ") + "; "
	}
	if s.Report {
		const exports = `builtin export -p; builtin printf "\0"; `
		start += "{ " + exports + "} 2>/dev/null >" + file + "; trap '{ builtin set +eux; { " + exports +
			`builtin pwd -P || builtin echo "$PWD"; builtin printf "\0%s\0" "$OLDPWD"; } >>` + file + "; } 2>/dev/null' EXIT; "
	}
	return start + script
}

// quote keeps a text on one line.
func quote(text string) string {
	quoted, _ := syntax.Quote(text, syntax.LangBash) // only a NUL fails, and no path or name has one
	return quoted
}

// Report is what a shell said as it ended.
type Report struct {
	// NoDir is set if Start.Dir could not be entered, and nothing ran.
	NoDir bool
	// TooLarge is set if the variables pass [MaxExports].
	TooLarge bool
	// Whole is false if the shell did not get to report, as after exec or another EXIT trap.
	Whole         bool
	Dir, Previous string
	// Set and Unset are what the script changed.
	Set   map[string]string
	Unset []string
}

// Read makes sense of [File], whatever it holds.
func Read(data []byte) Report {
	parts := bytes.Split(data, []byte{0})
	if len(data) >= MaxReport || len(parts) > 1 && len(parts[1]) > MaxExports {
		return Report{TooLarge: true}
	}
	if len(parts) != 5 || !bytes.HasPrefix(parts[2], []byte("/")) {
		return Report{NoDir: string(data) == noDir}
	}
	r := Report{Whole: true, Dir: strings.TrimSuffix(string(parts[2]), "\n"), Previous: string(parts[3])}
	if bytes.Equal(parts[0], parts[1]) {
		return r
	}
	before, err := exports(parts[0])
	if err != nil {
		return Report{}
	}
	if r.Set, err = exports(parts[1]); err != nil {
		return Report{}
	}
	for name, old := range before {
		if value, kept := r.Set[name]; !kept {
			r.Unset = append(r.Unset, name)
		} else if value == old {
			delete(r.Set, name)
		}
	}
	slices.Sort(r.Unset)
	return r
}

// exports reads the output of `export -p`, less arrays and what each bash sets for itself.
func exports(text []byte) (map[string]string, error) {
	file, err := syntax.NewParser().Parse(bytes.NewReader(text), "")
	if err != nil {
		return nil, err
	}
	found := map[string]string{}
	for _, statement := range file.Stmts {
		declaration, ok := statement.Cmd.(*syntax.DeclClause)
		if !ok || len(declaration.Args) == 0 {
			continue
		}
		last := declaration.Args[len(declaration.Args)-1]
		if last.Naked || last.Array != nil || last.Value == nil || slices.Contains(ownVariables, last.Name.Value) {
			continue
		}
		if !plain(last.Value) {
			return nil, syntax.ParseError{Text: "not what export prints"}
		}
		if found[last.Name.Value], err = expand.Literal(nil, last.Value); err != nil {
			return nil, err
		}
	}
	return found, nil
}

var ownVariables = []string{"_", "PWD", "OLDPWD", "SHLVL", "PS1", "PS2", "SHELLOPTS", "BASHOPTS"}

// plain reports whether a word has nothing to expand.
func plain(word *syntax.Word) bool {
	for node := range syntax.Preorder(word) {
		switch node.(type) {
		case *syntax.Word, *syntax.Lit, *syntax.SglQuoted, *syntax.DblQuoted:
		default:
			return false
		}
	}
	return true
}

var changers = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(^|[\s;&|])(cd|pushd|popd|export|unset|source|\.)\s`)
})

// Matters reports whether a script looks as if it would change what is carried.
func Matters(script string) bool { return changers().MatchString(script) }
