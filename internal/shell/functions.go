package shell

import (
	"slices"

	"mvdan.cc/sh/v3/syntax"
)

type function struct {
	name             string
	body             *syntax.Stmt
	inString, called bool
}

// frame is a function call in progress.
type frame struct {
	function        *function
	branches, forks int
	locals          []change
}

func (a *analyzer) define(decl *syntax.FuncDecl) {
	if decl.Name == nil {
		a.refuse("it uses syntax that bash does not have")
	}
	f := &function{name: decl.Name.Value, body: decl.Body, inString: a.inString}
	a.functions = append(a.functions, f)
	a.set(f.name+functionSuffix, binding{function: f})
}

// command follows argv as the shell would: a function first, then a builtin or program.
func (a *analyzer) command(argv []value) value {
	if len(argv) > 0 && len(a.functions) > 0 {
		if f := a.get(argv[0].text + functionSuffix).function; f != nil {
			a.emit(Command{Kind: KindRead})
			return a.callFunction(f, binding{values: argv[1:]})
		}
	}
	return a.run(argv)
}

func (a *analyzer) callFunction(f *function, args binding) value {
	f.called = true
	if i := slices.IndexFunc(a.frames, func(caller frame) bool { return caller.function == f }); i >= 0 {
		// Recursion that forks is a bomb unless a condition on its arguments could end it.
		if first := a.frames[i]; a.forks > first.forks && (a.branches == first.branches || len(args.values) == 0) {
			a.flag(TagForkBomb)
		}
		return unknown
	}
	inString := a.inString
	a.inString = inString || f.inString
	a.frames = append(a.frames, frame{function: f, branches: a.branches, forks: a.forks})
	a.makeLocal(namePositional)
	a.set(namePositional, args)
	out := a.stmt(f.body)
	for _, local := range slices.Backward(a.frames[len(a.frames)-1].locals) {
		a.set(local.name, local.prior...)
	}
	a.frames, a.inString = a.frames[:len(a.frames)-1], inString
	return out
}

func (a *analyzer) makeLocal(name string) {
	if len(a.frames) > 0 {
		current := &a.frames[len(a.frames)-1]
		current.locals = append(current.locals, change{name, a.names[name]})
	}
}

// uncalledFunctions follows the functions that nothing was seen to call, since a hook, a child
// shell or a later command of the session may.
func (a *analyzer) uncalledFunctions() {
	for i := 0; i < len(a.functions); i++ { // the list may grow
		if f := a.functions[i]; !f.called {
			a.subshell(func() value {
				a.set(f.name+functionSuffix, binding{function: f})
				return a.callFunction(f, binding{values: []value{unknown}, unordered: true})
			})
		}
	}
}
