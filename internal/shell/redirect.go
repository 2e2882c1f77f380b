package shell

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// sink is the file that a statement's output goes to.
type sink struct {
	path    string
	appends bool
}

// redirect applies redirections to stdin, and leaves their accesses for the next command.
func (a *analyzer) redirect(redirects []*syntax.Redirect) (out sink) {
	if len(redirects) == 0 {
		return out
	}
	var effects Command
	for _, r := range redirects {
		switch r.Op {
		case syntax.Hdoc, syntax.DashHdoc:
			a.stdin = a.hereDocument(r)
			continue
		case syntax.WordHdoc:
			a.stdin = a.join([]value{a.text(r.Word), {text: "\n"}}, "")
			continue
		}
		for _, target := range a.word(nil, r.Word) {
			descriptor := strings.Trim(target.text, "0123456789-") == ""
			if r.Op == syntax.DplIn || r.Op == syntax.DplOut && descriptor {
				if r.Op == syntax.DplIn && r.N == nil {
					a.stdin = a.stdin.derived()
				}
				continue
			}
			path := a.resolve(a.dir(), target)
			if host, ok := socketHost(path.text); ok {
				if addHost(&effects, host); r.Op == syntax.RdrIn {
					a.stdin = value{Unknown, markDownloaded}
				}
				continue
			}
			op := OpWrite
			switch {
			case r.Op == syntax.RdrIn:
				op, a.stdin = OpRead, a.content(path)
			case r.N == nil || r.N.Value == "1":
				out = sink{path.text, r.Op == syntax.AppOut || r.Op == syntax.AppAll}
			}
			if op == OpWrite && steersGit(path.text) {
				a.flag()
			}
			effects.Accesses = append(effects.Accesses, Access{Path: path.text, Op: op, Glob: path.is(markGlob)})
		}
	}
	a.redirected.Accesses, a.redirected.Hosts = effects.Accesses, effects.Hosts
	return out
}

func (a *analyzer) hereDocument(r *syntax.Redirect) value {
	if r.Hdoc == nil {
		return value{}
	}
	var body value
	if delimiter := r.Word.Lit(); delimiter == "" || strings.Contains(delimiter, `\`) {
		body.text = a.literal(r.Hdoc.Lit())
		a.spend(len(body.text) / 8)
	} else {
		w := expansion{a: a}
		w.parts(r.Hdoc.Parts, inDocument)
		body = w.value()
	}
	if r.Op == syntax.DashHdoc {
		var stripped strings.Builder
		for line := range strings.Lines(body.text) {
			stripped.WriteString(strings.TrimLeft(line, "\t"))
		}
		body.text = stripped.String()
	}
	return body
}
