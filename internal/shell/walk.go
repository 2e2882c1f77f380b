package shell

import (
	"slices"

	"mvdan.cc/sh/v3/syntax"
)

// maxRepeatedLoops is how many nested open-ended loops get a second pass.
const maxRepeatedLoops = 3

// list follows statements in turn and returns what they print.
func (a *analyzer) list(stmts []*syntax.Stmt) value {
	if len(stmts) == 1 {
		return a.stmt(stmts[0])
	}
	var outputs []value
	for _, s := range stmts {
		outputs = a.collect(outputs, a.stmt(s))
	}
	return a.join(outputs, "")
}

func (a *analyzer) collect(outputs []value, out value) []value {
	if !a.listening || out.text == "" {
		return outputs
	}
	return append(outputs, out)
}

func (a *analyzer) stmt(s *syntax.Stmt) value {
	if !s.Background {
		return a.everyReading(s)
	}
	a.forks++
	out := a.subshell(func() value { return a.everyReading(s) })
	a.forks--
	return out
}

// everyReading follows s once for each combination of the possibilities that it uses.
func (a *analyzer) everyReading(s *syntax.Stmt) value {
	start, end, outer := a.start, a.end, a.choices
	if !a.inString {
		a.start, a.end = span(s)
	}
	a.choices = choices{}
	readings := a.newFork()
	out := a.reading(s)
	several := a.choices.readings > 1
	if several {
		a.way(&readings, out)
		for a.choices.reading = 1; a.choices.reading < a.choices.readings; a.choices.reading++ {
			a.way(&readings, a.reading(s))
		}
	}
	a.start, a.end, a.choices = start, end, outer
	if several {
		return a.merge(&readings, s)
	}
	return out
}

// span returns the offsets of s, without its terminator or a here-document's body.
func span(s *syntax.Stmt) (start, end int) {
	start = int(s.Pos().Offset())
	switch s.Cmd.(type) {
	case nil, *syntax.BinaryCmd: // the parts of a chain have their own spans
	default:
		end = int(s.Cmd.End().Offset())
	}
	for _, r := range s.Redirs {
		end = max(end, int(r.Word.End().Offset()))
	}
	return start, max(start, end)
}

func (a *analyzer) reading(s *syntax.Stmt) value {
	a.enter()
	defer a.leave()
	call, simple := s.Cmd.(*syntax.CallExpr)
	var argv []value
	if simple {
		argv = a.words(call.Args)
	}
	stdin, listening := a.stdin, a.listening
	sink := a.redirect(s.Redirs)
	if (len(argv) == 0 || !simple) && len(s.Redirs) > 0 {
		a.emit(Command{Kind: KindRead})
	}
	a.listening = listening || sink.path != ""
	var out value
	if simple {
		out = a.simple(call.Assigns, argv)
	} else {
		out = a.compound(s.Cmd)
	}
	if len(argv) != 1 || argv[0].text != "exec" {
		a.stdin = stdin
	}
	a.listening = listening
	if sink.path != "" {
		a.store(sink, out)
		return value{}
	}
	return out
}

func (a *analyzer) simple(assigns []*syntax.Assign, argv []value) value {
	if len(assigns) == 0 {
		return a.command(argv)
	}
	mark := len(a.trail)
	for _, assign := range assigns {
		a.assign(assign)
	}
	if len(argv) == 0 {
		return value{}
	}
	temporary := slices.Clone(a.trail[mark:])
	out := a.command(argv)
	for _, c := range slices.Backward(temporary) {
		a.set(c.name, c.prior...)
	}
	return out
}

func (a *analyzer) compound(cmd syntax.Command) value {
	switch c := cmd.(type) {
	case nil:
	case *syntax.BinaryCmd:
		if isPipe(c.Op) {
			return a.pipeline(c)
		}
		return a.andOr(c)
	case *syntax.Block:
		return a.list(c.Stmts)
	case *syntax.Subshell:
		return a.subshell(func() value { return a.list(c.Stmts) })
	case *syntax.IfClause:
		return a.ifClause(c)
	case *syntax.CaseClause:
		return a.caseClause(c)
	case *syntax.WhileClause:
		return a.repeat(c, c.Cond, c.Do)
	case *syntax.ForClause:
		return a.forClause(c)
	case *syntax.FuncDecl:
		a.define(c)
	case *syntax.DeclClause:
		a.declare(c)
	case *syntax.TimeClause:
		if c.Stmt != nil {
			return a.stmt(c.Stmt)
		}
	case *syntax.CoprocClause:
		if c.Name != nil {
			a.text(c.Name)
		}
		a.subshell(func() value { return a.stmt(c.Stmt) })
	case *syntax.TestClause:
		a.test(c.X)
	case *syntax.ArithmCmd:
		a.arithmetic(c.X)
	case *syntax.LetClause:
		for _, expr := range c.Exprs {
			a.arithmetic(expr)
		}
	default:
		a.refuse("it uses syntax that bash does not have")
	}
	return value{}
}

func isPipe(op syntax.BinCmdOperator) bool { return op == syntax.Pipe || op == syntax.PipeAll }

// chain unwinds a run of pipes, or of && and ||, so that its length does not count as depth.
// The first statement is the X of the first link.
func chain(links []*syntax.BinaryCmd, last *syntax.BinaryCmd) []*syntax.BinaryCmd {
	for link := last; ; {
		links = append(links, link)
		inner, ok := link.X.Cmd.(*syntax.BinaryCmd)
		if !ok || isPipe(inner.Op) != isPipe(last.Op) || len(link.X.Redirs) > 0 {
			slices.Reverse(links)
			return links
		}
		link = inner
	}
}

func (a *analyzer) pipeline(last *syntax.BinaryCmd) value {
	links := chain(make([]*syntax.BinaryCmd, 0, 8), last)
	stdin, listening, capturing := a.stdin, a.listening, a.capturing
	stage := func(s *syntax.Stmt) value { return a.subshell(func() value { return a.stmt(s) }) }
	a.forks++
	a.listening, a.capturing = true, false
	out := stage(links[0].X)
	for _, link := range links {
		if link == last {
			a.listening, a.capturing = listening, capturing
		}
		a.stdin = out
		out = stage(link.Y)
	}
	a.forks--
	a.stdin = stdin
	return out
}

// andOr takes && to go on, as its author expects, unless it follows a test. What follows || may
// or may not run.
func (a *analyzer) andOr(last *syntax.BinaryCmd) value {
	links := chain(make([]*syntax.BinaryCmd, 0, 8), last)
	previous := links[0].X
	outputs := a.collect(nil, a.stmt(previous))
	var ways fork
	optional := false
	a.branches++
	for _, link := range links {
		switch {
		case !optional && (link.Op == syntax.OrStmt || a.isTest(previous)):
			optional, ways = true, a.newFork()
			fallthrough
		case link.Op == syntax.OrStmt:
			a.way(&ways, a.join(outputs, ""))
			outputs = nil
		}
		outputs = a.collect(outputs, a.stmt(link.Y))
		previous = link.Y
	}
	if !optional {
		return a.join(outputs, "")
	}
	a.way(&ways, a.join(outputs, ""))
	return a.merge(&ways, last)
}

// isTest reports whether s, which was just followed, asks a question.
func (a *analyzer) isTest(s *syntax.Stmt) bool {
	switch s.Cmd.(type) {
	case *syntax.TestClause, *syntax.ArithmCmd:
		return true
	}
	switch a.latestProgram() {
	case "[", "test", "false", "grep", "command", "which", "type":
		return true
	}
	return s.Negated
}

func (a *analyzer) latestProgram() string {
	if len(a.commands) == 0 {
		return ""
	}
	return a.commands[len(a.commands)-1].Program
}

func (a *analyzer) ifClause(first *syntax.IfClause) value {
	a.branches++
	a.list(first.Cond)
	ways := a.newFork()
	exhaustive := false
	for c := first; c != nil; c = c.Else {
		if c != first {
			a.list(c.Cond)
		}
		a.way(&ways, a.list(c.Then))
		exhaustive = len(c.Cond) == 0
	}
	if !exhaustive {
		a.way(&ways, value{})
	}
	return a.merge(&ways, first)
}

func (a *analyzer) caseClause(c *syntax.CaseClause) value {
	a.branches++
	a.text(c.Word)
	ways := a.newFork()
	exhaustive := false
	for _, item := range c.Items {
		for _, pattern := range item.Patterns {
			exhaustive = a.text(pattern) == value{"*", markGlob} || exhaustive
		}
		if out := a.list(item.Stmts); item.Op == syntax.Break || item == c.Items[len(c.Items)-1] {
			a.way(&ways, out)
		}
	}
	if !exhaustive {
		a.way(&ways, value{})
	}
	return a.merge(&ways, c)
}

// repeat follows a loop of unknown length: once, and again if that changed anything.
func (a *analyzer) repeat(key any, condition, body []*syntax.Stmt) value {
	a.branches++
	a.loops++
	var out value
	for range 2 {
		a.list(condition)
		if loop, ok := key.(*syntax.WhileClause); ok && a.forksForever(loop) {
			a.flag(TagForkBomb)
		}
		ways := a.newFork()
		a.way(&ways, a.list(body))
		a.way(&ways, value{})
		out = a.merge(&ways, key)
		if len(ways.ends) == 0 || a.loops > maxRepeatedLoops {
			break
		}
	}
	a.loops--
	return out
}

func (a *analyzer) forClause(c *syntax.ForClause) value {
	loop, ok := c.Loop.(*syntax.WordIter)
	if !ok {
		header := c.Loop.(*syntax.CStyleLoop)
		a.arithmetic(header.Init)
		a.arithmetic(header.Cond)
		a.arithmetic(header.Post)
		return a.repeat(c, nil, c.Do)
	}
	a.branches++
	items := a.get(namePositional).values
	if loop.InPos.IsValid() {
		items = a.words(loop.Items)
	}
	if len(items) == 0 {
		items = []value{unknown}
	}
	var outputs []value
	for _, item := range items {
		a.assignText(loop.Name.Value, item)
		outputs = a.collect(outputs, a.list(c.Do))
	}
	return a.join(outputs, "")
}

// forksForever recognises `while true; do anything & done`, once its condition was followed.
func (a *analyzer) forksForever(c *syntax.WhileClause) bool {
	if len(c.Cond) != 1 || len(c.Do) == 0 {
		return false
	}
	condition := a.latestProgram()
	endless := c.Until && condition == "false" || !c.Until && (condition == "true" || condition == ":")
	return endless && !slices.ContainsFunc(c.Do, func(s *syntax.Stmt) bool { return !s.Background })
}
