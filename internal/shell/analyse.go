package shell

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/syntax"
)

// Past any of these bounds, the analysis refuses.
const (
	MaxDepth      = 100     // statements, wrappers and shells inside one another
	MaxSteps      = 100_000 // statements, with loops unrolled and functions inlined
	MaxBraceWords = 4096    // words from one brace expansion
	MaxExpansion  = 32 << 20
)

// wordCost is what one word counts towards MaxExpansion on top of its bytes.
const wordCost = 64

// Input is a command and the setting in which it would start.
type Input struct {
	Command string
	// Dir is absolute, or relative to the workspace.
	Dir string
	Env map[string]string
	// UnknownEnv names further variables, whose values are not given.
	UnknownEnv []string
	Stdin      string
	// UnknownStdin says that the input is a file which the analysis is not given.
	UnknownStdin bool
	// OpenStdin says that anything may be written after Stdin, while the command runs.
	OpenStdin bool
	// WorkspaceAlias is a second path of the workspace, or empty.
	WorkspaceAlias string
	// Session says that earlier commands may have set variables.
	Session bool
}

// analyzer holds the state of one analysis. It leaves by panicking with a *Refusal.
type analyzer struct {
	catalog  *Catalog
	alias    string
	commands []Command
	// redirected holds what the current statement's redirections do, until a command claims it.
	redirected Command

	state
	files map[string]file

	start, end   int
	inString     bool // the code at hand came from a string, so its offsets mean nothing
	depth, steps int
	expanded     int

	stdin     value
	listening bool // something reads the current output
	capturing bool // the current output becomes a word
	exited    bool
	// inherited says that a variable that was never seen may still be set.
	inherited bool

	loops, branches, forks int
	frames                 []frame
	functions              []*function
}

// Analyse returns every command that may run, or a [*Refusal].
func (c *Catalog) Analyse(in Input) (commands []Command, err error) {
	tree, err := Parse(in.Command)
	if err != nil {
		return nil, err
	}
	a := &analyzer{catalog: c, stdin: value{text: strings.ReplaceAll(in.Stdin, Unknown, "")}, inherited: in.Session}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *Refusal:
			commands, err = nil, cause
		default:
			panic(cause)
		}
	}()
	if in.UnknownStdin {
		a.stdin = value{Unknown, markFile}
	}
	if in.OpenStdin {
		a.stdin = unknown
		if in.Stdin != "" {
			a.stdin.text = strings.ReplaceAll(in.Stdin, Unknown, "") + "\n" + Unknown
		}
	}
	a.commands = make([]Command, 0, 4)
	if in.WorkspaceAlias != "" {
		if alias := path.Clean(in.WorkspaceAlias); len(alias) > 1 {
			a.alias = alias
		}
	}
	if in.Dir != "" {
		a.changeDir(value{text: in.Dir})
	}
	if len(in.Env) > 0 {
		for _, name := range slices.Sorted(maps.Keys(in.Env)) {
			a.assignText(name, value{text: in.Env[name]})
		}
	}
	for _, name := range in.UnknownEnv {
		a.assignText(name, unknown)
	}
	a.list(tree.Stmts)
	a.uncalledFunctions()
	return a.commands, nil
}

var parsers = sync.Pool{New: func() any { return syntax.NewParser() }}

// Parse is the first step of an analysis, on its own. Its error is a [*Refusal].
func Parse(text string) (*syntax.File, error) {
	if i := strings.IndexByte(text, '\r'); i >= 0 {
		return nil, &Refusal{Offset: i, Cause: `it holds a carriage return (as CRLF line ends do), which bash takes as part of a word; end lines with LF alone, and write $'\r' where one is meant`}
	}
	if i := strings.IndexByte(text, 0); i >= 0 {
		return nil, &Refusal{Offset: i, Cause: "it holds a NUL byte, which bash cannot take"}
	}
	parser := parsers.Get().(*syntax.Parser)
	defer parsers.Put(parser)
	tree, err := parser.Parse(strings.NewReader(text), "")
	if err == nil {
		return tree, nil
	}
	refusal := &Refusal{Cause: "it does not parse as bash: " + err.Error()}
	if parse, ok := errors.AsType[syntax.ParseError](err); ok {
		refusal.Offset = int(parse.Pos.Offset())
	} else if lang, ok := errors.AsType[syntax.LangError](err); ok {
		refusal.Offset = int(lang.Pos.Offset())
	}
	return nil, refusal
}

func (a *analyzer) refuse(format string, args ...any) {
	panic(&Refusal{Cause: fmt.Sprintf(format, args...), Offset: a.start})
}

// enter counts one step, one level down. The caller calls leave.
func (a *analyzer) enter() {
	a.depth++
	if a.depth > MaxDepth {
		a.refuse("it nests more than %d levels deep", MaxDepth)
	}
	a.steps++
	if a.steps > MaxSteps {
		a.refuse("it comes to more than %d steps with its loops and functions written out", MaxSteps)
	}
}

func (a *analyzer) leave() { a.depth-- }

// spend counts bytes made or scanned.
func (a *analyzer) spend(bytes int) {
	a.expanded += bytes
	if a.expanded > MaxExpansion {
		a.refuse("it expands to more than %d MiB", MaxExpansion>>20)
	}
}

// emit records a command, with the pending redirections, and returns its index.
func (a *analyzer) emit(c Command) int {
	c.Start, c.End = a.start, a.end
	c.Accesses, c.Hosts = a.redirected.Accesses, a.redirected.Hosts
	a.redirected.Accesses, a.redirected.Hosts = nil, nil
	a.commands = append(a.commands, c)
	return len(a.commands) - 1
}

// flag records that code runs which is not a program that the analysis can name.
func (a *analyzer) flag(tags ...string) {
	a.emit(Command{Kind: KindRun, Tags: tags})
}
