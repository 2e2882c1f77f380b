package carry

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// activeBuiltins are those of bash's that could change its directory or a variable, or run one that does.
var activeBuiltins = strings.Fields(`. alias bind builtin cd command compgen declare enable eval exec export fc getopts history jobs let local
	mapfile popd printf pushd read readarray readonly set shopt source test trap typeset unset wait`)

// Inert reports whether a script surely leaves its shell's directory and variables alone, so that
// it needs no report. That holds only in a shell with no functions, and so with no BASH_ENV.
func Inert(script string) bool {
	const longest = 4 << 10 // past which parsing costs more than a report
	if len(script) > longest {
		return false
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return false
	}
	for node := range syntax.Preorder(file) {
		if !inert(node) {
			return false
		}
	}
	return true
}

func inert(node syntax.Node) bool {
	switch n := node.(type) {
	case *syntax.File, *syntax.Stmt, *syntax.BinaryCmd, *syntax.Word, *syntax.Lit, *syntax.SglQuoted, *syntax.DblQuoted:
		return true
	case *syntax.ParamExp:
		return n.Short && n.Index == nil
	case *syntax.Redirect:
		return n.N == nil || !strings.HasPrefix(n.N.Value, "{")
	case *syntax.CallExpr:
		if len(n.Args) == 0 {
			return false
		}
		name := n.Args[0].Lit()
		return name != "" && !strings.ContainsAny(name, `\*?[{~%`) && !slices.Contains(activeBuiltins, name)
	}
	return false
}
