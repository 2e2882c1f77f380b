package shell

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// MaxPipelines bounds a command line that [Pipelines] takes apart.
const MaxPipelines = 16

// Pipeline is one part of a command line that can run without the shell that ran the others.
type Pipeline struct {
	// After is "&&" or "||" if the status so far decides whether it runs.
	After string
	// Start and End are byte offsets into the command line, and FirstEnd is where its first command ends.
	Start, FirstEnd, End int
	// Argv is the first command, or nil if it takes a shell to work that out.
	Argv []string
	// Stdout and Stderr are where that command's streams go.
	Stdout, Stderr Sink
	// Filter is the text of the later commands.
	Filter string
}

// Sink is where a stream goes.
type Sink uint8

// The sinks.
const (
	ToOutput Sink = iota // the filter, or else the job's stdout
	ToErrors
	ToNothing
)

// Pipelines takes apart a command line whose pipelines are joined by ;, && and || and share nothing
// but their exit status. Its error completes the sentence "it cannot be taken apart, since".
func Pipelines(text string) (pipelines []Pipeline, err error) {
	tree, err := Parse(text)
	if err != nil {
		return nil, err
	}
	syntax.Walk(tree, func(node syntax.Node) bool {
		if r, ok := node.(*syntax.Redirect); ok && (r.Op == syntax.Hdoc || r.Op == syntax.DashHdoc) {
			err = errors.New("it has a here-document")
		}
		return err == nil
	})
	var add func(s *syntax.Stmt, after string)
	add = func(s *syntax.Stmt, after string) {
		list, isList := s.Cmd.(*syntax.BinaryCmd)
		switch {
		case err != nil:
		case s.Background || s.Negated || s.Coprocess:
			err = errors.New("it has a background or negated command")
		case isList && (list.Op == syntax.AndStmt || list.Op == syntax.OrStmt):
			add(list.X, after)
			add(list.Y, list.Op.String())
		case !isList && !keepsNoState(s.Cmd):
			err = errors.New("it has a loop, a group, an assignment or a builtin such as cd")
		case len(pipelines) == MaxPipelines:
			err = fmt.Errorf("it has more than %d parts", MaxPipelines)
		default:
			pipelines = append(pipelines, newPipeline(text, s, after))
		}
	}
	for _, s := range tree.Stmts {
		add(s, "")
	}
	return pipelines, err
}

func keepsNoState(command syntax.Command) bool {
	call, ok := command.(*syntax.CallExpr)
	if !ok || len(call.Args) == 0 {
		return false
	}
	name, ok := literal(call.Args[0])
	return ok && !slices.Contains(strings.Fields(`. alias builtin cd command enable eval exec exit getopts hash mapfile popd pushd
		read readarray return set shift shopt source trap ulimit umask unalias unset wait`), name)
}

func newPipeline(text string, s *syntax.Stmt, after string) Pipeline {
	p := Pipeline{After: after, Start: int(s.Pos().Offset()), End: int(s.End().Offset()), Stderr: ToErrors}
	pipesErrors := false
	for pipe, ok := s.Cmd.(*syntax.BinaryCmd); ok; pipe, ok = s.Cmd.(*syntax.BinaryCmd) {
		s, pipesErrors = pipe.X, pipe.Op == syntax.PipeAll
		p.Filter = text[int(pipe.OpPos.Offset())+len(pipe.Op.String()) : p.End]
	}
	p.FirstEnd = int(s.End().Offset())
	call, ok := s.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Assigns) > 0 || !p.redirect(s.Redirs) {
		return p
	}
	if pipesErrors {
		p.Stderr = p.Stdout
	}
	for _, word := range call.Args {
		arg, ok := literal(word)
		if !ok {
			p.Argv = nil
			break
		}
		p.Argv = append(p.Argv, arg)
	}
	return p
}

// redirect follows the redirections that need no file, and reports whether all are such.
func (p *Pipeline) redirect(redirects []*syntax.Redirect) bool {
	for _, r := range redirects {
		spelled := r.Op.String() + r.Word.Lit()
		if r.N != nil {
			spelled = r.N.Value + spelled
		}
		switch spelled {
		case "2>&1":
			p.Stderr = p.Stdout
		case "2>/dev/null":
			p.Stderr = ToNothing
		case ">/dev/null", "1>/dev/null":
			p.Stdout = ToNothing
		case "&>/dev/null":
			p.Stdout, p.Stderr = ToNothing, ToNothing
		default:
			return false
		}
	}
	return true
}

// literal returns the one argument that a word stands for, if quotes are all that bash would remove.
func literal(w *syntax.Word) (string, bool) {
	var text strings.Builder
	for _, part := range w.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			if strings.ContainsAny(part.Value, `\{~*?[`) {
				return "", false
			}
			text.WriteString(part.Value)
		case *syntax.SglQuoted:
			if part.Dollar {
				return "", false
			}
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			for _, inner := range part.Parts {
				lit, ok := inner.(*syntax.Lit)
				if !ok {
					return "", false
				}
				text.WriteString(strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\$`, "$", "\\`", "`", "\\\n", "").Replace(lit.Value))
			}
		default:
			return "", false
		}
	}
	return text.String(), true
}
